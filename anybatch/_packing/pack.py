"""The call that packs samples."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from anybatch._options.arguments import one_of
from anybatch._packing.options import PackOptions, TooLong
from anybatch._packing.resumable import ResumableRows, Rows, RowsWithoutState
from anybatch._packing.rows import packed_rows
from anybatch._packing.segments import Segmenter
from anybatch._packing.window import Window
from anybatch._resuming.source import Source, check_iterable


def pack(
    samples: Iterable[Mapping[Any, Any]],
    size: int,
    *,
    value: Any = 0,
    segments: str | None = "segment_ids",
    positions: str | None = "position_ids",
    window: int = 1000,
    too_long: TooLong = "error",
    max_segments: int | None = None,
    resumable: bool | None = None,
    fingerprint: bool = True,
) -> Rows:
    """Lay samples end to end in rows of length `size`, with little padding.

    Each row starts with the sample that has waited longest, and then takes the longest one that
    still fits until none does. Nothing is random, and nothing is cut unless `too_long` says so.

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
        too_long: For a sample longer than `size`: `"error"`, `"truncate"` (keep its start) or
            `"split"` (cut it every `size` elements; each piece counts as a sample).
        max_segments: The most samples in one row. A row then starts with the oldest samples that
            fit, up to `max_segments - 1`.
        resumable: Give the result `state_dict` and `load_state_dict`. The state is as of the last
            row taken, and includes that of `samples`. If they have none, resuming reads them again
            from their start. With `False` it has neither method. If this is left out, asking for
            the state is an error, and so is packing in a dataset that has a state of its own.
        fingerprint: On resuming, check that `samples` come back with the same contents, and not
            only the same lengths. Turn it off where they change at random.

    Returns:
        A generator of dicts of fresh NumPy arrays, ready for a `Batcher`.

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
    options = PackOptions(size, value, segments, positions, window, too_long, max_segments)
    one_of("resumable", resumable, (None, False, True))
    one_of("fingerprint", fingerprint, (False, True))
    if resumable:
        return ResumableRows(Source("samples", samples, fingerprint), options)
    check_iterable("samples", samples)
    rows = packed_rows(Segmenter(options).segments(iter(samples)), Window(options), options)
    # StatefulDataLoader reads from the start and skips only if there is no `state_dict`.
    return RowsWithoutState(rows) if resumable is None else cast(Rows, rows)
