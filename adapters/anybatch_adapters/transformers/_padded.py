"""The collator that gives each sample a row."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import array_api_compat
import numpy as np

from anybatch import BatchError, Pad, ShapeError
from anybatch.extend import error, given
from anybatch_adapters.transformers import _callers, _fields, _labels, _media, _segments, _speech
from anybatch_adapters.transformers._collator import movable
from anybatch_adapters.transformers._facts import Facts
from anybatch_adapters.transformers._padding_rules import PaddingRules, no_cache
from anybatch_adapters.transformers._row import INDEX_KEYS, LIKE_AN_INDEX, Row
from anybatch_adapters.transformers._values import (
    Sample,
    Samples,
    as_array,
    fault,
    has_axes,
    length,
    length_of_each,
    lengths,
    replaced,
)


class PaddingCollator(PaddingRules):
    """Pads texts, packed rows, the choices of questions and sound.

    Attributes:
        mlm: The share of tokens to mask, or `None`.
    """

    def __init__(
        self, source: Any, facts: Facts, options: dict[str, Any], causal: bool, mlm: Any = None
    ) -> None:
        self.mlm = mlm
        if mlm is not None:
            _labels.check_masking(mlm, getattr(source, "tokenizer", source))
        super().__init__(source, facts, options, causal)

    def __setstate__(self, format_1: dict[str, Any]) -> None:
        tokenizer, options = format_1["tokenizer"], format_1["_options"]
        PaddingCollator.__init__(self, tokenizer, Facts(), options, format_1["_causal"])

    def mode(self) -> dict[str, Any]:
        return {"causal": self.causal, "mlm": self.mlm}

    @property
    def makes_labels(self) -> bool:
        return self.causal or self.mlm is not None

    # The samples

    def unwrap(self, samples: list[Any]) -> list[Any]:
        inputs, keys = self.model_inputs(samples)
        if sounds := [one for one in inputs.values() if "input_ids" not in one]:
            self._complete_sounds(sounds)
        for prefix in self.text_prefixes(keys):
            ids = f"{prefix}input_ids"
            if texts := {at: one for at, one in inputs.items() if one.get(ids) is not None}:
                self._complete_texts(texts, keys, prefix)
        if self.facts.decoder_start is not None and "decoder_input_ids" not in keys:
            self._add_decoder_inputs(inputs.values(), self.facts.decoder_start)
        sizing = self.sizing("input_ids")
        if inputs and (sizing["side"] != "right" or sizing.get("truncate") == "left"):
            self._refuse_what_would_slip(inputs, keys)
        if any(map(_media.is_media, keys)) or "mm_token_type_ids" in keys:
            _media.complete_media(inputs.values(), self.joined_keys(keys))
        return list(map(inputs.get, range(len(samples))))

    def _complete_sounds(self, samples: list[Sample]) -> None:
        if key := _speech.sound_key(samples[0]):
            axis = _speech.time_axis(samples, key, self.rule_at(key), self.extractor)
            for sample in samples:
                if key in sample:
                    _speech.complete_speech(sample, key, axis, self.tokenizer, self.extractor)

    def _complete_texts(self, texts: Samples, keys: list[str], prefix: str) -> None:
        """Give one text of the samples the fields that it lacks, and fit them to the padding."""
        samples, ids, mask = texts.values(), f"{prefix}input_ids", f"{prefix}attention_mask"
        has_choices = all(has_axes(sample[ids], 2) for sample in samples)
        counts = [len(sample[ids]) for sample in samples]
        if has_choices:
            counts = [len(choice) for sample in samples for choice in sample[ids]]
        row = Row.of(counts, self.sizing(ids))
        if not prefix:
            self.refuse_unmarked_rows(texts, keys, "Pad()")
            if self._complete_packed(texts, keys, row):
                return
        if self.mlm is not None and (not prefix or "input_ids" not in keys):
            if prefix or has_choices:
                problem = "can't be masked: mlm takes one text for each sample, under 'input_ids'"
                raise error(BatchError, ids, problem)
            _labels.mask_tokens(texts, self.mlm, self.tokenizer, self.ignored, self._seed())
        if self.causal or (row.side != "right" and self._learns_its_tokens(samples, prefix)):
            self._complete_causal(texts, keys, prefix, row)
        if prefix != "decoder_":
            self._check_padding(samples, keys, prefix, row, min(counts))
        if self._needs_positions(samples, keys, prefix, row, min(counts)):
            if has_choices:
                advice = 'Set tokenizer.padding_side = "right".'
                raise error(BatchError, ids, "has choices, which get no positions", advice=advice)
            for sample in samples:
                real = sample.get(mask)
                real = np.ones(len(sample[ids])) if real is None else as_array(real) != 0
                sample[f"{prefix}position_ids"] = row.positions(real)
        if unmasked := [sample for sample in samples if sample.get(mask) is None]:
            ones = np.ones(max(counts), np.int64)
            for sample in unmasked:
                own = [[1] * len(choice) for choice in sample[ids]] if has_choices else None
                sample[mask] = own or ones[: len(sample[ids])]
        for key in keys:
            if key.endswith(INDEX_KEYS) and _fields.prefix_of(key, keys) == prefix:
                for sample in samples:
                    if key in sample:
                        sample[key] = row.moved(sample[key], sample[ids])
        if has_choices:
            self._even_out_choices(samples, ids, row)
        elif (key := f"{prefix}position_ids") in keys and not self.is_claimed(key):
            _give_positions_a_batch_axis(samples, key, row)

    def _learns_its_tokens(self, samples: Collection[Sample], prefix: str) -> bool:
        """Tell whether a causal model is given tokens as labels, although `causal` is off."""
        ids, labels = f"{prefix}input_ids", f"{prefix}labels"
        if self.facts.task != "causal" or lengths(samples, labels) != lengths(samples, ids):
            return False
        texts = (one for one in samples if len(one[ids]) and not has_axes(one[ids], 2))
        return any(np.array_equal(one[labels][0], one[ids][0]) for one in texts)

    def _complete_causal(self, texts: Samples, keys: list[str], prefix: str, row: Row) -> None:
        # Beside the model's input, a second text may be anything, so it gets no labels unasked.
        names = ("labels", "shift_labels", *_labels.LOSS_MASKS)
        asked = any(prefix + name in keys for name in names)
        has_labels = asked or not prefix or "input_ids" not in keys
        labels = None
        if has_labels and not self.is_dropped(f"{prefix}labels"):
            labels = self.causal_labels(texts, keys, prefix)
        pad, ids = _segments.PadToken(self.tokenizer), f"{prefix}input_ids"
        mask = f"{prefix}attention_mask"
        may_have_padding = pad.is_telling or mask in keys
        for position, sample in texts.items():
            real = pad.real_tokens(sample, position, prefix) if may_have_padding else None
            if (own := sample.get(mask)) is None:
                sample[mask] = real
            elif has_axes(own, 3) and not self.rule_at(mask):
                _require_whole_mask(own, row, position)
            if labels:
                starts_row = row.side == "right" or row.start(len(sample[ids])) <= 0
                labels.complete(sample, position, real, starts_row)

    def _check_padding(
        self, samples: Collection[Sample], keys: list[str], prefix: str, row: Row, shortest: int
    ) -> None:
        """Fail if padding on the right, or the row's width, would change a text's result."""
        facts = self.facts
        is_too_wide = facts.rope_limit is not None and row.size > facts.rope_limit
        has_other_pad = facts.finds_end_by_pad and facts.pad_id != self.pad_value("input_ids")
        # The tests run only texts, and some models that misread those are made for images.
        misreads = "right" not in facts.forms and not any(map(_media.is_media, keys))
        if not (is_too_wide or has_other_pad or misreads):
            return
        own = (sample.get(f"{prefix}attention_mask") for sample in samples)
        masks = [as_array(mask) for mask in own if length(mask) and not has_axes(mask, 2)]
        facts.check_lengths([shortest, *(int(np.count_nonzero(mask)) for mask in masks)], row.size)
        adds_padding = shortest < row.size and row.side != "left"
        if (has_other_pad or misreads) and (adds_padding or not all(mask[-1] for mask in masks)):
            facts.check_right_padding(self.pad_value("input_ids"))

    def _needs_positions(
        self, samples: Collection[Sample], keys: list[str], prefix: str, row: Row, shortest: int
    ) -> bool:
        """Tell whether a text is to get `position_ids`. Fail if its left padding is misread."""
        label_keys = [key for key in keys if key.endswith("labels")]
        label_keys += ["labels"] * self.makes_labels
        has_labels = not all(map(self.is_dropped, label_keys))
        form = "left" if has_labels else "prompts"
        needs_nothing = self.facts.forms.get(form) == "" and not self.facts.longest_row
        if needs_nothing or prefix == "decoder_" or not (has_labels or self.facts.name):
            return False
        name = f"{prefix}attention_mask"
        masks = [sample.get(name) for sample in samples] if self.causal or name in keys else []
        is_padded_left = row.start(shortest) > 0 or any(map(_starts_with_padding, masks))
        if row.side == "right" and not is_padded_left:
            return False

        key, asked = f"{prefix}position_ids", self._asked_positions(prefix)
        if not self.facts.name:  # positions from the user stand in for a known model
            if asked or key in keys:
                return False
            if self._asked_positions(""):
                return True  # a second text gets positions as the first does
        needed = self.key_for(form, row.size) if is_padded_left else self.facts.forms.get(form)
        return bool(needed) and key not in keys and key != asked

    def _asked_positions(self, prefix: str) -> str | None:
        """Return the key of the positions that the user's rule on a text adds."""
        name = getattr(self.rule_at(f"{prefix}input_ids"), "positions", None)
        return f"{prefix}input_ids_positions" if name is True else name

    def _complete_packed(self, texts: Samples, keys: list[str], row: Row) -> bool:
        """If any sample is a packed row, keep the texts of all rows apart. Tell whether one is."""
        if "position_ids" not in keys and not self._example_is_packed:
            return False
        if self.is_claimed("position_ids") and not (self.causal or "segment_ids" in keys):
            return False
        pad = _segments.PadToken(self.tokenizer)
        masks = {at: pad.real_tokens(sample, at) for at, sample in texts.items()}
        found = {at: _segments.packed_segments(texts[at], masks[at], pad, at) for at in texts}
        if all(own is None for own in found.values()) and not self._example_is_packed:
            return False
        if self._is_built:
            self._check_packed(keys)
        needs_matrix = self.key_for("packed", row.size) == "attention_mask"
        if needs_matrix:
            _callers.refuse_counting_by_mask()
        labels = None if self.is_dropped("labels") else self.causal_labels(texts, keys)
        pad_id, text_lengths = self.pad_value("input_ids"), []
        for position, sample in texts.items():
            segments = found[position]
            if segments is None:  # one text, beside packed rows
                segments = np.zeros(len(sample["input_ids"]), np.int64)
                segments[_segments.require_plain(sample, masks[position], position)] = 1
                sample["position_ids"] = (segments.cumsum() - 1) * segments
            if self.facts.rope_limit:
                text_lengths += np.bincount(row.placed(segments, 0))[1:].tolist()
            if labels:
                labels.complete(sample, position, segments, starts_row=False)
            # With no mask, `Trainer` counts the tokens that are not the pad id.
            if not segments.all():
                sample["input_ids"] = replaced(sample["input_ids"], segments == 0, pad_id)
            sample["use_cache"] = False  # with a cache, a model takes a row for one text
            sample.pop("attention_mask", None)  # and with a mask of ones, too
            if needs_matrix:
                placed = np.array(row.placed(sample["position_ids"], 0))
                sample["attention_mask"] = _segments.square_mask(placed)
        self.facts.check_lengths(text_lengths)
        return True

    def _check_packed(self, keys: list[str]) -> None:
        """Fail if the options or the other fields don't go with packed rows."""
        if not self.causal:
            problem = "shows packed rows, and each would be taken for one text"
            advice = (
                "Give causal=True and model=model. If the field is not from pack, give "
                'rules={"position_ids": Pad()}.'
            )
            raise error(BatchError, "position_ids", problem, advice=advice)
        for option, key in (("positions", "position_ids"), ("mask", "attention_mask")):
            if getattr(self.rule_at("input_ids"), option, None) == key:
                problem = "would make one text of all those in a packed row"
                advice = f"Take {option}= out of the rule on 'input_ids'."
                raise error(BatchError, key, problem, advice=advice)
        for key in ("position_ids", "use_cache", self.facts.forms.get("packed", "")):
            if key and self.is_dropped(key):
                problem = "is needed to keep the texts of a packed row apart"
                raise error(BatchError, key, problem, advice="Take out its Drop().")
        self.refuse_what_needs_a_row(keys, "Pad these samples, without pack.")

    @cached_property
    def _example_is_packed(self) -> bool:
        """Whether every batch needs the keys of packed rows, even if each row is one text."""
        example = self.model_inputs([self.options.get("example")])[0].get(0)
        if not (self.causal and example and "input_ids" in example):
            return False
        pad = _segments.PadToken(self.tokenizer)
        return _segments.packed_segments(example, pad.real_tokens(example, 0), pad, 0) is not None

    def _seed(self) -> int:
        """Draw from the target's global generator, as transformers' collator does."""
        to = self.options["to"]
        if "torch" not in (to, getattr(to, "name", None), getattr(to, "__name__", None)):
            return int(np.random.randint(2**63, dtype=np.int64))
        import torch

        return int(torch.randint(2**62, (), device="cpu"))

    def _add_decoder_inputs(self, samples: Collection[Sample], start: int | str) -> None:
        targets = [sample for sample in samples if length(sample.get("labels")) is not None]
        if self.is_dropped("labels") or not targets:
            return
        keys = ("labels", getattr(self.rule_at("labels"), "like", None) or "labels")
        counts = [count or 0 for key in keys for count in lengths(targets, key)]
        row = Row.of(counts, self.sizing("labels"))
        pad_id = self.pad_value("decoder_input_ids")
        for sample in targets:
            labels = row.placed(sample["labels"], self.ignored)
            sample["decoder_input_ids"] = _labels.shifted(labels, start, pad_id, self.ignored)

    def _refuse_what_would_slip(self, inputs: Samples, keys: list[str]) -> None:
        """Fail on labels and indices that padding or cutting on the left would put out of line."""
        samples, prefixes = list(inputs.values()), _fields.prefixes_of(keys)
        for key in keys:
            rule, prefix = self.rule_at(key), _fields.prefix_of(key, keys)
            if key.endswith("labels") and not self.are_targets(key):
                is_placed = given(rule).keys() & {"like", "side", "truncate"}
                if is_placed or not isinstance(self.default_rule(key, keys, samples), Pad):
                    continue
                moving = key
                problem = "is not one label for each token, but would be padded or cut on the left"
                fix = "Give it a rule" if self.facts.name else "Give model=, or a rule"
                advice = f'{fix} such as Pad(side="right", truncate="right").'
            elif LIKE_AN_INDEX.search(key) and not key.endswith(INDEX_KEYS):
                if rule or key == f"{prefix}position_ids" or _media.is_media(key):
                    continue
                moving = f"{prefix}input_ids"
                problem = "may point at tokens, which padding or cutting on the left would move"
                advice = "Pad and cut on the right. If it does not, give it a rule such as Stack()."
            else:
                continue
            counts = {at: length(one.get(moving)) or 0 for at, one in inputs.items()}
            row = Row.of(counts.values(), self.sizing(moving))
            moved = [at for at, count in counts.items() if count and row.start(count)]
            if moved and not _fields.ids_of(key, samples, prefixes):
                raise fault(BatchError, key, moved[0], problem, advice)

    def _even_out_choices(self, samples: Collection[Sample], ids: str, row: Row) -> None:
        """Pad each choice to the row's size. A `Pad` of both axes would also add choices."""
        keys = _fields.keys_of(samples)
        prefixes = _fields.prefixes_of(keys)
        followers = [key for key in keys if _fields.ids_of(key, samples, prefixes) == ids]
        for key in (key for key in followers if self.may_pad(key, samples)):
            own = given(self.rule_at(key))
            if added := [name for name in ("mask", "lengths", "positions") if own.get(name)]:
                problem = f"has several choices, and {added[0]}= would describe only the longest"
                advice = "Leave it out: 'attention_mask' marks the tokens of each choice."
                raise error(BatchError, key, problem, advice=advice)
            filler = own.get("value", self.pad_value(key))
            for sample in samples:
                if len(set(length_of_each(sample.get(key)) or ())) > 1:
                    sample[key] = [row.placed(choice, filler) for choice in sample[key]]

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
        if not self.options["rules"]:
            return movable(batch)
        if self.causal and "use_cache" in batch:
            batch["use_cache"] = no_cache([])  # a wildcard of the user's may have stacked it
        for prefix in _fields.prefixes_of(_fields.keys_of([batch])):
            key, mask = self._asked_positions(prefix), batch.get(f"{prefix}attention_mask")
            if key and mask is not None and mask.ndim == 2:
                # The core has counted the padding that samples came with.
                batch[key] = _positions(mask, batch[key].dtype)
        return movable(batch)


def _starts_with_padding(mask: Any) -> bool:
    if mask is None:
        return False
    if type(mask) is list and mask and type(mask[0]) is int:
        return not mask[0] and any(mask)
    if getattr(mask, "ndim", 0) != 1:
        if has_axes(mask, 2):  # those of choices, unless it is a matrix of the user's
            return not has_axes(mask, 3) and any(map(_starts_with_padding, mask))
        if length(mask) is None:
            return False
    array = as_array(mask)
    return bool(len(array) and not array[0] and array.any())


def _give_positions_a_batch_axis(samples: Collection[Sample], key: str, row: Row) -> None:
    """Make positions in time, height and width `(3, 1, size)`, to be joined on the second axis."""
    for sample in samples:
        if has_axes(sample.get(key), 2) and len(sample[key]) in (3, 4):  # a fourth counts tokens
            axes = as_array(sample[key]).reshape(len(sample[key]), -1)
            sample[key] = np.array([[row.placed(axis, 0)] for axis in axes], axes.dtype)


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
