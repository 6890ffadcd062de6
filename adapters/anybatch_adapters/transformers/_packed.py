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

KEEP_POSITIONS = "Leave positions= out of the call to pack, so that its rows have 'position_ids'."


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
    positions = per_token(sample, "position_ids")
    if positions is None or has_axes(sample.get("attention_mask"), 2):
        return None
    starts = positions == 0
    if not (counts_tokens(positions) and starts[1:].any()):
        return None

    is_real = np.ones(len(positions), bool) if real is None else np.array(real, bool)
    if (is_real[1:] > is_real[:-1]).any():  # padding before a real token
        if (np.diff(positions[is_real]) > 0).all():
            return None  # one text, whose padding has the position 0
        raise _padding_between(position)

    # Each cell of the padding that `pack` adds looks like a text of one token.
    tokens = np.array(listed(sample["input_ids"]))
    if (own := per_token(sample, "segment_ids")) is not None and own[0] == 1:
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


def counts_tokens(values: NDArray[Any]) -> bool:
    """Tell whether values are like the positions of `pack`: from 0, each next one more or 0."""
    return bool(values[0] == 0 and ((values[1:] == 0) | (np.diff(values) == 1)).all())


def numbers_texts(values: NDArray[Any]) -> bool:
    """Tell whether values are like the segments of `pack`: from 1 up, with 0 only at the end."""
    return bool(values[0] == 1 and np.isin(np.diff(np.trim_zeros(values, "b")), (0, 1)).all())


def shows_texts(sample: Sample) -> bool:
    """Tell whether a sample's `segment_ids` say that `pack` put several texts in it."""
    own = per_token(sample, "segment_ids")
    return own is not None and own.max() > 1 and numbers_texts(own)


def warn_if_packed(sample: Sample) -> None:
    """Warn about a sample that is batched as one text, although `pack` put several in it."""
    if shows_texts(sample):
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


def per_token(sample: Sample, key: str) -> NDArray[Any] | None:
    """Return a field as NumPy, if it is an integer for each token and there are any."""
    values, count = sample.get(key), len(sample["input_ids"])
    if not count or length(values) != count or has_axes(values, 2):
        return None
    try:
        array = np.array(listed(values))
    except (TypeError, ValueError):  # a field of the user's may hold anything
        return None
    return array if array.dtype.kind == "i" else None
