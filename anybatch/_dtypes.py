"""Naming dtypes, and the lossless, order-free join."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._casts import DType, assign, family, first_changed, may_change, number_kind
from anybatch._errors import BatchError

BOOL, INT64, FLOAT64, COMPLEX128 = map(np.dtype, ("bool", "int64", "float64", "complex128"))
_STANDARD = tuple(np.dtype(code) for code in "?BbHhIiQqefdFD")
_EXTENSION_PREFIXES = ("bfloat16", "float8_", "float6_", "float4_", "complex32", "bcomplex32")

# The order of kinds, for ties and for what counts as a higher kind.
KIND_RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def as_dtype(spec: Any) -> DType:
    """Return the NumPy dtype for a name or for any framework's dtype."""
    try:
        if spec is not None:
            return np.dtype(spec)
    except (TypeError, ValueError):
        pass
    # Frameworks print their dtypes as "torch.bfloat16" and the like.
    name = str(spec).rpartition(".")[2]
    if name.startswith(_EXTENSION_PREFIXES):
        try:
            import_module("ml_dtypes")  # teaches NumPy these names
        except ImportError:
            raise BatchError(f"{name} needs the ml_dtypes package: pip install ml_dtypes") from None
    if name in np.sctypeDict:
        return np.dtype(name)
    raise BatchError(f"{spec!r} is not a dtype that anybatch knows")


@lru_cache(maxsize=1024)
def canonical(dtype: DType) -> DType:
    """Return the native-endian spelling of a dtype that every framework accepts."""
    if number_kind(dtype):
        return np.dtype(dtype.name)  # also turns ulonglong, which torch refuses, into uint64
    return dtype if dtype.kind == "T" else dtype.newbyteorder("=")


def dtype_name(dtype: DType) -> str:
    """Return text that `as_dtype` reads back, for all but structured dtypes."""
    return dtype.name if number_kind(dtype) else str(canonical(dtype))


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
    if own is not None and (rank := KIND_RANK.get(number_kind(own))) is not None:
        lower = all(KIND_RANK[kind.kind] <= rank for kind, _ in numbers)
        if lower and not any(first_changed(values, own, False) for _, values in numbers):
            return own
    return join((*dtypes, *{kind for kind, _ in numbers}))


def as_filler(value: Any, dtype: DType) -> NDArray[Any] | None:
    """Return a pad value as a 0-d array, or `None` if `dtype` can't hold it."""
    filler = np.zeros((), dtype)
    if dtype.kind == "O":
        filler[()] = value
        return filler
    if type(value) is int and value == 0 and not number_kind(dtype):
        return filler  # the default also serves strings and dates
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
