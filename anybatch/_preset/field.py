"""What a preset is told about one field."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._options.rules import Rule
from anybatch._trees.kinds import ARRAY, kind_of
from anybatch._trees.paths import MAX_DEPTH


@dataclass(frozen=True, eq=False, kw_only=True)
class Field:
    """One path of the samples, as a `Preset` sees it.

    Attributes:
        path: The keys that lead to it, joined by dots.
        values: What the sample of each row holds there, and `None` where it holds nothing.
        rule: The user's rule that holds there, or `None`.
        default: In `wrap`, the preset's default rule for it, or `None`.
        margins: In `wrap`, for a stacked or padded array: the padding before and after each row's
            data on each axis, as `(rows, rank, 2)`. It is negative where the data was cut.
        children: In `wrap`, for a container: the fields in it, by key.
    """

    __module__ = "anybatch.extend"

    path: str
    values: list[Any]
    rule: Rule | None = None
    default: Rule | None = None
    margins: NDArray[np.int64] | None = None
    children: Mapping[Any, "Field"] = field(default_factory=dict)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each value that is an array or a list of numbers, and `()` for the rest."""
        return list(map(_shape, self.values))


def _shape(value: Any) -> tuple[int, ...]:
    if kind_of(value) is ARRAY:
        return tuple(getattr(value, "shape", ()))
    shape: list[int] = []
    while isinstance(value, list) and value and len(shape) < MAX_DEPTH:
        shape.append(len(value))
        value = value[0]
    return tuple(shape) if isinstance(value, Number) else ()
