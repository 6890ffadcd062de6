"""Counting what each field holds, in bounded memory."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from anybatch._diagnose.loading import FAILURES, Failure
from anybatch._diagnose.sketch import NO_VALUE, Sketch, Sort, sketch
from anybatch._frameworks.adapter import Adapter
from anybatch._trees.kept import copied
from anybatch._trees.kinds import CONTAINERS, EMPTY, LIST, MAPPING, RECORD
from anybatch._trees.paths import TOO_DEEP, TooDeep

_MOST_INDICES = 100  # of one group of samples
_MOST_GROUPS = 64  # of one field's sorts, and of failures
_MOST_SIZES = 1000  # of one axis
_MOST_EXTRA_KEYS = 64  # of a container, beyond those of its widest value
_MOST_FIELDS = 10_000


@dataclass(slots=True)
class Group:
    """Some samples: how many, and the indices of the first."""

    count: int = 0
    indices: list[int] = field(default_factory=list)

    def add(self, index: int) -> None:
        self.count += 1
        if self.count <= _MOST_INDICES:
            self.indices.append(index)


def union(groups: Iterable[Group]) -> Group:
    """Join groups that share no sample."""
    groups = list(groups)
    indices = sorted(index for group in groups for index in group.indices)
    return Group(sum(group.count for group in groups), indices[:_MOST_INDICES])


class Axis:
    """The sizes seen on one axis.

    Beyond a bound, `sizes` is `None`. Keeping only the first would make the order matter.
    """

    def __init__(self, size: int) -> None:
        self.least = self.most = size
        self.sizes: dict[int, Group] | None = defaultdict(Group)

    def add(self, index: int, size: int) -> None:
        self.least, self.most = min(self.least, size), max(self.most, size)
        if self.sizes is not None:
            self.sizes[size].add(index)
            if len(self.sizes) > _MOST_SIZES:
                self.sizes = None


class Values:
    """A field's values of one sort, with witnesses: the first, and one to differ on each axis."""

    def __init__(self, first: Sketch) -> None:
        self.samples = Group()
        self.elements = 0
        self.witnesses = [copied(first.stand_in, 0)]  # the dataset may reuse its lists
        self._steady = dict(enumerate(first.shape))

    def add(self, index: int, value: Sketch) -> None:
        self.samples.add(index)
        self.elements += value.size
        steady = {axis: size for axis, size in self._steady.items() if value.shape[axis] == size}
        if len(steady) < len(self._steady):
            self._steady = steady
            self.witnesses.append(copied(value.stand_in, 0))


@dataclass(slots=True)
class Contents:
    """The fields in one class of container."""

    samples: Group = field(default_factory=Group)
    children: dict[Hashable, "Tally"] = field(default_factory=dict)
    widest: int = 0


class Tally:
    """All that is known of one field."""

    def __init__(self, path: str, is_root: bool = False) -> None:
        self.path, self.is_root = path, is_root
        self.sorts: dict[Sort, Values] = {}
        self.axes: dict[int, list[Axis]] = {}  # by rank
        self.contents: dict[Hashable, Contents] = defaultdict(Contents)  # by class of container
        self.too_many: str | None = None  # what outgrew its bound, so that it is not all known
        self.overflow = Group()  # the samples in which that happened

    @property
    def children(self) -> list["Tally"]:
        """The fields in its commonest container. `[[], []]` alone is no container."""
        if not (self.contents and any(sort.kind in CONTAINERS for sort in self.sorts)):
            return []
        return list(max(self.contents.values(), key=lambda c: c.samples.count).children.values())

    def give_up(self, index: int, what: str) -> None:
        self.too_many = what
        self.overflow.add(index)
        self.contents.clear()


class Census:
    """All that is known of a dataset."""

    def __init__(self) -> None:
        self.count = 0
        self.root = Tally("", is_root=True)
        self.nones = Group()
        self.failures: dict[str, tuple[str, Group]] = {}  # each with its first message
        self.frameworks: dict[str, Adapter] = {}
        self._room = _MOST_FIELDS

    def add(self, index: int, sample: Any) -> None:
        self.count += 1
        if sample is None:
            self.nones.add(index)
        elif isinstance(found := _sketch_or_failure(sample), Failure):
            fits = found.what in self.failures or len(self.failures) < _MOST_GROUPS
            what = found.what if fits else "raises another error on loading"
            self.failures.setdefault(what, (found.message, Group()))[1].add(index)
        else:
            self._add(self.root, index, found)

    def _add(self, tally: Tally, index: int, value: Sketch) -> None:
        sort = value.sort
        if sort.framework:
            self.frameworks[sort.framework.name] = sort.framework
        if (values := tally.sorts.get(sort)) is None:
            if len(tally.sorts) >= _MOST_GROUPS and value is not NO_VALUE:
                if not tally.too_many:
                    tally.give_up(index, "kinds of value")
                return
            values = tally.sorts[sort] = Values(value)
        values.add(index, value)
        if sort.rank is not None and sort.kind is not EMPTY:
            if sort.rank not in tally.axes:
                tally.axes[sort.rank] = list(map(Axis, value.shape))
            for axis, size in zip(tally.axes[sort.rank], value.shape, strict=True):
                axis.add(index, size)
        if (sort.kind in CONTAINERS or value.children) and not tally.too_many:
            self._add_children(tally, index, value)

    def _add_children(self, tally: Tally, index: int, value: Sketch) -> None:
        kind = LIST if value.sort.kind is EMPTY else value.sort.kind
        contents = tally.contents[value.sort.traits if kind is RECORD else kind]
        children, keyed = contents.children, kind in (MAPPING, RECORD)
        new = [key for key in value.children if key not in children]
        contents.widest = max(contents.widest, len(value.children))
        if len(new) > min(self._room, contents.widest + _MOST_EXTRA_KEYS - len(children)):
            tally.give_up(index, "keys")
            return
        self._room -= len(new)
        for key in new:
            children[key] = Tally(str(key) if tally.is_root else f"{tally.path}.{key}")
            if keyed and contents.samples.count:  # the earlier samples lack it
                absent = children[key].sorts[NO_VALUE.sort] = Values(NO_VALUE)
                absent.samples = union([contents.samples])
        contents.samples.add(index)
        for key in children if keyed else value.children:
            self._add(children[key], index, value.children.get(key, NO_VALUE))


def _sketch_or_failure(sample: Any) -> Sketch | Failure:
    if isinstance(sample, Failure):
        return sample
    try:
        return sketch(sample)
    except TooDeep:
        return Failure(TOO_DEEP)
    except FAILURES as error:  # a lazy mapping loads when it is read
        return Failure.of(error)
