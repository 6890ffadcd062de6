"""Reading a field's values one at a time, whatever they are: the one reader of lists of numbers."""

from itertools import zip_longest
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns import errors
from anybatch._columns.columns import Column, Holders, Nest
from anybatch._columns.foreign import read_foreign
from anybatch._columns.labels import BARE, Labels, check_labels
from anybatch._columns.sparse import (
    from_scipy,
    from_torch,
    is_sparse,
    is_sparse_field,
    takes_sparse,
)
from anybatch._dtypes.join import join_with_numbers
from anybatch._dtypes.names import INT64, DType, dtype_of, number_kind
from anybatch._errors import BatchError, DTypeError, ShapeError
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel
from anybatch._kernel.python import Shape
from anybatch._options.fixes import keep_fix
from anybatch._options.rules import Concat, Stack, as_tuple, free_axes
from anybatch._options.sites import Site
from anybatch._trees.kinds import NUMBER, NUMBERS, NUMERIC, item_kinds, kind_of
from anybatch._workers.stand_ins import StandIn

_NO_VALUES = np.dtype("float32")  # the dtype of a field that is [] everywhere
_LARGEST_FLOAT_BITS = 1023


class Refusal(Exception):
    """A value can't be read. Whoever knows its field and sample words the error."""

    def __init__(self, kind: type[BatchError], problem: str) -> None:
        super().__init__(problem)
        self.kind, self.problem = kind, problem


class Reading:
    """One value as a source to copy from, with all that was learned on the way.

    Attributes:
        source: An array, or a `Nest` of arrays.
        dtypes: Those of the arrays and NumPy scalars in the value.
        numbers: Its Python numbers as arrays, each with the dtype of their kind.
        frameworks: Those of its arrays, other than NumPy, by name.
        labels: The distinct labels of its arrays and numbers.
        masked: Whether it has masked cells.
        sparse: Whether an array in it is sparse.
        resident: Whether an array in it is more than host memory.
    """

    def __init__(self, value: Any, rounds: bool = False, takes_sparse: bool = False) -> None:
        """Read a value, or raise `Refusal`.

        With `rounds`, a huge int may round to a float. Without `takes_sparse`, a sparse array is
        refused.
        """
        self._rounds, self._takes_sparse = rounds, takes_sparse
        self.dtypes: list[DType] = []
        self.numbers: list[tuple[DType, NDArray[Any]]] = []
        self.frameworks: dict[str, Adapter] = {}
        self.labels: set[Labels] = set()
        self.masked = False
        self.sparse = False
        self.resident = False
        self.source = self._read(value)
        if self.numbers:
            self.labels.add(BARE)

    def _read(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return self._sequence(value)
        kind = kind_of(value)
        if kind is NUMBER:
            return self._number(value)
        if kind not in NUMERIC and not (self._takes_sparse and is_sparse(value)):
            raise Refusal(BatchError, f"has {value!r} among its numbers")
        try:
            array = self._array(value)
            if not isinstance(array, list):
                self.dtypes.append(dtype_of(array))
                return array
        except Exception as error:
            kind_of_error = type(error) if isinstance(error, BatchError) else BatchError
            raise Refusal(kind_of_error, f"can't be batched: {error}") from error
        return self._sequence(array)  # a foreign array with ragged rows

    def _array(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            self.labels.add(BARE)
            return value
        if self._takes_sparse and is_sparse(value):
            return self._sparse(value)
        if owner := owner_of(value):
            self.labels.add(BARE)
            self.frameworks[owner.name] = owner
            if owner.on_host(value):
                return owner.to_host(value)
            self.resident = True
            return value
        if isinstance(value, StandIn) and value.target and value.target.name != "numpy":
            self.frameworks[value.target.name] = value.target  # from a batch made in this worker
        array, labels = read_foreign(value)
        self.labels.add(labels)
        self.masked |= isinstance(array, np.ma.MaskedArray)
        return array

    def _sparse(self, value: Any) -> Any:
        self.labels.add(BARE)
        self.sparse = True
        owner = owner_of(value)
        if owner is None:
            return from_scipy(value)
        self.frameworks[owner.name] = owner
        source = from_torch(value, owner)
        self.resident |= source is None
        return value if source is None else source

    def _number(self, number: Any) -> NDArray[Any]:
        array = np.asarray(number)
        beyond_int64 = array.dtype.kind in "uO"
        if array.dtype.kind == "O":  # and beyond uint64
            in_range = number.bit_length() <= _LARGEST_FLOAT_BITS
            if not (in_range and (self._rounds or float(number) == number)):
                raise Refusal(DTypeError, errors.huge_int(number))
            array = np.asarray(float(number))
        self.numbers.append((INT64 if beyond_int64 else array.dtype, array))
        return array

    def _sequence(self, items: Any) -> Any:
        (numbers,) = kernel.read_numbers([items])
        if numbers is not None:
            self.numbers.append((numbers.dtype, numbers))
            return numbers
        types = kernel.types(list(items))
        if NoneType in types:
            return self._with_nulls(items)
        if len(types) == 1 and issubclass(types[0], np.generic) and number_kind(items[0].dtype):
            return self._read(np.array(items, items[0].dtype))
        return self._nest([self._read(item) for item in items])

    def _with_nulls(self, items: Any) -> Any:
        """Read a list in which `None` stands for a masked number, or for an empty list."""
        self.masked = True
        there = [item for item in items if item is not None]
        if not there:  # it may stand for either
            nest = self._nest([])
            nest.shape, nest.ragged = (len(items),), True
            return nest
        if not item_kinds(there) <= NUMBERS:
            nest = self._nest([self._read([] if item is None else item) for item in items])
            nest.ragged = True
            return nest
        numbers = self._sequence(there)
        if type(numbers) is Nest:  # they are of several types
            each = iter(numbers)
            null = np.ma.masked_all((), numbers[0].dtype)
            return self._nest([null if item is None else next(each) for item in items])
        array: Any = np.ma.array(np.zeros(len(items), numbers.dtype), mask=True)
        array[[item is not None for item in items]] = numbers
        return array

    def _nest(self, items: list[Any]) -> Nest:
        nest = Nest(items)
        shapes = [tuple(item.shape) for item in nest]
        bounds = tuple(map(max, zip_longest(*shapes, fillvalue=0)))
        if any(len(item.shape) != len(bounds) for item in nest if not _is_empty(item)):
            raise Refusal(ShapeError, "holds items of different rank")
        nest.shape = (len(nest), *bounds)
        nest.empty = all(map(_is_empty, nest))
        nest.ragged = len(set(shapes)) > 1 or any(type(i) is Nest and i.ragged for i in nest)
        return nest


def read_one_by_one(site: Site, holders: Holders, values: list[Any]) -> Column:
    """Read any values that are numbers, arrays or lists of those, or say what is wrong."""
    if not values:  # they are the items of empty lists
        return _no_values(site, holders)
    readings = _readings(site, holders, values)
    if any(len(reading.source.shape) > 1 for reading in readings):
        # Beside arrays of a higher rank, one of shape (0,) says no more than [] does.
        readings = [Reading([]) if one.source.shape == (0,) else one for one in readings]
    axes = as_tuple(free_axes(site.rule) or 0)
    sources = [reading.source for reading in readings]
    shapes = _shapes(site, holders, sources, axes)
    if type(site.rule) is Concat and shapes[0]:
        _ignore_labels_along(site.rule.axis, len(shapes[0]), readings)
    _check_labels(site, holders, readings)
    dtype, dtypes = _dtypes(site, holders, readings)
    for place, source in enumerate(sources):
        if _is_empty(source) and not source.ragged:
            sources[place] = np.empty(shapes[place], dtype)
        elif _is_empty(source) and dtypes and len(shapes[place]) == 1:  # its `None`s are numbers
            sources[place] = np.ma.array(np.zeros(shapes[place], dtype), mask=True)
    table = np.array(shapes, np.int64).reshape(len(shapes), len(shapes[0]))
    frameworks = {name: one for r in readings for name, one in r.frameworks.items()}
    column = Column(
        site,
        holders,
        values,
        sources,
        dtype,
        dtypes,
        smallest=tuple(table.min(axis=0).tolist()),
        largest=tuple(table.max(axis=0).tolist()),
        shapes=table,
        frameworks=tuple(frameworks.values()),
        labels=frozenset(one for r in readings for one in r.labels) - {BARE},
        nested=Nest in map(type, sources),
        sparse=any(reading.sparse for reading in readings),
        masked=any(reading.masked for reading in readings),
        resident=any(reading.resident for reading in readings),
    )
    return column.with_axes(axes) if column.blank else column


def _no_values(site: Site, holders: Holders) -> Column:
    shape = () if type(site.rule) is Stack else (0,)
    shapes = np.empty((0, len(shape)), np.int64)
    column = Column(site, holders, [], [], _NO_VALUES, (), shape, shape, shapes)
    return column.with_axes(as_tuple(free_axes(site.rule) or 0)) if shape else column


def _readings(site: Site, holders: Holders, values: list[Any]) -> list[Reading]:
    requested = site.rule.dtype
    rounds = requested is not None and number_kind(requested) in ("f", "c")
    sparse = takes_sparse(site)
    readings, refusals = [], {}
    for place, value in enumerate(values):
        try:
            readings.append(Reading(value, rounds, sparse))
        except Refusal as refusal:
            refusals[place] = refusal
    if refusals:
        # Chosen by class, so that the kind of error is the same in any order.
        place, first = min(refusals.items(), key=lambda pair: pair[1].kind.__name__)
        fixes = []
        if not sparse and is_sparse_field(values[place], site.depth):
            fixes.append(site.fix("write it densely into the batch"))
        index = holders.indices[place]
        raise errors.unreadable(
            first.kind, site.path, first.problem, index, fixes
        ) from first.__cause__
    return readings


def _shapes(site: Site, holders: Holders, sources: list[Any], axes: tuple[int, ...]) -> list[Shape]:
    """Return each source's shape. An empty list takes what it lacks from the other values."""
    shapes = [tuple(source.shape) for source in sources]
    known = {shape for shape, source in zip(shapes, sources, strict=True) if not _is_empty(source)}
    rank = max(map(len, shapes))
    if any(len(shape) != rank for shape in known):
        raise errors.ranks(site.path, shapes, holders.indices)
    largest = tuple(map(max, zip_longest(*shapes, fillvalue=0)))
    empty_axis = min(axis % rank for axis in axes) if rank else 0
    for place, source in enumerate(sources):
        if _is_empty(source) and source.shape[0]:  # such as [[], []]
            shapes[place] += largest[len(source.shape) :]
        elif _is_empty(source):
            shapes[place] = (*largest[:empty_axis], 0, *largest[empty_axis + 1 :])
    return shapes


def _ignore_labels_along(axis: int, rank: int, readings: list[Reading]) -> None:
    for reading in readings:
        reading.labels = {labels.joined_along(axis % rank - rank) for labels in reading.labels}


def _check_labels(site: Site, holders: Holders, readings: list[Reading]) -> None:
    if len(set().union(*(reading.labels for reading in readings))) <= 1:
        return
    found = [
        (index, labels)
        for index, reading in zip(holders.indices, readings, strict=True)
        for labels in reading.labels
        if labels != BARE or 0 not in reading.source.shape  # what is empty needs no unit
    ]
    check_labels(site.path, found, [keep_fix(site.path)])


def _dtypes(
    site: Site, holders: Holders, readings: list[Reading]
) -> tuple[DType, tuple[DType, ...]]:
    """Return the join of all the values, and the distinct dtypes of their sources."""
    typed = tuple({dtype for reading in readings for dtype in reading.dtypes})
    numbers = [pair for reading in readings for pair in reading.numbers]
    if not typed and not numbers:
        shifted = type(site.rule) is Concat and site.rule.shift is not None
        return INT64 if shifted else _NO_VALUES, ()
    dtype = join_with_numbers(typed, numbers)
    if dtype is None:
        raise errors.no_common_dtype(site.path, [one.dtypes for one in readings], holders.indices)
    return dtype, tuple({*typed, *(array.dtype for _, array in numbers)})


def _is_empty(source: Any) -> bool:
    return type(source) is Nest and source.empty
