"""Reading pyarrow's arrays, whose nulls would turn integers into floats on the way to NumPy."""

import sys
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.libraries import is_instance
from anybatch._trees.kinds import Rows

_LISTS = ("ListType", "LargeListType", "FixedSizeListType", "ListViewType", "LargeListViewType")


def is_arrow(value: Any) -> bool:
    """Tell whether a value is an array of pyarrow, in one piece or in several."""
    return is_instance(value, "pyarrow", "Array", "ChunkedArray")


def is_arrow_list(kind: Any) -> bool:
    """Tell whether an Arrow type is one of lists. Arrow counts maps among them."""
    return is_instance(kind, "pyarrow", *_LISTS) and not is_instance(kind, "pyarrow", "MapType")


def is_arrow_struct(value: Any) -> bool:
    """Tell whether a value is an Arrow array of structs."""
    return is_arrow(value) and is_instance(value.type, "pyarrow", "StructType")


def as_table(structs: Any) -> Any:
    """Return an array of structs as a table. A null struct becomes a row of nulls."""
    names = [field.name for field in structs.type]
    return sys.modules["pyarrow"].Table.from_arrays(structs.flatten(), names)


def read_arrow(array: Any) -> NDArray[Any] | Rows:
    """Read an Arrow array, masking its nulls. Lists of unequal length become `Rows`."""
    array = decoded(array)
    if array.type == sys.modules["pyarrow"].null():  # it has no dtype, and bool joins every number
        return with_holes(np.empty(0, bool), np.ones(len(array), bool))
    if array.null_count:
        return with_holes(read_arrow(array.drop_null()), np.asarray(array.is_null()))
    if is_arrow_list(array.type):
        items, lengths = read_arrow(array.flatten()), np.asarray(array.value_lengths())
        if isinstance(items, np.ndarray) and len(set(lengths.tolist())) == 1:
            return items.reshape(len(array), lengths[0], *items.shape[1:])
        ends = lengths.cumsum().tolist()
        rows = [items[end - length : end] for end, length in zip(ends, lengths, strict=True)]
        return Rows(Rows(row) if isinstance(row, list) else row for row in rows)
    if hasattr(array, "to_numpy_ndarray"):  # a tensor type, whose cells may be null too
        tensors = np.asarray(array.to_numpy_ndarray())
        cells = array.storage.flatten()
        if cells.null_count:
            raise ValueError("it has nulls inside its tensors")
        return tensors
    if array.type.num_fields:  # structs and maps, whose integers `to_numpy` may turn into floats
        return np.fromiter(array.to_pylist(), object, len(array))
    return np.asarray(array.to_numpy(zero_copy_only=False))


def decoded(array: Any) -> Any:
    """Return an Arrow array in one piece, in a layout that shows its nulls and can drop them."""
    arrow = sys.modules["pyarrow"]
    if isinstance(array, arrow.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if arrow.types.is_run_end_encoded(array.type):
        array = import_module("pyarrow.compute").run_end_decode(array)
    plain = _without_views(array.type)
    if plain != array.type:
        array = array.cast(plain)
    return array.dictionary_decode() if arrow.types.is_dictionary(plain) else array


def with_holes(values: NDArray[Any] | Rows, missing: NDArray[np.bool_]) -> NDArray[Any] | Rows:
    """Spread values over the places that are not `missing`, and mask the others."""
    if not missing.any():
        return values
    if isinstance(values, Rows):
        rest = iter(values)
        return Rows(None if hole else next(rest) for hole in missing)
    array: NDArray[Any] = np.ma.masked_all((len(missing), *values.shape[1:]), values.dtype)
    array[~missing] = values
    return array


def _without_views(kind: Any) -> Any:
    """Return a type with plain text in place of the views that polars uses.

    pyarrow can neither filter those nor take from them.
    """
    arrow = sys.modules["pyarrow"]
    if not kind.num_fields:
        if arrow.types.is_dictionary(kind):
            return arrow.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
        plain = {"string_view": arrow.large_string, "binary_view": arrow.large_binary}
        return plain[str(kind)]() if str(kind) in plain else kind
    if arrow.types.is_struct(kind):
        return arrow.struct([field.with_type(_without_views(field.type)) for field in kind])
    if is_arrow_list(kind) and (items := _without_views(kind.value_type)) != kind.value_type:
        return arrow.large_list(items)
    return kind
