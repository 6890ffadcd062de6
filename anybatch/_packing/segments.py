"""Turning samples into segments: the checked pieces that rows are made of."""

from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import count
from typing import Any, NamedTuple

from anybatch._columns.labels import Labels, check_labels
from anybatch._packing import errors
from anybatch._packing.fields import read_field
from anybatch._packing.join import Array
from anybatch._packing.options import PackOptions

Fields = dict[Any, Array]

_MOST_LABELS = 64  # remembered for one key: an endless stream may bring new column names for ever


class Segment(NamedTuple):
    """What goes into a row whole: a sample that has elements, or a piece of a long one."""

    number: int  # its place among the segments
    sample: int  # its sample's place in the stream
    length: int
    fields: Fields


class Segmenter:
    """Reads samples, checks that they suit the options and each other, and cuts the long ones."""

    def __init__(self, options: PackOptions) -> None:
        self._options = options
        self._first: tuple[int, Fields] | None = None  # the sample that all others must be like
        self._labels: dict[Any, dict[Labels, int]] = {}  # by key, each with a sample that had them

    def segments(
        self, samples: Iterable[Any], first_sample: int = 0, first_segment: int = 0
    ) -> Iterator[Segment]:
        """Yield the segments of the samples. Both are counted on from the numbers given."""
        numbers = count(first_segment)
        for sample, given in enumerate(samples, first_sample):
            fields, labels = _read_fields(given, sample)
            length = _common_length(fields, sample)
            if not length:
                continue
            self._check(fields, sample)
            self._check_labels(labels, sample)
            if length <= self._options.size:
                yield Segment(next(numbers), sample, length, fields)
                continue
            for start, end in self._cuts(length, sample):
                # Copied, so that a piece that waits doesn't hold the whole sample.
                piece = {key: array[start:end].copy() for key, array in fields.items()}
                yield Segment(next(numbers), sample, end - start, piece)

    def _cuts(self, length: int, sample: int) -> list[tuple[int, int]]:
        """Return where each piece of a sample that is too long starts and ends."""
        size, too_long = self._options.size, self._options.too_long
        if too_long == "error":
            raise errors.too_long(sample, length, size)
        if too_long == "truncate":
            return [(0, size)]
        return [(start, min(start + size, length)) for start in range(0, length, size)]

    def _check(self, fields: Fields, sample: int) -> None:
        if self._first is None:
            _check_keys(fields, sample, self._options)
            self._first = sample, fields
        first_sample, first_fields = self._first
        if fields.keys() != first_fields.keys():
            key = min(fields.keys() ^ first_fields.keys(), key=str)
            if key in fields:
                raise errors.absent(key, lacking=first_sample, having=sample)
            raise errors.absent(key, lacking=sample, having=first_sample)
        for key, array in fields.items():
            expected = first_fields[key].shape
            if array.shape[1:] != expected[1:]:
                raise errors.shapes_differ(key, sample, array.shape, first_sample, expected)

    def _check_labels(self, labels: dict[Any, Set[Labels]], sample: int) -> None:
        for key, own in labels.items():
            seen = self._labels.setdefault(key, {})
            if own <= seen.keys():
                continue
            known = dict.fromkeys(own, sample) | seen
            check_labels(str(key), [(index, one) for one, index in known.items()])
            if len(seen) < _MOST_LABELS:
                self._labels[key] = known


def _read_fields(given: Any, sample: int) -> tuple[Fields, dict[Any, Set[Labels]]]:
    if not isinstance(given, Mapping) or not given.keys():
        raise errors.not_a_mapping(given, sample)
    fields: Fields = {}
    labels: dict[Any, Set[Labels]] = {}
    for key in given.keys():  # noqa: SIM118 (iterating a TensorDict would walk its batch axis)
        fields[key], own = read_field(given[key], key, sample)
        labels[key] = {one.joined_along(-fields[key].ndim) if one.entries else one for one in own}
    return fields, labels


def _common_length(fields: Fields, sample: int) -> int:
    first_key = next(iter(fields))
    length = len(fields[first_key])
    for key, array in fields.items():
        if len(array) != length:
            raise errors.lengths_differ(key, sample, len(array), first_key, length)
    return length


def _check_keys(fields: Fields, sample: int, options: PackOptions) -> None:
    """Fail if a sample has a key that `pack` adds, or lacks one that `value` names."""
    for option, key in ("segments", options.segments), ("positions", options.positions):
        if key is not None and key in fields:
            raise errors.added_key_exists(key, sample, option)
    for key in options.pad_values:
        if key not in fields:
            raise errors.pad_value_for_no_field(key, sample, fields)
