"""Whether a cast changes values."""

import math
from functools import lru_cache
from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.names import DType, dtype_of, in_namespace, is_extension, limits, number_kind

_CHUNK = 1 << 13  # elements checked at a time, so that temporaries stay small

# What asking a tracer for its values raises: in JAX, and in MLX.
NO_VALUES_YET = (TypeError, ValueError)


@lru_cache(maxsize=4096)
def may_change(source: DType, target: DType, rounds: bool) -> bool:
    """Tell whether a cast changes any value of `source`. With `rounds`, rounding is no change."""
    native = source if source.kind == "T" else source.newbyteorder("=")  # StringDType has no order
    if native == target:
        return False
    if not number_kind(source):
        return True
    return bool(_changed_on_host(_hardest_values(source), target, rounds).any())


@lru_cache(maxsize=1024)
def safe_range(source: DType, target: DType, rounds: bool) -> tuple[float, float]:
    """Return an open interval, maybe empty, of values that are sure to survive a cast."""
    source_kind, target_kind = number_kind(source), number_kind(target)
    if source_kind in ("i", "u") and target_kind in ("i", "u"):
        lowest = int(limits(target).min)
        return lowest or -1, int(limits(target).max) + 1  # as a float, lowest - 1 may be lowest
    if source_kind in ("i", "u", "f") and target_kind in ("f", "c") and target.itemsize > 1:
        if rounds:
            return -float(limits(target).max), float(limits(target).max)
        if source_kind != "f":
            exact = 2 ** (int(limits(target).nmant) + 1)
            return -exact, exact
    return math.inf, -math.inf


def first_changed(array: NDArray[Any], dtype: DType, rounds: bool) -> tuple[Any] | None:
    """Return, in a tuple, the first value that a cast to `dtype` would change."""
    if not may_change(array.dtype, dtype, rounds):
        return None
    if array.dtype.names is not None:
        found = (first_changed(array[n], dtype[n].base, rounds) for n in array.dtype.names)
        return next(filter(None, found), None)
    for start in range(0, array.size, _CHUNK):
        chunk = np.asarray(array).squeeze().flat[start : start + _CHUNK]
        if (wrong := _changed_on_host(chunk, dtype, rounds)).any():
            return (chunk[wrong.argmax()],)
    return None


def first_changed_anywhere(array: Any, dtype: DType, rounds: bool) -> tuple[Any] | None:
    """As `first_changed`, for a masked array or any framework's. See `NO_VALUES_YET`."""
    if isinstance(array, np.ma.MaskedArray):
        return first_changed(np.ma.compressed(array), dtype, rounds)
    if isinstance(array, np.ndarray):
        return first_changed(array, dtype, rounds)
    source = dtype_of(array)
    if not may_change(source, dtype, rounds):
        return None
    xp = array_api_compat.array_namespace(array)
    wrong = xp.reshape(_changed(xp, array, source, dtype, rounds), (-1,))
    if not xp.any(wrong):
        return None
    first = int(xp.argmax(xp.astype(wrong, xp.int8)))
    return (xp.reshape(array, (-1,))[first],)


def assign(out: NDArray[Any], array: NDArray[Any]) -> None:
    """Cast checked values into `out`, without NumPy's warnings about what might be lost."""
    if array.dtype == bool:
        array = array.view(np.uint8)  # PIL stores True as 255
    elif array.dtype.kind == "c" and out.dtype.kind != "c":
        array = array.real
    with np.errstate(all="ignore"):
        out[...] = array


def _changed(xp: Any, x: Any, source: DType, target: DType, rounds: bool) -> Any:
    """Mark the numbers in `x` that a cast would change, using only the array API."""
    x, source = _widened(xp, x, source)
    if number_kind(source) == "c":
        part = np.finfo(source).dtype
        real, imaginary = xp.real(x), xp.imag(x)
        if number_kind(target) == "c":
            lost = _changed(xp, imaginary, part, target, rounds)
        else:
            lost = imaginary != 0
        return lost | _changed(xp, real, part, target, rounds)
    if number_kind(target) == "c":
        target = limits(target).dtype
    cast, _ = _widened(xp, xp.astype(x, in_namespace(xp, target)), target)
    if rounds and number_kind(target) == "f":
        return _overflowed(xp, x, source, cast, target)
    differs = xp.astype(cast, x.dtype) != x
    # A round trip misses what wraps or saturates both ways.
    match number_kind(source), number_kind(target):
        case "f", "f":
            return differs & ~(xp.isnan(x) & xp.isnan(cast))
        case "f", "i" | "u":
            low, high = float(limits(target).min), float(int(limits(target).max) + 1)
            return differs | (x < low) | (x >= high)
        case "i" | "u", "f":
            return differs | ~xp.isfinite(cast) | (cast >= float(int(limits(source).max) + 1))
        case "i", "u":
            return differs | (x < 0)
        case "u", "i":
            return differs | (cast < 0)
    return differs


def _overflowed(xp: Any, x: Any, source: DType, cast: Any, target: DType) -> Any:
    if number_kind(source) != "f":
        x = xp.astype(x, xp.float32)
    wrong = (xp.isfinite(x) != xp.isfinite(cast)) | (xp.isnan(x) != xp.isnan(cast))
    if target.itemsize == 1:  # these may saturate rather than give inf or NaN
        info = limits(target)
        half_step = 2.0 ** (math.floor(math.log2(float(info.max))) - int(info.nmant) - 1)
        wrong = wrong | (xp.isfinite(x) & (xp.abs(x) > float(info.max) + half_step))
    return wrong


def _widened(xp: Any, x: Any, dtype: DType) -> tuple[Any, DType]:
    """Return the same values in a dtype that every library can compare."""
    kind = number_kind(dtype)
    wide: DType
    if kind == "f" and dtype.itemsize < 4:
        wide = np.dtype("float32")
    elif kind == "c" and dtype.itemsize < 8:
        wide = np.dtype("complex64")
    elif kind == "b" or is_extension(dtype):
        wide = np.dtype("int16")
    else:
        return x, dtype
    return xp.astype(x, in_namespace(xp, wide)), wide


def _changed_on_host(x: NDArray[Any], target: DType, rounds: bool) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        if number_kind(x.dtype):
            return _changed(np, x, x.dtype, target, rounds)
        try:
            back = x.astype(target).astype(x.dtype)
        except OverflowError:  # dates beyond what the finer unit reaches
            size = np.abs(x.astype(np.int64))
            return (size == size.max()) & ~np.isnat(x)
        return (back != x) & (x == x)


def _hardest_values(dtype: DType) -> NDArray[Any]:
    """Return values of a numeric dtype such that whatever holds these holds all."""
    kind = number_kind(dtype)
    if kind == "b":
        return np.array([False, True])
    info = limits(dtype)
    if kind in "iu":
        return np.array([info.min, info.max], dtype)
    one = info.dtype.type(1)
    extremes = np.array([info.min, info.max, info.smallest_subnormal, one + info.eps], info.dtype)
    special = np.array([0, 0.5, math.inf, math.nan, *([1j] if kind == "c" else [])])
    with np.errstate(all="ignore"):
        return np.concatenate([extremes.astype(dtype), special.astype(dtype)])
