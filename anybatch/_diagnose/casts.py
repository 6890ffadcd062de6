"""Finding the casts that would change an array's values, so that the array needn't be held."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.casts import first_changed, may_change
from anybatch._dtypes.names import DType, number_kind
from anybatch._kernel import kernel

_HARMLESS = 2**31  # smaller numbers survive every cast that a `Batcher` makes unasked
_WIDE_DTYPES = ("int32", "uint32", "int64", "float64")
_TIME_UNITS = ("D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as")


class _Cast(NamedTuple):
    dtype: DType
    may_round: bool


def unfit_dtypes(array: NDArray[Any]) -> frozenset[Any]:
    """Return the dtypes that a `Batcher` might choose for an array, and that it doesn't fit.

    For a structured array, each comes in a pair with the name of its column.
    """
    if array.dtype.names is not None:
        names = array.dtype.names
        return frozenset((name, dtype) for name in names for dtype in unfit_dtypes(array[name]))
    casts = _risky_casts(array.dtype)
    if casts and number_kind(array.dtype) in ("i", "u", "f"):
        low, high = kernel.value_range([array])
        if low > -_HARMLESS and high < _HARMLESS:
            return frozenset()
    return frozenset(c.dtype for c in casts if first_changed(array, c.dtype, c.may_round))


@lru_cache(maxsize=256)
def _risky_casts(dtype: DType) -> tuple[_Cast, ...]:
    """Return the casts that a join or JAX may ask of a dtype, and that change some values."""
    casts = []
    if dtype.kind in "iu" and dtype.itemsize >= 4:
        casts = [_Cast(np.dtype(name), may_round=False) for name in _WIDE_DTYPES]
    elif dtype.kind in "fc":
        casts = [_Cast(np.dtype("complex64"), may_round=True)]
    elif dtype.kind in "mM":
        for unit in _TIME_UNITS:
            with suppress(TypeError, OverflowError):  # the units have nothing in common
                finer = np.promote_types(dtype, f"{dtype.kind}8[{unit}]")
                casts.append(_Cast(finer, may_round=False))
    return tuple(cast for cast in casts if may_change(dtype, cast.dtype, cast.may_round))
