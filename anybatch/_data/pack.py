"""Packing short samples end to end into rows of one length."""

from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.foreign import to_numpy
from anybatch._dtypes.casts import assign, first_changed
from anybatch._dtypes.join import as_filler, join_with_numbers
from anybatch._dtypes.names import DType, canonical, dtype_name
from anybatch._errors import (
    BatchError,
    DTypeError,
    ShapeError,
    StructureError,
    as_code,
    fault,
    field_name,
    shorten,
    spans,
)
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel
from anybatch._options.arguments import whole_number
from anybatch._options.rules import Pad
from anybatch._trees.kinds import (
    ARRAY,
    LIST,
    NUMBER,
    NUMBERS,
    NUMERIC,
    TUPLE,
    kind_of,
    leaf_kinds,
)
from anybatch._trees.paths import TooDeep

Array = NDArray[Any]

_PAD_FIRST = "Only the first axis is packed: pad the others first."


class _Numbers(np.ndarray[Any, Any]):
    """An array read from Python numbers, which take the dtype of the arrays beside them."""


class _Sample(NamedTuple):
    number: int  # its place in the stream
    length: int
    fields: dict[Any, Array]


def pack(
    samples: Iterable[Mapping[Any, Any]],
    size: int,
    *,
    value: Any = 0,
    segments: str | None = "segment_ids",
    positions: str | None = "position_ids",
    window: int = 1000,
) -> Iterator[dict[Any, Array]]:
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
    size = whole_number("size", size, 1)
    window = whole_number("window", window, 1)
    rows = _Rows(size, value, segments, positions)
    if isinstance(samples, Mapping):
        raise BatchError("samples must be an iterable of samples, not a mapping")
    try:
        stream = iter(samples)
    except TypeError as error:
        raise BatchError(f"samples must be an iterable of samples: {error}") from error
    return (rows.build(group) for group in _best_fit(rows.read(stream), size, window))


def _best_fit(samples: Iterator[_Sample], size: int, window: int) -> Iterator[list[_Sample]]:
    """Group the samples into rows.

    Starting with the oldest, rather than the longest, bounds how long any sample waits.
    """
    waiting: OrderedDict[int, _Sample] = OrderedDict()
    by_length: list[tuple[int, int]] = []  # numbers are negated, so the oldest wins a tie
    while True:
        for sample in islice(samples, window - len(waiting)):
            waiting[sample.number] = sample
            insort(by_length, (sample.length, -sample.number))
        if not waiting:
            return
        oldest = next(iter(waiting.values()))
        row, room = [], size
        at = bisect_left(by_length, (oldest.length, -oldest.number))
        while at >= 0:
            length, negated = by_length.pop(at)
            row.append(waiting.pop(-negated))
            room -= length
            at = bisect_right(by_length, (room, 0)) - 1
        yield row


class _Rows:
    """Checks that samples suit the rows, and builds each row from its samples."""

    def __init__(self, size: int, value: Any, segments: str | None, positions: str | None) -> None:
        self._size = size
        self._values = dict(value) if isinstance(value, Mapping) else {}
        self._default = 0 if isinstance(value, Mapping) else value
        for one in (self._default, *self._values.values()):
            Pad(one)  # refuses what is no pad value
        for option, name in ("segments", segments), ("positions", positions):
            if name is not None and not (isinstance(name, str) and name):
                raise BatchError(f"{option} must be the name of a key or None, not {name!r}")
        if segments is not None and segments == positions:
            raise BatchError(f"segments and positions are both named {segments!r}")
        self._segments, self._positions = segments, positions
        self._fillers: dict[tuple[Any, DType], Array | None] = {}

    def read(self, samples: Iterator[Any]) -> Iterator[_Sample]:
        """Yield the samples that have elements, checked and as NumPy."""
        first = None
        for number, given in enumerate(samples):
            sample = _read_sample(given, number)
            if sample.length > self._size:
                raise ShapeError(
                    f"sample {number} has length {sample.length}, more than size={self._size}\n"
                    "Raise size, or split or leave out such samples.",
                    samples=[number],
                )
            if sample.length:
                if first is None:
                    first = sample
                    self._check_names(first)
                _check_alike(sample, first)
                yield sample

    def build(self, samples: list[_Sample]) -> dict[Any, Array]:
        row = {key: self._field(key, samples) for key in samples[0].fields}
        lengths = np.array([sample.length for sample in samples])
        ends = lengths.cumsum()
        if self._segments:
            row[self._segments] = self._padded(np.arange(1, len(samples) + 1).repeat(lengths))
        if self._positions:
            starts = (ends - lengths).repeat(lengths)
            row[self._positions] = self._padded(np.arange(ends[-1]) - starts)
        return row

    def _field(self, key: Any, samples: list[_Sample]) -> Array:
        parts = [sample.fields[key] for sample in samples]
        numbers = [sample.number for sample in samples]
        joined = _concatenate(parts, key, numbers)
        dtype, value = joined.dtype, self._values.get(key, self._default)
        if (key, dtype) not in self._fillers:
            self._fillers[key, dtype] = as_filler(value, dtype)
        if (filler := self._fillers[key, dtype]) is None:
            problem = f"is {dtype_name(dtype)}, which can't hold the pad value {value!r}"
            advice = f"Cast it to a wider dtype, or give its own value={{{as_code(key)}: ...}}."
            raise _fault(DTypeError, key, numbers, problem, advice)
        row = np.empty((self._size, *joined.shape[1:]), dtype)
        row[: len(joined)] = joined
        row[len(joined) :] = filler
        return row

    def _padded(self, counts: Array) -> Array:
        row = np.zeros(self._size, np.int64)
        row[: len(counts)] = counts
        return row

    def _check_names(self, sample: _Sample) -> None:
        for option, key in ("segments", self._segments), ("positions", self._positions):
            if key is not None and key in sample.fields:
                advice = f"Give {option}= another name, or {option}=None to pack the samples' own."
                raise _fault(
                    StructureError, key, [sample.number], "is a key that pack adds", advice
                )
        for key in self._values:
            if key not in sample.fields:
                advice = f"value= names it, but the keys are {shorten(str([*sample.fields]))}."
                raise _fault(StructureError, key, [sample.number], "is absent", advice)


def _read_sample(sample: Any, number: int) -> _Sample:
    if not isinstance(sample, Mapping) or not sample.keys():
        raise StructureError(
            f"sample {number} must be a mapping with at least one field, not "
            f'{shorten(repr(sample))}\nPack samples such as {{"tokens": [5, 8, 2]}}.',
            samples=[number],
        )
    # Iterating a TensorDict would walk its batch axis.
    fields = {key: _read_field(sample[key], key, number) for key in sample.keys()}  # noqa: SIM118
    leader = next(iter(fields))
    length = len(fields[leader])
    for key, array in fields.items():
        if len(array) != length:
            problem = f"has length {len(array)}, but {field_name(str(leader))} has {length}"
            advice = "Fields are packed side by side: make them equally long, or remove one."
            raise _fault(ShapeError, key, [number], problem, advice)
    return _Sample(number, length, fields)


def _read_field(value: Any, key: Any, number: int) -> Array:
    kind = kind_of(value)
    array = None
    if kind is ARRAY:
        array = _copy(value, key, number)
    elif kind in (LIST, TUPLE):
        if (numbers := kernel.read_numbers([value])[0]) is not None:
            array = numbers.view(_Numbers)
        elif _holds_numbers(value):
            array = _read_items(value, key, number)
    if array is None or not array.ndim:
        problem = f"is {shorten(repr(value))}, not an array with an axis or a list of numbers"
        advice = "Remove it from the samples, or make it an array with one entry per element."
        raise _fault(StructureError, key, [number], problem, advice)
    return array


def _holds_numbers(items: Any) -> bool:
    try:
        return leaf_kinds(items, 0) <= NUMERIC
    except TooDeep:
        return False


def _read_items(items: Any, key: Any, number: int) -> Array:
    """Read a list of arrays or mixed numbers, for which NumPy would choose a lossy dtype."""
    if not items:
        return _Numbers(0, bool)  # joins with every number
    parts = [
        _read_items(item, key, number)
        if kind_of(item) in (LIST, TUPLE)
        else _copy(item, key, number)
        for item in items
    ]
    if len({part.shape for part in parts}) > 1:
        raise _fault(ShapeError, key, [number], "has items of different shapes", _PAD_FIRST)
    if any(part.dtype == object for part in parts):
        advice = "Make it an array of a dtype that does."
        raise _fault(DTypeError, key, [number], "has an item that no numeric dtype holds", advice)
    joined = _concatenate([part[None] for part in parts], key, [number] * len(parts))
    return joined.view(_Numbers) if all(type(part) is _Numbers for part in parts) else joined


def _copy(value: Any, key: Any, number: int) -> Array:
    """Return the values as NumPy. A view won't do: the source may reuse its memory."""
    if type(value) is np.ndarray:
        return np.array(value)
    if (kind := kind_of(value)) in NUMBERS:
        return np.array(value).view(_Numbers if kind is NUMBER else np.ndarray)
    try:
        array = owner.to_host(value) if (owner := owner_of(value)) else to_numpy(value)
    except BatchError as error:
        raise _fault(type(error), key, [number], "can't be read", str(error)) from error
    if isinstance(array, list):
        raise _fault(ShapeError, key, [number], "has items of different shapes", _PAD_FIRST)
    if np.ma.is_masked(array):
        raise _fault(BatchError, key, [number], "has masked or null cells", "Fill them first.")
    return np.array(array)


def _check_alike(sample: _Sample, first: _Sample) -> None:
    if sample.fields.keys() != first.fields.keys():
        key = min(sample.fields.keys() ^ first.fields.keys(), key=str)
        lacks, has = (first, sample) if key in sample.fields else (sample, first)
        problem = f"is absent, but sample {has.number} has it"
        raise _fault(
            StructureError, key, [lacks.number], problem, "Give all samples the same keys."
        )
    for key, array in sample.fields.items():
        if array.shape[1:] != (other := first.fields[key].shape)[1:]:
            problem = f"has shape {array.shape}, but {other} in sample {first.number}"
            raise _fault(ShapeError, key, [sample.number], problem, _PAD_FIRST)


def _concatenate(parts: list[Array], key: Any, numbers: Sequence[int]) -> Array:
    """Join the parts, which come from the samples with these numbers, without changing a value."""
    dtypes = tuple({part.dtype: None for part in parts})
    if dtypes == (canonical(dtypes[0]),):
        return np.asarray(np.concatenate(parts))
    typed = tuple({part.dtype: None for part in parts if type(part) is not _Numbers})
    python = [(part.dtype, np.asarray(part)) for part in parts if type(part) is _Numbers]
    advice = "Cast the field to one dtype in all samples."
    if (dtype := join_with_numbers(typed, python)) is None:
        names = " and ".join(sorted(map(dtype_name, dtypes)))
        raise _fault(DTypeError, key, numbers, f"has no common dtype: {shorten(names)}", advice)
    casts = [np.empty(part.shape, dtype) for part in parts]
    for part, cast, number in zip(parts, casts, numbers, strict=True):
        if lost := first_changed(part, dtype, False):
            problem = f"has the value {lost[0]}, which would change in {dtype_name(dtype)}"
            raise _fault(DTypeError, key, [number], problem, advice)
        assign(cast, part)
    return np.concatenate(casts)


def _fault(
    kind: type[BatchError], key: Any, numbers: Sequence[int], problem: str, advice: str
) -> BatchError:
    return fault(kind, str(key), f"of {spans(numbers)} {problem}", samples=numbers, advice=advice)
