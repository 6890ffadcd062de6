"""Reducing a sample to what the planner can tell apart, without its data."""

import math
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Holders, Nest, arrays_in
from anybatch._columns.field import read_field, read_lists
from anybatch._diagnose.hazards import hazards
from anybatch._dtypes.join import KIND_RANK
from anybatch._dtypes.names import DType, dtype_name, dtype_of, number_kind
from anybatch._errors import BatchError
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import to_host
from anybatch._kernel.python import Shape
from anybatch._options.sites import Sites
from anybatch._trees.containers import split
from anybatch._trees.kept import copied
from anybatch._trees.kinds import (
    ABSENT,
    ARRAY,
    EMPTY,
    GAP,
    KEPT,
    LIST,
    MAPPING,
    NONE,
    NUMBER,
    NUMBERS,
    NUMERIC,
    RECORD,
    TUPLE,
    Rows,
    kind_of,
    kind_of_sequence,
    leaf_kinds,
)
from anybatch._trees.paths import MAX_DEPTH, TooDeep

_SITE = Sites({}, {}, pad=False).at("field")  # any field without a rule
_ONE_SAMPLE = Holders([0])


class Sort(NamedTuple):
    """All that decides how a value batches, except its sizes."""

    kind: str
    name: str  # of its type
    dtype: str | None = None
    rank: int | None = None
    traits: Hashable = None  # the rest, which is only compared
    uneven: bool = False  # a list whose items differ in shape
    framework: Adapter | None = None
    python: bool = False  # Python's numbers join by value, not by dtype
    level: int | None = None  # of its numbers, rising from bool to complex
    items: frozenset["Sort"] | None = None  # of a list of arrays, or a tuple of numbers

    @property
    def lineage(self) -> tuple[Hashable, ...]:
        """Ever finer classes. Sorts that share more of them are more alike to the planner."""
        kind = ARRAY if self.kind in NUMERIC else GAP if self.kind is NONE else self.kind
        family = self.dtype if self.level is None else NUMBER
        return self.traits if kind is RECORD else kind, self.rank, family, self.dtype


class Sketch(NamedTuple):
    """One value of a sample."""

    sort: Sort
    stand_in: Any  # a light value that the planner treats as it would the real one
    shape: Shape = ()
    size: int = 0  # the real elements
    children: Mapping[Any, "Sketch"] = MappingProxyType({})


NO_VALUE = Sketch(Sort(GAP, "absent"), ABSENT)


class _Named:
    """Stands in for an array with named axes."""

    def __init__(self, array: NDArray[Any], dims: tuple[Any, ...]) -> None:
        self.array, self.dims = array, dims

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return self.array


class Unreadable:
    """Stands in for a value that the planner refuses to read."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        raise BatchError(self.reason)


def sketch(value: Any, depth: int = 0) -> Sketch:
    """Sketch a value and all in it. Raises `TooDeep` where no option could batch it."""
    kind, name = kind_of(value), type(value).__name__
    if kind is LIST:
        kind = kind_of_sequence(value, min(depth, 1))
    if kind is NONE:
        return Sketch(Sort(kind, "None"), None)
    if kind is KEPT:
        copied(value, depth)  # as the batch would, which finds cycles
        stray = next(_strays(value), None) if isinstance(value, list) else None
        return Sketch(Sort(kind, name, traits=stray), "")
    if kind in NUMERIC:
        return _numeric(value, kind, name)
    if depth >= MAX_DEPTH:
        raise TooDeep
    children = {key: sketch(child, depth + 1) for key, child in split(value).items()}
    if kind is MAPPING:
        return Sketch(Sort(kind, name), {}, children=children)
    if kind is RECORD:
        cls: type = type(value)
        return Sketch(Sort(kind, name, traits=cls), _bare_record(cls), children=children)
    return _sequence(value, kind, name, children, depth)


def _strays(items: Any) -> Iterator[str]:
    """Name what keeps a list from being one of numbers."""
    for item in items:
        if (kind := kind_of(item)) in (LIST, TUPLE):
            yield from _strays(item)
        elif kind not in NUMBERS:
            yield NONE if kind is NONE else type(item).__name__


def _sequence(value: Any, kind: str, name: str, children: dict[Any, Sketch], depth: int) -> Sketch:
    items, listed = children.values(), isinstance(value, list)
    stand_in = (list if listed else tuple)(item.stand_in for item in items)
    shape: Shape = (len(items),)
    sort = Sort(kind, name, rank=1)
    # A rule may make one array of these.
    if listed or (depth and leaf_kinds(value, depth) <= NUMBERS):
        sorts = frozenset(item.sort for item in items)
        sort = sort._replace(items=sorts)
        ranks = {one.rank if one.kind in NUMERIC or one.kind is EMPTY else None for one in sorts}
        if len(ranks) == 1 and None not in ranks:
            shapes = {item.shape for item in items}
            shape += tuple(map(max, zip(*shapes, strict=True)))
            sort = sort._replace(
                dtype="+".join(sorted({one.dtype for one in sorts if one.dtype})) or None,
                rank=len(shape),
                uneven=len(shapes) > 1,
                python=all(one.python for one in sorts),
                level=max((one.level for one in sorts if one.level is not None), default=None),
            )
    return Sketch(sort, stand_in, shape, sum(item.size for item in items), children)


def _numeric(value: Any, kind: str, name: str) -> Sketch:
    python = kind is NUMBER or isinstance(value, list)
    try:
        column = read_lists(_SITE, _ONE_SAMPLE, [value]) if type(value) is list else None
        column = column or read_field(_SITE, _ONE_SAMPLE, [value], (type(value),))
    except BatchError as error:
        reason = " ".join(str(error.__cause__ or error.problem).split())
        return Sketch(Sort(kind, name, traits=Unreadable), Unreadable(reason))
    source = column.source(0)
    arrays = list(arrays_in(source))
    on_host = [] if column.resident else [np.asarray(to_host(array)) for array in arrays]
    risks = frozenset().union(*map(hazards, on_host))
    dims = getattr(value, "dims", None)
    if not isinstance(dims, tuple):
        dims = None
    negative = python and any(a.dtype.kind == "i" and a.min(initial=0) < 0 for a in on_host)
    uneven = type(source) is Nest and source.ragged
    stand_in = value if python else _light(source, with_values=bool(risks))
    if dims is not None:
        stand_in = _Named(stand_in, dims)
    dtypes = frozenset(map(_dtype_label, column.dtypes))
    traits = (dtypes, risks, negative, bool(column.masked), dims)
    shape, owner = column.largest, next(iter(column.frameworks), None)
    dtype, level = _dtype_label(column.dtype), KIND_RANK.get(number_kind(column.dtype))
    sort = Sort(kind, name, dtype, len(shape), traits, uneven, owner, python, level)
    return Sketch(sort, stand_in, shape, sum(math.prod(array.shape) for array in arrays))


def _light(source: Any, with_values: bool) -> Any:
    if type(source) is Nest:
        return Rows(_light(item, with_values) for item in source)
    if with_values:
        return to_host(source).copy()
    shape = tuple(source.shape)
    blank = _blank(shape, dtype_of(source))
    masked = isinstance(source, np.ma.MaskedArray)
    return np.ma.array(blank, mask=np.broadcast_to(True, shape)) if masked else blank


@lru_cache(maxsize=128)
def _blank(shape: Shape, dtype: DType) -> NDArray[Any]:
    return np.broadcast_to(np.zeros((), dtype), shape)


@lru_cache(maxsize=128)
def _dtype_label(dtype: DType) -> str:
    return {"U": "str", "S": "bytes"}.get(dtype.kind) or dtype_name(dtype)  # of any width


@lru_cache(maxsize=128)
def _bare_record(cls: type) -> Any:
    """Return a record without fields, of a class that stands for `cls` alone."""
    return type(cls.__name__, (tuple,), {"_fields": ()})()
