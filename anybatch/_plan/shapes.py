"""Planning each field's shape: which axes must agree, and how far the others are padded."""

from collections.abc import Sequence
from typing import Any

from anybatch._columns.columns import Column, Columns
from anybatch._columns.tree import Slot
from anybatch._options.rules import Concat, Pad, as_tuple, for_axis
from anybatch._plan import errors
from anybatch._plan.placement import Placement, outlines_of
from anybatch._plan.plan import FieldPlan, FieldSchema, Schema
from anybatch._plan.shifts import shifted

SharedSizes = dict[str, list[int]]


def place_fields(
    columns: Columns, groups: Sequence[Columns] | None, schema: Schema
) -> list[list[FieldPlan]]:
    """Return where the samples of each field go: in the batch, or in each of its groups."""
    each = zip(columns.fields, schema.fields, strict=True)
    pairs = [(column if column.dtypes else _with_its_axes(column, f), f) for column, f in each]
    shared = _shared_sizes(pairs) if columns.program.links else {}
    batches = groups or [columns]
    plans: list[list[FieldPlan]] = [[] for _ in batches]
    for number, (column, field) in enumerate(pairs):
        parts = (
            [_with_its_axes(one.fields[number], field) for one in groups] if groups else [column]
        )
        row_count = 1 if field.site.alone else batches[0].row_count
        outer = []
        for level, own in enumerate(field.outer):
            counts = [part.outer[level] for part in parts]
            outer.append(
                _place(column.outer[level], counts, own, row_count, columns, bool(groups), {})
            )
            row_count = outer[-1][0].shape[0]  # each item is a row at the next level
        placements = _place(column, parts, field, row_count, columns, bool(groups), shared)
        for plan, part, placement, *around in zip(plans, parts, placements, *outer, strict=True):
            only_stacked = _is_only_stacked(part, field, placement)
            plan.append(FieldPlan(Slot(number), field, placement, only_stacked, around))
    for number, field in enumerate(schema.fields if columns.program.links else ()):
        if type(field.rule) is Concat and field.rule.shift is not None:
            for plan, batch in zip(plans, batches, strict=True):
                plan[number] = plan[number]._replace(placement=shifted(number, batch, plan))
    return plans


def _is_only_stacked(column: Column, field: FieldSchema, placement: Placement) -> bool:
    if placement.concat is not None or placement.rows is not None or not column.dtypes:
        return False
    if field.cast.risky or field.added or field.outer or field.site.alone:
        return False
    constant = not placement.axes or placement.mode == "constant"
    return constant and not (column.nested or column.masked) and placement.corners() is None


def _with_its_axes(column: Column, field: FieldSchema) -> Column:
    """Give a column of empty lists the axes that the example, its leader or its shifts call for."""
    if not column.blank:
        return column
    if column.expected:
        if any(axis >= column.rank for axis in field.axes):  # as it would be with values
            raise errors.unsuited_axes(column, field.given_axes)
        # An empty sample of a stacked field has no rows, where an absent one has filler.
        empty_axes = field.axes or range(min(len(column.shapes), 1))
        sizes = enumerate(column.expected.shape)
        return column.emptied(tuple(0 if axis in empty_axes else size for axis, size in sizes))
    if field.leader and field.given_axes is not None:
        return column.with_axes(as_tuple(field.given_axes))
    if type(field.rule) is Concat and isinstance(field.rule.shift, tuple):
        entries = len(field.rule.shift)
        return column.emptied((entries, 0) if field.rule.axis in (1, -1) else (0, entries))
    return column


def _shared_sizes(pairs: list[tuple[Column, FieldSchema]]) -> SharedSizes:
    """Return, by leader, the largest size on each padded axis among the fields that are like it."""
    shared: SharedSizes = {}
    for column, field in pairs:
        if field.leader:
            sizes = [column.largest[axis] for axis in field.axes]
            shared[field.leader.path] = list(map(max, sizes, shared.get(field.leader.path, sizes)))
    return shared


def _place(
    column: Column,
    parts: list[Column],
    field: FieldSchema,
    row_count: int,
    columns: Columns,
    in_groups: bool,
    shared_sizes: SharedSizes,
) -> list[Placement]:
    """Return a placement for each part of a column, all of one shape."""
    if column.expected:
        _check_example(column, field, column.expected.shape)
    if column.smallest != column.largest and len(field.axes) < len(column.largest):
        _check_agreement(column, field)
    if column.nested or column.masked:
        _check_irregular(column, field, columns)
    if type(field.rule) is Concat:
        return _concatenated(column, parts, field, row_count, in_groups)
    padding: tuple[Any, ...] = ()
    room = column.largest  # of one row
    if type(field.rule) is Pad:
        sizing = field.leader.rule if field.leader else field.rule
        padding = field.axes, sizing.side, sizing.truncate, field.rule.mode
        room = _padded_room(column, field, shared_sizes)
    shape = (row_count, *room)
    return [
        Placement(shape, one.shapes, row_count, one.holders.rows, outlines_of(one), *padding)
        for one in parts
    ]


def _concatenated(
    column: Column, parts: list[Column], field: FieldSchema, row_count: int, in_groups: bool
) -> list[Placement]:
    rule, room = field.rule, list(column.largest)
    axis = rule.axis % len(room)
    totals = [part.total(axis) for part in parts]
    room[axis] = needed = max(totals)
    if sized := (rule.size, rule.multiple_of, rule.buckets) != (None, None, None):
        room[axis] = _grown_size(rule, 0, needed + field.spare)
        if room[axis] < needed + field.spare:
            raise errors.total_too_large(field, needed, room[axis])
    elif in_groups:
        raise errors.groups_need_a_size(field)
    return [
        Placement(
            tuple(room),
            part.shapes,
            row_count,
            part.holders.rows,
            outlines_of(part),
            concat=axis,
            filler_from=total if sized else None,
        )
        for part, total in zip(parts, totals, strict=True)
    ]


def _padded_room(column: Column, field: FieldSchema, shared_sizes: SharedSizes) -> tuple[int, ...]:
    """Return the shape of one row of a padded field."""
    room = list(column.largest)
    sizing: Pad = field.leader.rule if field.leader else field.rule
    for number, axis in enumerate(field.axes):
        needed = shared_sizes[field.leader.path][number] if field.leader else room[axis]
        room[axis] = _grown_size(sizing, number, needed)
        if sizing.max_size is not None:
            room[axis] = min(room[axis], for_axis(sizing.max_size, number))
        if room[axis] < column.largest[axis] and not sizing.truncate:
            raise errors.too_long(column, field.leader or field.site, axis, room[axis])
    if field.rule.mode != "constant" and 0 not in room and (column.shapes == 0).any():
        raise errors.nothing_to_repeat(column)
    return tuple(room)


def _grown_size(rule: Pad | Concat, number: int, needed: int) -> int:
    """Return the size that a rule gives the free axis with this number, which may be too small."""
    if rule.size is not None:
        return for_axis(rule.size, number)
    if rule.multiple_of is not None:
        return needed + -needed % for_axis(rule.multiple_of, number)
    if rule.buckets is not None:
        return next((bucket for bucket in rule.buckets if bucket >= needed), rule.buckets[-1])
    return needed


def _check_example(column: Column, field: FieldSchema, shape: tuple[int, ...]) -> None:
    """Fail if a sample differs from the example on an axis that it fixes."""
    fixed = [axis for axis in range(column.rank) if axis not in field.axes]
    wrong = [a for a in fixed if not column.smallest[a] == column.largest[a] == shape[a]]
    if wrong:
        raise errors.unlike_the_example(column, field, shape, wrong)


def _check_agreement(column: Column, field: FieldSchema) -> None:
    """Fail if the samples differ on an axis that is neither padded nor concatenated."""
    ragged = [axis for axis in range(column.rank) if column.smallest[axis] != column.largest[axis]]
    if not set(ragged) <= set(field.axes):
        raise errors.sizes_differ(column, field, ragged)


def _check_irregular(column: Column, field: FieldSchema, columns: Columns) -> None:
    """Admit lists that are ragged inside a sample, and masked cells, where they can be shown."""
    pads_all_axes = type(field.rule) is Pad and len(field.axes) == column.rank
    if column.masked and not (pads_all_axes and "mask" in field.added):
        raise errors.masked_cells(column, field, columns.program.tree)
    if not (pads_all_axes and field.rule.mode == "constant") and column.ragged_inside():
        raise errors.ragged_inside(column, field)
