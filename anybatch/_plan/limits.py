"""Checking a whole plan against the memory limit and the target's shards."""

import math
from collections import Counter

from anybatch._columns.columns import Columns
from anybatch._memory.limit import machine_memory
from anybatch._plan import errors
from anybatch._plan.plan import ArrayPlan, Plan


def check_size(plan: Plan, columns: Columns, max_bytes: int | None) -> None:
    """Fail if the fields' arrays would take more than `max_bytes`, or than the machine has."""
    limit = machine_memory() if max_bytes is None else max_bytes
    if sum(map(_bytes, plan.arrays.values())) <= limit:
        return
    by_field: Counter[int] = Counter()
    for slot, array in plan.arrays.items():
        if slot.field is not None:  # the row mask is not counted
            by_field[slot.field] += _bytes(array)
    if by_field.total() > limit:
        ((largest, _),) = by_field.most_common(1)
        raise errors.too_large(
            columns.fields[largest], plan.fields[largest], by_field.total(), limit
        )


def check_shards(plan: Plan, row_mask: str | None) -> None:
    """Fail unless each array can be split over the target's devices."""
    shards = plan.schema.target.shards
    sharded = [f for f in plan.fields if f.schema.cast.held and not f.schema.site.alone]
    for field in sharded:
        if field.placement.concat is not None and math.prod(shards) > 1:
            raise errors.concatenated_shards(field.schema)
    if plan.row_count % shards[0] and (sharded or row_mask):
        path = sharded[0].schema.site.path if sharded else ""
        raise errors.undivided_rows(path, plan.row_count, shards[0], row_mask)
    for field in sharded:
        sample_axes = zip(field.placement.shape[1:], shards[1:], strict=False)
        for axis, (size, parts) in enumerate(sample_axes):
            if size % parts:
                raise errors.undivided_axis(field.schema.site.path, axis, size, parts)


def _bytes(array: ArrayPlan) -> int:
    return math.prod(array.shape) * array.cast.dtype.itemsize
