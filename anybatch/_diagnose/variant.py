"""Telling a field's values apart as a `Batcher` does."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from anybatch._columns.labels import Labels
from anybatch._frameworks.adapter import Adapter
from anybatch._kernel.python import Shape
from anybatch._trees.kinds import ARRAY, EMPTY, GAP, NONE, NUMBER, NUMERIC


class Category(NamedTuple):
    """What a variant is, from coarse to fine. The earlier two differ, the less alike they are.

    Attributes:
        kind: One for all numbers and arrays, one for absent and `None`, and one for each record.
        family: One for all dtypes of numbers, and else the dtype.
    """

    kind: Hashable
    rank: int | None
    family: str | None
    dtype: str | None


@dataclass(frozen=True)
class RecordClass:
    """The class of a record, and what a registry holds beside its children."""

    cls: type
    context: Any = field(hash=False)  # it can be compared, but not always hashed


class Variant(NamedTuple):
    """All that decides how a value is batched, except its sizes.

    A field has few variants however many samples there are, so each can be tried with the others.

    Attributes:
        kind: Its kind of value, such as `ARRAY`.
        type_name: The name of its class.
        dtype: The name of its dtype. A list of arrays has the names of theirs, joined by `+`.
        rank: The number of its axes.
        number_rank: Where its numbers stand, rising from bool to complex.
        python: Whether it is made of Python's numbers, which join by value and not by dtype.
        ragged_inside: Whether it is a list whose items differ in shape.
        framework: That of its arrays, unless that is NumPy.
        items: The variants in a list of arrays, or in a tuple of numbers.
        record: The class of a record.
        non_number: The name of the first item that keeps a list from being one of numbers.
        unreadable: Whether it is an array that a `Batcher` refuses to read.
        source_dtypes: The names of all the dtypes in it.
        unfit_dtypes: The dtypes that a `Batcher` might choose, and that would change its values.
        negative: Whether it has a negative Python int, which no unsigned dtype holds.
        masked: Whether it has masked cells.
        labels: The axis names, column names and units of its arrays.
        empty_array: Whether it is an array of shape `(0,)`.
        sparse: Whether it is a sparse array that is to be written densely.
        requires_grad: Whether it is a tensor in a graph.
    """

    kind: str
    type_name: str
    dtype: str | None = None
    rank: int | None = None
    number_rank: int | None = None
    python: bool = False
    ragged_inside: bool = False
    framework: Adapter | None = None
    items: frozenset["Variant"] | None = None
    record: RecordClass | None = None
    non_number: str | None = None
    unreadable: bool = False
    source_dtypes: frozenset[str] = frozenset()
    unfit_dtypes: frozenset[Any] = frozenset()
    negative: bool = False
    masked: bool = False
    labels: frozenset[Labels] = frozenset()
    empty_array: bool = False
    sparse: bool = False
    requires_grad: bool = False

    @property
    def category(self) -> Category:
        kind: Hashable = self.kind
        if kind in NUMERIC:
            kind = ARRAY
        elif kind is NONE:
            kind = GAP
        elif self.record:
            kind = self.record
        family = self.dtype if self.number_rank is None else NUMBER
        return Category(kind, self.rank, family, self.dtype)

    def without_entries(self) -> "Variant":
        """Return the variant that it would be if its arrays had no names for their entries."""
        labels = frozenset(one._replace(entries=()) for one in self.labels)
        items = self.items and frozenset(item.without_entries() for item in self.items)
        return self._replace(labels=labels, items=items)


class Sketch(NamedTuple):
    """One value of a sample, without its data.

    Attributes:
        stand_in: A light value that a `Batcher` treats as it would the real one.
        shape: Its shape, or its outer bounds if it is ragged inside.
        element_count: The number of elements that it really has.
        children: The sketches of what a container holds, by key.
        static_values: The real values of a record's fields that JAX takes for static, by key.
    """

    variant: Variant
    stand_in: Any
    shape: Shape = ()
    element_count: int = 0
    children: Mapping[Any, "Sketch"] = MappingProxyType({})
    static_values: Mapping[Any, Any] = MappingProxyType({})


def commonest_first(counts: Mapping[Variant, int]) -> list[Variant]:
    """Order variants by how common their kind is, then their rank within it, and so on.

    So floats and ints together outnumber the strings among them, even if neither does alone.

    Args:
        counts: The number of samples of each variant.
    """

    def ever_finer_groups(variant: Variant) -> list[tuple[Any, ...]]:
        category = variant.category
        return [category[: step + 1] for step in range(len(category))]

    group_counts: Counter[tuple[Any, ...]] = Counter()
    for variant, count in counts.items():
        for group in ever_finer_groups(variant):
            group_counts[group] += count

    def commonness(variant: Variant) -> tuple[int, ...]:
        shows_a_kind = variant.kind is not EMPTY  # an empty list goes with many kinds
        by_group = [group_counts[group] for group in ever_finer_groups(variant)]
        return shows_a_kind, *by_group, counts[variant]

    return sorted(counts, key=commonness, reverse=True)
