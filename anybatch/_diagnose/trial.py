"""Trying whether a field's values batch: the real stages run on stand-ins, but allocate nothing."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from anybatch._columns import read
from anybatch._columns.labels import check_labels
from anybatch._diagnose.census import Census, FieldCensus
from anybatch._diagnose.variant import Variant
from anybatch._errors import BatchError, StructureError
from anybatch._fill.checks import check_values
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import resolve
from anybatch._options.options import Options
from anybatch._options.rules import ArrayRule, Pad
from anybatch._plan import Planner
from anybatch._trees.kinds import ABSENT, EMPTY, LIST, NUMERIC, TUPLE

_KEY = "field"  # under which any field but the whole sample is tried


class Conflict(NamedTuple):
    """Why a field's values don't batch, with padding or without.

    Attributes:
        description: The error's words for it.
        blamed: The variants at fault.
        is_missing: Whether the fault is that the field is absent or `None`.
        is_length: Whether the fault is that lists or tuples differ in length.
        message: All that the error says.
    """

    description: str
    blamed: set[Variant]
    is_missing: bool
    is_length: bool
    message: str


class _Value(NamedTuple):
    variant: Variant
    stand_in: Any


class _FailedBatch(NamedTuple):
    values: Sequence[_Value]
    error: BatchError

    @property
    def differs_in_length(self) -> bool:
        kinds = {value.variant.kind for value in self.values}
        only_sequences = kinds <= {LIST, EMPTY} or kinds == {TUPLE}
        return type(self.error) is StructureError and only_sequences


def common_target(census: Census) -> str | None:
    """Return the `to` that samples of several frameworks need. Never JAX, which would round."""
    if len(census.frameworks) < 2:
        return None
    return "torch" if "torch" in census.frameworks else "numpy"


def own_targets(census: Census) -> list[Adapter]:
    """Return each framework that a batch of these samples may have if the user names none."""
    if name := common_target(census):
        return [resolve(name)]
    return [resolve("numpy"), *census.frameworks.values()]


def is_static(field: FieldCensus, targets: Sequence[Adapter]) -> bool:
    """Tell whether a field counts as `Same` under one of these targets."""
    return bool(field.static_values) and any(target.name == "jax" for target in targets)


def takes_rule(
    field: FieldCensus, variants: list[Variant], rule: ArrayRule, target: Adapter
) -> bool:
    """Tell whether any of a field's values of these variants batch together under a rule."""
    return _first_failure(field, variants, rule, [target]) is None


def find_padding(
    field: FieldCensus, variants: Iterable[Variant], targets: Sequence[Adapter]
) -> Pad | Conflict | None:
    """Find what it takes to batch any of a field's values of these variants together.

    Returns:
        `None` if they need no rule, the `Pad` that they need, or why no `Pad` will do.
    """
    variants = field.commonest_first(variants)
    tried: list[Pad | None] = [None]
    while failed := _first_failure(field, variants, tried[-1], targets):
        pad = _next_pad(failed, variants)
        if pad is None or pad in tried:
            return _conflict(failed, usual=variants[0])
        tried.append(pad)
    return tried[-1]


def _next_pad(failed: _FailedBatch, variants: list[Variant]) -> Pad | None:
    """Return the padding that might cure a failure, which mostly its error offers."""
    for fix in failed.error._fixes:
        rule = fix.options.get("rules", {}).get(failed.error.path)
        # Only a plain one will do: a dtype may round, and a mask's key may find no room.
        if type(rule) is Pad and rule.dtype is None and rule == Pad(axes=rule.axes):
            return Pad(axes=rule.axes)  # a pickle holds each argument that was passed
    tuples_of_numbers = all(one.kind is TUPLE and one.items is not None for one in variants)
    if failed.differs_in_length and tuples_of_numbers:
        return Pad()
    # Alone, arrays of shape (0,) lack the axes that a rule may name for the others.
    if all(value.variant.kind is EMPTY for value in failed.values):
        return Pad()
    return None


def _conflict(failed: _FailedBatch, usual: Variant) -> Conflict:
    error = failed.error
    blamed = {failed.values[position].variant for position in error.samples}
    return Conflict(
        description=error.problem.partition("\n")[0],
        blamed=_least_alike(blamed, usual),
        is_missing=any("missing" in fix.options for fix in error._fixes),
        is_length=failed.differs_in_length,
        message=str(error),
    )


def _least_alike(blamed: set[Variant], usual: Variant) -> set[Variant]:
    """Return those of the blamed variants that differ most from the usual one.

    An error blames all but the commonest, so floats too where a string is among ints.
    """
    not_empty = {variant for variant in blamed if variant.kind is not EMPTY}
    blamed = not_empty or blamed
    for step, usual_part in enumerate(usual.category):
        unlike = {variant for variant in blamed if variant.category[step] != usual_part}
        if unlike:
            return unlike
    return blamed


def _first_failure(
    field: FieldCensus, variants: list[Variant], rule: ArrayRule | None, targets: Sequence[Adapter]
) -> _FailedBatch | None:
    """Try batches of a field's stand-ins under a rule, and return the first that fails."""
    path = "" if field.is_root else _KEY
    rules = {path: rule} if rule else None
    all_options = [Options(to=target, rules=rules, max_bytes=sys.maxsize) for target in targets]
    values = [_Value(one, value) for one in variants for value in field.variants[one].stand_ins]
    for batch in _batches_to_try(values):
        samples = [_sample(path, value.stand_in) for value in batch]
        try:
            for options in all_options:
                _check_batch(samples, options)
            _check_labels(path, batch, rule)
        except BatchError as error:
            if error.path == path:  # the fields below have trials of their own
                return _FailedBatch(batch, error)
    return None


def _batches_to_try(values: list[_Value]) -> Iterator[Sequence[_Value]]:
    """Yield all the values together, each alone, and each pair. The commonest come first."""
    # An error blames the minority, so the commoner value is repeated into a majority.
    if len(values) > 1:
        yield [values[0]] * len(values) + values
    for value in values:
        yield [value]
    # A pair may fail where the whole doesn't: uint64 and int64 meet in float64 beside a float.
    for commoner, rarer in combinations(values, 2):
        yield [commoner, commoner, rarer]


def _sample(path: str, stand_in: Any) -> Any:
    """Return a sample whose only field is at `path`."""
    if not path:
        return stand_in
    return {} if stand_in is ABSENT else {path: stand_in}


def _check_labels(path: str, batch: Sequence[_Value], rule: ArrayRule | None) -> None:
    """Raise what the labels of these values would, which their stand-ins don't carry."""
    variants = [value.variant for value in batch]
    is_one_array = rule or all(one.kind in NUMERIC or one.kind is EMPTY for one in variants)
    if is_one_array:
        found = [(place, labels) for place, one in enumerate(variants) for labels in one.labels]
        check_labels(path, found)


def _check_batch(samples: list[Any], options: Options) -> None:
    """Raise what a batch of these samples would, without making it."""
    columns = read(samples, range(len(samples)), options)
    plan = Planner(options).plan(columns)
    for column, field in zip(columns.fields, plan.fields, strict=True):
        if field.schema.cast.risky:
            check_values(column, field, options.to)
