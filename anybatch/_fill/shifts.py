"""Checking the indices of a shifted field: each must stay inside its own sample."""

import warnings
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

    Sentinels get 0. An index past the end of its own sample only warns, as a list of ends has such.
    """
    placement = field.placement
    offsets = placement.per_element(shift.offsets, shift.per_entry)
    if not indices.size:
        return offsets.astype(indices.dtype)
    if indices.min() < 0:
        negative = indices < 0
        strays = negative if shift.sentinel is None else negative & (indices != shift.sentinel)
        if strays.any():
            raise errors.negative_indices(
                field.schema, _by_sample(indices, strays, column, placement)
            )
        offsets = np.where(negative, 0, offsets)
    most = limits(indices.dtype).max
    if int(indices.max()) + int(shift.offsets.max()) > most:
        sums = indices.astype(object) + offsets
        if wrong := _by_sample(sums, sums > most, column, placement):
            raise errors.shift_overflows(field.schema, wrong, target)
    assert shift.counts is not None  # only a stored layout lacks them
    beyond = indices >= placement.per_element(shift.counts, shift.per_entry)
    if beyond.any():
        wrong = _by_sample(indices, beyond, column, placement)
        warnings.warn(errors.indices_beyond(field.schema, wrong), RuntimeWarning, stacklevel=1)
    return offsets.astype(indices.dtype)  # these may wrap where the sums, which fit, don't


def _by_sample(
    values: NDArray[Any], marked: NDArray[np.bool_], column: Column, placement: Placement
) -> dict[int, int]:
    """Return the marked value of greatest magnitude in each sample that has one, by its index."""
    found = {}
    for index, home in zip(column.holders.indices, placement.homes(), strict=True):
        if marked[home].any():
            found[index] = max(values[home][marked[home]].tolist(), key=abs)
    return found
