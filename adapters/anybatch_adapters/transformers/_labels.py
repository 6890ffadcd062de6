"""The labels of each task: which tokens a model is to learn, and from what."""

from collections.abc import Collection
from typing import Any

import numpy as np

from anybatch import BatchError, ShapeError
from anybatch_adapters.transformers._segments import Segments
from anybatch_adapters.transformers._values import (
    Sample,
    Samples,
    as_array,
    fault,
    length,
    listed,
    replaced,
)

LOSS_MASKS = ("completion_mask", "assistant_masks")  # chat templates mark the answers with 1


def per_token(sample: Sample, key: str, prefix: str, position: int) -> Any:
    """Return a field that must have an entry for each token of a text."""
    count = len(sample[f"{prefix}input_ids"])
    if length(sample[key]) != count:
        advice = "Write -100 for the tokens that have no label." if "labels" in key else ""
        problem = f"must be one number for each of its {count} tokens"
        raise fault(ShapeError, key, position, problem, advice)
    return sample[key]


class CausalLabels:
    """Makes and mends the labels of one text in each sample of a batch.

    Args:
        prefix: That of the text's keys.
        keys: Those of the batch.
        ignored: The label that the loss skips.
        placeholders: The ids of the tokens that stand for the batch's media.
    """

    def __init__(
        self, prefix: str, keys: Collection[str], ignored: Any, placeholders: list[int]
    ) -> None:
        self._prefix, self._ignored, self._placeholders = prefix, ignored, placeholders
        self._ids, self._labels = f"{prefix}input_ids", f"{prefix}labels"
        self._masks = [prefix + name for name in LOSS_MASKS if prefix + name in keys]
        self._shifted = f"{prefix}shift_labels" if f"{prefix}shift_labels" in keys else None
        self.are_plain = not (self._masks or self._shifted or placeholders)

    def complete(
        self, sample: Sample, position: int, segments: Segments | None, starts_row: bool
    ) -> None:
        """Give a sample labels that are ignored wherever nothing is to be learned.

        Args:
            sample: It is changed.
            position: The sample's, for errors.
            segments: The sample's, or `None` if it is one text without padding.
            starts_row: Whether its first token may keep its label, as nothing comes before it.
        """
        labels = sample.get(self._labels)
        if labels is None:
            labels = sample[self._labels] = sample[self._ids]
        elif length(labels) != len(sample[self._ids]):
            per_token(sample, self._labels, self._prefix, position)
        if not len(labels):
            return
        if segments is None and self.are_plain:
            if not starts_row:
                sample[self._labels] = fresh = listed(labels).copy()
                fresh[0] = self._ignored
            return

        segments = np.ones(len(labels), np.int64) if segments is None else segments
        follows_its_text = np.append(starts_row, segments[1:] == segments[:-1])
        learned = self._learned(sample, position) & (segments > 0)
        sample[self._labels] = replaced(labels, ~(learned & follows_its_text), self._ignored)
        if self._shifted and sample.get(self._shifted) is not None:
            ahead = as_array(per_token(sample, self._shifted, self._prefix, position))
            # A shifted label is that of the next token, and is kept if that token is learned. A
            # text's last one names a token beyond the text: it is kept unless it copies padding.
            is_padding = (segments[1:] == 0) & (ahead[:-1] == as_array(sample[self._ids])[1:])
            kept = np.append(np.where(follows_its_text[1:], learned[1:], ~is_padding), True)
            sample[self._shifted] = replaced(ahead, ~kept | (segments == 0), self._ignored)

    def _learned(self, sample: Sample, position: int) -> Any:
        learned = np.ones(len(sample[self._ids]), bool)
        if self._placeholders:
            learned = ~np.isin(as_array(sample[self._ids]), self._placeholders)
        for key in self._masks:
            if sample.get(key) is not None:
                learned &= as_array(per_token(sample, key, self._prefix, position)) != 0
        return learned


def check_masking(share: Any, tokenizer: Any) -> None:
    """Fail unless the option `mlm` can be followed."""
    if not isinstance(share, float) or not 0 < share <= 1:
        advice = ". For a causal model, give causal=True instead" if share is False else ""
        raise BatchError(
            f"mlm must be the share of tokens to mask, such as 0.15, not {share!r}{advice}"
        )
    if getattr(tokenizer, "mask_token_id", None) is None:
        raise BatchError("mlm needs a tokenizer with a mask token. Or give causal=True instead")


def mask_tokens(texts: Samples, share: float, tokenizer: Any, ignored: Any, seed: int) -> None:
    """Make labels of a share of the tokens. Of those, mask 80% and replace 10% at random."""
    rng, special = np.random.default_rng(seed), tokenizer.all_special_ids
    ends = np.cumsum([len(sample["input_ids"]) for sample in texts.values()])
    tokens = np.concatenate([as_array(one["input_ids"]).astype(np.int64) for one in texts.values()])
    chosen = (rng.random(len(tokens)) < share) & ~np.isin(tokens, special)
    for (position, sample), own in zip(texts.items(), np.split(chosen, ends[:-1]), strict=True):
        for key, barred in (("attention_mask", 0), ("special_tokens_mask", 1), ("labels", ignored)):
            if sample.get(key) is not None:
                own &= as_array(per_token(sample, key, "", position)) != barred
        sample.pop("special_tokens_mask", None)  # no model takes it

    labels, count = np.where(chosen, tokens, ignored), int(chosen.sum())
    fates = [tokenizer.mask_token_id, rng.integers(len(tokenizer), size=count), tokens[chosen]]
    tokens[chosen] = np.choose(rng.choice(3, count, p=[0.8, 0.1, 0.1]), fates)
    for sample, start, end in zip(texts.values(), [0, *ends], ends, strict=False):
        sample["input_ids"], sample["labels"] = tokens[start:end], labels[start:end]


def shifted(labels: list[int], start: int | str, pad_id: int, ignored: Any) -> list[int]:
    """Return what a decoder reads in order to predict a row of labels."""
    tokens = [pad_id if label == ignored else label for label in labels]
    if start == "last":
        start = next((token for token in reversed(tokens) if token != pad_id), pad_id)
    return [int(start), *tokens][:-1]
