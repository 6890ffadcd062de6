"""The lossless, order-free join of dtypes, and whether a dtype holds a pad value."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.casts import assign, first_changed, may_change
from anybatch._dtypes.names import COMPLEX128, FLOAT64, INT64, DType, canonical, family, number_kind

_STANDARD = tuple(np.dtype(code) for code in "?BbHhIiQqefdFD")

# What an error may propose in place of a dtype that is too narrow, smallest first.
WIDER = tuple(
    map(np.dtype, ("int16", "int32", "int64", "uint64", "float32", "float64", "complex128"))
)

# The order of kinds, for ties and for what counts as a higher kind.
KIND_RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


@lru_cache(maxsize=4096)
def join(dtypes: tuple[DType, ...]) -> DType | None:
    """Return the smallest dtype that holds all these, or `None` if they have nothing in common.

    Where none holds them all, as with int64 and a float, the values need checking.
    """
    distinct = {canonical(dtype) for dtype in dtypes}
    if len(distinct) == 1:
        return distinct.pop()
    if len({family(dtype) for dtype in distinct}) != 1:
        return None
    first = next(iter(distinct))
    if number_kind(first):
        return _join_numbers(distinct)
    if first.names is not None:
        parts = [(n, join(tuple(d[n].base for d in distinct)), first[n].shape) for n in first.names]
        return None if any(part is None for _, part, _ in parts) else np.dtype(parts)
    try:
        return reduce(np.promote_types, sorted(distinct, key=str))
    except (TypeError, OverflowError):
        return None


def join_with_numbers(
    dtypes: tuple[DType, ...], numbers: Sequence[tuple[DType, NDArray[Any]]]
) -> DType | None:
    """Return the join of arrays' dtypes and Python numbers, each given with its kind's dtype."""
    own = join(dtypes) if dtypes else None
    if own is not None and number_kind(own):
        no_higher = all(KIND_RANK[kind.kind] <= KIND_RANK[number_kind(own)] for kind, _ in numbers)
        if no_higher and not any(first_changed(values, own, False) for _, values in numbers):
            return own
    return join((*dtypes, *{kind for kind, _ in numbers}))


def as_filler(value: Any, dtype: DType) -> NDArray[Any] | None:
    """Return a pad value as a 0-d array, or `None` if `dtype` can't hold it."""
    filler = np.zeros((), dtype)
    if dtype.kind == "O":
        filler[()] = value
        return filler
    if type(value) is int and value == 0 and not number_kind(dtype):
        # The default also serves strings and dates. As a date, 0 would look like data.
        return np.array("NaT", dtype) if dtype.kind == "M" else filler
    array = np.asarray(value, dtype if dtype.kind == "T" and isinstance(value, str) else None)
    if array.dtype.kind == "O" and number_kind(dtype) in ("f", "c") and abs(value) < 1e308:
        array = np.asarray(float(value))  # an int beyond 64 bits
    if family(array.dtype) != family(dtype) or first_changed(array, dtype, True):
        return None
    assign(filler, array)
    return filler


def _join_numbers(dtypes: set[DType]) -> DType:
    def preference(dtype: DType) -> tuple[Any, ...]:
        return dtype.itemsize, KIND_RANK[number_kind(dtype)], dtype not in _STANDARD, dtype.name

    for candidate in sorted({*_STANDARD, *dtypes}, key=preference):
        if not any(may_change(dtype, candidate, False) for dtype in dtypes):
            return canonical(candidate)
    kinds = {number_kind(dtype) for dtype in dtypes}
    extended = any(dtype.char in "gG" for dtype in dtypes)
    if "c" in kinds:
        return np.dtype(np.clongdouble) if extended else COMPLEX128
    return FLOAT64 if "f" in kinds else INT64
