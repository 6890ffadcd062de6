"""Reading a sample once, into a `Value` for each of its parts."""

import math
from bisect import bisect
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from anybatch._batcher import Batcher
from anybatch._columns.foreign import read_foreign
from anybatch._columns.labels import BARE
from anybatch._columns.sparse import Sparse, from_scipy, from_torch, is_sparse
from anybatch._diagnose.values import Form, RecordClass, Unreadable, Value, unfit_values, zeros
from anybatch._dtypes.join import KIND_RANK
from anybatch._dtypes.names import DType, dtype_name, dtype_of, number_kind
from anybatch._errors import BatchError
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel
from anybatch._trees import kinds
from anybatch._trees.containers import container_of, handler_of, split
from anybatch._trees.kept import all_immutable, copied
from anybatch._trees.kinds import ARRAY, EMPTY, KEPT, LIST, NUMBER, NUMBERS, NUMERIC, TUPLE, Rows
from anybatch._trees.paths import MAX_CONTAINERS, MAX_DEPTH, OverLimit, TooDeep
from anybatch._trees.pytrees import static_fields
from anybatch._trees.walk import is_container, map_tree

_MOST_LIST_BYTES = 256 << 20
_BYTES_PER_LIST, _BYTES_PER_ITEM = 200, 8
_MOST_NUMBERS_HELD = 1 << 16  # as a list, in one specimen
_FEW_NUMBERS = 500  # up to which Python finds their range sooner than a `Batcher` reads them
_PLAIN_NUMBERS = {bool, int, float}
# A cast treats all integers between two of these alike.
_BOUNDS = (-(2**53), -(2**31), 0, 2**31, 2**32, 2**53)
_SEQUENCES = {LIST, TUPLE}
_NONE = Value(Form(kinds.NONE, "None"))


class _TooManyFields(OverLimit):
    problem = f"holds more than {MAX_CONTAINERS:,} fields"


class _ListsTooLarge(OverLimit):
    problem = f"holds lists that would take more than {_MOST_LIST_BYTES >> 20} MiB to read"


class Reader:
    """Reads samples.

    Args:
        dense: Whether sparse arrays count as arrays, as they do under a rule.
        opens_lists: Whether lists of mappings, and lists of lists of arrays, are read as under one.
    """

    def __init__(self, dense: bool, opens_lists: bool) -> None:
        self._dense, self._opens_lists = dense, opens_lists
        self._join = Batcher(to="numpy", threads=1)  # makes one array of a flat list of numbers
        self._known: dict[Any, Value] = {}  # short lists of numbers, by classes and range
        # This sample's, by id and depth. Each is held, so that no other can take its id.
        self._containers: dict[tuple[int, int], tuple[Any, Value]] = {}

    def read(self, sample: Any) -> Value:
        """Read a sample, or raise `OverLimit`. What it holds twice is read once."""
        try:
            return self._read(sample, depth=0)
        finally:
            self._containers.clear()

    def specimen(self, value: Value) -> Any:
        """Return what a `Batcher` takes for the value: its nesting and sizes, but no array data."""
        form, source = value.form, value.source
        if form.record:
            return _record_without_fields(form.record)
        if isinstance(source, np.dtype):
            array, all_cells = zeros(value.shape, source), np.broadcast_to(True, value.shape)
            return np.ma.array(array, mask=all_cells) if form.masked else array
        if form.kind in (LIST, TUPLE, kinds.MAPPING) or isinstance(source, Rows):
            parts = {key: self.specimen(child) for key, child in value.children.items()}
            cls: Any = Rows if isinstance(source, Rows) else tuple if form.kind is TUPLE else list
            return parts if form.kind is kinds.MAPPING else cls(parts.values())
        if value.elements > _MOST_NUMBERS_HELD and not form.ragged_inside:
            return zeros(value.shape, np.dtype(form.dtype))
        if form.kind is KEPT:
            return map_tree(self._lightened, source, is_leaf=_needs_no_lightening)
        return copied(source, 0)  # the dataset may reuse its lists

    def _lightened(self, path: str, node: Any) -> Any:
        is_loaded_array = isinstance(node, np.ndarray) or owner_of(node)
        return self.specimen(self.read(node)) if is_loaded_array else node

    def _read(self, value: Any, depth: int) -> Value:
        kind = kinds.kind_of(value)
        if kind is NUMBER and (number := self._numbers(value, NUMBER)):
            return number
        if kind in kinds.CONTAINERS or isinstance(value, Rows):
            if (id(value), depth) not in self._containers:
                self._containers[id(value), depth] = value, self._container(value, kind, depth)
            return self._containers[id(value), depth][1]
        if kind in NUMERIC or (self._dense and is_sparse(value)):
            return self._array(value, ARRAY if kind is KEPT else kind, depth)
        if is_container(value):
            copied(value, depth)  # as a batch would, which finds cycles
        return _NONE if value is None else Value(Form(KEPT, type(value).__name__), "")

    def _array(self, value: Any, kind: str, depth: int) -> Value:
        name, owner, labels = type(value).__name__, owner_of(value), BARE
        sparse = self._dense and is_sparse(value)
        array: Any
        try:
            if sparse:
                array = from_torch(value, owner) if owner else from_scipy(value)
            elif owner:
                array = owner.to_host(value) if owner.on_host(value) else None
            elif type(value) is np.ndarray or isinstance(value, np.generic):
                array = np.asarray(value)
            else:
                array, labels = read_foreign(value)
            if isinstance(array, Rows):  # its rows are ragged
                rows = self._read(array, depth)
                return rows._replace(form=rows.form._replace(type_name=name))
            described = value if array is None else array  # it is on a device, or in a graph
            shape, dtype = tuple(described.shape), dtype_of(described)
        except Exception as error:
            return _unreadable(Form(kind, name), "can't be read", str(error))
        entries = array.entries if isinstance(array, Sparse) else array
        unfit = {} if entries is None else unfit_values(np.asarray(entries))
        dtype_label, number_rank, zero = _about(dtype)
        form = Form(
            kind,
            name,
            dtype_label,
            len(shape),
            number_rank,
            unfit=frozenset(unfit),
            labels=None if 0 in shape and labels == BARE else labels,  # what is empty needs no unit
            framework=owner,
            empty_array=shape == (0,),
            masked=isinstance(array, np.ma.MaskedArray),
            sparse=sparse,
            requires_grad=array is None and getattr(value, "requires_grad", False) is True,
        )
        return Value(form, dtype, shape, math.prod(shape), (zero, *unfit.values()))

    def _numbers(self, value: Any, kind: str, most_items: float = math.inf) -> Value | None:
        """Read nested lists a level at a time, if they hold numbers and are not too many."""
        level, found, ragged, size = [value], {kinds.kind_of(value)}, False, 0
        shape: list[int] = []
        while found and found <= _SEQUENCES and len(shape) < MAX_DEPTH:
            lengths = list(map(len, level))
            if sum(lengths) > most_items:
                return None
            shape.append(max(lengths))
            ragged |= min(lengths) < shape[-1]
            size += _BYTES_PER_LIST * len(level) + _BYTES_PER_ITEM * sum(lengths)
            level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
            found = kinds.item_kinds(level)
        if not (found and found <= NUMBERS):
            return None
        form = Form(kind, type(value).__name__, rank=len(shape), ragged_inside=ragged)
        flat = self._flat(level, form, python=found == {NUMBER})
        read = Value(flat.form, value, tuple(shape), len(level), flat.numbers, list_bytes=size)
        return flat if flat.form.unreadable else read

    def _flat(self, level: list[Any], form: Form, python: bool) -> Value:
        """Add to a form what its numbers show. Short lists of the same ranges are read once."""
        key = None
        if len(level) <= _FEW_NUMBERS and (types := frozenset(map(type, level))) <= _PLAIN_NUMBERS:
            low, high = bisect(_BOUNDS, min(level)), bisect(_BOUNDS, max(level))
            key = (form, types, low, high) if low > 0 and high < len(_BOUNDS) else None
        if key in self._known:
            return self._known[key]
        try:  # some numbers are repeated, so that the lengths are few and their plans remembered
            array = self._join([[*level, *level[: -len(level) % 256]]])
        except BatchError as error:
            return _unreadable(form, error.problem)
        unfit, (dtype, number_rank, zero) = unfit_values(array), _about(array.dtype)
        negative = python and array.dtype.kind == "i" and bool(array.min() < 0)
        numbers = [one.item() if python else one for one in (zero, *unfit.values())]
        found: Any = {"dtype": dtype, "number_rank": number_rank, "python": python}
        form = form._replace(**found, negative=negative, unfit=frozenset(unfit), labels=BARE)
        flat = Value(form, numbers=(*numbers, -1) if negative else tuple(numbers))
        return self._known.setdefault(key, flat) if key else flat

    def _container(self, value: Any, kind: str, depth: int) -> Value:
        if kind is LIST:
            if numbers := self._numbers(value, ARRAY, _MOST_NUMBERS_HELD):  # the common case
                return numbers
            kind = kinds.kind_of_sequence(value, min(depth, 1))
            if kind in (ARRAY, KEPT):
                read = self._list_without_fields(value, kind, depth)
                may_open = self._opens_lists and kind is KEPT
                return (may_open and self._opened(value, depth)) or read
        return self._with_fields(value, kind, depth)

    def _opened(self, items: list[Any], depth: int) -> Value | None:
        """Read a list that is kept per sample as a rule would, if it holds mappings or arrays."""
        if kinds.leaf_kinds(items, depth) <= NUMERIC:
            return _under_a_rule(self._with_fields(items, LIST, depth))
        listed, inside = 1, items
        while kernel.types(inside) == (list,):
            listed, inside = listed + 1, list(chain.from_iterable(inside))
        if kinds.item_kinds(inside) != {kinds.MAPPING}:
            return None
        keys = dict.fromkeys(chain.from_iterable(inside))
        lists = {key: _at_key(items, key) for key in keys}
        read = self._with_fields(lists, kinds.MAPPING, depth)
        form = read.form._replace(type_name="list", listed=listed)
        children = {key: _under_a_rule(child) for key, child in read.children.items()}
        return read._replace(form=form, children=children)

    def _with_fields(self, value: Any, kind: str, depth: int) -> Value:
        if depth >= MAX_DEPTH:
            raise TooDeep
        parts = split(value)
        children, field_count, list_bytes = {}, len(parts), 0
        for key, part in parts.items():
            _check_size(field_count, list_bytes)
            child = children[key] = self._read(part, depth + 1)
            field_count += child.field_count
            list_bytes += child.list_bytes
        _check_size(field_count, list_bytes)
        form, static = Form(kind, type(value).__name__), {}
        if kind is kinds.RECORD:
            cls, context = container_of(value)
            form = form._replace(record=RecordClass(cls, context))
            keys = () if handler_of(cls) else static_fields(value)
            static = {key: part for key, part in parts.items() if key in keys}
        read = Value(form, value, (), 0, (), children, static, field_count, list_bytes)
        return read if kind in (kinds.MAPPING, kinds.RECORD) else _as_sequence(read, depth)

    def _list_without_fields(self, items: list[Any], kind: str, depth: int) -> Value:
        """Read a list of numbers, or a list that is kept per sample unless a rule opens it."""
        list_bytes = _list_bytes(items, depth, {})
        _check_size(0, list_bytes)
        if kind is ARRAY:
            mixed = _unreadable(Form(ARRAY, type(items).__name__), "holds items of different rank")
            return self._numbers(items, ARRAY) or mixed
        copied(items, depth)  # as a batch would, which finds cycles
        form = Form(KEPT, type(items).__name__, holding=next(_non_numbers(items), None))
        return Value(form, items, (len(items),), list_bytes=list_bytes)


def _at_key(items: list[Any], key: Any) -> list[Any]:
    """Return lists of mappings with each mapping's value at a key in its place."""
    return [_at_key(item, key) if type(item) is list else item.get(key) for item in items]


def _under_a_rule(value: Value) -> Value:
    """Mark a list of arrays as one array, which is not to be batched by position."""
    return value._replace(form=value.form._replace(needs_a_rule=value.form.kind is LIST))


def _as_sequence(value: Value, depth: int) -> Value:
    """Describe a list or tuple also as the array that a rule may make of it."""
    items = value.children.values()
    form = value.form._replace(rank=1)
    shape: tuple[int, ...] = (len(items),)
    if form.kind is TUPLE and not (depth and kinds.leaf_kinds(value.source, depth) <= NUMBERS):
        return value._replace(form=form, shape=shape)
    forms, shapes = frozenset(item.form for item in items), {item.shape for item in items}
    form, ranks = form._replace(items=forms, may_be_array=True), {one.rank for one in forms}
    if len(ranks) == 1 and all(one.dtype or one.kind is EMPTY for one in forms):
        shape += tuple(map(max, zip(*shapes, strict=True)))
        number_ranks = [one.number_rank for one in forms if one.number_rank is not None]
        dtypes = {name for one in forms if one.dtype for name in one.dtype.split("+")}
        form = form._replace(
            dtype="+".join(sorted(dtypes)) or None,
            rank=len(shape),
            number_rank=max(number_ranks, default=None),
            python=all(one.python for one in forms),
            ragged_inside=len(shapes) > 1 or any(one.ragged_inside for one in forms),
        )
    elif form.kind is EMPTY:  # such as [[], [[]]]
        shape += tuple(map(max, zip_longest(*shapes, fillvalue=0)))
        form = form._replace(rank=len(shape), ragged_inside=bool(items))
    numbers = tuple(chain.from_iterable({item.form: item.numbers for item in items}.values()))
    elements = sum(item.elements for item in items)
    return value._replace(form=form, shape=shape, elements=elements, numbers=numbers)


def _needs_no_lightening(path: str, container: Any) -> bool:
    """Tell a list of plain values, and a class that may load or check what is put in it."""
    cls = type(container)
    return cls not in (list, tuple, dict) or (cls is list and all_immutable(container))


def _unreadable(form: Form, problem: str, message: str = "") -> Value:
    return Value(Form(form.kind, form.type_name, unreadable=problem), Unreadable(message))


def _check_size(field_count: int, list_bytes: int) -> None:
    if field_count > MAX_CONTAINERS:
        raise _TooManyFields
    if list_bytes > _MOST_LIST_BYTES:
        raise _ListsTooLarge


def _list_bytes(items: Any, depth: int, known: dict[int, int]) -> int:
    """Return about what it takes to read nested lists, looking at each distinct one once."""
    if depth >= MAX_DEPTH:
        raise TooDeep
    if id(items) not in known:
        inner = () if _SEQUENCES.isdisjoint(kinds.item_kinds(items)) else items
        lists = [one for one in inner if isinstance(one, list | tuple)]
        below = [_list_bytes(one, depth + 1, known) for one in lists]
        known[id(items)] = _BYTES_PER_LIST + _BYTES_PER_ITEM * len(items) + sum(below)
    return known[id(items)]


def _non_numbers(items: Any) -> Iterator[str]:
    """Name the items that keep a list from being one of numbers."""
    for item in () if kinds.item_kinds(items) <= NUMBERS else items:
        kind = kinds.kind_of(item)
        if kind in _SEQUENCES:
            yield from _non_numbers(item)
        elif kind not in NUMBERS:
            yield "None" if item is None else type(item).__name__


@lru_cache(maxsize=128)
def _about(dtype: DType) -> tuple[str, int | None, Any]:
    """Return a dtype's name, which for text is the same at any width, its rank and its zero."""
    name = {"U": "str", "S": "bytes"}.get(dtype.kind) or dtype_name(dtype)
    return name, KIND_RANK.get(number_kind(dtype)), zeros((), dtype)


@lru_cache(maxsize=128)
def _record_without_fields(record: RecordClass) -> Any:
    """Return a record of a class that stands for this one alone."""
    return type(record.cls.__name__, (tuple,), {"_fields": ()})()
