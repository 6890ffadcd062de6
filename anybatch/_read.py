"""Reading one field's values into a column of arrays, with their shapes and dtypes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._adapter import Adapter
from anybatch._casts import DType, number_kind
from anybatch._dtypes import INT64, as_dtype, dtype_name, join, join_with_numbers
from anybatch._errors import BatchError, DTypeError, Fix, ShapeError, fault, grouped
from anybatch._foreign import to_numpy
from anybatch._frameworks import owner_of
from anybatch._kernel import accelerated, kernel
from anybatch._kernel.python import Shape, Sizes
from anybatch._kinds import NUMBER, NUMERIC, kind_of
from anybatch._paths import Site
from anybatch._placement import Outline
from anybatch._rules import Concat, Keep, as_tuple
from anybatch._transport import StandIn

_MORE = (np.ma.MaskedArray, StandIn)  # than their values
_NO_VALUES = np.dtype("float32")  # the dtype of a field that is [] everywhere


class Nest(list[Any]):
    """A list of arrays, or of such lists, that counts as one array."""

    shape: Shape  # the outer bounds
    ragged: bool
    empty: bool  # it holds no array, so it may have more axes than it shows


@dataclass(slots=True)
class Column:
    sources: Any  # one array or `Nest` per value, or one array with a row per value
    dtype: DType  # the join
    dtypes: tuple[DType, ...]
    smallest: Shape
    largest: Shape
    shapes: Sizes
    owners: tuple[Adapter, ...] = ()
    nested: bool = False
    masked: Sequence[int] = ()  # the samples with masked cells
    # With their samples, the frameworks' own arrays, if some are more than host memory.
    resident: Sequence[tuple[int, Any]] = ()


def read(site: Site, values: list[Any], at: Sequence[int], types: tuple[type, ...]) -> Column:
    """Read values that are all numbers, arrays, or lists of those."""
    column = _shortcut(types)(values)
    return column or _Reader(site, at).column(values)


def read_lists(values: list[Any]) -> Column | None:
    """Read values if they are all plain, rectangular lists of Python numbers."""
    arrays = kernel.read_numbers(values)
    return _described(arrays) if kernel.types(arrays) == (np.ndarray,) else None


def read_dense(array: NDArray[Any], owners: tuple[Adapter, ...] = ()) -> Column:
    """Read an array that has a row per value."""
    dtypes, shape = (array.dtype,), array.shape[1:]
    shapes = np.empty((len(array), len(shape)), np.int64)
    if shape:
        shapes[:] = shape
    return Column(array, join(dtypes), dtypes, shape, shape, shapes, owners)  # type: ignore[arg-type]


def with_axes(column: Column, axes: tuple[int, ...]) -> Column:
    """Give a column in which every value is `[]` a rank that has these axes."""
    if any(column.largest):
        return column
    rank = max(len(column.largest), *(axis + 1 if axis >= 0 else -axis for axis in axes))
    empty = np.empty((len(column.shapes), *[0] * rank), column.dtype)
    return replace(read_dense(empty), dtypes=())


def arrays_in(source: Any) -> Iterator[Any]:
    if isinstance(source, Nest):
        for item in source:
            yield from arrays_in(item)
    else:
        yield source


def outline_of(source: Any) -> Outline:
    return list(map(outline_of, source)) if isinstance(source, Nest) else tuple(source.shape)


def dtype_of(array: Any) -> DType:
    return array.dtype if isinstance(array, np.ndarray) else as_dtype(array.dtype)


def keep_fix(path: str, what: str = "array") -> Fix:
    return Fix.rule(path, Keep(), f"keep one {what} per sample")


@lru_cache(maxsize=1024)
def _shortcut(types: tuple[type, ...]) -> Callable[[list[Any]], Column | None]:
    """Return a reader for whole columns. It gives `None` where a value needs a closer look."""
    if all(issubclass(t, np.ndarray) and not issubclass(t, _MORE) for t in types):
        return _described
    if {bool, int, float}.issuperset(types):
        return _python_numbers
    if len(types) == 1 and issubclass(types[0], np.generic):
        return _numpy_numbers
    return _one_framework if len(types) == 1 else lambda values: None


def _described(arrays: list[Any], owners: tuple[Adapter, ...] = ()) -> Column | None:
    found = kernel.describe(arrays)
    if found is None or (dtype := join(found[0])) is None:
        return None
    return Column(arrays, dtype, *found, owners)


def _python_numbers(values: list[Any]) -> Column | None:
    (array,) = kernel.read_numbers([values])
    return None if array is None else read_dense(array)


def _numpy_numbers(values: list[Any]) -> Column | None:
    dtype = values[0].dtype  # for dates and records, one type has many dtypes
    return read_dense(np.array(values, dtype)) if number_kind(dtype) else None


def _one_framework(values: list[Any]) -> Column | None:
    if (owner := owner_of(values[0])) is None:
        return None
    if accelerated and owner.exports(values) and (column := _described(values, (owner,))):
        return column
    try:
        views = list(map(owner.to_host, values)) if all(map(owner.on_host, values)) else None
    except Exception:  # the closer look meets it again, and names the sample
        return None
    return _described(views, (owner,)) if views else None


class _Reader:
    """Reads values one at a time, whatever they are."""

    def __init__(self, site: Site, at: Sequence[int]) -> None:
        self.site, self.at = site, at
        rule = site.rule
        self.axes = as_tuple(rule.axis if type(rule) is Concat else getattr(rule, "axes", 0) or 0)
        self.position = 0
        self.dtypes: list[tuple[int, DType]] = []
        self.numbers: list[tuple[DType, NDArray[Any]]] = []
        self.owned: list[tuple[int, Any]] = []
        self.owners: dict[str, Adapter] = {}
        self.axis_names: list[tuple[int, tuple[Any, ...]]] = []
        self.masked: list[int] = []
        self.resident = False

    def column(self, values: list[Any]) -> Column:
        sources, errors = [], []
        for position, value in zip(self.at, values, strict=True):
            self.position = position
            try:
                sources.append(self._source(value))
            except BatchError as error:
                errors.append(error)
        if errors:  # of the same kind in any order
            raise min(errors, key=lambda error: type(error).__name__)
        shapes = self._shapes(sources)
        self._check_axis_names()
        dtype = self._dtype()
        for index, source in enumerate(sources):
            if _is_empty(source) and not source.ragged:
                sources[index] = np.empty(shapes[index], dtype)
        table = np.array(shapes, np.int64).reshape(len(shapes), len(shapes[0]))
        column = Column(
            sources,
            dtype,
            tuple({*(dtype for _, dtype in self.dtypes), *(a.dtype for _, a in self.numbers)}),
            tuple(table.min(axis=0).tolist()),
            tuple(table.max(axis=0).tolist()),
            table,
            tuple(self.owners.values()),
            nested=Nest in map(type, sources),
            masked=self.masked,
            resident=self.owned if self.resident else (),
        )
        return column if column.dtypes else with_axes(column, self.axes)

    def _source(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return self._sequence(value)
        kind = kind_of(value)
        if kind is NUMBER:
            return self._number(value)
        if kind not in NUMERIC:
            raise self._refusal(BatchError, f"has {value!r} among its numbers")
        try:
            array = self._array(value)
            if not isinstance(array, list):
                self.dtypes.append((self.position, dtype_of(array)))
                return array
        except Exception as error:
            kind_of_error = type(error) if isinstance(error, BatchError) else BatchError
            raise self._refusal(kind_of_error, f"can't be batched: {error}") from error
        return self._sequence(array)

    def _array(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return value
        if owner := owner_of(value):
            self.owners[owner.name] = owner
            self.owned.append((self.position, value))
            if owner.on_host(value):
                return owner.to_host(value)
            self.resident = True
            return value
        if isinstance(value, StandIn) and value.target and value.target.name != "numpy":
            self.owners[value.target.name] = value.target  # from a batch made in this worker
        if isinstance(names := getattr(value, "dims", None), tuple):
            self.axis_names.append((self.position, names))
        array = to_numpy(value)
        if isinstance(array, np.ma.MaskedArray):
            self.masked.append(self.position)
        return array

    def _number(self, number: Any) -> NDArray[Any]:
        array = np.asarray(number)
        kind = array.dtype
        if kind.kind in "uO":  # an int beyond int64
            kind = INT64
        if array.dtype.kind == "O":
            requested = self.site.rule.dtype
            rounds = requested is not None and number_kind(requested) in ("f", "c")
            if number.bit_length() > 1023 or not (rounds or float(number) == number):
                digits = int(math.log10(abs(number))) + 1
                raise self._refusal(DTypeError, f"has an int of {digits} digits: no dtype holds it")
            array = np.asarray(float(number))
        self.numbers.append((kind, array))
        return array

    def _sequence(self, items: Any) -> Any:
        (numbers,) = kernel.read_numbers([items])
        if numbers is not None:
            self.numbers.append((numbers.dtype, numbers))
            return numbers
        types = kernel.types(list(items))
        if len(types) == 1 and issubclass(types[0], np.generic) and number_kind(items[0].dtype):
            return self._source(np.array(items, items[0].dtype))
        nest = Nest(map(self._source, items))
        shapes = [tuple(item.shape) for item in nest]
        bounds = tuple(map(max, zip_longest(*shapes, fillvalue=0)))
        if any(len(item.shape) != len(bounds) for item in nest if not _is_empty(item)):
            raise self._refusal(ShapeError, "holds items of different rank")
        nest.shape = (len(nest), *bounds)
        nest.empty = all(map(_is_empty, nest))
        nest.ragged = len(set(shapes)) > 1 or any(type(i) is Nest and i.ragged for i in nest)
        return nest

    def _shapes(self, sources: list[Any]) -> list[Shape]:
        """Return all the shapes. An empty list takes what it lacks from the other values."""
        shapes = [tuple(source.shape) for source in sources]
        known = {shape for shape, s in zip(shapes, sources, strict=True) if not _is_empty(s)}
        rank = max(map(len, shapes))
        if any(len(shape) != rank for shape in known):
            groups = grouped((f"rank {len(shape)}" for shape in shapes), self.at)
            advice = "Nothing is broadcast. If these should match, fix the dataset. Otherwise:"
            path = self.site.path
            fixes = [keep_fix(path, "value")]
            raise fault(
                ShapeError, path, "differs in rank", groups=groups, advice=advice, fixes=fixes
            )
        largest = tuple(map(max, zip(*known, strict=True))) if known else (0,) * rank
        vacant = min(axis % rank for axis in self.axes) if rank else 0
        for index, source in enumerate(sources):
            if _is_empty(source) and source:
                shapes[index] += largest[len(source.shape) :]
            elif _is_empty(source):
                shapes[index] = (*largest[:vacant], 0, *largest[vacant + 1 :])
        return shapes

    def _check_axis_names(self) -> None:
        if len({names for _, names in self.axis_names}) > 1:
            positions, names = zip(*self.axis_names, strict=True)
            raise fault(
                ShapeError,
                self.site.path,
                "differs in its axis names",
                groups=grouped(names, positions),
                advice="Transpose or rename them to agree. Otherwise:",
                fixes=[keep_fix(self.site.path)],
            )

    def _dtype(self) -> DType:
        if not self.dtypes and not self.numbers:
            return _NO_VALUES if getattr(self.site.rule, "shift", None) is None else INT64
        dtype = join_with_numbers(tuple({dtype for _, dtype in self.dtypes}), self.numbers)
        if dtype is not None:
            return dtype
        names = {position: dtype_name(dtype) for position, dtype in self.dtypes}
        groups = grouped((names.get(position, "Python numbers") for position in self.at), self.at)
        path = self.site.path
        raise fault(DTypeError, path, "has no common dtype", groups=groups, fixes=[keep_fix(path)])

    def _refusal(self, kind: type[BatchError], problem: str) -> BatchError:
        path, groups = self.site.path, {"in": [self.position]}
        return fault(kind, path, problem, groups=groups, fixes=[keep_fix(path, "value")])


def _is_empty(source: Any) -> bool:
    return type(source) is Nest and source.empty
