"""Sketching a number, an array or a list of numbers."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column, Holders, Nest, arrays_in
from anybatch._columns.field import read_field, read_lists
from anybatch._columns.labels import BARE, Labels
from anybatch._columns.sources import Reading, Refusal
from anybatch._columns.sparse import Sparse
from anybatch._diagnose.casts import unfit_dtypes
from anybatch._diagnose.stand_ins import Unreadable, array_stand_in, as_rows
from anybatch._diagnose.variant import Sketch, Variant
from anybatch._dtypes.join import KIND_RANK
from anybatch._dtypes.names import DType, dtype_name, number_kind
from anybatch._errors import BatchError
from anybatch._frameworks.lookup import owner_of, to_host
from anybatch._options.rules import Stack
from anybatch._options.sites import Sites
from anybatch._trees.kinds import ARRAY, NUMBER

_FIELD_WITHOUT_A_RULE = Sites({}, {}, pad=False).at("field")
_FIELD_WITH_A_RULE = Sites({"field": Stack()}, {}, pad=False).at("field")
_ONE_SAMPLE = Holders([0])
_MOST_NUMBERS_HELD = 1 << 16  # of one list, as Python's numbers


def sketch_array(value: Any, variant: Variant) -> Sketch:
    """Sketch a numeric value, given a variant that so far says only what its class shows."""
    try:
        column, labels = _read(value, variant)
    except (BatchError, Refusal) as error:
        reason = " ".join(str(error.__cause__ or error.problem).split())
        return Sketch(variant._replace(unreadable=True), Unreadable(reason))
    python = variant.kind is NUMBER or isinstance(value, list)
    source = column.source(0)
    arrays = list(arrays_in(source))
    on_host = [] if column.resident else list(map(_numbers_in, arrays))
    if 0 in column.largest:
        labels -= {BARE}  # what is empty needs no unit
    variant = variant._replace(
        dtype=_dtype_label(column.dtype),
        rank=column.rank,
        number_rank=KIND_RANK.get(number_kind(column.dtype)),
        python=python,
        ragged_inside=type(source) is Nest and source.ragged,
        framework=next(iter(column.frameworks), None),
        source_dtypes=frozenset(map(_dtype_label, column.dtypes)),
        unfit_dtypes=frozenset().union(*map(unfit_dtypes, on_host)),
        negative=python and any(map(_has_negative_int, on_host)),
        masked=bool(column.masked),
        labels=labels,
        empty_array=column.largest == (0,),
        requires_grad=column.resident and getattr(value, "requires_grad", False) is True,
    )
    element_count = sum(math.prod(array.shape) for array in arrays)
    if python and element_count <= _MOST_NUMBERS_HELD:
        stand_in = value  # the values of Python's numbers decide the dtype
    else:
        stand_in = array_stand_in(source, with_values=bool(variant.unfit_dtypes))
    return Sketch(variant, stand_in, column.largest, element_count)


def _read(value: Any, variant: Variant) -> tuple[Column, frozenset[Labels]]:
    """Read a value once, as a `Batcher` would were it alone in its field, with its labels."""
    site = _FIELD_WITH_A_RULE if variant.sparse else _FIELD_WITHOUT_A_RULE
    labels = frozenset({BARE})
    if variant.kind is ARRAY and not variant.sparse and _may_have_labels(value):
        reading = Reading(value)
        value, labels = as_rows(reading.source), frozenset(reading.labels)
    if type(value) is list and (column := read_lists(site, _ONE_SAMPLE, [value])):
        return column, labels
    return read_field(site, _ONE_SAMPLE, [value], (type(value),)), labels


def _may_have_labels(array: Any) -> bool:
    return not (type(array) is np.ndarray or isinstance(array, list) or owner_of(array))


def _numbers_in(array: Any) -> NDArray[Any]:
    return array.entries if type(array) is Sparse else np.asarray(to_host(array))


def _has_negative_int(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "i" and bool(array.min(initial=0) < 0)


@lru_cache(maxsize=128)
def _dtype_label(dtype: DType) -> str:
    """Return the name of a dtype, which for text is the same at any width."""
    return {"U": "str", "S": "bytes"}.get(dtype.kind) or dtype_name(dtype)
