"""Looking at the values of a sample, which may be lists or any framework's arrays."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch import BatchError
from anybatch.extend import error, map_tree

Sample = dict[str, Any]
Samples = dict[int, Sample]  # those that are not `None`, by their position in the call

_SEQUENCES, _SCALARS = (list, tuple), {int, float, bool, str, type(None)}


def length(value: Any) -> int | None:
    """Return the length of a list or of an array's first axis, and `None` for all else."""
    if isinstance(value, _SEQUENCES):
        return len(value)
    shape = getattr(value, "shape", ())
    return shape[0] if shape else None


def lengths(samples: Iterable[Sample], key: str) -> list[int | None]:
    """Return the `length` of one field in each sample."""
    values = [sample.get(key) for sample in samples]
    kinds = set(map(type, values))
    if kinds == {list}:
        return list(map(len, values))  # type: ignore[arg-type]
    return [None] * len(values) if kinds <= _SCALARS else list(map(length, values))


def length_of_each(value: Any) -> list[int | None] | None:
    """Return the `length` of each item of a list or array, and `None` for all else."""
    return None if length(value) is None else list(map(length, value))


def has_axes(value: Any, count: int) -> bool:
    """Tell whether an array or a nested list has at least this many axes."""
    while isinstance(value, _SEQUENCES):
        if count == 1 or not value:
            return count == 1
        value, count = value[0], count - 1
    return type(value) is not int and len(getattr(value, "shape", ())) >= count


def listed(values: Any) -> list[Any]:
    """Return a list itself, and the items of a tuple or array in a new one."""
    if type(values) is list:
        return values
    return values.tolist() if hasattr(values, "tolist") else list(values)


def as_array(values: Any) -> NDArray[Any]:
    """Return a list or any framework's array as NumPy, without a copy where none is needed."""
    if hasattr(values, "is_cpu"):  # torch's own way is faster
        return values.numpy(force=values.requires_grad or not values.is_cpu)
    return np.asarray(values)


def replaced(values: Any, where: NDArray[np.bool_], filler: Any) -> Any:
    """Return a copy of a list or array that has `filler` in some places."""
    array = as_array(values)
    array = array.astype(np.int64 if array.dtype.kind in "iub" else array.dtype)
    array[where] = filler
    return array.tolist() if type(values) is list else array


def has_floats(value: Any) -> bool:
    """Tell whether a number, an array or a nested list holds a float."""
    if type(value) is int or _only_ints("", value):
        return False
    if hasattr(value, "dtype"):
        return _is_float(value.dtype)
    found = []

    def note(path: str, node: Any) -> Any:
        found.append(isinstance(node, float) or _is_float(getattr(node, "dtype", "")))
        return node

    map_tree(note, value, is_leaf=_only_ints)
    return any(found)


def fault(kind: type[BatchError], key: str, position: int, problem: str, advice: str) -> BatchError:
    """Return the error for one field of one sample."""
    return error(kind, key, f"of sample {position} {problem}", samples=[position], advice=advice)


@cache
def _is_float(dtype: Any) -> bool:
    return "float" in str(dtype)


def _only_ints(path: str, node: Any) -> bool:
    if not isinstance(node, _SEQUENCES) or (node and type(node[0]) is not int):
        return False
    try:
        return type(sum(node)) is int  # much faster than looking at each type
    except (TypeError, OverflowError):
        return False
