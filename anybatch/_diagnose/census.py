"""Counting what each field holds over a dataset, in bounded memory."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from anybatch._columns.equality import same
from anybatch._diagnose.axis import Axis
from anybatch._diagnose.loading import LOADING_ERRORS, Failure
from anybatch._diagnose.samples import Samples, commonest, union
from anybatch._diagnose.sketch import ABSENT_SKETCH, sketch
from anybatch._diagnose.variant import Sketch, Variant, commonest_first
from anybatch._frameworks.adapter import Adapter
from anybatch._trees.kept import copied
from anybatch._trees.kinds import ARRAY, CONTAINERS, EMPTY, LIST, MAPPING, RECORD
from anybatch._trees.paths import OverLimit

T = TypeVar("T")

_MOST_VARIANTS = 64  # of one field
_MOST_NAMED_VARIANTS = 16  # that the names of entries tell apart: each sample may have its own
_MOST_STATIC_VALUES = 8  # of one field, that are told apart
_MOST_FAILURES = 64  # that are told apart
_MOST_EXTRA_KEYS = 64  # of a container, beyond those of its widest value
_MOST_FIELDS = 10_000


class VariantCensus:
    """A field's values of one variant.

    Attributes:
        element_count: The number of their elements, all together.
        smallest: Their least size on each axis.
        largest: Their greatest size on each axis.
        stand_ins: One for the first value, and for each axis one that differs from it there.
    """

    def __init__(self, first: Sketch) -> None:
        self.samples = Samples()
        self.element_count = 0
        self.stand_ins = [copied(first.stand_in, 0)]  # the dataset may reuse its lists
        self.smallest, self.largest = list(first.shape), list(first.shape)

    def add(self, index: int, value: Sketch) -> None:
        self.samples.add(index)
        self.element_count += value.element_count
        first_to_differ = False
        for axis, size in enumerate(value.shape):
            first_to_differ |= self.smallest[axis] == self.largest[axis] != size
            self.smallest[axis] = min(self.smallest[axis], size)
            self.largest[axis] = max(self.largest[axis], size)
        if first_to_differ:
            self.stand_ins.append(copied(value.stand_in, 0))


class StaticValue(NamedTuple):
    """One value of a field that JAX takes for static, and the samples that have it."""

    value: Any
    samples: Samples


@dataclass(slots=True)
class ContainerCensus:
    """A field's containers of one kind or class.

    Attributes:
        children: The fields in them, by key.
        most_keys: The number of keys in the widest of them.
    """

    samples: Samples = field(default_factory=Samples)
    children: dict[Hashable, "FieldCensus"] = field(default_factory=dict)
    most_keys: int = 0


class FieldCensus:
    """All that is known of one field.

    Attributes:
        axes_by_rank: The sizes of its values. Empty lists are left out, as they show no rank.
        static_values: Its distinct values, if JAX takes it for static. Beyond a few, the last
            stands for all the rest.
        too_many: `"keys"` or `"kinds of value"` if there were too many of those to follow.
        not_followed: The samples in which that happened.
    """

    def __init__(self, path: str, is_root: bool = False) -> None:
        self.path, self.is_root = path, is_root
        self.variants: dict[Variant, VariantCensus] = {}
        self.axes_by_rank: dict[int, list[Axis]] = {}
        self.containers: dict[Hashable, ContainerCensus] = defaultdict(ContainerCensus)
        self.static_values: list[StaticValue] = []
        self.too_many: str | None = None
        self.not_followed = Samples()

    @property
    def children(self) -> dict[Hashable, "FieldCensus"]:
        """The fields in its commonest container, by key."""
        # Lists such as `[[], []]` are containers only beside others that are.
        if not (self.containers and self.has_kind(*CONTAINERS)):
            return {}
        return max(self.containers.values(), key=lambda one: one.samples.count).children

    def all_fields(self) -> Iterator["FieldCensus"]:
        """Yield this field and all below it."""
        yield self
        for child in self.children.values():
            yield from child.all_fields()

    def of_kind(self, *kinds: str) -> list[Variant]:
        """Return its variants that are of these kinds."""
        return [variant for variant in self.variants if variant.kind in kinds]

    def has_kind(self, *kinds: str) -> bool:
        return bool(self.of_kind(*kinds))

    def samples_of(self, variants: Iterable[Variant]) -> Samples:
        return union(self.variants[variant].samples for variant in variants)

    def samples_by(
        self, key: Callable[[Variant], T | None], variants: Iterable[Variant]
    ) -> dict[T, Samples]:
        """Group the samples of some variants by a key, leaving out those whose key is `None`."""
        groups = defaultdict(list)
        for variant in variants:
            if (label := key(variant)) is not None:
                groups[label].append(variant)
        return {label: self.samples_of(members) for label, members in groups.items()}

    def commonest_first(self, variants: Iterable[Variant]) -> list[Variant]:
        return commonest_first({one: self.variants[one].samples.count for one in variants})

    def axes(self) -> list[Axis]:
        """Return the axes of the commonest rank. An empty list has size 0 on the first."""
        by_rank = self.samples_by(lambda variant: variant.rank, self.variants)
        by_rank = {rank: samples for rank, samples in by_rank.items() if rank in self.axes_by_rank}
        if not by_rank:
            return []
        axes = list(self.axes_by_rank[commonest(by_rank)])
        empty = self.samples_of(self.of_kind(EMPTY))
        if axes and empty.count:
            axes[0] = axes[0].with_empty(empty)
        return axes

    def add_sizes(self, index: int, value: Sketch) -> None:
        rank = value.variant.rank
        if rank is None or value.variant.kind is EMPTY:
            return
        if rank not in self.axes_by_rank:
            self.axes_by_rank[rank] = list(map(Axis, value.shape))
        for axis, size in zip(self.axes_by_rank[rank], value.shape, strict=True):
            axis.add(index, size)

    def add_static_value(self, index: int, value: Any) -> None:
        for known in self.static_values:
            with suppress(Exception):  # values that can't be compared don't count as the same
                if same(known.value, value):
                    known.samples.add(index)
                    return
        if len(self.static_values) < _MOST_STATIC_VALUES:
            self.static_values.append(StaticValue(copied(value, 0), Samples()))
        self.static_values[-1].samples.add(index)

    def recount_empty_arrays(self) -> None:
        """Count arrays of shape `(0,)` as empty lists if others have a higher rank."""
        if all((variant.rank or 0) <= 1 for variant in self.of_kind(ARRAY, LIST)):
            return
        for variant in [variant for variant in self.variants if variant.empty_array]:
            # Its dtype still tells it from other empty arrays, by `source_dtypes`.
            as_empty = variant._replace(kind=EMPTY, dtype=None, number_rank=None, empty_array=False)
            self.variants[as_empty] = self.variants.pop(variant)
        if all(variant.rank != 1 or variant.kind is EMPTY for variant in self.variants):
            self.axes_by_rank.pop(1, None)

    def stop_following(self, index: int, too_many: str) -> None:
        self.too_many = too_many
        self.not_followed.add(index)
        self.containers.clear()


class FailureCensus(NamedTuple):
    """The samples that failed in one way."""

    first_message: str
    samples: Samples


class Census:
    """All that is known of a dataset.

    Attributes:
        count: The number of samples that were read.
        root: The field that is the whole sample.
        none_samples: The samples that are `None`.
        failures: The samples that could not be had, by what went wrong.
        frameworks: Those of the samples' arrays other than NumPy, by name.
    """

    def __init__(self, samples: Iterable[tuple[int, Any]], sparse_as_dense: bool) -> None:
        """Count samples, each given with its index. A `Failure` may stand for one."""
        self.count = 0
        self.root = FieldCensus("", is_root=True)
        self.none_samples = Samples()
        self.failures: dict[str, FailureCensus] = {}
        self.frameworks: dict[str, Adapter] = {}
        self._fields_left = _MOST_FIELDS
        for index, sample in samples:
            self._add_sample(index, sample, sparse_as_dense)
        for one in self.root.all_fields():
            one.recount_empty_arrays()

    def _add_sample(self, index: int, sample: Any, sparse_as_dense: bool) -> None:
        self.count += 1
        if sample is None:
            self.none_samples.add(index)
            return
        found = _sketch_or_failure(sample, sparse_as_dense)
        if isinstance(found, Failure):
            self._add_failure(index, found)
        else:
            self._add_value(self.root, index, found)

    def _add_failure(self, index: int, failure: Failure) -> None:
        description = failure.description
        if description not in self.failures and len(self.failures) >= _MOST_FAILURES:
            description = "raises another error on loading"
        if description not in self.failures:
            self.failures[description] = FailureCensus(failure.message, Samples())
        self.failures[description].samples.add(index)

    def _add_value(self, field: FieldCensus, index: int, value: Sketch) -> None:
        variant = value.variant
        if len(field.variants) >= _MOST_NAMED_VARIANTS and variant not in field.variants:
            variant = variant.without_entries()
        if variant.framework:
            self.frameworks[variant.framework.name] = variant.framework
        if variant not in field.variants:
            if len(field.variants) >= _MOST_VARIANTS and value is not ABSENT_SKETCH:
                if not field.too_many:
                    field.stop_following(index, "kinds of value")
                return
            field.variants[variant] = VariantCensus(value)
        field.variants[variant].add(index, value)
        field.add_sizes(index, value)
        if (variant.kind in CONTAINERS or value.children) and not field.too_many:
            self._add_children(field, index, value)

    def _add_children(self, field: FieldCensus, index: int, value: Sketch) -> None:
        kind = LIST if value.variant.kind is EMPTY else value.variant.kind
        record = value.variant.record
        container = field.containers[record.cls if record else kind]
        children = container.children
        container.most_keys = max(container.most_keys, len(value.children))
        keys_left = container.most_keys + _MOST_EXTRA_KEYS - len(children)
        new_keys = [key for key in value.children if key not in children]
        if len(new_keys) > min(self._fields_left, keys_left):
            field.stop_following(index, "keys")
            return

        # A key that a sample lacks is absent. A list that ends early is only shorter.
        has_named_keys = kind in (MAPPING, RECORD)
        self._fields_left -= len(new_keys)
        for key in new_keys:
            children[key] = FieldCensus(str(key) if field.is_root else f"{field.path}.{key}")
            if has_named_keys and container.samples.count:
                absent_so_far = VariantCensus(ABSENT_SKETCH)
                absent_so_far.samples = union([container.samples])
                children[key].variants[ABSENT_SKETCH.variant] = absent_so_far
        container.samples.add(index)
        for key in children if has_named_keys else value.children:
            self._add_value(children[key], index, value.children.get(key, ABSENT_SKETCH))
        for key, static_value in value.static_values.items():
            children[key].add_static_value(index, static_value)


def _sketch_or_failure(sample: Any, sparse_as_dense: bool) -> Sketch | Failure:
    if isinstance(sample, Failure):
        return sample
    try:
        return sketch(sample, sparse_as_dense)
    except OverLimit as limit:
        return Failure(limit.problem)
    except LOADING_ERRORS as error:  # a lazy mapping loads when it is read
        return Failure.of(error)
