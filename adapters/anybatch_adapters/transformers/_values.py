"""Looking at the values of a sample, which may be lists or any framework's arrays."""

from typing import Any

from anybatch import BatchError
from anybatch.extend import error, map_tree

Sample = dict[str, Any]
Samples = dict[int, Sample]  # those that are not `None`, by their position in the call

_SEQUENCES = (list, tuple)


def length(value: Any) -> int | None:
    """Return the length of a list or of an array's first axis, and `None` for all else."""
    if isinstance(value, _SEQUENCES):
        return len(value)
    shape = getattr(value, "shape", ())
    return shape[0] if shape else None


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


def has_floats(value: Any) -> bool:
    """Tell whether a number, an array or a nested list holds a float."""
    if type(value) is int or _only_ints("", value):
        return False
    found = []

    def note(path: str, node: Any) -> Any:
        found.append(isinstance(node, float) or "float" in str(getattr(node, "dtype", "")))
        return node

    map_tree(note, value, is_leaf=_only_ints)
    return any(found)


def fault(kind: type[BatchError], key: str, position: int, problem: str, advice: str) -> BatchError:
    """Return the error for one field of one sample."""
    return error(kind, key, f"of sample {position} {problem}", samples=[position], advice=advice)


def _only_ints(path: str, node: Any) -> bool:
    return isinstance(node, _SEQUENCES) and {int}.issuperset(map(type, node))
