"""Rows from `anybatch.pack` that have no `position_ids`, and so would pass for one text.

The keys that `pack` adds may have any name, so only their values tell. A text's own field, such as
the number of each token's sentence, can look the same. So nothing is taken apart on these signs:
they lead to an error or a warning.
"""

import warnings
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch import BatchError
from anybatch.extend import error
from anybatch_adapters.transformers._packed import (
    KEEP_POSITIONS,
    counts_tokens,
    numbers_texts,
    per_token,
)
from anybatch_adapters.transformers._values import Samples

_Rows = dict[int, NDArray[Any]]  # an array for each sample, by the sample's position


class Signs(NamedTuple):
    """What shows that some samples hold several texts.

    Attributes:
        key: The field that shows it.
        starts: For each of those samples, where its texts after the first start.
        are_sure: Whether a second field agrees, as the two of `pack` do.
    """

    key: str
    starts: _Rows
    are_sure: bool

    def refusal(self, own_rule: str) -> BatchError:
        """Return the error. `own_rule` is the one by which a user would claim the field."""
        problem = f"of sample {min(self.starts)} shows several texts, which would be taken for one"
        advice = self._advice(own_rule)
        return error(BatchError, self.key, problem, samples=self.starts, advice=advice)

    def warn(self, own_rule: str) -> None:
        problem = "shows several texts in one row, and they will attend to each other"
        message = f"anybatch: {self.key!r} {problem}. {self._advice(own_rule)}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _advice(self, own_rule: str) -> str:
        claim = f'rules={{"{self.key}": {own_rule}}}'
        return f"{KEEP_POSITIONS} If the field is not from pack, give {claim}."


def signs_of_packing(samples: Samples, keys: list[str]) -> Signs | None:
    """Return the surest signs, in the fields of these keys, that samples are packed rows."""
    segments = {key: rows for key in keys if (rows := _rows_if_all(numbers_texts, samples, key))}
    positions = {key: rows for key in keys if (rows := _rows_if_all(counts_tokens, samples, key))}
    for numbers, (key, counts) in product(segments.values(), positions.items()):
        if all(map(_agree, numbers.values(), counts.values())) and (starts := _starts(numbers)):
            return Signs(key, starts, are_sure=True)

    if len({len(sample["input_ids"]) for sample in samples.values()}) > 1:
        return None  # the rows of `pack` have one size
    segments.pop("segment_ids", None)  # its name is sign enough, for `_packed.shows_texts`
    alone = {key: _starts(rows) for key, rows in segments.items()}
    alone |= {key: _restarts(rows) for key, rows in positions.items()}
    return next((Signs(key, starts, False) for key, starts in alone.items() if starts), None)


def _rows_if_all(has_form: Callable[[NDArray[Any]], bool], samples: Samples, key: str) -> _Rows:
    """Return a field's rows if all have a form, and else none."""
    rows = {}
    for position, sample in samples.items():
        values = per_token(sample, key)
        if values is None or not has_form(values):
            return {}
        rows[position] = values
    return rows


def _agree(segments: NDArray[Any], positions: NDArray[Any]) -> bool:
    """Tell whether positions are 0 just where a text starts, and on padding."""
    continues = (np.diff(segments, prepend=0) == 0) & (segments > 0)
    return np.array_equal(continues, positions > 0)


def _starts(segments: _Rows) -> _Rows:
    """Return where later texts start. With a number for each token, the field is a mere count."""
    starts = {}
    for position, row in segments.items():
        if 1 < row.max() < np.count_nonzero(row):
            starts[position] = np.flatnonzero(np.diff(row) == 1) + 1
    return starts


def _restarts(positions: _Rows) -> _Rows:
    """Return where later texts of several tokens start. With only 0 and 1, the field is a mask."""
    starts = {}
    for position, row in positions.items():
        later = np.flatnonzero(row[2:] == 1) + 1
        if len(later) and row.max() > 1:
            starts[position] = later
    return starts
