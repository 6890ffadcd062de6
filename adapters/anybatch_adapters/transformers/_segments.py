"""Where the texts of a sample are: beside padding that it came with, or packed into one row."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch import BatchError, ShapeError
from anybatch_adapters.transformers._values import (
    Sample,
    Samples,
    as_array,
    fault,
    has_axes,
    length,
)

# For each token of a sample, the number of its text, counted from 1. Padding has 0.
Segments = NDArray[np.int64]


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

    def real_tokens(self, sample: Sample, position: int, prefix: str = "") -> Segments | None:
        """Return 1 for each real token of a text and 0 for padding, or `None` if it has none."""
        key = prefix + "attention_mask"
        tokens, mask = sample[prefix + "input_ids"], sample.get(key)
        if mask is None:
            return self.real_by_id(tokens) if self.is_telling and len(tokens) else None
        if type(mask) is list and mask and type(mask[0]) is int:
            if mask.count(1) == len(mask):
                return None
        elif not length(mask) or has_axes(mask, 2):
            return None  # the user's own matrix of what attends to what
        elif np.count_nonzero(as_array(mask)) == len(mask):
            return None
        if len(mask) != len(tokens):
            problem = f"has {len(mask)} entries for {len(tokens)} tokens"
            raise fault(ShapeError, key, position, problem, "Give it one per token.")
        return (as_array(mask) != 0).astype(np.int64)

    def real_by_id(self, tokens: Any) -> Segments | None:
        """Return 0 for the pad ids at a text's ends and 1 between, or `None` if it has none."""
        if tokens[0] != self.id and tokens[len(tokens) - 1] != self.id:  # pandas has no -1
            return None
        real, places = np.zeros(len(tokens), np.int64), np.flatnonzero(as_array(tokens) != self.id)
        if len(places):
            real[max(places[0] - self._starts_texts, 0) : places[-1] + 1] = 1
        return real


def packed_segments(
    sample: Sample, real: Segments | None, pad: PadToken, position: int
) -> Segments | None:
    """Return the segments of a row of `pack`, or `None` if the sample is not one.

    They come from `position_ids`, since `Trainer` may have removed the `segment_ids`.

    Args:
        sample: One with `input_ids`.
        real: The marks of its real tokens, or `None` if it shows no padding.
        pad: The tokenizer's pad token.
        position: The sample's, for errors.
    """
    positions = _integers(sample, "position_ids")
    if positions is None or has_axes(sample.get("attention_mask"), 2) or not _counts(positions):
        return None
    starts, own = positions == 0, _integers(sample, "segment_ids")
    is_real = np.ones(len(positions), bool) if real is None else real > 0
    has_own = own is not None and own[0] == 1
    if not has_own and np.count_nonzero(starts & is_real) <= 1:
        return None  # one text, whose padding may have the position 0
    if (is_real[1:] > is_real[:-1]).any():
        raise _padding_between(position)

    # Each cell of the filler that `pack` adds looks like a text of one token.
    tokens = as_array(sample["input_ids"])
    is_filler = starts & (own == 0 if has_own else (tokens == 0) | (tokens == pad.id))
    trailing = np.logical_and.accumulate((is_filler | ~is_real)[::-1])[::-1]
    segments = np.where(trailing, 0, starts.cumsum())
    if pad.is_telling and sample.get("attention_mask") is None:
        # The pad ids that a text ends in are padding when it is alone, too.
        for number in set(segments[tokens == pad.id].tolist()) - {0}:
            text = segments == number
            if (marks := pad.real_by_id(tokens[text])) is not None:
                if marks.any() and not marks[0]:  # the text's positions count that padding
                    raise _padding_between(position)
                segments[text] *= marks
    return segments


def require_plain(sample: Sample, real: Segments | None, position: int) -> slice:
    """Return where the one text of a sample lies, which is to share a row with no mask."""
    if has_axes(sample.get("attention_mask"), 2):
        problem = "has more than one axis, but the preset keeps the texts of a row apart itself"
        raise fault(ShapeError, "attention_mask", position, problem, "Leave the key out.")
    places = np.arange(len(sample["input_ids"])) if real is None else np.flatnonzero(real)
    span = slice(int(places[0]), int(places[-1]) + 1) if len(places) else slice(0, 0)
    if span.stop - span.start != len(places):
        problem = "has zeros inside the text, and texts that share a row have no such mask"
        raise fault(BatchError, "attention_mask", position, problem, "Remove those tokens.")
    positions = sample.get("position_ids")
    if positions is not None and not np.array_equal(as_array(positions)[span], places - span.start):
        problem = "must count each text's tokens from 0, which is how a model tells texts apart"
        raise fault(BatchError, "position_ids", position, problem, "Leave the key out.")
    return span


def refuse_unmarked(texts: Samples, keys: Iterable[str], own_rule: str) -> None:
    """Fail if one of these fields shows rows of `pack` that lack its `position_ids`."""
    same_size = len({len(sample["input_ids"]) for sample in texts.values()}) == 1
    for key in keys:
        if not (same_size or key == "segment_ids"):
            continue
        shows = {position: _shows_texts(_integers(one, key)) for position, one in texts.items()}
        if None not in shows.values() and any(shows.values()):
            advice = (
                "Keep pack's position_ids (don't pass positions=), and give batcher causal=True "
                "and model=model. "
                f'If the field is not from pack, give rules={{"{key}": {own_rule}}}.'
            )
            problem = "shows several texts, which would be taken for one"
            raise fault(
                BatchError, key, max(shows, key=lambda at: bool(shows[at])), problem, advice
            )


def refuse_listed_lengths(texts: Samples) -> None:
    """Fail on rows that TRL packed, which list their texts' lengths in `seq_lengths`."""
    for position, sample in texts.items():
        counts = sample.get("seq_lengths")
        if (length(counts) or 0) > 1 and as_array(counts).sum() == len(sample["input_ids"]):
            problem = "shows several texts, which would be taken for one"
            advice = "Pack the texts with anybatch.pack, or add 'position_ids' for each text."
            raise fault(BatchError, "seq_lengths", position, problem, advice)


def square_mask(positions: NDArray[Any]) -> NDArray[np.float32]:
    """Return what is added to a row's attention scores, as `(1, size, size)`."""
    texts = (positions == 0).cumsum()
    return np.where(np.tril(texts[:, None] == texts), np.float32(0), np.float32(-np.inf))[None]


def _shows_texts(values: NDArray[Any] | None) -> bool | None:
    """Tell whether a key of `pack` shows several texts. `None` if the values are no such key."""
    if values is None:
        return None
    if _counts(values):  # with only 0 and 1, it is a mask
        return bool((values[2:] == 1).any() and values.max() > 1)
    steps = np.diff(np.trim_zeros(values, "b"))
    if values[0] == 1 and ((steps == 0) | (steps == 1)).all():  # with no repeats, it is a count
        return bool(steps.any() and not steps.all())
    return None


def _counts(values: NDArray[Any]) -> bool:
    """Tell whether values are like the positions of `pack`: from 0, each next one more or 0."""
    return bool(values[0] == 0 and ((values[1:] == 0) | (values[1:] == values[:-1] + 1)).all())


def _integers(sample: Sample, key: str) -> NDArray[Any] | None:
    """Return a field as NumPy, if it is an integer for each token and there are any."""
    values, count = sample.get(key), len(sample["input_ids"])
    if not count or length(values) != count or has_axes(values, 2):
        return None
    try:
        array = as_array(values)
    except (TypeError, ValueError):  # a field of the user's may hold anything
        return None
    return array if array.dtype.kind in "iu" else None


def _padding_between(position: int) -> BatchError:
    problem = "restarts as in a packed row, but the texts have padding between them"
    return fault(BatchError, "position_ids", position, problem, "Pack texts without padding.")
