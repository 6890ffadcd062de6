"""Which of the planner's checked casts would change an array's values."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.casts import first_changed, may_change
from anybatch._dtypes.names import DType, number_kind
from anybatch._kernel import kernel

_HARMLESS = 2**31  # smaller numbers survive every cast that the planner makes unasked
_UNITS = ("D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as")


def hazards(array: NDArray[Any]) -> frozenset[Any]:
    """Return the dtypes that the planner might choose for an array, and that it doesn't fit."""
    if array.dtype.names is not None:
        return frozenset((name, to) for name in array.dtype.names for to in hazards(array[name]))
    casts = _checked_casts(array.dtype)
    if casts and number_kind(array.dtype) in ("i", "u", "f"):
        low, high = kernel.value_range([array])
        if low > -_HARMLESS and high < _HARMLESS:
            return frozenset()
    return frozenset(to for to, rounds in casts if first_changed(array, to, rounds))


@lru_cache(maxsize=256)
def _checked_casts(dtype: DType) -> tuple[tuple[DType, bool], ...]:
    """Return where a join, or JAX's narrowing, may take a dtype, and whether that may round."""
    casts: list[tuple[DType, bool]] = []
    if dtype.kind in "iu" and dtype.itemsize >= 4:
        casts = [(np.dtype(name), False) for name in ("int32", "uint32", "int64", "float64")]
    elif dtype.kind in "fc":
        casts = [(np.dtype("complex64"), True)]
    elif dtype.kind in "mM":
        for unit in _UNITS:
            with suppress(TypeError, OverflowError):  # the units have nothing in common
                casts.append((np.promote_types(dtype, f"{dtype.kind}8[{unit}]"), False))
    return tuple(cast for cast in casts if may_change(dtype, *cast))
