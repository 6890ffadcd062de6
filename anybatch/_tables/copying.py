"""Copying samples into columns, for `Table.from_samples`."""

from collections.abc import Iterable, Mapping
from types import NoneType
from typing import Any

import numpy as np

from anybatch._columns.limits import Room
from anybatch._dtypes.names import number_kind
from anybatch._errors import BatchError
from anybatch._frameworks.lookup import owner_of, to_host
from anybatch._kernel import kernel
from anybatch._kernel.sources import Chunks, Ragged
from anybatch._storage.arrays import Arrays, FrameworkArray, RaggedArrays
from anybatch._storage.lists import Lists, Offsets, flattened, innermost, offsets_of
from anybatch._storage.store import Fields, Objects, Store, Texts, with_nulls
from anybatch._trees.containers import container_of, split
from anybatch._trees.kept import snapshot
from anybatch._trees.kinds import MAPPING, RECORD, TUPLE, sole_kind
from anybatch._trees.paths import MAX_FIELDS, OverLimit

_DEEPEST = 8  # what lies deeper stays as it is, and may contain itself


def copied_into_columns(samples: Iterable[Any]) -> tuple[Store, int]:
    """Return the column of some samples, and their number."""
    can_be_read = isinstance(samples, Iterable) or _is_map_style(samples)
    if isinstance(samples, Mapping | str | bytes) or not can_be_read:
        kind = type(samples).__name__
        raise BatchError(f"from_samples takes samples, not a {kind}. For columns, call Table")
    dataset: Any = samples
    each = map(dataset.__getitem__, range(len(dataset))) if _is_map_style(samples) else samples
    # A generator or a dataset may reuse one buffer for all its samples.
    values = list(each if type(each) in (list, tuple) else map(_as_it_is_now, each))
    return _Copier().column(values, 0), len(values)


def _as_it_is_now(sample: Any) -> Any:
    try:
        return snapshot(sample, 0)
    except OverLimit:  # a `Batcher` reports it
        return sample


def _is_map_style(samples: Any) -> bool:
    """Tell whether samples are a dataset that has only a length and indices."""
    return hasattr(samples, "__len__") and not hasattr(samples, "__iter__")


class _Copier:
    """Makes a typed column of values that are all alike. Any others stay Python's objects."""

    def __init__(self) -> None:
        self._room, self._fields = Room(None), 0

    def column(self, values: list[Any], depth: int) -> Store:
        self._fields += 1
        is_within_limits = depth < _DEEPEST and self._fields < MAX_FIELDS
        return (values and is_within_limits and self._typed(values, depth)) or Objects(values)

    def _typed(self, values: list[Any], depth: int) -> Store | None:
        types = kernel.types(values)
        if NoneType in types:
            present = np.array([value is not None for value in values], bool)
            rest = self.column([value for value in values if value is not None], depth)
            return None if type(rest) is Objects else with_nulls(rest, present)
        if len(types) > 1:  # a batch of just the ints among floats must still be of ints
            return None
        if types[0] in (bool, int, float):
            (numbers,) = kernel.read_numbers([values])
            return None if numbers is None else Arrays(Chunks.of([numbers]), were_python=True)
        if types[0] is str:
            encoded = [value.encode(errors="surrogatepass") for value in values]
            return Texts(b"".join(encoded), offsets_of(np.fromiter(map(len, encoded), np.int64)))
        if types[0] is list and depth:  # a sample that is a list is a container
            return self._lists(values, depth)
        if sole_kind(types) in (MAPPING, TUPLE, RECORD):
            return self._containers(values, depth)
        if issubclass(types[0], np.generic):
            return Arrays.of(np.array(values)) if number_kind(values[0].dtype) else None
        return _arrays(values)

    def _lists(self, lists: list[Any], depth: int) -> Store | None:
        if not self._room.take_items(sum(map(len, lists))):
            return None
        items, lengths = flattened(lists)
        inner = self.column(items, depth + 1)
        leaves = innermost(inner)
        are_records = type(leaves) is Fields and issubclass(leaves.container[0], dict)
        # What a list with `None` or arrays in it is depends on the rule.
        are_numbers = (
            type(leaves) is Arrays and leaves.were_python and type(inner) in (Arrays, Lists)
        )
        return Lists(inner, Offsets.of(lengths)) if are_records or are_numbers else None

    def _containers(self, values: list[Any], depth: int) -> Store | None:
        container = container_of(values[0])
        if container[1] is not None or any(container_of(one)[1] is not None for one in values):
            return None
        children = list(map(split, values))
        keys = tuple(children[0])
        parts = kernel.gather(children, keys)
        if parts is None:
            return None
        columns = [self.column(part, depth + 1) for part in parts]
        return Fields(container, dict(zip(keys, columns, strict=True)))


def _arrays(values: list[Any]) -> Store | None:
    """Return the column of plain arrays on the host that have one dtype and one rank."""
    owner = owner_of(values[0])
    if type(values[0]) is not np.ndarray and not owner:
        return None
    try:
        if owner and not all(map(owner.on_host, values)):
            return None
        arrays = list(map(to_host, values))
    except BatchError:  # a `Batcher` reports it, unless the field is kept or dropped
        return None
    dtypes, smallest, largest, shapes = kernel.describe(arrays) or ((), (), (), None)
    if len(dtypes) != 1 or not number_kind(dtypes[0]) or shapes is None:
        return None
    if owner and type(owner.emit(np.empty(0, dtypes[0]))) is not type(values[0]):
        return None  # a subclass, whose attributes would be lost
    # NumPy would give the rows of a flat array as scalars.
    if smallest == largest and (owner or largest):
        stacked = np.stack(arrays)
        return FrameworkArray(owner.emit(stacked), owner) if owner else Arrays.of(stacked)
    flat, starts = np.concatenate(arrays, axis=None), offsets_of(shapes.prod(axis=1))[:-1]
    return RaggedArrays(Ragged(Chunks.of([flat]), starts, shapes), owner)
