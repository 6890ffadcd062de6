"""The call that packs samples."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from anybatch._data.packing.options import PackOptions
from anybatch._data.packing.rows import RowBuilder
from anybatch._data.packing.segments import Fields, Segmenter
from anybatch._data.packing.window import Window
from anybatch._errors import BatchError


def pack(
    samples: Iterable[Mapping[Any, Any]],
    size: int,
    *,
    value: Any = 0,
    segments: str | None = "segment_ids",
    positions: str | None = "position_ids",
    window: int = 1000,
) -> Iterator[Fields]:
    """Lay whole samples end to end in rows of length `size`, with little padding.

    Each row starts with the sample that has waited longest, and then takes the longest one that
    still fits until none does. Nothing is cut or dropped, and nothing is random.

    Args:
        samples: Any iterable, even an endless one, of mappings with the same keys. Their fields
            are arrays of any framework or lists of numbers, all of one length on the first axis.
        size: The length of each row.
        value: What the padding holds: one value, or `{key: value}` with 0 for the other keys.
        segments: The added key that numbers a row's samples from 1, with 0 on padding. `None`
            leaves it out.
        positions: The added key that counts from 0 within each sample, with 0 on padding. `None`
            leaves it out.
        window: The most samples to hold at a time, and so also the most in one row.

    Returns:
        An iterator of dicts of fresh NumPy arrays, ready for a `Batcher`.

    Raises:
        BatchError: An option is invalid. The other errors come during iteration, and name samples
            by their place in `samples`.
        ShapeError: A sample is longer than `size`, or its fields differ in length.
        DTypeError: A value or pad value would change.
        StructureError: Keys differ, or a field is not a sequence.

    Examples:
        >>> row, _ = pack([{"x": [7, 8]}, {"x": [1, 2, 3, 4]}, {"x": [9]}], 4)
        >>> row["x"], row["segment_ids"], row["position_ids"]
        (array([7, 8, 9, 0]), array([1, 1, 2, 0]), array([0, 1, 0, 0]))
    """
    options = PackOptions(size, value, segments, positions, window)
    if isinstance(samples, Mapping):
        raise BatchError("samples must be an iterable of samples, not a mapping")
    try:
        stream = iter(samples)
    except TypeError as error:
        raise BatchError(f"samples must be an iterable of samples: {error}") from error
    return _rows(stream, options)


def _rows(samples: Iterator[Any], options: PackOptions) -> Iterator[Fields]:
    segments = Segmenter(options).segments(samples)
    window, builder = Window(options), RowBuilder(options)
    window.fill(segments)
    while window.waiting:
        yield builder.build(window.take_row())
        window.fill(segments)
