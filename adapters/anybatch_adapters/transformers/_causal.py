"""What a causal language model must not learn from: padding, and the text before."""

from collections.abc import Iterable
from typing import Any

from anybatch import ShapeError
from anybatch_adapters.transformers._values import Sample, fault, has_axes, length, listed


class PadToken:
    """Finds the padding that a sample came with.

    Attributes:
        id: The tokenizer's pad id, or `None` if it has none.
        is_telling: Whether that id marks padding in a sample without a mask.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.id = tokenizer.pad_token_id
        # A pad token that is also the end token can't be told from a text's own.
        ends_texts = self.id == getattr(tokenizer, "eos_token_id", None)
        self.is_telling = self.id is not None and not ends_texts
        self._starts_texts = self.id == getattr(tokenizer, "bos_token_id", None)

    def real_tokens(self, sample: Sample, position: int) -> list[Any] | None:
        """Return a mask of the sample's real tokens, or `None` if it has no padding."""
        tokens, mask = sample["input_ids"], sample.get("attention_mask")
        if mask is None:
            return self.real_by_id(tokens) if self.is_telling and len(tokens) else None
        if not length(mask) or has_axes(mask, 2):
            return None  # the user's own matrix of what attends to what
        mask = listed(mask)
        if mask.count(1) == len(mask) or all(mask):  # the first test is the faster
            return None
        if len(mask) != len(tokens):
            problem = f"has {len(mask)} entries for {len(tokens)} tokens"
            raise fault(ShapeError, "attention_mask", position, problem, "Give it one per token.")
        return mask

    def real_by_id(self, tokens: Any) -> list[int] | None:
        """Return a mask without the pad ids at a text's ends, or `None` if it has none there."""
        if tokens[0] != self.id and tokens[len(tokens) - 1] != self.id:  # pandas has no -1
            return None
        places = [place for place, token in enumerate(listed(tokens)) if token != self.id]
        if not places:
            return [0] * len(tokens)
        first, stop = places[0], places[-1] + 1
        if first and self._starts_texts:
            first -= 1
        return [0] * first + [1] * (stop - first) + [0] * (len(tokens) - stop)


def add_labels(sample: Sample) -> None:
    """Make a sample's tokens its labels, unless it has some."""
    if sample.get("labels") is None:
        sample["labels"] = sample["input_ids"]


def has_token_labels(sample: Sample) -> bool:
    """Tell whether a sample's labels are one number for each token."""
    labels = sample["labels"]
    return length(labels) == len(sample["input_ids"]) and not has_axes(labels, 2)


def has_label_at(sample: Sample, places: Iterable[int], ignored: Any) -> bool:
    """Tell whether the token at any of these places has a label."""
    if not has_token_labels(sample):
        return False
    labels = listed(sample["labels"])
    return any(labels[place] != ignored for place in places)


def require_token_labels(sample: Sample, position: int) -> None:
    """Fail unless a sample that will share a row has one label for each token."""
    if not has_token_labels(sample):
        problem = f"must be one number for each of its {len(sample['input_ids'])} tokens"
        advice = "Texts that share a row need that. Write -100 for the tokens that have no label."
        raise fault(ShapeError, "labels", position, problem, advice)


def within_texts(labels: Any, texts: list[Any], ignored: Any, keep_first: bool) -> list[Any]:
    """Return labels that are ignored unless their token follows one of the same text.

    Args:
        labels: One for each token.
        texts: For each token, a number that its text shares, or 0 on padding.
        ignored: The label that the loss skips.
        keep_first: Whether a real first token keeps its label, as nothing comes before it.
    """
    before = [texts[0] if keep_first else 0, *texts[:-1]]
    triples = zip(listed(labels), texts, before, strict=True)
    return [label if text and text == previous else ignored for label, text, previous in triples]


def without_first(labels: Any, ignored: Any) -> list[Any]:
    """Return the labels of a text that has no padding of its own, with the first one ignored."""
    fresh = listed(labels).copy()
    if fresh:
        fresh[0] = ignored
    return fresh
