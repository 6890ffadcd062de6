"""Checking a whole plan against the memory limit and the target's shards."""

import math

from anybatch._columns.columns import Columns
from anybatch._memory.limit import machine_memory
from anybatch._options.options import Options
from anybatch._options.rules import Concat, as_tuple
from anybatch._plan import errors
from anybatch._plan.plan import FieldPlan, FieldSchema, Plan


def check_size(plan: Plan, columns: Columns, max_bytes: int | None, groups: int) -> None:
    """Fail if the fields' arrays would take more than `max_bytes`, or than the machine has."""
    limit = machine_memory() if max_bytes is None else max_bytes
    sizes = [_bytes(field) * (1 if field.schema.site.alone else groups) for field in plan.fields]
    if sum(sizes) > limit:
        largest = sizes.index(max(sizes))
        raise errors.too_large(columns.fields[largest], plan.fields[largest], sum(sizes), limit)


def check_shards(plan: Plan, options: Options, groups: int | None) -> None:
    """Fail unless each array, with a leading axis for any groups, can be split over the devices."""
    target, row_mask = plan.schema.target, options.row_mask
    shards = target.shards
    if target.spans_processes and (options.rows is None or len(as_tuple(options.rows)) > 1):
        cure = "Give rows= one size, with row_mask=."
        raise errors.unfixed_across_processes("", "another number of rows", cure)
    if groups:
        if groups % shards[0]:
            raise errors.undivided_groups(groups, shards[0])
        shards = shards[1:] or (1,)
    sharded = [f for f in plan.fields if f.schema.cast.held and not f.schema.site.alone]
    for field in sharded:
        levels = (*field.schema.outer, field.schema)
        if type(levels[0].rule) is Concat and math.prod(shards) > 1:
            raise errors.concatenated_shards(levels[0], in_groups=bool(groups))
        if target.spans_processes and not all(map(_has_fixed_shape, levels)):
            path = field.schema.site.path
            raise errors.unfixed_across_processes(path, "another shape", "Give its rule size=.")
    if plan.row_count % shards[0] and (sharded or row_mask):
        path = sharded[0].schema.site.path if sharded else ""
        raise errors.undivided_rows(path, plan.row_count, shards[0], row_mask)
    for field in sharded:
        sample_axes = zip(field.placement.shape[1:], shards[1:], strict=False)
        for axis, (size, parts) in enumerate(sample_axes):
            if size % parts:
                raise errors.undivided_axis(field.schema.site.path, axis, size, parts)


def _has_fixed_shape(field: FieldSchema) -> bool:
    if not field.axes:
        return True
    sizing = field.leader.rule if field.leader else field.rule
    return sizing.size is not None or len(sizing.buckets or ()) == 1


def _bytes(field: FieldPlan) -> int:
    """Return the size of a field's array and its added keys."""
    _, schema, placement, _, outer = field
    size = math.prod(placement.shape) * schema.cast.dtype.itemsize
    for level, own in zip((*schema.outer, schema), (*outer, placement), strict=True):
        for what, cast in level.added.items():
            size += math.prod(own.shape_of(what)) * cast.dtype.itemsize
    return size
