"""Carrying out a plan, field by field: check the values, choose the fill, and add the keys."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from anybatch._columns.columns import ROW_MASK, Column, Slot
from anybatch._fill.added import added_array, cast_table
from anybatch._fill.api import ApiFill
from anybatch._fill.checks import check_values
from anybatch._fill.host import fill_host
from anybatch._fill.residents import settled
from anybatch._fill.threads import Copies
from anybatch._frameworks.adapter import Adapter
from anybatch._kernel import kernel
from anybatch._plan.plan import FieldPlan, Plan
from anybatch._workers.allocator import Allocator


def fill(
    plan: Plan, columns: Iterable[Column], memory: Allocator, threads: int | None = None
) -> dict[Slot, Any]:
    """Make every array of a plan.

    The fields are checked in their order, on this thread, so the first error is always the same.
    Large copies, which can't fail, are put off until the end, where threads share them.

    Args:
        plan: What to make.
        columns: The sources of its fields, in order. None is held once it is copied.
        memory: Where the arrays lie.
        threads: The most that may be used, or `None` for the default.

    Returns:
        The arrays by slot: NumPy's, or a framework's own for samples that were not on the host.
    """
    target = plan.schema.target
    arrays = {}
    copies = Copies(threads)
    for field, column in zip(plan.fields, columns, strict=True):
        slot, schema, placement, only_stacked = field
        if only_stacked and not (column.resident or column.sparse):
            # All that `_fill_field` would come to, for most fields.
            array = arrays[slot] = memory.allocate(placement.shape, schema.cast.dtype)
            kernel.stack(array, column.sources, placement.shapes, None, schema.filler, copies.later)
        else:
            arrays |= _fill_field(column, field, target, memory, copies)
    copies.finish()
    if plan.schema.row_mask:
        real_rows = np.arange(plan.row_count) < plan.sample_count
        arrays[ROW_MASK] = cast_table(real_rows, plan.schema.row_mask, "", target)
    return arrays


def _fill_field(
    column: Column, field: FieldPlan, target: Adapter, memory: Allocator, copies: Copies
) -> dict[Slot, Any]:
    """Return one field's array and its added keys."""
    schema = field.schema
    if column.resident:
        column = settled(column, schema, target, memory.in_worker)
    if schema.cast.risky:
        check_values(column, field, target)
    # Samples that are still resident are batched where they are.
    api = ApiFill(column, field, target) if column.resident else None
    if api:
        array = api.array()
    else:
        out = memory.allocate(field.placement.shape, schema.cast.dtype)
        fill_host(out, column, field, target, copies)
        array = field.result_in(out)
    arrays = {field.slot: array}
    for what, cast in schema.added.items():
        used_at_once = api or cast.risky or column.masked
        later = None if used_at_once else copies.later
        table = added_array(what, column, field.placement, memory, later)
        table = cast_table(table, cast, schema.site.path, target)
        arrays[Slot(field.slot.field, what)] = api.upload(table) if api and cast.held else table
    return arrays
