"""Choosing the options: those that lose nothing or, for a target, those that fix every batch."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anybatch._diagnose.code import Unwritable, value_code
from anybatch._diagnose.counts import Samples
from anybatch._diagnose.findings import either, problem
from anybatch._diagnose.judge import Judge, Verdict
from anybatch._diagnose.report import Note, Problem
from anybatch._diagnose.survey import FieldSurvey, Group, Survey, samples_in
from anybatch._diagnose.values import zeros
from anybatch._dtypes.join import join
from anybatch._dtypes.names import as_dtype, dtype_name
from anybatch._frameworks.lookup import resolve
from anybatch._options.rules import ArrayRule, Drop, Keep, Pad, Stack
from anybatch._trees.containers import container_of, split
from anybatch._trees.kinds import EMPTY, GAP, KEPT, LIST, MAPPING, NONE, NUMERIC, TUPLE

_ROW_MASK = "real"
_COMPILES = "so a step would compile again"
_GIVE_AN_EXAMPLE = "Give Batcher an example that has it"
_DROPPED = object()  # in an example, for a field that is left out
_UNWRITABLE = object()  # and for one that no code builds


@dataclass
class Advice:
    """The options for a field and those below it, and the notes and problems that explain them."""

    rules: dict[str, Any] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    remarks: list[Problem] = field(default_factory=list)
    example: Any = None  # what an example would have here
    needs_example: bool = False

    def include(self, other: "Advice") -> None:
        self.rules |= other.rules
        self.missing |= other.missing
        self.remarks += other.remarks
        self.needs_example |= other.needs_example

    def note(self, path: str, description: str) -> None:
        self.remarks.append(Note(path, description, count=0, samples=()))


class Advisor:
    """Advises on a surveyed dataset, for the target `to` or for the samples' own framework."""

    def __init__(self, survey: Survey, to: Any) -> None:
        fields = list(survey.root.with_those_below())
        forms = [form for one in fields for group in one.groups for form in group.form.with_items()]
        frameworks = {form.framework.name: form.framework for form in forms if form.framework}
        self._survey, self._fixes_batches = survey, to is not None
        if to is None and len(frameworks) > 1:  # never JAX, which would round
            to = "torch" if "torch" in frameworks else "numpy"
        self._to, self._target = to, resolve("numpy" if to is None else to).unsharded()
        judge = Judge([self._target, *(frameworks.values() if to is None else ())])
        self.verdict, self._for_jax = judge.verdict, judge.for_jax
        uses = Counter(one.path for one in fields)
        self._unnameable = {path for path, count in uses.items() if count > 1 or "*" in path}
        self._with_example = False

    def advise(self) -> tuple[dict[str, Any], list[Problem]]:
        """Return keyword arguments for a `Batcher`, and the notes and problems of the target."""
        root, options = self._survey.root, {} if self._to is None else {"to": self._to}
        advice = self._for_all_batches(root) if self._fixes_batches else self._lossless(root)
        entries = {"rules": advice.rules, "missing": advice.missing}
        options |= {name: value for name, value in entries.items() if value}
        if self._survey.none_samples.count:
            options["skip_none"] = True
        if self._with_example:
            options["example"] = advice.example
        if self._fixes_batches:
            if root.has_room_for(_ROW_MASK):
                options["row_mask"] = _ROW_MASK
            cure = "rows fills it up" if "row_mask" in options else "have the loader drop it"
            advice.note("", f"may be in a short last batch, {_COMPILES}: {cure}")
        return options, advice.remarks

    def _lossless(self, field: FieldSurvey) -> Advice:
        """Return the least with which any of a field's values can be batched together."""
        keep, verdict = Advice(rules={field.path: Keep()}), self.verdict(field)
        if GAP in field.kinds or verdict.gaps:
            return Advice(missing={field.path: "keep"})  # "fill" would pass zeros off as data
        if verdict.must_be_kept:
            return keep
        advice = Advice(rules=verdict.rules)
        for child in () if advice.rules or verdict.is_static else field.children.values():
            if self._is_unnameable(child, below := self._lossless(child)):
                return keep
            advice.include(below)
        return advice

    def _for_all_batches(self, root: FieldSurvey) -> Advice:
        """Advise with an example if one is needed and can be printed, and else without."""
        self._with_example = True
        if (advice := self._fixed(root)).needs_example:
            with suppress(Unwritable):
                value_code(advice.example, set())
                return advice
        self._with_example = False
        return self._fixed(root)

    def _is_unnameable(self, field: FieldSurvey, advice: Advice) -> bool:
        """Tell whether a field needs options, but its path would match other fields too."""
        return bool(advice.rules or advice.missing) and field.path in self._unnameable

    def _fixed(self, field: FieldSurvey, optional: bool = False) -> Advice:
        """Return what makes a field the same in all batches.

        With `optional`, some samples lack a container that it lies in.
        """
        verdict, kinds = self.verdict(field), field.kinds - {GAP, NONE}
        if verdict.must_be_kept:
            cure = self._target.narrowing_advice
            cure = cure if any(cure in str(error) for error in verdict.refused.values()) else ""
            agree = "Or batch only samples that agree on it"
            return self._kept(field, agree if verdict.is_static else cure)
        if verdict.is_static:
            return Advice(example=field.static_values[0][0])
        if not kinds:
            return Advice(missing={field.path: "keep"} if GAP in field.kinds else {})
        if kinds <= {KEPT, EMPTY} and not verdict.rules:
            # Without a rule, a batch in which all are `None` would have no list.
            return self._kept(field, needs_rule=NONE in field.kinds)

        lacking = kinds != field.kinds
        if lacking and _depth_in_lists(field):  # only some samples' mappings have it
            return self._kept(field)
        is_array = bool(verdict.rules) or kinds <= {*NUMERIC, EMPTY}
        has_room = field.parent is None or field.parent.has_room_for(f"{field.key}_mask")
        if is_array and (optional or lacking) and not has_room:
            return self._kept(field, f"To fill it, make room for {field.path}_mask")
        if lacking and not self._with_example:
            return self._kept(field, _GIVE_AN_EXAMPLE)
        advice = Advice(missing={field.path: "fill"} if lacking else {}, needs_example=lacking)
        if lacking:
            missing = f"may be missing from a whole batch, {_COMPILES}: it is filled and masked"
            advice.note(field.path, missing)
        if is_array:
            return self._array(field, verdict, advice, optional or lacking, has_room)
        if field.listed:
            return self._list_of_mappings(field, advice, optional)
        # Lists such as `[[], []]` are containers only beside others that are.
        return self._kept(field) if EMPTY in kinds else self._container(field, advice, optional)

    def _container(self, field: FieldSurvey, advice: Advice, optional: bool) -> Advice:
        examples, optional = {}, optional or bool(advice.missing)
        for key, child in field.children.items():
            if self._is_unnameable(child, below := self._fixed(child, optional)):
                return self._kept(field)
            advice.include(below)
            examples[key] = below.example
        if not self._with_example:
            return advice
        # Below the whole sample, a list is a container only as long as it holds an array.
        if LIST in field.kinds and field.parent and np.ndarray not in map(type, examples.values()):
            return self._kept(field)
        names = sorted({group.form.type_name for group in field.groups} - {"absent", "None"})
        if len(names) > 1:
            advice.needs_example = True
            advice.note(field.path, f"is {either(names)}, {_COMPILES}: the example fixes it")
        advice.example = _example_container(field.groups[0], examples)
        return advice

    def _list_of_mappings(self, field: FieldSurvey, advice: Advice, optional: bool) -> Advice:
        """Advise on a list of mappings, which the rules for its keys make a mapping of arrays."""
        advice = self._container(field, advice, optional)
        has_an_array = any(isinstance(rule, ArrayRule) for rule in advice.rules.values())
        depths = {
            one.form.listed for one in field.groups if one.form.kind not in (GAP, NONE, EMPTY)
        }
        if not has_an_array or depths != {field.listed}:
            return self._kept(field)
        for _ in range(field.listed - _depth_in_lists(field)):
            advice.example = [advice.example]
        advice.needs_example |= EMPTY in field.kinds  # which shows no keys
        return advice

    def _array(
        self, field: FieldSurvey, verdict: Verdict, advice: Advice, optional: bool, has_room: bool
    ) -> Advice:
        """Add to the advice for a field of arrays the rule that fixes their dtype and shape."""
        path, target = field.path, self._target
        groups = [group for group in field.groups if group.form.kind not in (GAP, NONE)]
        groups, depth = groups + field.empty_above, _depth_in_lists(field)
        filled = [group for group in groups if group.form.kind is not EMPTY]
        in_a_graph = samples_in(group for group in groups if _has(group, "requires_grad"))
        if in_a_graph.count and target.name != "torch":
            description = f"requires grad, and its graph can't go to {target.name}"
            advice = self._kept(field, "Call .detach() on it")
            advice.remarks.insert(0, problem(path, description, in_a_graph))
            return advice
        if any(name != path or type(rule) is not Pad for name, rule in verdict.rules.items()):
            # The size of any other rule depends on the batch size, which a dataset doesn't know.
            advice.rules, advice.example = verdict.rules, _UNWRITABLE
            advice.note(path, f"varies in size, {_COMPILES}: give its rule a size")
            return advice

        names = sorted({name for group in filled for name in str(group.form.dtype).split("+")})
        are_numbers = all(group.form.number_rank is not None for group in filled)
        dtype = join(tuple(map(as_dtype, names))) if are_numbers else None
        if dtype is None or (held := target.dtype_for(dtype)) is None:
            # An example would fix the width of text.
            must_be_kept = verdict.rules or filled != groups or self._for_jax or self._with_example
            advice = self._kept(field) if must_be_kept else Advice()
            if target.name != "numpy" and "None" not in names:
                advice.note(path, f"is {either(names)}, which {target.name} can't hold")
            return advice

        shape, ragged_axes = _extent(groups)
        rank_varies = filled != groups and len(shape) > 1  # a batch of only `[]` shows one axis
        if rank_varies and not self._with_example:
            return self._kept(field, _GIVE_AN_EXAMPLE)
        dtype_varies = filled != groups or len({target.dtype_for(as_dtype(n)) for n in names}) > 1
        axes = tuple(sorted({*range(depth), *ragged_axes}))  # an example's lists have one item
        mask = has_room and (optional or bool(axes))
        rule = _fixing_rule(shape, axes, mask, dtype if dtype_varies else None)
        if not verdict.takes(filled, rule):
            return self._kept(field)

        sparse = any(_has(group, "sparse") for group in groups)
        if rule != Stack() or sparse or verdict.rules:
            advice.rules[path] = rule
        advice.example = zeros(shape[depth:], dtype)
        advice.needs_example |= rank_varies
        name, rounds = dtype_name(dtype), held != dtype and held.kind in "fc"
        changes = {
            f"varies in size, {_COMPILES}: it is padded to {shape}": ragged_axes,
            f"varies in dtype, {_COMPILES}: it is made {name}": dtype_varies,
            f"is {name}, which {target.name} rounds to {dtype_name(held)}": rounds,
            "is sparse: its rule writes it densely": sparse,
            "requires grad, so it can't leave a loader's worker": in_a_graph.count,
        }
        notes = [Note(path, text, count=0, samples=()) for text, holds in changes.items() if holds]
        advice.remarks[:0] = notes
        return advice

    def _kept(self, field: FieldSurvey, cure: str = "", needs_rule: bool = True) -> Advice:
        """Return the advice for a field that stays a per-sample list, which `jit` can't take.

        Args:
            field: The field.
            cure: A sentence on what would make an array of it.
            needs_rule: Whether some batches would have no such list without `Keep()`.
        """
        drops = self._for_jax and field.parent is not None
        advice, ending = Advice(example=_DROPPED if drops else ""), f". {cure}" if cure else ""
        if drops or needs_rule or self._with_example:
            advice.rules[field.path] = Drop() if drops else Keep()
        if GAP in field.kinds:
            advice.missing[field.path] = "keep"
            advice.needs_example = not drops  # or a batch in which all lack it would have no list
        if self._for_jax:
            outcome = ", so it is dropped" if drops else ""
            description = f"makes no array that jit can take{outcome}{ending}"
            advice.remarks.append(problem(field.path, description, Samples()))
        elif needs_rule:
            advice.note(field.path, f"stays a list with one entry per sample{ending}")
        return advice


def _depth_in_lists(field: FieldSurvey) -> int:
    """Return how many lists of mappings a field lies in."""
    return field.parent.listed if field.parent else 0


def _has(group: Group, flag: str) -> bool:
    return any(getattr(form, flag) for form in group.form.with_items())


def _extent(groups: list[Group]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the shape that holds all these arrays, and the axes that need padding to reach it."""
    ragged_inside = any(group.form.ragged_inside for group in groups)
    shape, ragged_axes = [], []
    for number in range(max(len(group.axes) for group in groups)):
        axes = [group.axes[number] for group in groups if number < len(group.axes)]  # `[]` has one
        shape.append(max(axis.largest for axis in axes))
        if ragged_inside or min(axis.smallest for axis in axes) < shape[-1]:
            ragged_axes.append(number)
    return tuple(shape), tuple(ragged_axes)


def _fixing_rule(shape: tuple[int, ...], axes: tuple[int, ...], mask: bool, dtype: Any) -> Any:
    """Return the rule that gives all batches a shape, and a dtype unless that is `None`."""
    arguments: dict[str, Any] = {} if dtype is None else {"dtype": dtype}
    if mask:
        arguments["mask"] = True
        axes = axes or (0,)[: len(shape)]  # the mask of an array needs a padded axis
    if len(axes) == 1:
        arguments |= {"axes": axes[0], "size": shape[axes[0]]}
    elif axes:
        arguments |= {"axes": axes, "size": tuple(shape[axis] for axis in axes)}
    return Pad(**arguments) if axes or mask else Stack(**arguments)


def _example_container(group: Group, children: dict[Any, Any]) -> Any:
    """Build a container like those of a group, by the call that the printed code will make."""
    present = {key: child for key, child in children.items() if child is not _DROPPED}
    if group.form.kind is MAPPING:
        with suppress(Exception):  # a subclass whose constructor takes other arguments
            if issubclass(group.cls, dict) and (own := group.cls(present)).keys() == present.keys():
                return own
        return present
    complete = {key: present.get(key) for key in children}  # only a mapping can leave a child out
    if (record := group.form.record) is None:
        return (tuple if group.form.kind is TUPLE else list)(complete.values())
    with suppress(Exception):  # its constructor takes other arguments, or checks them
        own = record.cls(**complete)
        if split(own).keys() == complete.keys() and container_of(own)[1] == record.context:
            return own
    return _UNWRITABLE
