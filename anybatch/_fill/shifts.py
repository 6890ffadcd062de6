"""Checking the indices of a shifted field: each must stay inside its own sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column
from anybatch._dtypes.names import limits
from anybatch._fill import errors
from anybatch._frameworks.adapter import Adapter
from anybatch._plan.placement import Placement, Shift
from anybatch._plan.plan import FieldPlan


def checked_offsets(
    indices: NDArray[Any], shift: Shift, column: Column, field: FieldPlan, target: Adapter
) -> NDArray[Any]:
    """Return what to add to a field's concatenated indices, in their dtype, or fail.

    Sentinels get 0.
    """
    placement = field.placement
    offsets = placement.per_element(shift.offsets, shift.per_entry)
    assert shift.counts is not None  # it is `None` only in a stored layout
    if indices.size and indices.min() < 0:
        offsets = np.where(_sentinels(indices, shift, column, field), 0, offsets)
    beyond = indices >= placement.per_element(shift.counts, shift.per_entry)
    if beyond.any():
        raise errors.indices_beyond(field.schema, _by_sample(indices, beyond, column, placement))
    # Indices within their counts can't exceed the sum of those.
    if indices.size and (shift.offsets[-1] + shift.counts[-1]).max() > limits(indices.dtype).max:
        _check_sums(indices, offsets, column, field, target)
    return offsets.astype(indices.dtype, copy=False)  # they may wrap where the sums don't


def _sentinels(
    indices: NDArray[Any], shift: Shift, column: Column, field: FieldPlan
) -> NDArray[np.bool_]:
    """Return where the indices are negative, or fail if any of those is not the sentinel."""
    negative = indices < 0
    strays = negative if shift.sentinel is None else negative & (indices != shift.sentinel)
    if strays.any():
        wrong = _by_sample(indices, strays, column, field.placement)
        raise errors.negative_indices(field.schema, wrong)
    return negative


def _check_sums(
    indices: NDArray[Any], offsets: NDArray[Any], column: Column, field: FieldPlan, target: Adapter
) -> None:
    """Fail if an index overflows its dtype once shifted."""
    most = limits(indices.dtype).max
    if int(indices.max()) + int(offsets.max()) > most:
        sums = indices.astype(object) + offsets
        if wrong := _by_sample(sums, sums > most, column, field.placement):
            raise errors.shift_overflows(field.schema, wrong, target)


def _by_sample(
    values: NDArray[Any], marked: NDArray[np.bool_], column: Column, placement: Placement
) -> dict[int, int]:
    """Return the marked value of greatest magnitude in each sample that has one, by its index."""
    found = {}
    for index, home in zip(column.holders.indices, placement.homes(), strict=True):
        if marked[home].any():
            found[index] = max(values[home][marked[home]].tolist(), key=abs)
    return found
