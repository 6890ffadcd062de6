"""Bringing the columns of a table into the forms that `read` takes."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from anybatch._columns.arrow import (
    as_table,
    decoded,
    is_arrow,
    is_arrow_list,
    is_arrow_struct,
    read_arrow,
)
from anybatch._columns.foreign import table_columns, to_numpy
from anybatch._columns.interchange import imported, is_polars_text
from anybatch._columns.sparse import is_sparse, sparse_rows
from anybatch._errors import BatchError, ShapeError, fault, field_name
from anybatch._frameworks.lookup import owner_of
from anybatch._trees.containers import split
from anybatch._trees.kinds import ARRAY, NUMERIC, Rows, kind_of
from anybatch._trees.paths import MAX_DEPTH, TooDeep


class Table(dict[Any, Any]):
    """Columns by key. Each is a list of values, one array with a row per sample, or a `Table`."""


def read_table(data: Any) -> tuple[Table, int]:
    """Return the columns and their common length."""
    if not _is_mapping(data) and table_columns(data) is None:
        structs = imported(data)
        if not is_arrow_struct(structs):
            raise BatchError(f"columns takes a mapping or a table, not a {type(data).__name__}")
        data = as_table(structs)
    lengths: dict[int, str] = {}
    table = _read(data, (), lengths)
    if len(lengths) > 1:
        (few, short), (many, long) = min(lengths.items()), max(lengths.items())
        raise fault(ShapeError, short, f"has {few} rows, but {field_name(long)} has {many}")
    return table, next(iter(lengths), 0)


def rows_of(column: Any, count: int) -> list[Any]:
    """Return one value per sample."""
    if isinstance(column, Table):
        parts = {key: rows_of(part, count) for key, part in column.items()}
        return [{key: part[row] for key, part in parts.items()} for row in range(count)]
    if isinstance(column, list | np.ndarray):
        return list(column)
    return [column[row, ...] for row in range(count)]


def _read(data: Any, steps: tuple[Any, ...], lengths: dict[int, str]) -> Any:
    """Read a table or a column. `lengths` collects each length met, with a path that has it."""
    path = ".".join(map(str, steps))
    if len(steps) > MAX_DEPTH:
        raise TooDeep().error(path)
    columns = split(data) if _is_mapping(data) else table_columns(data)
    if columns is not None:
        return Table({key: _read(part, (*steps, key), lengths) for key, part in columns.items()})
    if isinstance(data, list | tuple):
        column: Any = list(data)
    elif not (kind_of(data) is ARRAY or is_sparse(data)) or getattr(data, "shape", None) == ():
        raise fault(BatchError, path, f"is a single {type(data).__name__}, not a column")
    else:
        try:
            column = _from_array(data)
        except Exception as error:
            raise fault(BatchError, path, f"can't be batched: {error}") from error
    lengths.setdefault(len(column) if isinstance(column, list) else column.shape[0], path)
    return column


def _is_mapping(data: Any) -> bool:
    return isinstance(data, Mapping) and not is_sparse(data)


def _from_array(data: Any) -> Any:
    if is_sparse(data):
        return sparse_rows(data)
    if owner := owner_of(data):
        owner.on_host(data)  # refuses what is no block of memory
        return data
    if hasattr(getattr(data, "dtype", None), "pyarrow_dtype"):
        data = sys.modules["pyarrow"].array(data)
    if is_polars_text(data):
        return data.to_list()
    data = imported(data)
    return _from_arrow(data) if is_arrow(data) else _from_numpy(to_numpy(data))


def _from_numpy(array: Any) -> Any:
    if isinstance(array, np.ma.MaskedArray) and array.ndim == 1:
        holes = np.ma.getmaskarray(array)
        return [None if hole else item for item, hole in zip(array.data, holes, strict=True)]
    if isinstance(array, Rows) or array.dtype.kind == "O":
        return [_unpack(item, 0) for item in array]
    text = array.ndim == 1 and array.dtype.kind in "SUT"
    return list(array) if text or isinstance(array, np.ma.MaskedArray) else array


def _from_arrow(array: Any) -> Any:
    types, array = sys.modules["pyarrow"].types, decoded(array)
    if array.null_count:
        rest = iter(_from_arrow(array.drop_null()))
        return [None if hole else next(rest) for hole in np.asarray(array.is_null())]
    if types.is_struct(array.type):
        parts = zip([field.name for field in array.type], array.flatten(), strict=True)
        return rows_of(Table({name: _from_arrow(part) for name, part in parts}), len(array))
    innermost = array.type
    while is_arrow_list(innermost) or types.is_dictionary(innermost):
        innermost = innermost.value_type
    if types.is_primitive(innermost) or hasattr(innermost, "extension_name"):
        return _from_numpy(read_arrow(array))
    return array.to_pylist()


def _unpack(item: Any, depth: int) -> Any:
    """Turn the object arrays in which tables hand over nested lists back into lists."""
    if depth > MAX_DEPTH:
        return item  # `read` reports it
    if type(item) is dict:
        return {key: _unpack(value, depth + 1) for key, value in item.items()}
    if not (isinstance(item, np.ndarray) and item.dtype.kind == "O" and item.ndim):
        return item
    items = [_unpack(value, depth + 1) for value in item]
    return Rows(items) if items and all(kind_of(value) in NUMERIC for value in items) else items
