"""The rule that each field gets where each sample has a row."""

from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from anybatch import BatchError, Concat, Pad, Stack
from anybatch.extend import given
from anybatch_adapters.transformers import _fields, _media, _speech
from anybatch_adapters.transformers._collator import Collator, size_options
from anybatch_adapters.transformers._values import Sample, has_axes, has_floats, length

_PAST_ANY_ROW = 2**31 - 1  # the loss of question answering skips such an index
_CONCAT = Concat()
_pad = lru_cache(maxsize=256, typed=True)(Pad)  # building one takes longer than a field's copy


class PaddingRules(Collator):
    """The half of the padding collator that chooses the rules, once the samples are complete."""

    optional_keys = (*Collator.optional_keys, "input_ids")  # its rule sizes prefixed texts too

    def check_rules(self) -> None:
        rule = self.rule_at("input_ids") or Pad()
        if not isinstance(rule, Pad) or rule.like or rule.axes not in (None, 0, 1, -1):
            raise BatchError(
                "rules: the other fields follow 'input_ids', so its rule must be a Pad of its "
                f"tokens' axis, without like, not {rule!r}. For one long row, give flatten=True"
            )

    def default_rules(self, samples: list[Any]) -> dict[str, Any]:
        samples = [sample for sample in samples if sample is not None]
        if not samples:  # the user's rules are checked against these
            likes = [getattr(rule, "like", None) for rule in self.options["rules"].values()]
            return {key: self._pad(key, key, axes=0) for key in ("input_ids", *likes) if key}
        keys = _fields.keys_of(samples)
        rules: dict[str, Any] = {key: self.default_rule(key, keys, samples) for key in keys}
        rules |= dict.fromkeys(self._joined_by_default(keys), _CONCAT)
        if sound := _speech.sound_key(samples[0]):
            axis = _speech.time_axis(samples, sound, self.rule_at(sound), self.extractor)
            rules |= _speech.speech_rules(samples, sound, axis, self.extractor, self.dtype("int32"))
        elif self.causal and has_axes(samples[0].get("attention_mask"), 3):
            # A square mask is of the row's size already. `Pad` only makes those of filler rows.
            dtype = self.facts.dtype if "use_cache" in keys else None
            rules["attention_mask"] = _pad(axes=(1, 2), dtype=dtype)
        if self.causal and "use_cache" in keys:
            rules["use_cache"] = no_cache
        return {key: rule for key, rule in rules.items() if rule}

    @cached_property
    def _written(self) -> dict[str, Any]:
        """The arguments of the user's rule on `input_ids`."""
        return given(self.rule_at("input_ids"))

    def may_pad(self, key: str, samples: Collection[Sample]) -> bool:
        """Tell whether the user's rules and a field's shape let it be padded as a text is."""
        return isinstance(self.rule_at(key), Pad | None) and not _fields.is_bulky(key, samples)

    def are_targets(self, key: str) -> bool:
        """Tell whether the model shows that labels are a decoder's, however long they are."""
        return key == "labels" and self.facts.task == "seq2seq"

    def default_rule(self, key: str, keys: list[str], samples: list[Sample]) -> Any:
        """Return the rule of a field that belongs to a text, and `None` for any other."""
        if key.endswith("position_ids") and _has_batch_axis(samples[0].get(key)):
            rows = self.options.get("rows")
            return Concat(1, buckets=rows and np.ravel(rows).tolist())
        if not self.may_pad(key, samples):
            return None
        are_classes = key == "labels" and self.facts.task == "sequence" and not self.makes_labels
        ids = None
        if not (are_classes or self.are_targets(key)):
            ids = _fields.ids_of(key, samples, _fields.prefixes_of(keys))
        is_text, is_users = _fields.is_text(key, keys), self.rule_at(key) is not None
        if not (is_text or ids):
            return self._filler_index(key, samples)

        floats = key.endswith("labels") and _any_floats(key, samples)
        dtype = self.dtype("float64" if floats else "int64") if is_text else None
        has_choices = has_axes(samples[0].get(ids or "input_ids"), 2)
        are_classes |= bool(self.size_options) and has_choices and not ids
        is_vector = are_classes and any(length(sample.get(key)) for sample in samples)
        if not is_users and (is_vector or (floats and self.size_options)):
            return Stack(dtype=dtype)  # one entry per class, which padding must not stretch
        if not ids:  # a text of its own length, or one label, which a rule may name
            return self._pad(key, key, axes=None if is_users else 0, dtype=dtype)
        axes = 1 if has_choices else 0
        if is_users or key.endswith(("input_ids", "labels")):
            return self._pad(key, ids, axes=axes, dtype=dtype)
        return _pad(self.pad_value(key), axes=axes, dtype=dtype, like=ids)

    def _filler_index(self, key: str, samples: list[Sample]) -> Pad | None:
        """Return the rule that gives a filler row no answer, if this key holds an answer's end."""
        is_answer = key in ("start_positions", "end_positions") and self.options.get("rows")
        if is_answer and all(length(sample.get(key)) is None for sample in samples):
            return _pad(_PAST_ANY_ROW, dtype=self.dtype("int64"))
        return None

    def _pad(self, key: str, sized_as: str, **arguments: Any) -> Pad:
        return _pad(self.pad_value(key), **arguments, **self.sizing(sized_as))

    def sizing(self, key: str) -> dict[str, Any]:
        """Return the side and size options of a text: its own rule's, or those of `input_ids`."""
        # Scripts change the tokenizer after building the collator, as to pad left for generation.
        side = self._written.get("side") or self.tokenizer.padding_side
        sizes = self.size_options
        if self.facts.task == "seq2seq" and (key == "labels" or key.startswith("decoder_")):
            side = "right"  # a decoder starts at the first column, with the target's first token
            sizes = sizes | {"truncate": "right"} if "truncate" in sizes else sizes
            key = "labels" if self.rule_at(key) is None else key
        if key != "input_ids" and isinstance(rule := self.rule_at(key), Pad):
            side, sizes = given(rule).get("side", side), size_options(rule) or sizes
        return {**sizes, "side": side}

    def pad_value(self, key: str) -> Any:
        """Return what a field is padded with, unless its own rule says otherwise."""
        value = _fields.usual_padding(key, self.tokenizer)
        if key.endswith("input_ids"):
            value = self._written.get("value", value)
        elif key.endswith("labels") and self.makes_labels:
            value = self.ignored
        if value is None:
            fix = "tokenizer.pad_token = tokenizer.eos_token"
            raise BatchError(f"the tokenizer has no pad token. Set one: {fix}")
        return value

    def joined_keys(self, keys: list[str]) -> list[str]:
        """Return the keys of images and videos that are concatenated, by default or by a rule."""
        gridded = _media.gridded_keys(keys)
        by_rule = [key for key in keys if isinstance(self.rule_at(key), Concat)]
        media = [key for key in by_rule if key in gridded or _media.is_media(key)]
        return [*self._joined_by_default(keys), *media]

    def _joined_by_default(self, keys: list[str]) -> list[str]:
        return [key for key in _media.gridded_keys(keys) if self.rule_at(key) is None]


def no_cache(flags: list[Any]) -> tuple[()]:
    """Return `use_cache` as a false value that passes Accelerate's dispatcher, as no bool does."""
    return ()


def _has_batch_axis(positions: Any) -> bool:
    return isinstance(positions, np.ndarray) and positions.shape[:-1] in ((3, 1), (4, 1))


def _any_floats(key: str, samples: list[Sample]) -> bool:
    """Tell whether any labels are floats. Those that are a sample's tokens needn't be read."""
    own = [one[key] for one in samples if key in one and one[key] is not one.get("input_ids")]
    return set(map(type, own)) != {int} and any(map(has_floats, own))
