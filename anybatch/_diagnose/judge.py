"""Asking a real `Batcher` whether a field's values go together, and taking the fixes it offers."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from anybatch._batcher import Batcher
from anybatch._columns.labels import check_labels
from anybatch._diagnose.survey import FieldSurvey, Group
from anybatch._errors import BatchError, Fix, StructureError
from anybatch._frameworks.adapter import Adapter
from anybatch._options.rules import ArrayRule, Pad, Stack, added_keys, levels
from anybatch._trees.kinds import ABSENT, EMPTY, GAP, LIST, NONE, NUMERIC, TUPLE

_KEY = "field"  # each field is tried alone, under this key: its own may hold a dot or a star
# A fix with one of these arguments would round or cut values, or hide that cells are masked.
_LOSSY = ("dtype", "truncate", "mask")


class Judge:
    """Gives each field's verdict once, for batches of any of these targets."""

    def __init__(self, targets: Sequence[Adapter]) -> None:
        self.targets, self.for_jax = targets, any(target.name == "jax" for target in targets)
        self.verdict = cache(lambda field: Verdict(field, self))
        # With no room, a `Batcher` checks the structure, dtypes and shapes, but allocates nothing.
        self.batchers = lru_cache(maxsize=16)(
            lambda *rules: [Batcher(to=one, rules=dict(rules), max_bytes=0) for one in targets]
        )


class _Refusal(NamedTuple):
    groups: Sequence[Group]
    error: BatchError


class Verdict:
    """What it takes to batch any of a field's values together.

    The groups join one by one, the commonest first. One that no rule lets in is refused.

    Attributes:
        is_static: Whether the field counts as `Same`, as a static one does under JAX.
        accepted: The groups that go together.
        gaps: The groups that are refused for being absent or `None`.
        refused: The error for each of the other groups.
    """

    def __init__(self, field: FieldSurvey, judge: Judge) -> None:
        self._field, self._judge = field, judge
        self._key = _KEY if field.parent else ""
        needs_a_rule = any(group.form.needs_a_rule for group in field.groups)
        self._rules: dict[str, Any] = {self._key: Pad()} if needs_a_rule else {}
        self._uneven = False  # lists or tuples differ in length, and no rule makes them an array
        self.is_static = bool(field.static_values) and judge.for_jax
        self.accepted: list[Group] = []
        self.gaps: list[Group] = []
        self.refused: dict[Group, BatchError] = {}
        for group in () if self.is_static else field.groups:
            if group.form.kind in (GAP, NONE):  # these come last
                is_refused = (self.refused and not self.accepted) or self._let_in(group)
                (self.gaps if is_refused else self.accepted).append(group)
            elif error := self._let_in(group):
                self.refused[group] = error
            else:
                self.accepted.append(group)

    @property
    def must_be_kept(self) -> bool:
        """Whether only a per-sample list holds all its values."""
        if self.is_static:
            return len(self._field.static_values) > 1
        return bool(self.refused or self._uneven or self._field.too_many)

    @property
    def rules(self) -> dict[str, Any]:
        """The rules that the accepted groups need, for the field or for paths inside it."""
        path = self._field.path
        return {path + pattern.removeprefix(self._key): one for pattern, one in self._rules.items()}

    def takes(self, groups: list[Group], rule: ArrayRule) -> bool:
        """Tell whether any values of these groups go together under a rule."""
        return not self._first_refusal(groups, {self._key: rule})

    def _let_in(self, newcomer: Group) -> BatchError | None:
        """Find rules under which a group goes with the accepted ones, or return why none do."""
        groups, tried = [*self.accepted, newcomer], [self._rules]
        refusal = self._first_refusal(groups, self._rules, start=len(self.accepted))
        while refusal:
            rules = tried[-1] | ({} if self._uneven else self._cure(refusal))
            if rules in tried:
                if rules or not self._is_only_uneven(refusal):
                    return refusal.error
                self._uneven = True
            tried.append(rules)
            refusal = self._first_refusal(groups, rules)
        self._rules = tried[-1]
        return None

    def _cure(self, refusal: _Refusal) -> dict[str, Any]:
        """Return the rules to try next: mostly, the first fix of the error that loses nothing."""
        if fix := next(filter(self._is_lossless, refusal.error._fixes), None):
            return fix.options["rules"]
        forms = [group.form for group in refusal.groups]
        # No error offers to pad tuples of numbers, nor empty arrays that lack a rule's axes.
        are_tuples = all(form.kind is TUPLE and form.may_be_array for form in forms)
        return {self._key: Pad()} if are_tuples or all(one.kind is EMPTY for one in forms) else {}

    def _is_lossless(self, fix: Fix) -> bool:
        """Tell whether a fix makes arrays of all the values, and has room for the keys it adds."""
        rules = [one for rule in fix.options.get("rules", {}).values() for one in levels(rule)]
        parent, key = self._field.parent, self._field.key
        added = [pair for rule in rules for pair in added_keys(rule)]
        names = [name if isinstance(name, str) else f"{key}_{what}" for what, name in added]
        return (
            fix.options.keys() == {"rules"}
            and all(isinstance(rule, ArrayRule) for rule in rules)
            and all(getattr(rule, name, None) is None for rule in rules for name in _LOSSY)
            and (parent is None or all(map(parent.has_room_for, names)))
        )

    def _is_only_uneven(self, refusal: _Refusal) -> bool:
        """Tell whether sequences differ in length, but not in the kinds of their items."""
        forms = [group.form for group in refusal.groups]
        kinds, usual = {form.kind for form in forms}, self._field.groups[0].form
        are_sequences = kinds <= {LIST, EMPTY} or kinds == {TUPLE}
        odd_items = forms[-1].items_unlike(usual)
        return type(refusal.error) is StructureError and are_sequences and not odd_items

    def _first_refusal(
        self, groups: list[Group], rules: dict[str, Any], start: int = 0
    ) -> _Refusal | None:
        """Try each group from `start` on: beside each before it, beside all of those, and alone."""
        for end, group in enumerate(groups[start:], start + 1):
            # A pair may fail where the whole doesn't: uint64 and int64 meet only beside a float.
            pairs = [[other, group] for other in groups[: end - 1]]
            for some in [*pairs, *[groups[:end]] * (end > 2), [group]]:
                try:
                    self._try(some, rules)
                except BatchError as error:
                    refusal = _Refusal(some, error)
                    if not (self._uneven and self._is_only_uneven(refusal)):
                        return refusal
        return None

    def _try(self, groups: list[Group], rules: dict[str, Any]) -> None:
        """Raise what a batch of these groups' values would, without making it."""
        specimens = [self._sample(one) for group in groups for one in group.specimens]
        for collate in self._judge.batchers(*rules.items()):
            try:
                collate(specimens)
            except BatchError as error:
                only_too_large = type(error) is BatchError and "max_bytes" in error.problem
                in_a_child = error.path != self._key and self._field.children and not rules
                if not (only_too_large or in_a_child):  # a child has a verdict of its own
                    raise
        if self._key in rules or all(group.form.kind in {*NUMERIC, EMPTY} for group in groups):
            self._try_contents(groups, getattr(rules.get(self._key), "dtype", None))

    def _try_contents(self, groups: list[Group], dtype: Any) -> None:
        """Raise what the labels and numbers of one array would, which specimens don't carry."""
        forms = [form for group in groups for form in group.form.with_items()]
        check_labels(self._key, list(enumerate(form.labels for form in forms if form.labels)))
        if any(form.unfit for form in forms):
            filled = [group for group in groups if group.form.kind is not EMPTY]
            numbers = [self._sample(number) for group in filled for number in group.numbers]
            for target in self._judge.targets:
                Batcher(to=target, rules={self._key: Stack(dtype=dtype)})(numbers)

    def _sample(self, value: Any) -> Any:
        if not self._key:
            return value
        return {} if value is ABSENT else {self._key: value}
