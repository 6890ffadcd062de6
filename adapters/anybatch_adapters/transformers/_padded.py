"""The collator that gives each sample a row."""

from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache
from typing import Any

import array_api_compat
import numpy as np

from anybatch import BatchError, Concat, Drop, Pad, ShapeError, Stack
from anybatch.extend import error, given
from anybatch_adapters.transformers import _causal, _fields, _media, _packed, _speech
from anybatch_adapters.transformers._collator import Collator, movable
from anybatch_adapters.transformers._row import INDEX_KEYS, Row
from anybatch_adapters.transformers._values import (
    Sample,
    Samples,
    fault,
    has_axes,
    has_floats,
    length,
    length_of_each,
)

_PAST_ANY_ROW = 2**31 - 1  # the loss of question answering skips such an index
_pad = lru_cache(maxsize=256, typed=True)(Pad)  # building one takes longer than a field's copy


class PaddingCollator(Collator):
    """Pads texts, packed rows, the choices of questions and sound."""

    def __setstate__(self, format_1: dict[str, Any]) -> None:
        Collator.__init__(self, format_1["tokenizer"], format_1["_causal"], format_1["_options"])

    def check_rules(self) -> None:
        rule = self.rule_at("input_ids") or Pad()
        if not isinstance(rule, Pad) or rule.like or rule.axes not in (None, 0, 1, -1):
            raise BatchError(
                "rules: the other fields follow 'input_ids', so its rule must be a Pad of its "
                f"tokens' axis, without like, not {rule!r}. For one long row, give flatten=True"
            )

    # The samples

    def unwrap(self, samples: list[Any]) -> list[Any]:
        inputs = self.model_inputs(samples)
        texts = {position: one for position, one in inputs.items() if "input_ids" in one}
        if texts:
            self._complete_texts(texts)
        for position in inputs.keys() - texts.keys():
            key = _speech.sound_key(inputs[position])
            _speech.complete_speech(inputs[position], key or "", self.tokenizer, self.extractor)
        return list(map(inputs.get, range(len(samples))))

    def _complete_texts(self, texts: Samples) -> None:
        """Give the samples the fields that they lack, and fit the others to the padding."""
        samples = texts.values()
        keys = _fields.keys_of(samples)
        is_packed = self.causal and self._complete_causal(texts)
        if self.causal:
            self._check_unmarked(texts, keys)
        if "segment_ids" in keys and not is_packed and self.rule_at("attention_mask") != Drop():
            for sample in samples:
                _packed.warn_if_packed(sample)
        for sample in samples:
            if sample.get("attention_mask") is None:
                sample["attention_mask"] = _ones_like(sample["input_ids"])
        if index_keys := [key for key in keys if key in INDEX_KEYS]:
            row = Row.of(samples, self._sizing())
            for sample in samples:
                held = [key for key in index_keys if key in sample]
                sample |= {key: row.moved(sample[key], sample["input_ids"]) for key in held}
        if all(has_axes(sample["input_ids"], 2) for sample in samples):
            self._even_out_choices(samples)
        _media.complete_media(samples, self._joined_keys(keys))

    def _check_unmarked(self, texts: Samples, keys: list[str]) -> None:
        """Fail or warn if rows look packed. A user who makes the mask also sees to the labels."""
        signs = self.unmarked_rows(texts, keys)
        if signs is None:
            return
        if signs.are_sure and self.rule_at("labels") != Drop():
            for position, starts in signs.starts.items():
                if _causal.has_label_at(texts[position], starts, self.ignored):
                    raise signs.refusal("Pad()")
        if self.rule_at("attention_mask") != Drop():
            signs.warn("Pad()")

    def _even_out_choices(self, samples: Collection[Sample]) -> None:
        """Pad each choice to the row's size. `Pad` would, but only along with their number."""
        row = Row.of(samples, self._sizing())
        keys = [
            key
            for key in _fields.keys_of(samples)
            if self._may_pad(key, samples) and _fields.is_per_token(key, samples, length_of_each)
        ]
        for key in keys:
            own = given(self.rule_at(key))
            if added := [name for name in ("mask", "lengths", "positions") if own.get(name)]:
                problem = f"has several choices, and {added[0]}= would describe only the longest"
                advice = "Leave it out: 'attention_mask' marks the tokens of each choice."
                raise error(BatchError, key, problem, advice=advice)
            filler = own.get("value", self._pad_value(key))
            for sample in samples:
                if len(set(length_of_each(sample.get(key)) or ())) > 1:
                    sample[key] = [row.placed(choice, filler) for choice in sample[key]]

    def _complete_causal(self, texts: Samples) -> bool:
        """Make the labels and masks of a causal model. Return whether any row is packed."""
        pad, row = _causal.PadToken(self.tokenizer), Row.of(texts.values(), self._sizing())
        masks, segments = {}, {}
        for position, sample in texts.items():
            real = masks[position] = pad.real_tokens(sample, position)
            if has_axes(sample.get("attention_mask"), 3) and not self.rule_at("attention_mask"):
                _require_whole_mask(sample["attention_mask"], row, position)
            if "position_ids" in sample:
                segments[position] = _packed.segments_of(sample, real, pad, position)
            if sample.get("attention_mask") is None:
                sample["attention_mask"] = real
            _causal.add_labels(sample)
        is_packed = self._example_is_packed or any(own is not None for own in segments.values())
        if is_packed and getattr(self.rule_at("input_ids"), "positions", None) == "position_ids":
            problem = "would count through all the texts of a packed row"
            advice = "Packed rows have their own. Take positions= out of the rule on 'input_ids'."
            raise error(BatchError, "position_ids", problem, advice=advice)
        for position, sample in texts.items():
            if is_packed:
                _causal.require_token_labels(sample, position)
                self._keep_apart(sample, segments.get(position), masks[position], row)
            else:
                self._ignore_padding(sample, masks[position], row)
        return is_packed

    @cached_property
    def _example_is_packed(self) -> bool:
        """Whether every batch needs the mask of packed rows, even if each row is one text."""
        example = self.model_inputs([self.options.get("example")]).get(0)
        if example is None:
            return False
        pad = _causal.PadToken(self.tokenizer)
        return _packed.segments_of(example, pad.real_tokens(example, 0), pad, 0) is not None

    def _ignore_padding(self, sample: Sample, real: list[Any] | None, row: Row) -> None:
        follows_padding = row.side != "right" and row.start(len(sample["input_ids"])) > 0
        if not ((real or follows_padding) and _causal.has_token_labels(sample)):
            return
        if real is None:
            sample["labels"] = _causal.without_first(sample["labels"], self.ignored)
        else:
            texts = list(map(bool, real))
            labels = sample["labels"]
            sample["labels"] = _causal.within_texts(
                labels, texts, self.ignored, not follows_padding
            )

    def _keep_apart(self, sample: Sample, segments: Any, real: list[Any] | None, row: Row) -> None:
        if segments is None:  # one text, beside packed rows
            segments = np.array(real or [1] * len(sample["input_ids"]), bool).astype(np.int64)
        if sample.get("position_ids") is None:
            sample["position_ids"] = (segments.cumsum() - 1) * segments
        if len(segments):
            texts = segments.tolist()
            sample["labels"] = _causal.within_texts(sample["labels"], texts, self.ignored, False)
        if self.rule_at("attention_mask") != Drop():
            sample["attention_mask"] = _packed.additive_mask(segments, row)

    # The rules

    def default_rules(self, samples: list[Any]) -> dict[str, Any]:
        samples = [sample for sample in samples if sample is not None]
        if not samples:  # the user's rules are checked against these
            likes = [getattr(rule, "like", None) for rule in self.options["rules"].values()]
            return {key: self._pad(key, axes=0) for key in ("input_ids", *likes) if key}
        keys = _fields.keys_of(samples)
        rules: dict[str, Any] = {}
        for key in keys:
            if self._may_pad(key, samples):
                rules[key] = self._text_rule(key, keys, samples)
        rules |= dict.fromkeys(self._joined_by_default(keys), Concat())
        if sound := _speech.sound_key(samples[0]):
            rules |= _speech.speech_rules(samples, sound, self.extractor, self.dtype("int32"))
        elif self.causal and has_axes(samples[0]["attention_mask"], 3):
            rules["attention_mask"] = _pad(axes=(1, 2))  # it has its size, but for filler rows
        return {key: rule for key, rule in rules.items() if rule}

    def _may_pad(self, key: str, samples: Collection[Sample]) -> bool:
        return isinstance(self.rule_at(key), Pad | None) and not _fields.is_bulky(key, samples)

    def _text_rule(self, key: str, keys: list[str], samples: list[Sample]) -> Pad | Stack | None:
        """Return a field's default rule, or `None` if it is no text and not per token."""
        has_choices = has_axes(samples[0].get("input_ids"), 2)
        per_token = "input_ids" in keys and _fields.is_per_token(
            key, samples, length_of_each if has_choices else length
        )
        is_text, is_users = _fields.is_text(key, keys), self.rule_at(key) is not None
        if not (is_text or per_token):
            return self._filler_index(key, samples)
        floats = key.endswith("labels") and _any_floats(key, samples)
        dtype = self.dtype("float64" if floats else "int64") if is_text else None
        per_choice = has_choices and not per_token and any(length(s.get(key)) for s in samples)
        if self.size_options and (floats or per_choice) and not is_users:
            return Stack(dtype=dtype)  # one score per class, which a size option must not stretch
        if not per_token:  # a text of its own length, or one label, which a rule may name
            return self._pad(key, axes=None if is_users else 0, dtype=dtype)
        axes = 1 if has_choices else 0
        if is_users or key.endswith(("input_ids", "labels")):
            return self._pad(key, axes=axes, dtype=dtype)
        return _pad(self._pad_value(key), axes=axes, dtype=dtype, like="input_ids")

    def _filler_index(self, key: str, samples: list[Sample]) -> Pad | None:
        """Return the rule that gives a filler row no answer, if this key holds an answer's end."""
        is_answer = key in ("start_positions", "end_positions") and self.options.get("rows")
        if is_answer and all(length(sample.get(key)) is None for sample in samples):
            return _pad(_PAST_ANY_ROW, dtype=self.dtype("int64"))
        return None

    def _pad(self, key: str, **arguments: Any) -> Pad:
        return _pad(self._pad_value(key), **arguments, **self._sizing())

    def _sizing(self) -> dict[str, Any]:
        """Return the side and size options that all texts share."""
        # Scripts change the tokenizer after building the collator, as to pad left for generation.
        side = given(self.rule_at("input_ids")).get("side", self.tokenizer.padding_side)
        return {**self.size_options, "side": side}

    def _pad_value(self, key: str) -> Any:
        value = _fields.usual_padding(key, self.tokenizer)
        if key.endswith("input_ids"):
            value = given(self.rule_at("input_ids")).get("value", value)
        if value is None:
            fix = "tokenizer.pad_token = tokenizer.eos_token"
            raise BatchError(f"the tokenizer has no pad token. Set one: {fix}")
        return value

    def _joined_keys(self, keys: list[str]) -> list[str]:
        """Return the keys of images and videos that are concatenated, by default or by a rule."""
        gridded = _media.gridded_keys(keys)
        by_rule = [key for key in keys if isinstance(self.rule_at(key), Concat)]
        media = [key for key in by_rule if key in gridded or _media.is_media(key)]
        return [*self._joined_by_default(keys), *media]

    def _joined_by_default(self, keys: list[str]) -> list[str]:
        return [key for key in _media.gridded_keys(keys) if self.rule_at(key) is None]

    # The batch

    def __call__(self, samples: Iterable[Any]) -> Any:
        # With `wrap`, the core would describe every field, which slows a small batch by a third.
        made = super().__call__(samples)
        if self.options.get("return_layout"):
            return self._finished(made[0]), made[1]
        return self._finished(made)

    def _finished(self, batch: Any) -> Any:
        if not isinstance(batch, dict):
            return batch
        name = getattr(self.rule_at("input_ids"), "positions", None)
        if self.causal and name and getattr(batch.get("attention_mask"), "ndim", None) == 2:
            # The core has counted the padding that samples came with.
            key = "input_ids_positions" if name is True else name
            batch[key] = _positions(batch["attention_mask"], batch[key].dtype)
        return movable(batch)


def _require_whole_mask(mask: Any, row: Row, position: int) -> None:
    """Fail if a sample's own matrix would be padded: in an additive one, 0 means visible."""
    if len(mask[0]) != row.size:
        problem = f"is a matrix for {len(mask[0])} tokens, but its row has {row.size}"
        advice = "Give it the row's size, or a Pad of its own with the value that hides a token."
        raise fault(ShapeError, "attention_mask", position, problem, advice)


def _positions(mask: Any, dtype: Any) -> Any:
    """Return for each real token how many come before it, and 0 for padding."""
    real = mask != 0
    counted = (real.cumsum(1) - 1) * real
    return array_api_compat.array_namespace(counted).astype(counted, dtype)


def _ones_like(tokens: Any) -> Any:
    if has_axes(tokens, 2):
        return [[1] * len(choice) for choice in tokens]
    return np.ones(len(tokens), np.int64)


def _any_floats(key: str, samples: list[Sample]) -> bool:
    """Tell whether any labels are floats. Those that are a sample's tokens needn't be read."""
    own = (one[key] for one in samples if key in one and one[key] is not one.get("input_ids"))
    return any(map(has_floats, own))
