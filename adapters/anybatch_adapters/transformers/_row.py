"""Where a text will lie in its padded row, and what follows from that before it is batched."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import anybatch
from anybatch import Pad, ShapeError
from anybatch_adapters.transformers._values import has_axes, length, listed

# The ends of the keys that hold the index of a token, and the names of others that may.
INDEX_KEYS = ("start_positions", "end_positions", "cls_index", "mc_token_ids")
LIKE_AN_INDEX = re.compile("position|token_ind|logits_to_keep")


class Row(NamedTuple):
    """The size that all texts of a batch get, and the ends at which they are padded and cut."""

    size: int
    side: str
    truncate: str | None

    @classmethod
    def of(cls, lengths: Iterable[int], sizing: Mapping[str, Any]) -> "Row":
        """Return the row of texts of these lengths, given the side and size options of a `Pad`."""
        size = _padded_size(max(lengths, default=0), **sizing)
        return cls(size, sizing["side"], sizing.get("truncate"))

    def start(self, count: int) -> int:
        """Return the column of the first of `count` tokens, which is negative if it is cut."""
        slack = self.size - count
        if slack < 0:
            return slack if self.truncate == "left" else 0
        return {"right": 0, "center": slack // 2, "left": slack}[self.side]

    def placed(self, values: Any, filler: Any) -> list[Any]:
        """Return one value for each token as the row holds them: padded or cut."""
        start = self.start(len(values))
        kept = listed(values)[max(-start, 0) :][: self.size]
        before = [filler] * max(start, 0)
        return before + kept + [filler] * (self.size - len(before) - len(kept))

    def positions(self, real: Any) -> Any:
        """Return for each token how many real ones the row holds before it, and 0 for padding."""
        kept = np.array(real, np.int64)
        kept[: max(-self.start(len(kept)), 0)] = 0
        return (kept.cumsum() - 1) * kept

    def moved(self, index: Any, tokens: Any) -> Any:
        """Return the columns of the tokens that an index, or a list of them, points at."""
        if has_axes(tokens, 2):  # several texts, with an index for each
            if length(index) != len(tokens):
                return index
            return [self.moved(own, text) for own, text in zip(index, tokens, strict=True)]
        start = self.start(len(tokens))
        if index is None or not start:
            return index
        if length(index) is not None:
            return [self.moved(one, tokens) for one in listed(index)]
        if not 0 <= index < len(tokens):
            return index  # it points at no token, and so means something else
        column = int(index) + start
        return column if column >= 0 else self.size  # the loss skips an index past the row


@lru_cache(maxsize=4096)
def _padded_size(longest: int, **sizing: Any) -> int:
    """Ask the core, so that the size options have one meaning."""
    try:
        made = anybatch.batch([np.empty(longest, bool)], rules={"": Pad(axes=0, **sizing)})
    except ShapeError:
        return longest  # the batch itself fails later, and names the field and the sample
    return made.shape[1]
