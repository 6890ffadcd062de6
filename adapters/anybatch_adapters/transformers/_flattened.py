"""The collator that joins all texts into one row."""

from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import array_api_compat
import numpy as np

from anybatch import Batcher, BatchError, Concat, Drop, Pad, ShapeError
from anybatch.extend import Field, error, given
from anybatch_adapters.transformers import _causal, _fields, _media, _packed
from anybatch_adapters.transformers._collator import Collator, movable
from anybatch_adapters.transformers._row import INDEX_KEYS
from anybatch_adapters.transformers._values import (
    Sample,
    fault,
    has_axes,
    length,
    length_of_each,
    listed,
)

# They say where a sample's texts are. The batch says that anew.
_BOUNDARY_KEYS = ("attention_mask", "position_ids", "segment_ids")
_concat = lru_cache(maxsize=256, typed=True)(Concat)  # building one takes longer than its use


class FlatteningCollator(Collator):
    """Makes a sample of each text, with a first axis of 1, and concatenates those on the next."""

    def __init__(self, source: Any, options: dict[str, Any]) -> None:
        super().__init__(
            source, True, options | {"rules": _with_joined_labels(options.get("rules"))}
        )
        # Flash attention takes only int32, whatever the option `dtypes` says.
        self._as_int32 = Batcher(to=self.options["to"], rules={"": Concat(dtype="int32")})
        # torch's own copy would wake its threads, which then spin on the cores that ours need.
        self._copy_of = Batcher(to=self.options["to"], rules={"": Concat()})

    def mode(self) -> dict[str, Any]:
        return {"flatten": True}

    # The samples

    def unwrap(self, samples: list[Any]) -> list[Any]:
        inputs = self.model_inputs(samples)
        keys = _fields.keys_of(inputs.values())
        _refuse_what_needs_a_row(keys)
        if signs := self.unmarked_rows(inputs, keys):
            if signs.are_sure:
                raise signs.refusal("Concat()")
            signs.warn("Concat()")
        joined = [key for key in keys if self._is_joined(key, inputs.values())]
        if self._has_labels and ("labels" in keys or self._needs_labels_field):
            joined = list({*joined, "labels"})
            for position, sample in inputs.items():
                _causal.add_labels(sample)
                _causal.require_token_labels(sample, position)

        pad, has_boundaries = _causal.PadToken(self.tokenizer), {*keys} & {*_BOUNDARY_KEYS}
        texts: list[Any] = list(map(inputs.get, range(len(samples))))
        if has_boundaries or pad.is_telling:
            for position in reversed(inputs):
                texts[position : position + 1] = _texts(inputs[position], joined, pad, position)
        for key in joined:
            for text in filter(None, texts):
                values = text.get(key)
                text[key] = [values] if type(values) is list else _as_row(values)
        return texts

    @cached_property
    def _has_labels(self) -> bool:
        return not isinstance(self.rule_at("labels"), Drop)

    @cached_property
    def _needs_labels_field(self) -> bool:
        """Whether the options bear on made labels. If not, copying the batch's tokens is faster."""
        if self.rule_at("labels") or "dtype" in given(self.rule_at("input_ids")):
            return True
        return self.options.get("example") is not None or bool(self.options.get("return_layout"))

    def _is_joined(self, key: str, samples: Collection[Sample]) -> bool:
        """Tell whether a field is per token, is numbers, and has no rule against joining it."""
        if key == "input_ids":
            return True
        if key in _BOUNDARY_KEYS or not isinstance(self.rule_at(key), Concat | None):
            return False
        if _fields.is_bulky(key, samples) or not _fields.is_per_token(key, samples):
            return False
        values = (sample[key] for sample in samples if key in sample)
        return not any(length(value) and isinstance(value[0], str) for value in values)

    # The rules

    def default_rules(self, samples: list[Any]) -> dict[str, Any]:
        samples = list(filter(None, samples))
        keys = _fields.keys_of(samples)
        int64 = self.dtype("int64")
        tokens = {"dtype": int64, "positions": "position_ids"}
        labels = {"dtype": int64, "value": _fields.IGNORED}  # so that the dtype must hold it
        if self.options.get("return_layout"):  # it must know these keys, which `wrap` makes anew
            tokens["offsets"], labels["offsets"] = "cu_seq_lens_q", "cu_seq_lens_k"
        rules = {
            "input_ids": self._rule("input_ids", tokens),
            "labels": self._rule("labels", labels),
        }
        for key in keys:
            if key in rules or _media.is_media(key):
                continue
            if _fields.is_per_token(key, samples, length_of_each):
                rules[key] = self._rule(key, {"dtype": int64} if _fields.is_text(key, keys) else {})
        return rules

    def _rule(self, key: str, arguments: dict[str, Any]) -> Concat:
        if not self.size_options:
            return _concat(1, **arguments)
        filler = _fields.usual_padding(key, self.tokenizer)
        return _concat(1, **{"value": filler, **self.size_options, **arguments})

    def check_rules(self) -> None:
        for key, allowed in (("input_ids", Concat), ("labels", Concat | Drop)):
            rule = self.rule_at(key) or Concat()
            if not isinstance(rule, allowed) or given(rule).get("axis", 1) not in (1, -1):
                raise BatchError(
                    f"rules: flatten=True pads no text, so the rule on {key!r} must be a Concat "
                    f"without axis, such as Concat(multiple_of=64), not {rule!r}"
                )
        tokens = given(self.rule_at("input_ids"))
        if tokens.get("positions") not in (None, "position_ids"):
            raise BatchError("rules: under flatten=True, the positions must be 'position_ids'")
        if tokens.get("mask") == "attention_mask":
            raise BatchError(
                "rules: with an 'attention_mask', a model takes a flattened row for one text. "
                "Give mask= another name"
            )

    # The batch

    def wrap(self, field: Field, batched: Any) -> Any:
        if field.path:
            return batched
        _check_aligned(field, batched)
        lengths = [len(text["input_ids"][0]) for text in field.values if text]
        real_count, tokens = sum(lengths), batched["input_ids"]
        if not real_count:
            raise error(ShapeError, "input_ids", "is empty in every sample")

        # Flash attention takes no empty text, and leaves unwritten what is in no text.
        lengths = list(filter(None, [*lengths, tokens.shape[1] - real_count]))
        offsets = self._as_int32([list(accumulate(lengths, initial=0))])
        batched["position_ids"] = batched["position_ids"][None]
        if self._has_labels:
            batched["labels"] = self._labels(batched, offsets[:-1], real_count)
        batched["cu_seq_lens_q"] = batched["cu_seq_lens_k"] = offsets
        batched["max_length_q"] = batched["max_length_k"] = max(lengths)
        if getattr(self.rule_at("input_ids"), "index", None) == "seq_idx":
            batched["seq_idx"] = self._as_int32([np.arange(len(lengths)).repeat(lengths)[None]])
        batched["use_cache"] = False  # with a cache, a model takes the row for one text
        return movable(batched)

    def _labels(self, batch: dict[str, Any], starts: Any, real_count: int) -> Any:
        """Return the batch's labels or tokens, ignored at each text's start and on filler."""
        labels = batch.get("labels", batch["input_ids"])
        if not array_api_compat.is_writeable_array(labels):
            xp = array_api_compat.array_namespace(labels)
            return xp.where(batch["position_ids"] == 0, self.ignored, labels)
        if "labels" not in batch:
            labels = self._copy_of([labels])
        labels[0, starts] = self.ignored
        labels[0, real_count:] = self.ignored
        return labels


def _texts(sample: Sample, joined: list[str], pad: _causal.PadToken, position: int) -> list[Sample]:
    """Return a sample for each text in this one, without padding and the boundaries' keys."""
    if has_axes(sample.get("attention_mask"), 2):
        problem = "has more than one axis, and a flattened row has no mask"
        raise fault(ShapeError, "attention_mask", position, problem, "Leave out flatten=True.")
    real = pad.real_tokens(sample, position)
    if not (real or "position_ids" in sample or "segment_ids" in sample):
        sample.pop("attention_mask", None)
        return [sample]
    rest = {key: value for key, value in sample.items() if key not in _BOUNDARY_KEYS}
    held = [key for key in joined if sample.get(key) is not None]
    spans = _spans(sample, real, pad, position)
    return [rest | {key: sample[key][span] for key in held} for span in spans]


def _spans(
    sample: Sample, real: list[Any] | None, pad: _causal.PadToken, position: int
) -> list[slice]:
    """Return where a sample's texts are: one span, or several in a packed row."""
    segments = _packed.segments_of(sample, real, pad, position)
    if segments is not None:
        edges = [0, *(np.flatnonzero(np.diff(segments)) + 1).tolist(), len(segments)]
        spans = [slice(start, stop) for start, stop in pairwise(edges) if segments[start]]
        return spans or [slice(0, 0)]

    if _packed.shows_texts(sample):
        problem = "shows several texts, which would be taken for one"
        advice = f"{_packed.KEEP_POSITIONS} If the field is not from pack, remove or rename it."
        raise fault(BatchError, "segment_ids", position, problem, advice)
    places = np.flatnonzero(real) if real else np.arange(len(sample["input_ids"]))
    span = slice(places[0], places[-1] + 1) if len(places) else slice(0, 0)
    if span.stop - span.start != len(places):
        problem = "has zeros inside the text, and a flattened row has no mask"
        raise fault(BatchError, "attention_mask", position, problem, "Remove those tokens.")
    positions = sample.get("position_ids")
    if positions is not None and listed(positions)[span] != list(range(len(places))):
        problem = "must count each text's tokens from 0, which is how a model tells texts apart"
        raise fault(BatchError, "position_ids", position, problem, "Leave the key out.")
    return [span]


def _as_row(values: Any) -> Any:
    """Return a list or array with a new first axis of 1."""
    if values is None:
        return None
    return values[None] if array_api_compat.is_array_api_obj(values) else [values]


def _check_aligned(root: Field, batch: dict[str, Any]) -> None:
    """Fail if a per-token field is out of line with the tokens, as when `missing` let it pass."""
    total = batch["input_ids"].shape[1]
    for key, field in root.children.items():
        is_joined = field.default and isinstance(field.rule, Concat | None)
        if is_joined and hasattr(batch[key], "shape") and batch[key].shape[1:2] != (total,):
            problem = f"would not line up with the row of {total} tokens"
            advice = "Give it to every sample, and size options only to 'input_ids'."
            raise error(ShapeError, key, problem, advice=advice)


def _with_joined_labels(rules: Any) -> Any:
    """Return the rules, with a `Concat` for a `Pad` that only names the labels' value or dtype."""
    labels = rules.get("labels") if isinstance(rules, Mapping) else None
    if isinstance(labels, Pad) and given(labels).keys() <= {"value", "dtype"}:
        return {**rules, "labels": Concat(**given(labels))}
    return rules


def _refuse_what_needs_a_row(keys: list[str]) -> None:
    """Fail on indices into a text, and on grids, from which a model makes positions of its own."""
    for key in [*_media.gridded_keys(keys), *(key for key in keys if key in INDEX_KEYS)]:
        advice = "Leave out flatten=True."
        raise error(BatchError, key, "needs a row for each sample", advice=advice)
