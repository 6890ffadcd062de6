"""Remembering which samples something was found in, and whether they are few."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

_MOST_INDICES = 100

# A few samples are off if they are rare, or a minority with few sizes or dtypes of its own.
# Texts that are mostly cut to one length are neither: they are ragged by nature.
RARE_SHARE = 0.02
MINORITY_SHARE = 0.25
_FEW_GROUPS = 3


@dataclass(slots=True)
class Samples:
    """Some of the dataset's samples: how many, and the indices of the first."""

    count: int = 0
    indices: list[int] = field(default_factory=list)

    def add(self, index: int) -> None:
        self.count += 1
        if self.count <= _MOST_INDICES:
            self.indices.append(index)


def union(groups: Iterable[Samples]) -> Samples:
    """Join groups that share no sample."""
    groups = list(groups)
    indices = sorted(index for group in groups for index in group.indices)
    return Samples(sum(group.count for group in groups), indices[:_MOST_INDICES])


def commonest(groups: Mapping[T, Samples]) -> T:
    """Return the key of the largest group."""
    return max(groups, key=lambda key: groups[key].count)


def few_off(groups: Mapping[T, Samples], most_share: float = MINORITY_SHARE) -> dict[T, Samples]:
    """Return all groups but the largest if they are few enough to be mistakes, and else none."""
    if len(groups) < 2:
        return {}
    usual = commonest(groups)
    others = {key: group for key, group in groups.items() if key != usual}
    count = sum(group.count for group in others.values())
    share = count / (count + groups[usual].count)
    small_minority = share <= most_share and len(others) <= _FEW_GROUPS
    return others if share <= RARE_SHARE or small_minority else {}
