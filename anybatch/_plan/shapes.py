"""Planning each field's shape: which axes must agree, and how far the others are padded."""

from typing import Any

from anybatch._columns.columns import Column, Columns, Nest
from anybatch._options.rules import Concat, Pad, as_tuple, size_options
from anybatch._plan import errors
from anybatch._plan.placement import Outline, Placement
from anybatch._plan.plan import FieldSchema, Schema
from anybatch._plan.shifts import shifted


def place_fields(columns: Columns, schema: Schema) -> list[Placement]:
    """Return where the samples of each field go."""
    each = zip(columns.fields, schema.fields, strict=True)
    pairs = [(_with_its_axes(c, field) if not c.dtypes else c, field) for c, field in each]
    shared_sizes = _shared_sizes(pairs) if columns.links else {}
    placements = [_place(column, field, columns, shared_sizes) for column, field in pairs]
    for number, field in enumerate(schema.fields if columns.links else ()):
        if type(field.rule) is Concat and field.rule.shift is not None:
            placements[number] = shifted(number, field, columns, placements)
    return placements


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


def _shared_sizes(pairs: list[tuple[Column, FieldSchema]]) -> dict[str, list[int]]:
    """Return, by leader, the largest size on each padded axis among the fields that are like it."""
    shared: dict[str, list[int]] = {}
    for column, field in pairs:
        if field.leader:
            sizes = [column.largest[axis] for axis in field.axes]
            shared[field.leader.path] = list(map(max, sizes, shared.get(field.leader.path, sizes)))
    return shared


def _place(
    column: Column, field: FieldSchema, columns: Columns, shared_sizes: dict[str, list[int]]
) -> Placement:
    if column.expected:
        _check_example(column, field, column.expected.shape)
    if column.smallest != column.largest and len(field.axes) < len(column.largest):
        _check_agreement(column, field)
    if column.nested or column.masked:
        _check_irregular(column, field, columns)
    row_count = 1 if field.site.alone else columns.row_count
    rows, outlines = column.holders.rows, _outlines(column) if column.nested else None
    room = list(column.largest)  # of one row
    if type(field.rule) is Concat:
        axis, sized = field.rule.axis % len(room), bool(size_options(field.rule))
        needed = column.total(axis)
        room[axis] = _grown_size(field.rule, 0, needed + field.spare) if sized else needed
        if sized and room[axis] < needed + field.spare:
            raise errors.total_too_large(column, field, needed, room[axis])
        shape, end = tuple(room), needed if sized else None
        return Placement(
            shape, column.shapes, row_count, rows, outlines, concat=axis, filler_from=end
        )
    if type(field.rule) is not Pad:
        return Placement((row_count, *room), column.shapes, row_count, rows, outlines)

    sizing: Pad = field.leader.rule if field.leader else field.rule
    for number, axis in enumerate(field.axes):
        needed = shared_sizes[field.leader.path][number] if field.leader else room[axis]
        room[axis] = _grown_size(sizing, number, needed)
        if sizing.max_size is not None:
            room[axis] = min(room[axis], _for_axis(sizing.max_size, number))
        if room[axis] < column.largest[axis] and not sizing.truncate:
            raise errors.too_long(column, field.leader or field.site, axis, room[axis])
    if field.rule.mode != "constant" and 0 not in room and (column.shapes == 0).any():
        raise errors.nothing_to_repeat(column)
    padding = field.axes, sizing.side, sizing.truncate, field.rule.mode
    return Placement((row_count, *room), column.shapes, row_count, rows, outlines, *padding)


def _grown_size(rule: Pad | Concat, number: int, needed: int) -> int:
    """Return the size that a rule gives the free axis with this number, which may be too small."""
    if rule.size is not None:
        return _for_axis(rule.size, number)
    if rule.multiple_of is not None:
        return needed + -needed % _for_axis(rule.multiple_of, number)
    if rule.buckets is not None:
        return next((bucket for bucket in rule.buckets if bucket >= needed), rule.buckets[-1])
    return needed


def _for_axis(option: Any, number: int) -> int:
    return option[number] if isinstance(option, tuple) else option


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
    if column.ragged_inside() and not (pads_all_axes and field.rule.mode == "constant"):
        raise errors.ragged_inside(column, field)
    if column.masked and not (pads_all_axes and "mask" in field.added):
        raise errors.masked_cells(column, field, columns.tree)


def _outlines(column: Column) -> dict[int, Outline]:
    """Return the outline of each source that is a list of arrays, by its place."""
    sources = enumerate(column.sources)
    return {place: _outline(source) for place, source in sources if type(source) is Nest}


def _outline(source: Any) -> Outline:
    return list(map(_outline, source)) if type(source) is Nest else tuple(source.shape)
