"""Saying what each field holds, and which samples are wrong."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from anybatch._diagnose.counts import Axis, Samples, few_off, union
from anybatch._diagnose.judge import Verdict
from anybatch._diagnose.report import Field, Note, Problem
from anybatch._diagnose.survey import FieldSurvey, Group, Survey, samples_by, samples_in
from anybatch._diagnose.values import Form
from anybatch._errors import as_arguments, shorten
from anybatch._options.rules import Concat, Pad
from anybatch._trees.kinds import ARRAY, EMPTY, GAP, LIST, NONE, TUPLE

_MOST_ALTERNATIVES = 3
_MOST_PADDING = 0.5


def listed_fields(field: FieldSurvey) -> Iterator[FieldSurvey]:
    """Yield a field, and those below it that a report lists."""
    if field.groups:
        yield field
    if not _is_leaf(field):
        for child in field.children.values():
            yield from listed_fields(child)


def summary(field: FieldSurvey) -> Field:
    """Return what a report says of a field."""
    axes, has_shape = _listed_axes(field), field.axes is not None
    kinds = samples_by(lambda form: form.type_name, field.groups)
    dtypes = samples_by(lambda form: form.dtype, field.groups)
    by_raggedness = _by_raggedness(field, field.groups)
    ragged_inside = True in by_raggedness and True not in few_off(by_raggedness)
    arrays = [group for group in field.groups if group.form.kind in (ARRAY, LIST, TUPLE, EMPTY)]
    padded = [one for one in arrays if one.form.rank == len(axes) or one.form.kind is EMPTY]
    cells = samples_in(padded).count * math.prod(axis.largest for axis in axes)
    has_padding = cells and dtypes and _is_leaf(field)
    return Field(
        kinds={name: samples.count for name, samples in kinds.items()},
        dtypes={name: samples.count for name, samples in dtypes.items()},
        min_shape=tuple(axis.smallest for axis in axes) if has_shape else None,
        max_shape=tuple(axis.largest for axis in axes) if has_shape else None,
        ragged=ragged_inside or any(axis.is_ragged() for axis in axes),
        padding=1 - sum(group.elements for group in padded) / cells if has_padding else 0.0,
    )


def sample_problems(survey: Survey) -> Iterator[Problem]:
    """Yield the problems of whole samples."""
    for description, (message, samples) in survey.failures.items():
        yield problem("", _quoting(description, message, samples), samples)
    if survey.none_samples.count:
        yield problem("", "is None", survey.none_samples)
    if not survey.count:
        yield problem("", "is missing: the dataset is empty", Samples())


def field_problems(field: FieldSurvey, verdict: Verdict) -> Iterator[Problem]:
    """Yield the problems of one field."""
    if verdict.is_static:
        _, *others = sorted((one for _, one in field.static_values), key=lambda one: -one.count)
        found = [("is static under JAX, but differs between samples", union(others))]
    else:
        found = [(f"has too many different {field.too_many} to follow", field.not_followed)]
        found += [*_refused(field, verdict), *_off(field, verdict.accepted)]
    return (problem(field.path, text, samples) for text, samples in found if samples.count)


def item_notes(field: FieldSurvey, verdict: Verdict, listed: Field) -> Iterator[Note]:
    """Yield the rule that gives each item of a field a row, where that suits it better."""
    groups = [group for group in verdict.accepted if group.form.kind not in (GAP, NONE)]
    if not field.parent or verdict.refused:
        return
    if groups and all(one.form.holding == "dict" or one.form.kind is EMPTY for one in groups):
        rule, text = Concat(index=True), "is a list of mappings. For arrays of their keys"
        suits = any(one.form.holding for one in groups)
    else:
        rule = Concat(index=True, inner=Pad())
        text = f"is {listed.padding:.0%} padding under Pad. For a row for each item"
        ragged = [axis.is_ragged() for axis in _listed_axes(field)]
        is_nested = any(ragged[1:]) or any(one.form.ragged_inside for one in groups)
        suits = listed.padding > _MOST_PADDING and any(ragged[:1]) and is_nested
        suits = suits and verdict.takes(groups, rule)
    if suits:
        code = as_arguments({"rules": {field.path: rule}})
        yield Note(field.path, f"{text}, give {code}", count=0, samples=())


def problem(path: str, description: str, samples: Samples) -> Problem:
    return Problem(path, description, samples.count, tuple(samples.indices))


def either(names: Iterable[str]) -> str:
    """Join a few names, as in `a, b or c`."""
    shown = list(dict.fromkeys(names))
    if len(shown) > _MOST_ALTERNATIVES:
        shown = [*shown[:_MOST_ALTERNATIVES], "others"]
    *others, last = shown
    return shorten(f"{', '.join(others)} or {last}" if others else last)


def _is_leaf(field: FieldSurvey) -> bool:
    """Tell whether a field has no fields to list. A list of ragged length has none."""
    return not field.children or bool(field.axes and field.axes[0].is_ragged())


def _listed_axes(field: FieldSurvey) -> list[Axis]:
    """Return a field's axes, but only the length of a list whose items are listed as fields."""
    return (field.axes or [])[: None if _is_leaf(field) else 1]


def _by_raggedness(field: FieldSurvey, groups: list[Group]) -> dict[bool, Samples]:
    """Tell the samples that are ragged inside. Items that are fields may differ in shape."""
    is_leaf = _is_leaf(field)
    return samples_by(lambda form: form.ragged_inside and (is_leaf or form.kind is ARRAY), groups)


def _refused(field: FieldSurvey, verdict: Verdict) -> Iterator[tuple[str, Samples]]:
    """Describe the values that a `Batcher` refuses beside the others, in its own words."""
    usual = verdict.accepted[0].form if verdict.accepted else None
    by_problem = defaultdict(list)
    for group, error in verdict.refused.items():
        by_problem[group.form.unreadable or error.problem.partition("\n")[0]].append(group)
    for description, groups in by_problem.items():
        samples, first = samples_in(groups), min(groups, key=lambda one: one.samples.indices)
        if first.form.unreadable:
            yield _quoting(description, first.specimens[0].message, samples), samples
        else:
            odd = [group.form for group in groups]
            yield _contrasted(description, odd, usual) if usual else description, samples
    if gaps := verdict.gaps:  # the smaller side is named
        having, lacking = samples_in([*verdict.accepted, *verdict.refused]), samples_in(gaps)
        ways = sorted("missing" if group.form.kind is GAP else "None" for group in gaps)
        if 0 < having.count < lacking.count:
            yield "is present in only some samples", having
        else:
            yield f"is {either(ways)} in some samples", lacking


def _off(field: FieldSurvey, groups: list[Group]) -> Iterator[tuple[str, Samples]]:
    """Describe the few values that can be batched, but are off in size or dtype."""
    for number, axis in enumerate(_listed_axes(field)):
        if odd_sizes := axis.sizes_off():
            sizes, most = either(map(str, sorted(odd_sizes))), next(iter(axis.by_size))
            description = f"has size {sizes} on axis {number}, where most have {most}"
            yield description, union(odd_sizes.values())
    dtype = next(iter(samples_by(lambda form: form.dtype, groups)), None)
    if dtype and _is_leaf(field):
        usual = next(group.form for group in groups if group.form.dtype == dtype)

        def firm_dtype(form: Form) -> str | None:  # Python's numbers take that of a higher kind
            adapts = form.python and (form.number_rank or 0) <= (usual.number_rank or 0)
            return None if adapts and form.dtype != dtype else form.dtype

        if odd := few_off(samples_by(firm_dtype, groups)):
            yield f"is {either(odd)}, where most are {dtype}", union(odd.values())
    if ragged := few_off(_by_raggedness(field, groups)).get(True):
        yield "is ragged inside a sample", ragged


def _quoting(description: str, first_message: str, samples: Samples) -> str:
    """Add to a description what the error of the first of these samples said."""
    joint = ": " if samples.count == 1 else ", the first with: "
    return description + joint + first_message if first_message else description


def _contrasted(description: str, odd: list[Form], usual: Form) -> str:
    """Add to a description how some forms differ from the usual one, if a few words can."""
    if usual.record and all(one.record and one.record.cls is usual.record.cls for one in odd):
        return "differs in what its class holds beside its children"
    items = [item for one in odd for item in one.items_unlike(usual)]
    if items and all(one.kind is usual.kind for one in odd):
        return f"holds different kinds of item: {_names(items)} beside {_names(usual.items)}"
    if all(one.category != usual.category for one in odd):
        return f"{description}: {_names(odd)} beside {_names([usual])}"
    units, usual_units = _units(odd), _units([usual])
    if units and usual_units and units != usual_units:
        return f"{description}: {either(units)} beside {either(usual_units)}"
    return description


def _units(forms: list[Form]) -> list[str]:
    labels = [one.labels for form in forms for one in form.with_items() if one.labels]
    return sorted({one.unit or "no unit" for one in labels})


def _names(forms: Iterable[Form]) -> str:
    return either(sorted(map(_name, forms)))


def _name(form: Form) -> str:
    if form.unreadable:
        return f"unreadable {form.type_name}"
    if form.holding:
        return f"{form.type_name} holding {form.holding}"
    if form.kind is ARRAY:
        return f"{form.rank}-d {form.dtype} {form.type_name}"
    return {LIST: f"{form.type_name} of arrays", EMPTY: "empty list"}.get(form.kind, form.type_name)
