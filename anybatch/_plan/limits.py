"""Checking a whole plan against the memory limit and the target's shards."""

import math
from collections import Counter
from collections.abc import Sequence

from anybatch._columns.columns import Columns
from anybatch._errors import ShapeError, error
from anybatch._frameworks.adapter import Adapter
from anybatch._memory.limit import machine_memory
from anybatch._options.rules import Pad, as_tuple
from anybatch._plan import errors
from anybatch._plan.plan import ArrayPlan, FieldSchema, Plan

# The calls of a `Batcher` come in any order, so those of several processes can't be compared.
_OR_PREFETCH = (
    'For shapes that vary, batch with to="numpy" and give the sharding to anybatch.prefetch, '
    "which compares them. BudgetSampler(aligned=True) makes them agree."
)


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
        if plan.schema.target.spans_processes and not _has_fixed_shape(field.schema):
            problem = "may have another shape in each process that the sharding spans"
            advice = f"Give it Pad(size=...). {_OR_PREFETCH}"
            raise error(ShapeError, field.schema.site.path, problem, advice=advice)
    if plan.row_count % shards[0] and (sharded or row_mask):
        path = sharded[0].schema.site.path if sharded else ""
        raise errors.undivided_rows(path, plan.row_count, shards[0], row_mask)
    for field in sharded:
        sample_axes = zip(field.placement.shape[1:], shards[1:], strict=False)
        for axis, (size, parts) in enumerate(sample_axes):
            if size % parts:
                raise errors.undivided_axis(field.schema.site.path, axis, size, parts)


def check_fixed_rows(target: Adapter, rows: int | Sequence[int] | None) -> None:
    """Fail if the target spans processes whose batches may differ in their number of rows."""
    if target.spans_processes and (rows is None or len(as_tuple(rows)) > 1):
        raise ShapeError(
            "the batch may have another number of rows in each process that the sharding spans\n"
            f"Give rows= one size, with row_mask=. {_OR_PREFETCH}"
        )


def _has_fixed_shape(field: FieldSchema) -> bool:
    if not field.axes:
        return True
    sizing = field.leader.rule if field.leader else field.rule
    return type(sizing) is Pad and (sizing.size is not None or len(sizing.buckets or ()) == 1)


def _bytes(array: ArrayPlan) -> int:
    return math.prod(array.shape) * array.cast.dtype.itemsize
