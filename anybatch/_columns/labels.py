"""What arrays say their numbers mean, on which the samples of a field must agree."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from anybatch._errors import BatchError, DTypeError, Fix, ShapeError, fault, grouped
from anybatch._trees.stopping import stopped

_UNIT_ATTRIBUTES = ("units", "unit")  # as pint and unyt call it, and as astropy does
_NO_UNIT = ("", "dimensionless", "1")  # the last is how netCDF files say so

_SAME_COLUMNS = "Select the same columns in each, or pass arrays to go by position."
_SAME_ORDER = "Give them one order, or pass arrays to go by position."
_SAME_LABELS = "Reindex them to the same labels, or pass arrays to go by position."
_SAME_UNIT = "Convert them to one unit: a batch holds only the numbers."


class Entries:
    """The names along one axis, such as "age" and "weight" in the index of a Series.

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
        """The names in no order. If one repeats, they don't identify entries, so there are none."""
        names = frozenset(self.order)
        return names if len(names) == len(self.order) else frozenset()


def are_names(index: Any) -> bool:
    """Tell whether a pandas `Index` holds text.

    Numbers and dates don't count as names. They differ whenever samples were cut from one table,
    sorted, shuffled or flipped, and such samples are meant to go by position.
    """
    return index.dtype.kind in "OU" and len(index) > 0 and _is_text(index[0])


def _is_text(label: Any) -> bool:
    """Tell whether a label is text, or has text on one level of a `MultiIndex`."""
    return any(isinstance(part, str) for part in (label if type(label) is tuple else [label]))


class Labels(NamedTuple):
    """The labels of one array. Each is empty if the array has none.

    Attributes:
        axes: The names of its axes.
        columns: The names of its columns, if it is a table.
        unit: Its unit, as text.
        entries: The names along each of its other axes that has names.
    """

    axes: tuple[Any, ...] = ()
    columns: tuple[Any, ...] = ()
    unit: str = ""
    entries: tuple[Entries, ...] = ()

    def joined_along(self, axis: int) -> "Labels":
        """Return the labels without those of a concatenated axis, counted from the end."""
        entries = tuple(one for one in self.entries if one.axis != axis)
        return self._replace(columns=() if axis == -1 else self.columns, entries=entries)


BARE = Labels()


def has_magnitude(value: Any) -> bool:
    """Tell whether a value is a quantity that wraps its numbers, as pint's does."""
    return hasattr(type(value), "magnitude") and hasattr(type(value), "units")


def unit_of(value: Any) -> str:
    """Return the unit of an array or a quantity as text, and `""` for plain numbers."""
    try:
        unit = _own_unit(value)
    except StopIteration as error:
        raise stopped(f"reading the unit of a {type(value).__name__}") from error
    text = unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)
    return "" if unit is None or text in _NO_UNIT else text


def _own_unit(value: Any) -> Any:
    # Only these are asked for an attribute: the `unit` of pandas is the resolution of its dates.
    if isinstance(value, np.ndarray) or has_magnitude(value):
        for name in _UNIT_ATTRIBUTES:
            # A plain `hasattr` would also find a record array's field of that name.
            if name in getattr(value, "__dict__", ()) or hasattr(type(value), name):
                return getattr(value, name, None)
    elif hasattr(type(value), "attrs") and isinstance(attrs := value.attrs, Mapping):
        return attrs.get("units")  # as xarray, h5py, zarr and pandas note it
    return None


def check_labels(path: str, found: Sequence[tuple[int, Labels]], fixes: Sequence[Fix] = ()) -> None:
    """Fail unless arrays agree on their labels.

    Args:
        path: The field.
        found: The labels of its arrays, each with the index of its sample.
        fixes: What the error offers besides its advice.
    """

    def fail(kind: type[BatchError], what: str, pairs: Sequence[Any], advice: str) -> NoReturn:
        advice += " Otherwise:" if fixes else ""
        groups = grouped([labels for _, labels in pairs], [index for index, _ in pairs])
        raise fault(kind, path, f"differs in {what}", groups=groups, advice=advice, fixes=fixes)

    axes = [(index, labels.axes) for index, labels in found if labels.axes]
    if len({names for _, names in axes}) > 1:
        fail(ShapeError, "its axis names", axes, "Transpose or rename them to agree.")

    columns = [(index, labels.columns) for index, labels in found if labels.columns]
    orders = {names for _, names in columns}
    if _one_name_in_two_places(orders):
        fail(ShapeError, "the order of its columns", columns, _SAME_COLUMNS)
    if _two_names_in_one_place(orders):
        fail(ShapeError, "its columns", columns, _SAME_COLUMNS)

    if reordered := _reordered(found):
        fail(ShapeError, "the order of its labels", reordered, _SAME_ORDER)
    if renamed := _renamed(found):
        fail(ShapeError, "its labels", renamed, _SAME_LABELS)

    units = [(index, labels.unit or "no unit") for index, labels in found]
    if len({unit for _, unit in units}) > 1:
        fail(DTypeError, "its unit", units, _SAME_UNIT)


def _one_name_in_two_places(orders: Iterable[tuple[Any, ...]]) -> bool:
    placed = {(name, place) for names in orders for place, name in enumerate(names)}
    return len(placed) > len({name for name, _ in placed})


def _two_names_in_one_place(orders: Iterable[tuple[Any, ...]]) -> bool:
    placed = {pair for names in orders for pair in enumerate(names) if _is_text(pair[1])}
    return len(placed) > len({place for place, _ in placed})


def _reordered(found: Sequence[tuple[int, Labels]]) -> list[tuple[int, Entries]]:
    """Return the entries, with their samples, of an axis that has the same names in two orders."""
    alike: dict[tuple[int, frozenset[Any]], list[tuple[int, Entries]]] = defaultdict(list)
    for index, entries in _named_axes(found):
        alike[entries.axis, entries.names].append((index, entries))
    return next((group for group in alike.values() if len(_orders(group)) > 1), [])


def _renamed(found: Sequence[tuple[int, Labels]]) -> list[tuple[int, Entries]]:
    """Return the entries, with their samples, of an axis that has two names in one place.

    The rows of tables are left out: each sample has its own, as when all are cut from one table.
    """
    by_axis: dict[int, list[tuple[int, Entries]]] = defaultdict(list)
    for index, entries in _named_axes(pair for pair in found if not pair[1].columns):
        by_axis[entries.axis].append((index, entries))
    return next((one for one in by_axis.values() if _two_names_in_one_place(_orders(one))), [])


def _named_axes(found: Iterable[tuple[int, Labels]]) -> list[tuple[int, Entries]]:
    """Return each axis whose names identify its entries, with its sample."""
    distinct: dict[Entries, Entries] = {}  # equal ones are read only once
    pairs = [(i, distinct.setdefault(one, one)) for i, labels in found for one in labels.entries]
    return [(index, entries) for index, entries in pairs if entries.names]


def _orders(axes: list[tuple[int, Entries]]) -> set[tuple[Any, ...]]:
    return {entries.order for _, entries in axes}
