"""Building rows from segments."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from anybatch._dtypes.join import as_filler
from anybatch._dtypes.names import DType, dtype_name
from anybatch._errors import DTypeError, as_code
from anybatch._packing.fields import Array, fault, join
from anybatch._packing.options import PackOptions
from anybatch._packing.segments import Fields, Segment
from anybatch._packing.window import Window


def packed_rows(
    segments: Iterator[Segment], window: Window, options: PackOptions
) -> Generator[Fields, None, None]:
    """Yield the rows of the segments in a window and of those that are still to be read."""
    builder = _RowBuilder(options)
    window.fill(segments)
    while window.waiting:
        chosen = window.choose_row()
        row = builder.build(chosen)
        window.remove(chosen)  # only now, so that a state saved after an error loses nothing
        yield row
        window.fill(segments)


class _RowBuilder:
    """Lays segments end to end, pads them, and adds the keys that tell them apart."""

    def __init__(self, options: PackOptions) -> None:
        self._options = options
        self._fillers: dict[tuple[Any, DType], Array] = {}  # by key and dtype

    def build(self, segments: list[Segment]) -> Fields:
        """Return the row of these segments, as fresh arrays."""
        options = self._options
        samples = [segment.sample for segment in segments]
        row = {}
        for key in segments[0].fields:
            joined = join([segment.fields[key] for segment in segments], key, samples)
            row[key] = self._padded(joined, self._filler(key, joined.dtype, samples))

        lengths = np.array([segment.length for segment in segments])
        if options.segments:
            numbers = np.arange(1, len(segments) + 1, dtype=np.int64)
            row[options.segments] = self._padded(numbers.repeat(lengths), 0)
        if options.positions:
            ends = lengths.cumsum()
            starts = (ends - lengths).repeat(lengths)
            row[options.positions] = self._padded(np.arange(ends[-1], dtype=np.int64) - starts, 0)
        return row

    def _padded(self, joined: Array, filler: Any) -> Array:
        padded = np.empty((self._options.size, *joined.shape[1:]), joined.dtype)
        padded[: len(joined)] = joined
        padded[len(joined) :] = filler
        return padded

    def _filler(self, key: Any, dtype: DType, samples: list[int]) -> Array:
        """Return a field's pad value in its dtype."""
        if (key, dtype) not in self._fillers:
            value = self._options.pad_values.get(key, self._options.default_pad_value)
            filler = as_filler(value, dtype)
            if filler is None:
                problem = f"is {dtype_name(dtype)}, which can't hold the pad value {value!r}"
                advice = f"Cast it to a wider dtype, or give its own value={{{as_code(key)}: ...}}."
                raise fault(DTypeError, key, samples, problem, advice)
            self._fillers[key, dtype] = filler
        return self._fillers[key, dtype]
