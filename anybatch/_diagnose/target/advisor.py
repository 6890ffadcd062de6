"""Deciding for each field what keeps it the same in all batches of a target."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from anybatch._diagnose.census import Census, FieldCensus
from anybatch._diagnose.code import is_writable
from anybatch._diagnose.options import Setting, unnameable_paths
from anybatch._diagnose.samples import Samples
from anybatch._diagnose.stand_ins import zeros
from anybatch._diagnose.target.advice import Advice, NoExample
from anybatch._diagnose.target.arrays import Extent, extent_of, fixing_rule
from anybatch._diagnose.target.example import example_container
from anybatch._diagnose.trial import Conflict, find_padding, is_static, takes_rule
from anybatch._diagnose.variant import Variant
from anybatch._diagnose.wording import either, problem
from anybatch._dtypes.names import dtype_name
from anybatch._frameworks.adapter import Adapter
from anybatch._options.rules import Drop, Keep, Pad
from anybatch._trees.kinds import EMPTY, GAP, KEPT, LIST, MAPPING, NONE, NUMERIC, RECORD

_ROW_MASK = "real"
_GIVE_AN_EXAMPLE = "Give Batcher an example that has it"
_COMPILES = "so a step would compile again"


class TargetAdvice(NamedTuple):
    """The advice for all fields, and the options that are for whole samples."""

    fields: Advice
    options: dict[str, object]


class _Place(NamedTuple):
    """What a field's containers mean for it.

    Attributes:
        optional: Whether some samples lack one of them.
        room_for_mask: Whether the nearest can take the key of the field's mask.
    """

    optional: bool = False
    room_for_mask: bool = True


def advise(census: Census, target: Adapter) -> TargetAdvice:
    """Return what gives all batches of a dataset one structure, dtype and shape."""
    options: dict[str, object] = {}
    advice = _Advisor(census, target, with_example=True).for_field(census.root, _Place())
    if advice.needs_example and is_writable(advice.example):
        options["example"] = advice.example
    else:
        advice = _Advisor(census, target, with_example=False).for_field(census.root, _Place())

    last_batch = f"may be in a short last batch, {_COMPILES}"
    if _has_room_for(census.root, _ROW_MASK):
        options["row_mask"] = _ROW_MASK
        advice.note("", f"{last_batch}: rows fills it up")
    else:
        advice.note("", f"{last_batch}: have the loader drop it")
    return TargetAdvice(advice, options)


class _Advisor:
    """Advises on fields, either for a `Batcher` with an example or for one without."""

    def __init__(self, census: Census, target: Adapter, with_example: bool) -> None:
        self.target, self.with_example = target, with_example
        self.takes_only_arrays = target.name == "jax"  # as `jit` does
        self.unnameable = unnameable_paths(census)

    def for_field(self, field: FieldCensus, place: _Place) -> Advice:
        present = [variant for variant in field.variants if variant.kind not in (GAP, NONE)]
        if is_static(field, [self.target]):
            return self._for_static(field)
        if not present:
            keep_key = [Setting("missing", field.path, "keep")] if field.has_kind(GAP) else []
            return Advice(example=None, settings=keep_key)
        if field.too_many:
            return self._kept(field)
        kinds = {variant.kind for variant in present}
        if kinds <= {KEPT, EMPTY}:
            # Without a rule, a batch in which all are `None` would have no list.
            return self._kept(field, needs_rule=field.has_kind(NONE))
        found = find_padding(field, present, [self.target])
        if isinstance(found, Conflict):
            advice = self.target.narrowing_advice
            return self._kept(field, cure=advice if advice in found.message else "")

        lacking = field.has_kind(GAP, NONE)
        place = place._replace(optional=place.optional or lacking)
        makes_an_array = found is not None or kinds <= NUMERIC | {EMPTY}
        if makes_an_array and place.optional and not place.room_for_mask:
            return self._kept(field, cure=f"To fill it, make room for {field.path}_mask")
        if lacking and not self.with_example:
            return self._kept(field, cure=_GIVE_AN_EXAMPLE)
        if makes_an_array:
            return self._for_arrays(field, present, found, place)
        if EMPTY in kinds:  # lists such as `[[], []]` are containers only beside others that are
            return self._kept(field)
        return self._for_container(field, present, place)

    def _for_static(self, field: FieldCensus) -> Advice:
        if len(field.static_values) > 1:
            return self._kept(field, cure="Or batch only samples that agree on it")
        return Advice(example=field.static_values[0].value)

    def _for_container(self, field: FieldCensus, present: list[Variant], place: _Place) -> Advice:
        advice, examples = self._for_gaps(field), {}
        for key, child in field.children.items():
            room_for_mask = _has_room_for(field, f"{key}_mask")
            child_advice = self.for_field(child, place._replace(room_for_mask=room_for_mask))
            if child_advice.settings and child.path in self.unnameable:
                return self._kept(field)
            advice.include(child_advice)
            examples[key] = child_advice.example
        # Below the whole sample, a list is a container only as long as it holds an array.
        holds_an_array = any(isinstance(example, np.ndarray) for example in examples.values())
        if self.with_example and field.has_kind(LIST) and not (field.is_root or holds_an_array):
            return self._kept(field)
        class_names = sorted({variant.type_name for variant in present})
        if len(class_names) > 1 and self.with_example:
            advice.needs_example = True
            advice.note(field.path, f"is {either(class_names)}, {_COMPILES}: the example fixes it")
        if self.with_example:
            advice.example = example_container(present[0], examples)
        return advice

    def _for_arrays(
        self, field: FieldCensus, present: list[Variant], padding: Pad | None, place: _Place
    ) -> Advice:
        in_a_graph = field.samples_of(filter(_requires_grad, present))
        if in_a_graph.count and self.target.name != "torch":
            return self._refused_for_grad(field, in_a_graph)
        extent = extent_of(field, present)
        if extent is None or self.target.dtype_for(extent.dtype) is None:
            return self._for_other_dtypes(field, present, padding)
        # A batch of only empty samples shows neither a dtype nor more than one axis.
        has_empty = field.has_kind(EMPTY)
        rank_varies = has_empty and len(extent.shape) > 1
        if rank_varies and not self.with_example:
            return self._kept(field, cure=_GIVE_AN_EXAMPLE)

        dtype_varies = has_empty or len(set(map(self.target.dtype_for, extent.dtypes))) > 1
        mask = place.room_for_mask and (place.optional or bool(extent.ragged_axes))
        rule = fixing_rule(extent, dtype_varies, mask)
        filled = [variant for variant in present if variant.kind is not EMPTY]
        if not takes_rule(field, filled, rule, self.target):
            return self._kept(field)

        advice = self._for_gaps(field)
        advice.example = zeros(extent.shape, extent.dtype)
        advice.needs_example |= rank_varies
        sparse = any(map(_is_sparse, present))
        if type(rule) is Pad or dtype_varies or sparse:
            advice.settings.append(Setting("rules", field.path, rule))
        for description in self._what_changes(extent, dtype_varies):
            advice.note(field.path, description)
        if sparse:
            advice.note(field.path, "is sparse: its rule writes it densely")
        if in_a_graph.count:
            advice.note(field.path, "requires grad, so it can't leave a loader's worker")
        return advice

    def _what_changes(self, extent: Extent, dtype_varies: bool) -> list[str]:
        """Describe what the rule and the target do to a field's arrays."""
        changes = []
        name, held = dtype_name(extent.dtype), self.target.dtype_for(extent.dtype)
        if extent.ragged_axes:
            changes.append(f"varies in size, {_COMPILES}: it is padded to {extent.shape}")
        if dtype_varies:
            changes.append(f"varies in dtype, {_COMPILES}: it is made {name}")
        if held is not None and held != extent.dtype and held.kind in "fc":
            changes.append(f"is {name}, which {self.target.name} rounds to {dtype_name(held)}")
        return changes

    def _for_gaps(self, field: FieldCensus) -> Advice:
        """Return the advice that fills a field where samples lack it, if any do."""
        if not field.has_kind(GAP, NONE):
            return Advice()
        advice = Advice(needs_example=True, settings=[Setting("missing", field.path, "fill")])
        cure = "it is filled and masked"
        advice.note(field.path, f"may be missing from a whole batch, {_COMPILES}: {cure}")
        return advice

    def _refused_for_grad(self, field: FieldCensus, samples: Samples) -> Advice:
        advice = self._kept(field, cure="Call .detach() on it")
        description = f"requires grad, and its graph can't go to {self.target.name}"
        advice.problems.insert(0, problem(field.path, description, samples))
        return advice

    def _for_other_dtypes(
        self, field: FieldCensus, present: list[Variant], padding: Pad | None
    ) -> Advice:
        """Advise on arrays that no rule fixes for the target, such as text and dates."""
        varies = padding is not None or field.has_kind(EMPTY)
        # An example would fix the width of text.
        must_be_kept = varies or self.takes_only_arrays or self.with_example
        advice = self._kept(field) if must_be_kept else Advice()
        names = sorted({one.dtype for one in present if one.dtype and one.number_rank is None})
        if extent := extent_of(field, present):
            names = [dtype_name(extent.dtype)]
        if names and self.target.name != "numpy":
            advice.note(field.path, f"is {either(names)}, which {self.target.name} can't hold")
        return advice

    def _kept(self, field: FieldCensus, cure: str = "", needs_rule: bool = True) -> Advice:
        """Return the advice for a field that stays a per-sample list, or is dropped for that.

        Args:
            field: The field.
            cure: A sentence on what would make an array of it.
            needs_rule: Whether some batches would have no such list without `Keep()`.
        """
        drops = self.takes_only_arrays and not field.is_root
        advice = Advice(example=NoExample.DROPPED if drops else "")
        if drops:
            advice.settings.append(Setting("rules", field.path, Drop()))
        elif needs_rule or self.with_example:
            advice.settings.append(Setting("rules", field.path, Keep()))
        if field.has_kind(GAP):
            advice.settings.append(Setting("missing", field.path, "keep"))
            advice.needs_example = not drops  # or a batch in which all lack it would have no list

        ending = f". {cure}" if cure else ""
        if self.takes_only_arrays:
            outcome = ", so it is dropped" if drops else ""
            description = f"makes no array that jit can take{outcome}{ending}"
            advice.problems.append(problem(field.path, description, Samples()))
        elif needs_rule:
            advice.note(field.path, f"stays a list with one entry per sample{ending}")
        return advice


def _has_room_for(container: FieldCensus, key: Hashable) -> bool:
    """Tell whether a batch of a field's values can take an added key."""
    holder = container.children.get(key)
    if container.has_kind(RECORD):  # it must be a declared field that is always `None`
        return holder is not None and holder.of_kind(NONE) == list(holder.variants)
    return holder is None or not container.has_kind(MAPPING)


def _requires_grad(variant: Variant) -> bool:
    return variant.requires_grad or any(map(_requires_grad, variant.items or ()))


def _is_sparse(variant: Variant) -> bool:
    return variant.sparse or any(map(_is_sparse, variant.items or ()))
