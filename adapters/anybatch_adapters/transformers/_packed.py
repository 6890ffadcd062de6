"""Rows from `anybatch.pack`: telling where their texts are, and keeping those apart."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch import BatchError
from anybatch_adapters.transformers._causal import PadToken
from anybatch_adapters.transformers._row import Row
from anybatch_adapters.transformers._values import Sample, fault, has_axes, length, listed

# For each token of a sample, the number of its text, counted from 1. Padding has 0.
Segments = NDArray[np.int64]


def segments_of(
    sample: Sample, real: list[Any] | None, pad: PadToken, position: int
) -> Segments | None:
    """Return the segments of a packed row, or `None` if the sample is not one.

    They come from `position_ids`, since `Trainer` removes the `segment_ids` of `pack`.

    Args:
        sample: One with `input_ids`.
        real: The mask of its real tokens, or `None` if it shows no padding.
        pad: The tokenizer's pad token.
        position: The sample's, for errors.
    """
    positions = _per_token(sample, "position_ids")
    if positions is None or has_axes(sample.get("attention_mask"), 2):
        return None
    starts = positions == 0
    counts_up = starts[1:] | (np.diff(positions) == 1)
    if not (starts[0] and counts_up.all() and starts[1:].any()):
        return None

    is_real = np.ones(len(positions), bool) if real is None else np.array(real, bool)
    if (is_real[1:] > is_real[:-1]).any():  # padding before a real token
        if (np.diff(positions[is_real]) > 0).all():
            return None  # one text, whose padding has the position 0
        raise _padding_between(position)

    # Each cell of the padding that `pack` adds looks like a text of one token.
    tokens = np.array(listed(sample["input_ids"]))
    if (own := _per_token(sample, "segment_ids")) is not None and own[0] == 1:
        is_filler = starts & (own == 0)
    else:
        is_filler = starts & np.isin(tokens, [0, pad.id or 0])
    trailing = np.logical_and.accumulate((is_filler | ~is_real)[::-1])[::-1]
    segments = np.where(trailing, 0, starts.cumsum())
    if pad.is_telling and sample.get("attention_mask") is None:
        _unmark_pad_ids(segments, tokens, pad, position)
    return segments


def _unmark_pad_ids(segments: Segments, tokens: NDArray[Any], pad: PadToken, position: int) -> None:
    """Give 0 to the pad ids that a text ends in, which are padding when it is alone too."""
    for number in set(segments[tokens == pad.id].tolist()) - {0}:
        text = segments == number
        if real := pad.real_by_id(tokens[text]):
            if any(real) and not real[0]:  # the text's positions count that padding
                raise _padding_between(position)
            segments[text] *= real


def _padding_between(position: int) -> BatchError:
    problem = "restarts as in a packed row, but the texts have padding between them"
    return fault(BatchError, "position_ids", position, problem, "Pack texts without padding.")


def warn_if_packed(sample: Sample) -> None:
    """Warn about a sample that is batched as one text, although `pack` put several in it."""
    own = _per_token(sample, "segment_ids")
    if own is not None and own[0] == 1 and own.max() > 1:
        steps = np.diff(np.trim_zeros(own, "b"))
        if np.isin(steps, (0, 1)).all():
            warnings.warn(
                "anybatch: 'segment_ids' shows several texts in one row, and they will attend to "
                "each other. To keep them apart, give causal=True and keep the 'position_ids' of "
                'pack. If you make the mask yourself, give rules={"attention_mask": Drop()}.',
                RuntimeWarning,
                stacklevel=2,
            )


def additive_mask(segments: Segments, row: Row) -> NDArray[np.float32]:
    """Return what is added to a row's attention scores, as `(1, size, size)`.

    Padding attends to padding: a token that may attend to nothing makes the loss NaN.
    """
    placed = np.array(row.placed(segments, 0))
    visible = np.tril(placed[:, None] == placed)
    return np.where(visible, np.float32(0), np.float32(-np.inf))[None]


def _per_token(sample: Sample, key: str) -> NDArray[Any] | None:
    """Return a field as NumPy, if it is an integer for each token and there are any."""
    values, count = sample.get(key), len(sample["input_ids"])
    if not count or length(values) != count or has_axes(values, 2):
        return None
    array = np.array(listed(values))
    return array if array.dtype.kind == "i" else None
