"""What arrays say their numbers mean, on which the samples of a field must agree."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from anybatch._errors import DTypeError, Fix, ShapeError, fault, grouped
from anybatch._trees.stopping import stopped

_UNIT_ATTRIBUTES = ("units", "unit")  # as pint and unyt call it, and as astropy does
_NO_UNIT = ("", "dimensionless")


class Entries:
    """The names along one axis, as a Series has that is a record.

    They stay in their pandas `Index`, which compares far faster than it is read.

    Attributes:
        axis: Counted from the end, and so the same in a list of arrays.
    """

    def __init__(self, axis: int, index: Any) -> None:
        self.axis, self._index = axis, index
        self._hash = hash((axis, len(index), index[0], index[-1]))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Entries):
            return NotImplemented
        return self.axis == other.axis and bool(self._index.equals(other._index))

    def __str__(self) -> str:
        return str(self.order)

    @cached_property
    def order(self) -> tuple[Any, ...]:
        return tuple(self._index.tolist())

    @cached_property
    def names(self) -> frozenset[Any]:
        """The names in no order. If one repeats, they are no record's, and there are none."""
        names = frozenset(self.order)
        return names if len(names) == len(self.order) else frozenset()


def are_names(index: Any) -> bool:
    """Tell whether a pandas `Index` holds text.

    Numbers and dates name no entries: they come in another order whenever a sample was sorted,
    shuffled or flipped, and it is then meant to go by position.
    """
    if index.dtype.kind not in "OU" or len(index) < 2:
        return False
    first = index[0]
    return any(isinstance(part, str) for part in (first if type(first) is tuple else [first]))


class Labels(NamedTuple):
    """The labels of one array. Each is empty if the array has none.

    Attributes:
        axes: The names of its axes.
        columns: The names of its columns, if it is a table.
        unit: Its unit, as text.
        entries: The names of its entries, for each axis that has such, but for a table's columns.
    """

    axes: tuple[Any, ...] = ()
    columns: tuple[Any, ...] = ()
    unit: str = ""
    entries: tuple[Entries, ...] = ()

    def joined_along(self, axis: int) -> "Labels":
        """Return those that count if the array is concatenated along an axis, from the end."""
        entries = tuple(one for one in self.entries if one.axis != axis)
        return self._replace(columns=() if axis == -1 else self.columns, entries=entries)


BARE = Labels()


def has_magnitude(value: Any) -> bool:
    """Tell whether a value is a quantity that wraps its numbers, as pint's does."""
    return hasattr(type(value), "magnitude") and hasattr(type(value), "units")


def unit_of(value: Any) -> str:
    """Return the unit of a quantity as text, and `""` for plain numbers."""
    if not (isinstance(value, np.ndarray) or has_magnitude(value)):
        return ""  # pandas has a `unit` for the resolution of its dates
    for name in _UNIT_ATTRIBUTES:
        # Asked in this way, a record array doesn't offer its field of that name.
        if name in getattr(value, "__dict__", ()) or hasattr(type(value), name):
            try:
                unit = getattr(value, name, None)
            except StopIteration as error:
                raise stopped(f"reading the {name} of a {type(value).__name__}") from error
            return "" if unit is None or str(unit) in _NO_UNIT else str(unit)
    return ""


def check_labels(path: str, found: Sequence[tuple[int, Labels]], fixes: Sequence[Fix] = ()) -> None:
    """Fail unless arrays agree on their labels.

    Args:
        path: The field.
        found: The labels of its arrays, each with the index of its sample.
        fixes: What the error offers besides its advice.
    """
    otherwise = " Otherwise:" if fixes else ""
    axes = [(index, labels.axes) for index, labels in found if labels.axes]
    if len({names for _, names in axes}) > 1:
        advice = f"Transpose or rename them to agree.{otherwise}"
        problem = "differs in its axis names"
        raise fault(ShapeError, path, problem, groups=_groups(axes), advice=advice, fixes=fixes)

    columns = [(index, labels.columns) for index, labels in found if labels.columns]
    if _any_in_two_places({names for _, names in columns}):
        advice = f"Select the same columns in each, or pass arrays to go by position.{otherwise}"
        problem = "differs in the order of its columns"
        raise fault(ShapeError, path, problem, groups=_groups(columns), advice=advice, fixes=fixes)

    if reordered := _reordered(found):
        advice = f"Give them one order, or pass arrays to go by position.{otherwise}"
        problem, groups = "differs in the order of its labels", _groups(reordered)
        raise fault(ShapeError, path, problem, groups=groups, advice=advice, fixes=fixes)

    units = [(index, labels.unit or "no unit") for index, labels in found]
    if len({unit for _, unit in units}) > 1:
        advice = f"Convert them to one unit: a batch holds only the numbers.{otherwise}"
        problem = "differs in its unit"
        raise fault(DTypeError, path, problem, groups=_groups(units), advice=advice, fixes=fixes)


def _any_in_two_places(orders: set[tuple[Any, ...]]) -> bool:
    placed = {(name, place) for names in orders for place, name in enumerate(names)}
    return len(placed) > len({name for name, _ in placed})


def _reordered(found: Sequence[tuple[int, Labels]]) -> list[tuple[int, Entries]]:
    """Return the entries, with their samples, of an axis that has the same names in two orders."""
    samples: dict[Entries, list[int]] = defaultdict(list)
    for index, labels in found:
        for entries in labels.entries:
            samples[entries].append(index)
    alike: dict[tuple[int, frozenset[Any]], list[Entries]] = defaultdict(list)
    for entries in samples:
        if entries.names:
            alike[entries.axis, entries.names].append(entries)
    for group in alike.values():
        if len({entries.order for entries in group}) > 1:
            return [(index, entries) for entries in group for index in samples[entries]]
    return []


def _groups(pairs: Sequence[tuple[int, Any]]) -> dict[str, list[int]]:
    indices, labels = zip(*pairs, strict=True)
    return grouped(labels, indices)
