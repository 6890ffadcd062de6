"""Counting what each field holds over a dataset, in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from anybatch._columns.equality import same
from anybatch._diagnose.counts import Axis, Samples, collect, union
from anybatch._diagnose.loading import LOADING_ERRORS, Failure
from anybatch._diagnose.reading import Reader
from anybatch._diagnose.values import Form, Value
from anybatch._trees.kept import copied
from anybatch._trees.kinds import ABSENT, ARRAY, CONTAINERS, EMPTY, GAP, LIST, MAPPING, NONE, RECORD
from anybatch._trees.paths import OverLimit

T = TypeVar("T")

_MOST_FIELDS = 10_000
_MOST_GROUPS = 64  # in one field
_MOST_NAMED_GROUPS = 16  # that the names of entries tell apart: each sample may have its own
_MOST_EXTRA_KEYS = 64  # in a container, beyond those of its widest value
_MOST_STATIC_VALUES = 8  # in one field. The last stands for all the rest.
_MOST_FAILURES = 64
_ABSENT = Value(Form(GAP, "absent"), ABSENT)


class Group:
    """A field's values of one form.

    Attributes:
        specimens: One for the first value, and for each axis one that differs from it there.
    """

    def __init__(self, form: Form, first: Value) -> None:
        self.form, self.numbers, self.cls = form, first.numbers, type(first.source)
        self.samples, self.elements = Samples(), 0
        self.axes = list(map(Axis, first.shape))
        self.specimens: list[Any] = []


def samples_in(groups: Iterable[Group]) -> Samples:
    return union(group.samples for group in groups)


def samples_by(key: Callable[[Form], T | None], groups: Iterable[Group]) -> dict[T, Samples]:
    return collect((key(group.form), group.samples) for group in groups)


@dataclass(slots=True)
class _Containers:
    """A field's containers of one kind or class, and the fields in them."""

    samples: Samples = field(default_factory=Samples)
    children: dict[Hashable, "FieldSurvey"] = field(default_factory=dict)
    most_keys: int = 0


class FieldSurvey:
    """All that is known of one field. Its properties are for when the counting is over.

    Attributes:
        static_values: Its distinct values with their samples, if JAX takes it for static.
        too_many: `"keys"` or `"kinds of value"` if there were too many of those to follow.
        not_followed: The sample in which that happened.
    """

    def __init__(self, parent: "FieldSurvey | None" = None, key: Hashable = "") -> None:
        self.parent, self.key = parent, key
        self.path: str = f"{parent.path}.{key}" if parent and parent.parent else str(key)
        self.by_form: dict[Form, Group] = {}
        self.containers: dict[Hashable, _Containers] = defaultdict(_Containers)
        self.static_values: list[tuple[Any, Samples]] = []
        self.too_many, self.not_followed = "", Samples()

    @cached_property
    def groups(self) -> list[Group]:
        """Its groups, by how common their kind is, then their rank within that, and so on.

        So floats and ints together outnumber the strings among them, even if neither does alone.
        """
        groups = list(self.by_form.values())
        if any((one.form.rank or 0) > 1 for one in groups if one.form.kind in (ARRAY, LIST)):
            for one in groups:  # beside a higher rank, the shape (0,) says no more than [] does
                if one.form.empty_array:
                    one.form = one.form._replace(kind=EMPTY, dtype=None, number_rank=None)
        counts: Counter[tuple[Hashable, ...]] = Counter()
        for one in groups:
            counts.update({one.form.category[:end]: one.samples.count for end in range(1, 5)})

        def commonness(group: Group) -> tuple[int, ...]:
            form = group.form
            *coarse, by_dtype = (counts[form.category[:end]] for end in range(1, 5))
            # Gaps and empty lists go with many kinds, and huge numbers are what a cast changes.
            shows_a_kind = form.kind not in (GAP, NONE), form.kind is not EMPTY
            fits = not any(one.unfit for one in form.with_items())
            return *shows_a_kind, *coarse, fits, by_dtype, group.samples.count

        return sorted(groups, key=commonness, reverse=True)

    @cached_property
    def kinds(self) -> set[str]:
        return {group.form.kind for group in self.groups}

    @cached_property
    def listed(self) -> int:
        """How many lists deep its mappings lie, or 0 if they lie in none."""
        return max((group.form.listed for group in self.groups), default=0)

    @cached_property
    def empty_above(self) -> list[Group]:
        """The empty ones among the lists of mappings that it lies in. They are its values too."""
        if not (self.parent and self.parent.listed):
            return []
        own = [group for group in self.parent.groups if group.form.kind is EMPTY]
        return own + self.parent.empty_above

    @cached_property
    def children(self) -> dict[Hashable, "FieldSurvey"]:
        """The fields in its commonest container, by key."""
        # Lists such as `[[], []]` are containers only beside others that are.
        if not (self.containers and self.kinds & CONTAINERS):
            return {}
        if self.listed:
            return self.containers[MAPPING].children
        return max(self.containers.values(), key=lambda one: one.samples.count).children

    @cached_property
    def axes(self) -> list[Axis] | None:
        """The axes of its commonest rank, if it has one. Empty lists count on those they show."""
        empty = [group for group in self.groups if group.form.kind is EMPTY]
        filled = [group for group in self.groups if group not in empty]
        if not (by_rank := samples_by(lambda form: form.rank, filled)):
            return None
        rank = next(iter(by_rank))
        usual = [group for group in filled if group.form.rank == rank]
        counted = [one.axes for one in usual + empty]
        return [Axis.merged([axes[n] for axes in counted if n < len(axes)]) for n in range(rank)]

    def with_those_below(self) -> Iterator["FieldSurvey"]:
        yield self
        for child in self.children.values():
            yield from child.with_those_below()

    def has_room_for(self, key: str) -> bool:
        """Tell whether a batch of these containers can take an added key."""
        holder = self.children.get(key)
        if RECORD in self.kinds:  # it must be a declared field that is always `None`
            return holder is not None and holder.kinds == {NONE}
        return holder is None or MAPPING not in self.kinds

    def add_static_value(self, index: int, value: Any) -> None:
        for known, samples in self.static_values:
            with suppress(Exception):  # values that can't be compared don't count as the same
                if same(known, value):
                    return samples.add(index)
        if len(self.static_values) < _MOST_STATIC_VALUES:
            self.static_values.append((copied(value, 0), Samples()))
        return self.static_values[-1][1].add(index)

    def stop_following(self, index: int, too_many: str) -> None:
        if not self.too_many:
            self.too_many = too_many
            self.not_followed.add(index)
            self.containers.clear()


class Survey:
    """All that is known of a dataset.

    Attributes:
        root: The field that is the whole sample.
        failures: By what went wrong, the first message and the samples that could not be had.
    """

    def __init__(self, samples: Iterable[tuple[int, Any]], reader: Reader) -> None:
        """Count samples, each given with its index. A `Failure` may stand for one."""
        self.count, self.root, self.none_samples = 0, FieldSurvey(), Samples()
        self.failures: dict[str, tuple[str, Samples]] = {}
        self._reader, self._fields_left = reader, _MOST_FIELDS
        for index, sample in samples:
            self.count += 1
            self._add_sample(index, sample)

    def _add_sample(self, index: int, sample: Any) -> None:
        if sample is None:
            return self.none_samples.add(index)
        try:
            value = sample if isinstance(sample, Failure) else self._reader.read(sample)
        except OverLimit as limit:
            value = Failure(limit.problem)
        except LOADING_ERRORS as error:  # a lazy mapping loads when it is read
            value = Failure.of(error)
        if not isinstance(value, Failure):
            return self._add(self.root, index, value)
        description = value.description
        if description not in self.failures and len(self.failures) >= _MOST_FAILURES:
            description = "raises another error on loading"
        return self.failures.setdefault(description, (value.message, Samples()))[1].add(index)

    def _add(self, field: FieldSurvey, index: int, value: Value) -> None:
        group = field.by_form.get(value.form) or self._new_group(field, value)
        if group is None:
            field.stop_following(index, "kinds of value")
            return
        group.samples.add(index)
        group.elements += value.elements
        is_new = not group.specimens
        for axis, size in zip(group.axes, value.shape, strict=True):
            is_new |= axis.add(index, size)
        kind = value.form.kind
        if is_new and kind is MAPPING:  # what is in it is judged field by field
            group.specimens.append([{}] if value.form.listed else {})
        elif is_new:
            group.specimens.append(self._reader.specimen(value))
        if (kind in CONTAINERS or (kind is EMPTY and value.children)) and not field.too_many:
            self._add_children(field, index, value)

    def _new_group(self, field: FieldSurvey, value: Value) -> Group | None:
        form = value.form
        if len(field.by_form) >= _MOST_NAMED_GROUPS:
            form = form.without_entries()
        if form not in field.by_form and (len(field.by_form) < _MOST_GROUPS or value is _ABSENT):
            field.by_form[form] = Group(form, value)
        return field.by_form.get(form)

    def _add_children(self, field: FieldSurvey, index: int, value: Value) -> None:
        kind, record = LIST if value.form.kind is EMPTY else value.form.kind, value.form.record
        containers = field.containers[record.cls if record else kind]
        children = containers.children
        containers.most_keys = max(containers.most_keys, len(value.children))
        keys_left = containers.most_keys + _MOST_EXTRA_KEYS - len(children)
        new_keys = [key for key in value.children if key not in children]
        if len(new_keys) > min(self._fields_left, keys_left):
            field.stop_following(index, "keys")
            return

        # A key that a sample lacks is absent. A list that ends early is only shorter.
        has_named_keys = kind in (MAPPING, RECORD)
        self._fields_left -= len(new_keys)
        for key in new_keys:
            children[key] = FieldSurvey(field, key)
            if has_named_keys and containers.samples.count:  # the earlier samples lack it
                self._add(children[key], index, _ABSENT)
                children[key].by_form[_ABSENT.form].samples = union([containers.samples])
        containers.samples.add(index)
        for key in children if has_named_keys else value.children:
            self._add(children[key], index, value.children.get(key, _ABSENT))
        for key, static_value in value.static.items():
            children[key].add_static_value(index, static_value)
