"""Turning samples into segments: the checked pieces that rows are made of."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from anybatch._columns.labels import Labels, check_labels
from anybatch._errors import ShapeError, StructureError, field_name, shorten
from anybatch._packing.fields import Array, fault, read_field, shown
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
        # The sample that all others must be like, and its shapes without their first axis.
        self._first: tuple[int, dict[Any, Any]] | None = None
        self._labels: dict[Any, dict[Labels, int]] = {}  # by key, each with a sample that had them

    def segments(
        self, samples: Iterable[Any], first_sample: int = 0, first_segment: int = 0
    ) -> Iterator[Segment]:
        """Yield the segments of the samples. Both are counted on from the numbers given."""
        numbers, size = count(first_segment), self._options.size
        for sample, given in enumerate(samples, first_sample):
            fields, length = self._read(given, sample)
            if length > size:
                yield from self._pieces(fields, length, sample, numbers)
            elif length:
                yield Segment(next(numbers), sample, length, fields)

    def _read(self, given: Any, sample: int) -> tuple[Fields, int]:
        if not isinstance(given, dict | Mapping) or not given.keys():
            raise StructureError(
                f"sample {sample} must be a mapping with at least one field, not {shown(given)}\n"
                'Pack samples such as {"tokens": [5, 8, 2]}.',
                samples=[sample],
            )
        fields: Fields = {}
        shapes, length = {}, 0
        for key in given.keys():  # noqa: SIM118 (iterating a TensorDict would walk its batch axis)
            array, labels = read_field(given[key], key, sample)
            if fields and len(array) != length:
                other = field_name(str(next(iter(fields))))
                problem = f"has length {len(array)}, but {other} has {length}"
                advice = "Fields are packed side by side: make them equally long, or remove one."
                raise fault(ShapeError, key, [sample], problem, advice)
            fields[key], shapes[key], length = array, array.shape[1:], len(array)
            if length and labels not in self._labels.get(key, ()):
                self._check_labels(key, labels, sample)
        if length and (self._first is None or shapes != self._first[1]):
            self._check_form(shapes, sample)
        return fields, length

    def _pieces(
        self, fields: Fields, length: int, sample: int, numbers: Iterator[int]
    ) -> Iterator[Segment]:
        size, too_long = self._options.size, self._options.too_long
        if too_long == "error":
            raise ShapeError(
                f"sample {sample} has length {length}, more than size={size}\n"
                'Raise size, give too_long="split" or "truncate", or leave out such samples.',
                samples=[sample],
            )
        for start in range(0, size if too_long == "truncate" else length, size):
            # Copied, so that a piece that waits doesn't hold the whole sample.
            piece = {key: array[start : start + size].copy() for key, array in fields.items()}
            yield Segment(next(numbers), sample, min(size, length - start), piece)

    def _check_form(self, shapes: dict[Any, Any], sample: int) -> None:
        """Check the first sample against the options, or say how a later one differs from it."""
        if self._first is None:
            _check_keys(list(shapes), sample, self._options)
            self._first = sample, shapes
            return
        first, expected = self._first
        if odd_keys := shapes.keys() ^ expected.keys():
            key = min(odd_keys, key=str)
            lacking, having = (first, sample) if key in shapes else (sample, first)
            problem = f"is absent, but sample {having} has it"
            raise fault(StructureError, key, [lacking], problem, "Give all samples the same keys.")
        key = next(key for key in shapes if shapes[key] != expected[key])
        problem = f"has items of shape {shapes[key]}, but of {expected[key]} in sample {first}"
        advice = "Only the first axis is packed: pad the others first."
        raise fault(ShapeError, key, [sample], problem, advice)

    def _check_labels(self, key: Any, labels: Labels, sample: int) -> None:
        known = self._labels.setdefault(key, {})
        check_labels(str(key), [(index, one) for one, index in (known | {labels: sample}).items()])
        if len(known) < _MOST_LABELS:
            known[labels] = sample


def _check_keys(keys: list[Any], sample: int, options: PackOptions) -> None:
    """Fail if a sample has a key that `pack` adds, or lacks one that `value` names."""
    for option, key in ("segments", options.segments), ("positions", options.positions):
        if key is not None and key in keys:
            advice = f"Give {option}= another name, or {option}=None to pack the samples' own."
            raise fault(StructureError, key, [sample], "is a key that pack adds", advice)
    for key in options.pad_values:
        if key not in keys:
            advice = f"value= names it, but the keys are {shorten(str(keys))}."
            raise fault(StructureError, key, [sample], "is absent", advice)
