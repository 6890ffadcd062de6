"""The collator that joins all texts into one row."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import array_api_compat
import numpy as np

from anybatch import Batcher, BatchError, Concat, Drop, Pad, ShapeError, Stack
from anybatch.extend import Field, error, given
from anybatch_adapters.transformers import _callers, _fields, _media, _segments
from anybatch_adapters.transformers._collator import Collator, movable
from anybatch_adapters.transformers._facts import Facts
from anybatch_adapters.transformers._values import Sample, has_axes, length

# These keys of a sample show where its texts are. The batch gets new ones for its one row.
_BOUNDARY_KEYS = ("attention_mask", "position_ids", "segment_ids")
_concat = lru_cache(maxsize=256, typed=True)(Concat)  # building one takes longer than its use


class FlatteningCollator(Collator):
    """Makes a sample of each text, with a first axis of 1, and concatenates those on the next."""

    def __init__(self, source: Any, facts: Facts, options: dict[str, Any]) -> None:
        rules = _with_joined_labels(options.get("rules"))
        super().__init__(source, facts, options | {"rules": rules}, causal=True)
        # Flash attention takes only int32, whatever the option `dtypes` says.
        self._as_int32 = Batcher(to=self.options["to"], rules={"": Concat(dtype="int32")})
        # torch's own copy would wake its threads, which then spin on the cores that ours need.
        self._copy_of = Batcher(to=self.options["to"], rules={"": Concat()})

    def __call__(self, samples: Iterable[Any]) -> Any:
        _callers.refuse_dispatching()
        return super().__call__(samples)

    def __reduce__(self) -> Any:
        _callers.refuse_dispatching()  # a spawned worker can't see who reads its loader
        return super().__reduce__()

    def mode(self) -> dict[str, Any]:
        return {"flatten": True}

    # The samples

    def unwrap(self, samples: list[Any]) -> list[Any]:
        self.key_for("flattened")
        inputs, keys = self.model_inputs(samples)
        self.refuse_what_needs_a_row(keys, "Leave out flatten=True.")
        self.refuse_unmarked_rows(inputs, keys, "Concat()")
        joined = [key for key in keys if self._is_joined(key, inputs.values())]
        labels = self.causal_labels(inputs, keys) if self._has_labels else None
        if labels and ("labels" in keys or self._needs_labels_field or not labels.are_plain):
            joined = list({*joined, "labels"})
        else:
            labels = None

        pad, has_boundaries = _segments.PadToken(self.tokenizer), {*keys} & {*_BOUNDARY_KEYS}
        texts: list[Any] = list(map(inputs.get, range(len(samples))))
        if labels or has_boundaries or pad.is_telling:
            for position, sample in reversed(inputs.items()):
                segments, spans = _spans(sample, pad, position)
                if labels:  # those at the start of each text are ignored in the batch
                    labels.complete(sample, position, segments, starts_row=True)
                texts[position : position + 1] = _texts(sample, joined, spans)
        for key in joined:
            for text in filter(None, texts):
                values = text.get(key)
                text[key] = [values] if type(values) is list else _as_row(values)
        return texts

    @cached_property
    def _has_labels(self) -> bool:
        return not self.is_dropped("labels")

    @cached_property
    def _needs_labels_field(self) -> bool:
        """Whether each sample needs labels for the options' sake. Else the row's ids are copied."""
        if self.rule_at("labels") or "dtype" in given(self.rule_at("input_ids")):
            return True
        return self.options.get("example") is not None or bool(self.options.get("return_layout"))

    def _is_joined(self, key: str, samples: Collection[Sample]) -> bool:
        """Tell whether a field is per token, is numbers, and has no rule against joining it."""
        if key == "input_ids":
            return True
        if key in _BOUNDARY_KEYS or not isinstance(self.rule_at(key), Concat | None):
            return False
        if _fields.is_bulky(key, samples) or not _fields.is_per_token(key, samples, "input_ids"):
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
        if self.options.get("return_layout"):  # the layout must list these keys, which `wrap` sets
            tokens["offsets"], labels["offsets"] = "cu_seq_lens_q", "cu_seq_lens_k"
        rules = {
            "input_ids": self._rule("input_ids", tokens),
            "labels": self._rule("labels", labels),
        }
        for key in keys:
            if key in rules or _media.is_media(key):
                continue
            if _fields.is_per_token(key, samples, "input_ids", two_axes=True):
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

        if self.facts.rope_limit:
            self.facts.check_lengths(lengths)
        size = tokens.shape[1]
        if size > real_count and self.facts.router_loss:
            problem = "would get filler, which the routers' loss counts under output_router_logits"
            raise error(BatchError, "input_ids", problem, advice="Leave out its size option.")

        # Flash attention leaves unwritten what is in no text, so the filler is one more.
        lengths = list(filter(None, [*lengths, size - real_count]))
        starts, longest = list(accumulate(lengths, initial=0)), max(lengths)
        if self.size_options and self.options.get("rows"):  # so that a compiled step sees no change
            starts, longest = starts + [size] * (len(field.values) + 2 - len(starts)), size
        offsets = self._as_int32([starts])
        batched["position_ids"] = batched["position_ids"][None]
        if self._has_labels:
            batched["labels"] = self._labels(batched, offsets[: len(lengths)], real_count)
        batched["cu_seq_lens_q"] = batched["cu_seq_lens_k"] = offsets
        batched["max_length_q"] = batched["max_length_k"] = longest
        needed = self.key_for("flattened", size)
        if "seq_idx" in (needed, getattr(self.rule_at("input_ids"), "index", None)):
            batched["seq_idx"] = self._as_int32([np.arange(len(lengths)).repeat(lengths)[None]])
        if needed == "attention_mask":
            _callers.refuse_counting_by_mask()
            mask = _segments.square_mask(np.concatenate(list(map(np.arange, lengths))))
            to, rules = self.options["to"], {"": Stack(dtype=self.facts.dtype)}
            batched["attention_mask"] = Batcher(to=to, rules=rules)([mask])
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


def _spans(sample: Sample, pad: _segments.PadToken, position: int) -> tuple[Any, list[slice]]:
    """Return a sample's segments, and where its texts are. It has no spans if it is one whole."""
    real = pad.real_tokens(sample, position)
    if "position_ids" in sample:
        segments = _segments.packed_segments(sample, real, pad, position)
        if segments is not None:
            edges = [0, *(np.flatnonzero(np.diff(segments)) + 1).tolist(), len(segments)]
            spans = [slice(start, stop) for start, stop in pairwise(edges) if segments[start]]
            return segments, spans or [slice(0, 0)]
    elif real is None and not has_axes(sample.get("attention_mask"), 2):
        return None, []
    return real, [_segments.require_plain(sample, real, position)]


def _texts(sample: Sample, joined: list[str], spans: list[slice]) -> list[Sample]:
    """Return a sample for each text in this one, without padding and the boundaries' keys."""
    for key in _BOUNDARY_KEYS:
        sample.pop(key, None)
    if not spans:
        return [sample]
    held = [key for key in joined if sample.get(key) is not None]
    return [sample | {key: sample[key][span] for key in held} for span in spans]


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
