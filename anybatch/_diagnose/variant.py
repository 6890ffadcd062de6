"""Telling a field's values apart as a `Batcher` does."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from anybatch._frameworks.adapter import Adapter
from anybatch._trees.kinds import ARRAY, EMPTY, GAP, NONE, NUMBER, NUMERIC, RECORD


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
        axis_names: The names of its axes.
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
    record: type | None = None
    non_number: str | None = None
    unreadable: bool = False
    source_dtypes: frozenset[str] = frozenset()
    unfit_dtypes: frozenset[Any] = frozenset()
    negative: bool = False
    masked: bool = False
    axis_names: tuple[Any, ...] | None = None

    @property
    def category(self) -> Category:
        kind: Hashable = self.kind
        if kind in NUMERIC:
            kind = ARRAY
        elif kind is NONE:
            kind = GAP
        elif kind is RECORD:
            kind = self.record
        family = self.dtype if self.number_rank is None else NUMBER
        return Category(kind, self.rank, family, self.dtype)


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
