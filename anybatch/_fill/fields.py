"""Carrying out a plan, field by field: check the values, choose the fill, and add the keys."""

from collections.abc import Mapping, Sequence
from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column, Columns, Levels
from anybatch._columns.tree import ROW_MASK, Slot
from anybatch._fill.added import cast_table, mask_of
from anybatch._fill.api import ApiFill
from anybatch._fill.checks import check_values
from anybatch._fill.host import fill_host
from anybatch._fill.levels import innermost
from anybatch._fill.residents import settled
from anybatch._fill.threads import Copies
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel
from anybatch._plan.plan import FieldPlan, Plan
from anybatch._workers.allocator import Allocator


def fill(
    plan: Plan,
    columns: list[Any],
    memory: Allocator,
    threads: int | None = None,
    outs: Mapping[Slot, NDArray[Any]] | None = None,
) -> dict[Slot, Any]:
    """Make every array of a plan.

    The fields are checked in their order, on this thread, so the first error is always the same.
    Large copies, which can't fail, are put off until the end, where threads share them.

    Args:
        plan: What to make.
        columns: The sources of its fields. Each is taken out of this list, and let go of once it is
            copied, since a list of small arrays rivals their batch in size.
        memory: Where the arrays lie.
        threads: The most that may be used, or `None` for the default.
        outs: Arrays to fill in place of new ones, for any of the fields' values.

    Returns:
        The arrays by slot: NumPy's, or a framework's own for samples that were not on the host.
    """
    arrays: dict[Slot, Any] = {}
    copies = Copies(threads)
    for field in plan.fields:
        slot, schema, placement, only_stacked, _ = field
        column, columns[slot.field] = columns[slot.field], None  # type: ignore[index]
        out = outs.get(slot) if outs else None
        if only_stacked and not (column.resident or column.sparse):  # the way of most fields
            if out is None:
                out = memory.allocate(placement.shape, schema.cast.dtype)
            arrays[slot] = out
            kernel.stack(out, column.sources, placement.shapes, None, schema.filler, copies.later)
        else:
            arrays |= _fill_field(column, field, plan.schema.target, memory, copies, out)
    copies.finish()
    if plan.schema.row_mask:
        real_rows = np.arange(plan.row_count) < plan.sample_count
        arrays[ROW_MASK] = cast_table(real_rows, plan.schema.row_mask, "", plan.schema.target)
    return arrays


def fill_groups(
    plans: Sequence[Plan], groups: Sequence[Columns], memory: Allocator, threads: int | None
) -> dict[Slot, Any]:
    """Make every array with a leading axis, on which each group's plan fills one entry."""
    alone = [field for field in plans[0].fields if field.schema.site.alone]
    arrays = fill(plans[0]._replace(fields=alone), list(groups[0].fields), memory, threads)
    wholes = {
        field.slot: memory.allocate((len(plans), *field.placement.shape), field.schema.cast.dtype)
        for number, field in enumerate(plans[0].fields)
        if not (field.schema.site.alone or any(group.fields[number].resident for group in groups))
    }
    entries = []
    for number, (plan, group) in enumerate(zip(plans, groups, strict=True)):
        batched = [field for field in plan.fields if not field.schema.site.alone]
        outs = {slot: whole[number] for slot, whole in wholes.items()}
        entries.append(fill(plan._replace(fields=batched), group.fields, memory, threads, outs))
    for slot in entries[0]:
        arrays[slot] = wholes[slot] if slot in wholes else _stacked([e[slot] for e in entries])
    return arrays


def _stacked(arrays: list[Any]) -> Any:
    """Stack arrays, on the device of those that are not NumPy's."""
    resident = next((array for array in arrays if not isinstance(array, np.ndarray)), None)
    if resident is None or (owner := owner_of(resident)) is None:
        return np.stack(arrays)
    beside = [owner.emit_beside(a, resident) if isinstance(a, np.ndarray) else a for a in arrays]
    return array_api_compat.array_namespace(resident).stack(beside)


def _fill_field(
    column: Column, field: FieldPlan, target: Adapter, memory: Allocator, copies: Copies, out: Any
) -> dict[Slot, Any]:
    """Return one field's array and its added keys."""
    slot, schema, placement, _, outer = field
    if column.resident:
        column = settled(column, field, target, memory.in_worker)
    elif type(column.sources) is Levels:
        column, flat = innermost(column, placement)
        field = field._replace(placement=flat)
    if schema.cast.risky:
        check_values(column, field, target)
    # Samples that are still resident are batched where they are.
    api = ApiFill(column, field, target) if column.resident else None
    if api:
        array = api.array()
    else:
        if out is None:
            out = memory.allocate(placement.shape, schema.cast.dtype)
        fill_host(out.reshape(field.placement.shape), column, field, target, copies)
        array = field.result_in(out)

    arrays = {slot: array}
    for level, own in zip((*schema.outer, schema), (*outer, placement), strict=True):
        for what, cast in level.added.items():
            if what == "mask" and level is schema:
                later = None if api or cast.risky or column.masked else copies.later
                table = mask_of(column, field.placement, memory, later).reshape(own.shape_of(what))
            else:
                table = getattr(own, what)()
            table = cast_table(table, cast, schema.site.path, target)
            key = Slot(slot.field, what, level.site.level)
            arrays[key] = api.upload(table) if api and cast.held else table
    return arrays
