"""Naming dtypes, and what kind each is. Any framework's dtype is known by its NumPy twin."""

import sys
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from anybatch._errors import BatchError

DType = np.dtype[Any]

BOOL, INT64, FLOAT64, COMPLEX128 = map(np.dtype, ("bool", "int64", "float64", "complex128"))
_EXTENSION_PREFIXES = ("bfloat16", "float8_", "float6_", "float4_", "complex32", "bcomplex32")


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


def dtype_of(array: Any) -> DType:
    """Return the NumPy dtype of any framework's array."""
    return array.dtype if isinstance(array, np.ndarray) else as_dtype(array.dtype)


@lru_cache(maxsize=1024)
def number_kind(dtype: DType) -> str:
    """Return NumPy's letter for a numeric dtype, also one of ml_dtypes, and else `""`."""
    if is_extension(dtype):
        return dtype.name.removeprefix("b")[0]
    return dtype.kind if dtype.kind in "biufc" else ""


def family(dtype: DType) -> object:
    """Return what two dtypes must share for one to stand in for the other."""
    if dtype.names is not None:
        return tuple((name, dtype[name].shape, family(dtype[name].base)) for name in dtype.names)
    if number_kind(dtype):
        return "number"
    if dtype.kind == "m" and np.datetime_data(dtype)[0] in ("Y", "M"):
        return "months"  # no whole number of days
    return dtype.str if dtype.kind == "V" else dtype.kind


@lru_cache(maxsize=256)
def limits(dtype: DType) -> Any:
    """Return the `iinfo` or `finfo` of a numeric dtype."""
    library = sys.modules["ml_dtypes"] if is_extension(dtype) else np
    return library.iinfo(dtype) if number_kind(dtype) in "iu" else library.finfo(dtype)


def in_namespace(xp: Any, dtype: DType) -> Any:
    """Return the dtype of this name in an array API namespace."""
    if dtype == BOOL and not hasattr(xp, "bool"):
        return xp.bool_  # as MLX calls it
    return dtype if xp is np else getattr(xp, dtype.name)


def is_extension(dtype: DType) -> bool:
    """Tell whether a dtype is one that ml_dtypes adds to NumPy, such as bfloat16."""
    return dtype.type.__module__.startswith("ml_dtypes")
