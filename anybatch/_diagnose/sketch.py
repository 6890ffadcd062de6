"""Reducing a sample to what a `Batcher` can tell apart, without its data."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from anybatch._columns.columns import Column, Holders, Nest, arrays_in
from anybatch._columns.field import read_field, read_lists
from anybatch._diagnose.casts import unfit_dtypes
from anybatch._diagnose.stand_ins import NamedAxes, Unreadable, array_stand_in, record_stand_in
from anybatch._diagnose.variant import Variant
from anybatch._dtypes.join import KIND_RANK
from anybatch._dtypes.names import DType, dtype_name, number_kind
from anybatch._errors import BatchError
from anybatch._frameworks.lookup import to_host
from anybatch._kernel.python import Shape
from anybatch._options.sites import Sites
from anybatch._trees.containers import split
from anybatch._trees.kept import copied
from anybatch._trees.kinds import (
    ABSENT,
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
    kind_of,
    kind_of_sequence,
    leaf_kinds,
)
from anybatch._trees.paths import MAX_DEPTH, TooDeep

_FIELD_WITHOUT_A_RULE = Sites({}, {}, pad=False).at("field")
_ONE_SAMPLE = Holders([0])


class Sketch(NamedTuple):
    """One value of a sample, without its data.

    Attributes:
        stand_in: A light value that a `Batcher` treats as it would the real one.
        shape: Its shape, or its outer bounds if it is ragged inside.
        element_count: The number of elements that it really has.
        children: The sketches of what a container holds, by key.
    """

    variant: Variant
    stand_in: Any
    shape: Shape = ()
    element_count: int = 0
    children: Mapping[Any, "Sketch"] = MappingProxyType({})


ABSENT_SKETCH = Sketch(Variant(GAP, "absent"), ABSENT)


def sketch(value: Any, depth: int = 0) -> Sketch:
    """Sketch a value that lies `depth` steps below the whole sample, and all in it.

    Raises:
        TooDeep: No option could batch it.
    """
    kind = kind_of(value)
    if kind is LIST:
        kind = kind_of_sequence(value, min(depth, 1))  # only the whole sample is read otherwise
    if kind is NONE:
        return Sketch(Variant(kind, "None"), None)
    variant = Variant(kind, type(value).__name__)
    if kind is KEPT:
        return _sketch_kept(value, variant, depth)
    if kind in NUMERIC:
        return _sketch_array(value, variant)
    if depth >= MAX_DEPTH:
        raise TooDeep
    children = {key: sketch(child, depth + 1) for key, child in split(value).items()}
    if kind is MAPPING:
        return Sketch(variant, {}, children=children)
    if kind is RECORD:
        cls: type = type(value)
        return Sketch(variant._replace(record=cls), record_stand_in(cls), children=children)
    return _sketch_sequence(value, variant, children, depth)


def _sketch_kept(value: Any, variant: Variant, depth: int) -> Sketch:
    copied(value, depth)  # as a batch would, which finds cycles
    if isinstance(value, list):
        variant = variant._replace(non_number=next(_non_numbers(value), None))
    return Sketch(variant, stand_in="")


def _non_numbers(items: Any) -> Iterator[str]:
    """Name the items that keep a list from being one of numbers."""
    for item in items:
        kind = kind_of(item)
        if kind in (LIST, TUPLE):
            yield from _non_numbers(item)
        elif kind is NONE:
            yield "None"
        elif kind not in NUMBERS:
            yield type(item).__name__


def _sketch_sequence(
    value: Any, variant: Variant, children: dict[Any, Sketch], depth: int
) -> Sketch:
    """Sketch a list or tuple both as a container, and as the array that a rule may make of it."""
    items = list(children.values())
    is_list = isinstance(value, list)
    stand_ins = [item.stand_in for item in items]
    shape: Shape = (len(items),)
    variant = variant._replace(rank=1)
    if is_list or (depth > 0 and leaf_kinds(value, depth) <= NUMBERS):
        item_variants = frozenset(item.variant for item in items)
        variant = variant._replace(items=item_variants)
        if _are_arrays_of_one_rank(item_variants):
            item_shapes = {item.shape for item in items}
            shape += tuple(map(max, zip(*item_shapes, strict=True)))
            dtypes = sorted({item.dtype for item in item_variants if item.dtype})
            number_ranks = [i.number_rank for i in item_variants if i.number_rank is not None]
            variant = variant._replace(
                dtype="+".join(dtypes) or None,
                rank=len(shape),
                number_rank=max(number_ranks, default=None),
                python=all(item.python for item in item_variants),
                ragged_inside=len(item_shapes) > 1,
            )
    element_count = sum(item.element_count for item in items)
    stand_in = stand_ins if is_list else tuple(stand_ins)
    return Sketch(variant, stand_in, shape, element_count, children)


def _are_arrays_of_one_rank(variants: frozenset[Variant]) -> bool:
    all_arrays = all(variant.kind in NUMERIC or variant.kind is EMPTY for variant in variants)
    ranks = {variant.rank for variant in variants}
    return all_arrays and len(ranks) == 1 and None not in ranks


def _sketch_array(value: Any, variant: Variant) -> Sketch:
    """Sketch a number, an array or a list of numbers."""
    try:
        column = _read(value)
    except BatchError as error:
        reason = " ".join(str(error.__cause__ or error.problem).split())
        return Sketch(variant._replace(unreadable=True), Unreadable(reason))
    python = variant.kind is NUMBER or isinstance(value, list)
    source = column.source(0)
    arrays = list(arrays_in(source))
    on_host = [] if column.resident else [np.asarray(to_host(array)) for array in arrays]
    dims = getattr(value, "dims", None)
    variant = variant._replace(
        dtype=dtype_label(column.dtype),
        rank=column.rank,
        number_rank=KIND_RANK.get(number_kind(column.dtype)),
        python=python,
        ragged_inside=type(source) is Nest and source.ragged,
        framework=next(iter(column.frameworks), None),
        source_dtypes=frozenset(map(dtype_label, column.dtypes)),
        unfit_dtypes=frozenset().union(*map(unfit_dtypes, on_host)),
        negative=python and any(map(_has_negative_int, on_host)),
        masked=bool(column.masked),
        axis_names=dims if isinstance(dims, tuple) else None,
    )
    # Python's numbers stand for themselves, since their values decide the dtype.
    stand_in = value if python else array_stand_in(source, with_values=bool(variant.unfit_dtypes))
    if variant.axis_names is not None:
        stand_in = NamedAxes(stand_in, variant.axis_names)
    element_count = sum(math.prod(array.shape) for array in arrays)
    return Sketch(variant, stand_in, column.largest, element_count)


def _read(value: Any) -> Column:
    """Read a value as a `Batcher` would, were it alone in its field."""
    if type(value) is list and (column := read_lists(_FIELD_WITHOUT_A_RULE, _ONE_SAMPLE, [value])):
        return column
    return read_field(_FIELD_WITHOUT_A_RULE, _ONE_SAMPLE, [value], (type(value),))


def _has_negative_int(array: Any) -> bool:
    return array.dtype.kind == "i" and bool(array.min(initial=0) < 0)


@lru_cache(maxsize=128)
def dtype_label(dtype: DType) -> str:
    """Return the name of a dtype, which for text is the same at any width."""
    return {"U": "str", "S": "bytes"}.get(dtype.kind) or dtype_name(dtype)
