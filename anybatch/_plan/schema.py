"""Working out a `Schema`: each field's dtype, pad value and axes, from its types alone."""

from typing import Any

from anybatch._columns.columns import Column, Columns
from anybatch._columns.tree import ROW_MASK, Slot
from anybatch._dtypes.names import BOOL, INT64
from anybatch._frameworks.adapter import Adapter
from anybatch._kernel.python import MAX_RANK
from anybatch._options.options import Options
from anybatch._options.rules import Concat, Pad, as_tuple, free_axes, size_options
from anybatch._options.sites import Site
from anybatch._plan import errors
from anybatch._plan.casts import choose_cast, choose_filler, table_cast
from anybatch._plan.plan import FieldSchema, Schema
from anybatch._trees.paths import prefixes


def make_schema(columns: Columns, options: Options, target: Adapter) -> Schema:
    """Return the schema of these columns. It holds for any others of the same types."""
    linked = _linked_by_like(columns, options) if columns.program.links else {}
    fields = []
    for number, column in enumerate(columns.fields):
        leader, axes = linked.get(number, (None, free_axes(column.rule)))
        fields.append(_field_schema(column, leader, axes, options, target))
    row_mask = table_cast(BOOL, options.dtypes, target) if options.row_mask else None
    arrays = {}
    for number, field in enumerate(fields):
        arrays[Slot(number)] = field.site, field.cast
        for level in (*field.outer, field):
            for what, cast in level.added.items():
                arrays[Slot(number, what, level.site.level)] = field.site, cast
    if row_mask:
        arrays[ROW_MASK] = options.sites.root, row_mask
    casts = [cast for _, cast in arrays.values()]
    all_batched = all(cast.held for cast in casts) and not any(f.site.alone for f in fields)
    answers = tuple((dtype, target.dtype_for(dtype)) for dtype in {cast.wanted for cast in casts})
    return Schema(target, tuple(fields), arrays, row_mask, all_batched, answers)


def _field_schema(
    column: Column, leader: Site | None, given_axes: Any, options: Options, target: Adapter
) -> FieldSchema:
    site, rule = column.site, column.rule
    cast = choose_cast(column, options.dtypes, target)
    if column.rank > MAX_RANK:
        raise errors.rank_too_high(column)
    axes = _from_the_front(column, given_axes)
    if type(rule) is Pad:
        sizing = leader or site
        if len(axes) > 1 and sizing.rule.axes is None and size_options(sizing.rule):
            raise errors.size_needs_axes(sizing, len(axes))
        if rule.positions and len(axes) != 1:
            raise errors.positions_need_one_axis(column, len(axes))
    filler = choose_filler(column, cast, target)
    pointed_at = not options.pointed_at.isdisjoint(["", *prefixes(site.path)])

    def schema_of(site: Site, rule: Any) -> FieldSchema:
        spare = int(pointed_at and type(rule) is Concat and not site.level)
        added = {
            what: table_cast(BOOL if what == "mask" else INT64, options.dtypes, target)
            for what, _ in (site.added if rule is site.rule else ())
        }
        return FieldSchema(site, rule, cast, None, 0, (0,), None, spare, added)

    outer = tuple(schema_of(level.site, level.site.rule) for level in column.outer)
    own = {"filler": filler, "given_axes": given_axes, "axes": axes, "leader": leader}
    return schema_of(site, rule)._replace(**own, outer=outer)


def _linked_by_like(columns: Columns, options: Options) -> dict[int, tuple[Site, Any]]:
    """Return the leader and the axes of each field that follows another, or that is followed."""
    links = {link.path: link for link in columns.program.links}
    linked: dict[int, tuple[Site, Any]] = {}
    axis_counts: dict[str, int] = {}  # by leader
    for number, follower in enumerate(columns.fields):
        if type(follower.rule) is not Pad or follower.rule.like is None:
            continue
        leader = options.sites.leader(follower.rule.like)
        link, shared_axes = links[leader.path], leader.rule.axes
        members = {}  # the axes of each, by its number
        if link.field is not None and (rank := columns.fields[link.field].rank):
            members[link.field] = shared_axes
            if shared_axes is None and follower.rank != rank:
                shared_axes = tuple(range(rank))
        elif not link.open:
            raise errors.like_no_array(follower, leader)
        elif shared_axes is None and size_options(leader.rule):
            shared_axes = 0  # a size without axes is for a field of rank 1
        own_axes = follower.rule.axes
        members.setdefault(number, shared_axes if own_axes is None else own_axes)
        for member, axes in members.items():
            count = len(_from_the_front(columns.fields[member], axes))
            if count != axis_counts.setdefault(leader.path, count):
                column = columns.fields[member]
                raise errors.like_other_axes(column, leader, count, axis_counts[leader.path])
            linked[member] = leader, axes
    return linked


def _from_the_front(column: Column, given_axes: Any) -> tuple[int, ...]:
    """Return axes as a rule gives them, counted from the front."""
    if given_axes is None:
        return tuple(range(column.rank))
    axes = as_tuple(given_axes)
    rank = column.with_axes(axes).rank if column.blank and column.rank and axes else column.rank
    counted = tuple(axis % rank for axis in axes if -rank <= axis < rank)
    if len(set(counted)) < len(axes):
        raise errors.unsuited_axes(column, given_axes)
    return counted
