"""Where a text will lie in its padded row, and what follows from that before it is batched."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import anybatch
from anybatch import Pad, ShapeError
from anybatch_adapters.transformers._values import Sample, has_axes, length, listed

# The keys that hold the index of a token.
INDEX_KEYS = ("start_positions", "end_positions", "cls_index", "mc_token_ids")


class Row(NamedTuple):
    """The size that all texts of a batch get, and the ends at which they are padded and cut."""

    size: int
    side: str
    truncate: str | None

    @classmethod
    def of(cls, samples: Collection[Sample], sizing: Mapping[str, Any]) -> "Row":
        """Return the row of these samples, given the side and size options of their `Pad`."""
        texts = [sample["input_ids"] for sample in samples]
        if has_axes(texts[0], 2):
            texts = [choice for choices in texts for choice in choices]
        longest = max(length(text) or 0 for text in texts)
        return cls(_padded_size(longest, **sizing), sizing["side"], sizing.get("truncate"))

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
