"""What arrays say their numbers mean, on which the samples of a field must agree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anybatch._errors import DTypeError, Fix, ShapeError, fault, grouped

_UNIT_ATTRIBUTES = ("units", "unit")  # as pint and unyt call it, and as astropy does
_NO_UNIT = ("", "dimensionless")


class Labels(NamedTuple):
    """The labels of one array. Each is empty if the array has none.

    Attributes:
        axes: The names of its axes.
        columns: The names of its columns, if it is a table.
        unit: Its unit, as text.
    """

    axes: tuple[Any, ...] = ()
    columns: tuple[Any, ...] = ()
    unit: str = ""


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
            unit = getattr(value, name, None)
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

    units = [(index, labels.unit or "no unit") for index, labels in found]
    if len({unit for _, unit in units}) > 1:
        advice = f"Convert them to one unit: a batch holds only the numbers.{otherwise}"
        problem = "differs in its unit"
        raise fault(DTypeError, path, problem, groups=_groups(units), advice=advice, fixes=fixes)


def _any_in_two_places(orders: set[tuple[Any, ...]]) -> bool:
    placed = {(name, place) for names in orders for place, name in enumerate(names)}
    return len(placed) > len({name for name, _ in placed})


def _groups(pairs: Sequence[tuple[int, Any]]) -> dict[str, list[int]]:
    indices, labels = zip(*pairs, strict=True)
    return grouped(labels, indices)
