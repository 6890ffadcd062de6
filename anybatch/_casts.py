"""Whether a cast changes values."""

import math
import sys
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

DType = np.dtype[Any]

_CHUNK = 1 << 13  # elements checked at a time, so that temporaries stay small


@lru_cache(maxsize=1024)
def number_kind(dtype: DType) -> str:
    """Return NumPy's letter for a numeric dtype, also one of ml_dtypes, and else `""`."""
    if _is_extension(dtype):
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


def limits(dtype: DType) -> Any:
    """Return the `iinfo` or `finfo` of a numeric dtype."""
    library = sys.modules["ml_dtypes"] if _is_extension(dtype) else np
    return library.iinfo(dtype) if number_kind(dtype) in "iu" else library.finfo(dtype)


def in_namespace(xp: Any, dtype: DType) -> Any:
    """Return the dtype of this name in an array API namespace."""
    return dtype if xp is np else getattr(xp, dtype.name)


@lru_cache(maxsize=4096)
def may_change(source: DType, target: DType, rounds: bool) -> bool:
    """Tell whether a cast changes any value of `source`. With `rounds`, rounding is no change."""
    if source.newbyteorder("=") == target if source.kind != "T" else source == target:
        return False
    if not number_kind(source):
        return True
    return bool(_changed_on_host(_hardest_values(source), target, rounds).any())


@lru_cache(maxsize=1024)
def safe_range(source: DType, target: DType, rounds: bool) -> tuple[float, float]:
    """Return an open interval, maybe empty, of values that are sure to survive a cast."""
    source_kind, target_kind = number_kind(source), number_kind(target)
    if source_kind in ("i", "u") and target_kind in ("i", "u"):
        return int(limits(target).min) or -1, int(limits(target).max) + 1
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


def assign(out: NDArray[Any], array: NDArray[Any]) -> None:
    """Cast checked values into `out`, without NumPy's warnings about what might be lost."""
    if array.dtype == bool:
        array = array.view(np.uint8)  # PIL stores True as 255
    elif array.dtype.kind == "c" and out.dtype.kind != "c":
        array = array.real
    with np.errstate(all="ignore"):
        out[...] = array


def changed(xp: Any, x: Any, source: DType, target: DType, rounds: bool) -> Any:
    """Mark the numbers in `x` that a cast would change, using only the array API."""
    x, source = _widened(xp, x, source)
    if number_kind(source) == "c":
        part = np.finfo(source).dtype
        real, imaginary = xp.real(x), xp.imag(x)
        if number_kind(target) == "c":
            lost = changed(xp, imaginary, part, target, rounds)
        else:
            lost = imaginary != 0
        return lost | changed(xp, real, part, target, rounds)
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
    elif kind == "b" or _is_extension(dtype):
        wide = np.dtype("int16")
    else:
        return x, dtype
    return xp.astype(x, in_namespace(xp, wide)), wide


def _changed_on_host(x: NDArray[Any], target: DType, rounds: bool) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        if number_kind(x.dtype):
            return changed(np, x, x.dtype, target, rounds)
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


def _is_extension(dtype: DType) -> bool:
    return dtype.type.__module__.startswith("ml_dtypes")
