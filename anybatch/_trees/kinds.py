"""What kind of value something is. The constants read well in messages."""

import sys
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import numpy as np

from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel
from anybatch._trees.containers import is_record, on_register
from anybatch._trees.paths import MAX_DEPTH, TooDeep
from anybatch._trees.stopping import stopped

GAP = "absent"
NONE = "None"
KEPT = "object"
NUMBER = "number"  # Python's
SCALAR = "scalar"  # NumPy's
ARRAY = "array"
MAPPING = "mapping"
TUPLE = "tuple"
RECORD = "record"
LIST = "list"
EMPTY = "empty list"
UNKNOWN = "unknown"  # only an instance can tell

NUMBERS = frozenset({NUMBER, SCALAR})
NUMERIC = NUMBERS | {ARRAY}
CONTAINERS = frozenset({MAPPING, TUPLE, RECORD, LIST})

_ARRAY_PROTOCOLS = (
    "__array__",
    "__array_interface__",
    "__array_namespace__",
    "__dlpack__",
    "__arrow_c_array__",
    "__arrow_c_stream__",
)


class _Absent:
    """Stands in a column for a key that a sample lacks."""


ABSENT = _Absent()


class Rows(list[Any]):
    """A list of arrays that is itself one array, as in a table's nested column."""


@lru_cache(maxsize=4096)
def kind_of_type(cls: type) -> str:
    """Return the kind of a class's instances, or `UNKNOWN`."""
    if cls is _Absent:
        return GAP
    if cls is type(None):
        return NONE
    if issubclass(cls, str | bytes | PurePath | Enum | type):
        return KEPT
    if is_arrow_scalar(cls):  # that of a string shows its bytes as an array
        return KEPT
    if issubclass(cls, np.generic):
        return SCALAR
    if issubclass(cls, int | float | complex):
        return NUMBER
    if is_record(cls):
        return RECORD
    if is_scipy_sparse(cls):  # an object or an array, as the rule says, though some are dicts
        return UNKNOWN
    for base, kind in ((Mapping, MAPPING), (tuple, TUPLE), (Rows, ARRAY), (list, LIST)):
        if issubclass(cls, base):
            return kind
    return ARRAY if any(hasattr(cls, name) for name in _ARRAY_PROTOCOLS) else UNKNOWN


def is_arrow_scalar(cls: type) -> bool:
    return issubclass(cls, getattr(sys.modules.get("pyarrow"), "Scalar", ()))


def is_scipy_sparse(cls: type) -> bool:
    """Tell whether a class is one of SciPy's sparse arrays and matrices."""
    scipy = sys.modules.get("scipy.sparse")
    return issubclass(cls, (getattr(scipy, "sparray", ()), getattr(scipy, "spmatrix", ())))


def kind_of(value: Any) -> str:
    """Return the kind of a value."""
    cls: type = type(value)
    kind = kind_of_type(cls)
    if kind is not UNKNOWN:
        return kind
    try:
        return ARRAY if _is_array(value) else KEPT
    except StopIteration as error:
        raise stopped(f"looking at a {cls.__name__}") from error


def _is_array(value: Any) -> bool:
    if "__array_interface__" in getattr(value, "__dict__", ()) or owner_of(value):
        return True
    try:
        memoryview(value).release()
    except (TypeError, ValueError):
        return False
    return True


@lru_cache(maxsize=4096)
def sole_kind(types: tuple[type, ...]) -> str:
    """Return the kind that all these types share, counting numbers among arrays as arrays."""
    kinds = set(map(kind_of_type, types))
    if len(kinds) == 1:
        return kinds.pop()
    return ARRAY if kinds <= NUMERIC else UNKNOWN


def item_kinds(items: Any) -> set[str]:
    """Return the kinds of a sequence's direct items."""
    kinds = set(map(kind_of_type, kernel.types(list(items))))
    return set(map(kind_of, items)) if UNKNOWN in kinds else kinds


def leaf_kinds(items: Any, depth: int, seen: set[tuple[int, int]] | None = None) -> set[str]:
    """Return the kinds inside nested lists and tuples, until one is neither numeric nor `None`."""
    if depth >= MAX_DEPTH:
        raise TooDeep
    direct = item_kinds(items)
    kinds = direct - {LIST, TUPLE}
    if kinds == direct:
        return kinds
    seen = set() if seen is None else seen  # a list may be held many times
    for item in items:
        if not kinds <= NUMERIC | {NONE}:
            break
        if (id(item), depth) not in seen and kind_of(item) in (LIST, TUPLE):
            seen.add((id(item), depth))
            kinds |= leaf_kinds(item, depth + 1, seen)
    return kinds


def kind_of_sequence(
    items: Any, depth: int, wants_array: bool = False, takes_nulls: bool = False
) -> str:
    """Tell whether a list or tuple is one array, a container, empty or kept.

    Args:
        items: The list or tuple.
        depth: How far below the whole sample it lies.
        wants_array: Whether a rule asks for one array of it.
        takes_nulls: Whether `None` in a list counts as a masked cell.
    """
    is_sample = depth == 0
    if isinstance(items, tuple):
        return ARRAY if wants_array and leaf_kinds(items, depth) <= NUMBERS else TUPLE
    leaves = leaf_kinds(items, depth) - ({NONE} if takes_nulls else set())
    if not leaves:
        return EMPTY
    if wants_array and leaves <= NUMERIC:
        return ARRAY
    direct = item_kinds(items)
    # A sample such as [[5, 6], 1] is an input and its label, not one ragged array.
    numbers_beside_lists = bool(direct & NUMBERS and direct - NUMBERS)
    if leaves <= NUMBERS and not (is_sample and numbers_beside_lists):
        return ARRAY
    return LIST if is_sample or ARRAY in direct else KEPT


on_register += [kind_of_type.cache_clear, sole_kind.cache_clear]
