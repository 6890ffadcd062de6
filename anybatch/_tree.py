"""The nodes that the walk makes of the samples, one per path."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._casts import DType
from anybatch._containers import Container, rebuild
from anybatch._errors import field_name
from anybatch._kept import copied
from anybatch._output import Output
from anybatch._paths import Site
from anybatch._placement import Placement
from anybatch._read import Column


class Cast(NamedTuple):
    dtype: DType
    held: bool  # by the target; if not, the array stays NumPy
    narrowed: bool  # by the target
    rounds: bool  # rounding to a float was asked for, or is the target's own
    risky: tuple[DType, ...]  # the sources whose values must be checked


@dataclass(slots=True)
class Frame:
    """The samples of one call."""

    positions: Sequence[int]  # in the input, by which errors name them
    rows: int  # of the batch, filler included

    def row_mask(self) -> NDArray[np.bool_]:
        return np.arange(self.rows) < len(self.positions)

    def rows_of(self, at: Sequence[int]) -> list[int] | None:
        """Return the rows of some of the samples, or `None` if they are all."""
        if len(at) == len(self.positions):
            return None
        return np.searchsorted(self.positions, at).tolist()

    def spread(self, values: list[Any], at: Sequence[int], length: int) -> list[Any]:
        """Return a list with each value in its row, and `None` elsewhere."""
        spread = [None] * length
        for row, value in zip(self.rows_of(at) or range(len(values)), values, strict=True):
            spread[row] = value
        return spread


class Node:
    """A field with no value in any sample. Subclasses are the other kinds of field."""

    value: Any = None
    added: Sequence["Added"] = ()
    gaps: Mapping[int, Any] = MappingProxyType({})  # `None` or `ABSENT`, by sample

    def build(self, output: Output) -> Any:
        return self.value


class Dropped(Node):
    """A field that is left out, or `None` in a class that can't do without it."""


class Added(Node):
    """A key that a rule or `row_mask` adds."""

    def __init__(self, owner: Site, what: str, name: bool | str) -> None:
        self.owner, self.what, self.name = owner, what, name


class Leaf(Node):
    """A field that becomes one array."""

    cast: Cast
    placement: Placement
    filler: Any = None
    axes: Any = None  # those it takes from `like`
    alone = False  # one sample's array under `Keep(convert=True)`: it gets no batch axis

    def __init__(self, site: Site, values: Any, at: Sequence[int], column: Column) -> None:
        self.site, self.values, self.at, self.column = site, values, at, column
        self.rule: Any = site.rule if column.largest else site.scalar_rule


class Kept(Node):
    """A field that becomes a list with an entry per row."""

    def __init__(self, site: Site, values: list[Any], arrays: list[Leaf]) -> None:
        self.site, self.value, self.arrays = site, values, arrays

    def build(self, output: Output) -> Any:
        if self.arrays:
            arrays = iter(self.arrays)
            self.value = copied(self.value, -1, lambda _: next(arrays).value)
        return output.passed_on(self.site.path, self.value)


class Made(Node):
    """A field that a function makes."""

    def __init__(self, site: Site, values: list[Any]) -> None:
        self.site, self.values = site, values

    def build(self, output: Output) -> Any:
        function: Callable[[list[Any]], Any] = self.site.rule
        try:
            value = function(self.values)
        except Exception as error:
            error.add_note(f"Raised by the rule for {field_name(self.site.path)}.")
            raise
        output.check_travels(self.site.path, value)
        return value


class Branch(Node):
    """A container of fields."""

    bare = False  # a tuple that was put around the sample, to hold added keys

    def __init__(
        self,
        site: Site,
        values: Any,
        at: Sequence[int],
        container: Container,
        children: dict[Any, Node],
    ) -> None:
        self.site, self.values, self.at = site, values, at
        self.container, self.children = container, children

    def build(self, output: Output) -> Any:
        if not output.local:
            output.check_travels(self.site.path, (self.container, list(self.children)))
        children = {key: child.build(output) for key, child in self.children.items()}
        return rebuild(self.container, children)
