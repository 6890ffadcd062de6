"""Reading arrays that belong to no framework, where `np.asarray` alone would lose something."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.interchange import imported, is_arrow, is_arrow_struct, is_polars_text
from anybatch._columns.labels import Entries, Labels, are_names, has_magnitude, unit_of
from anybatch._columns.libraries import is_instance
from anybatch._dtypes.casts import assign, first_changed
from anybatch._dtypes.join import join
from anybatch._errors import BatchError, DTypeError
from anybatch._storage.arrow import read_arrow
from anybatch._trees.kinds import NUMERIC, Rows, kind_of
from anybatch._trees.paths import MAX_DEPTH


def read_foreign(value: Any) -> tuple[NDArray[Any] | Rows, Labels]:
    """Read a value once, and return its numbers and its labels.

    The numbers are a masked array if, and only if, the value has missing cells.
    """
    dims = getattr(value, "dims", None)
    axes = dims if isinstance(dims, tuple) else ()
    entries = tuple(Entries(axis, one) for axis, one in _indexes(value).items() if are_names(one))
    unit = unit_of(value)
    if is_instance(value, "xarray", "DataArray", "Variable"):
        value = value.data
        unit = unit_of(value) or unit  # the data may be a quantity
    if has_magnitude(value):
        value = np.asanyarray(value.magnitude)

    taken_in = imported(value)
    if taken_in is not value and is_arrow_struct(taken_in):  # how the C interface shows a table
        taken_in = _as_table(taken_in)
    columns = table_columns(taken_in)
    if columns is None:
        array = _read_array(taken_in)
    else:
        array = _side_by_side([to_numpy(one) for one in columns.values()], len(taken_in))
    if is_polars_text(value):
        array = np.asanyarray(array).astype(str, copy=False)  # one dtype, with nulls or without
    return _masked_if_needed(array), Labels(axes, tuple(columns or ()), unit, entries)


def to_numpy(value: Any) -> NDArray[Any] | Rows:
    """Return the numbers that `read_foreign` reads."""
    return read_foreign(value)[0]


def table_columns(value: Any) -> dict[Any, Any] | None:
    """Return the columns of a pandas, polars or pyarrow table, and `None` for anything else."""
    if is_instance(value, "pandas", "DataFrame"):
        named = list(value.items())
    elif is_instance(value, "polars", "DataFrame"):
        named = [(series.name, series) for series in value.get_columns()]
    elif is_instance(value, "pyarrow", "Table", "RecordBatch"):
        named = list(zip(value.column_names, value.columns, strict=True))
    else:
        return None
    columns = dict(named)
    if len(columns) != len(named):
        names = [name for name, _ in named]
        raise BatchError(f"the table has several columns named {max(names, key=names.count)!r}")
    return columns


def unpacked(item: Any, depth: int = 0) -> Any:
    """Turn the object arrays in which tables hand over nested lists back into lists."""
    if depth > MAX_DEPTH:
        return item  # the reader reports it
    if type(item) is dict:
        return {key: unpacked(value, depth + 1) for key, value in item.items()}
    if not (isinstance(item, np.ndarray) and item.dtype.kind == "O" and item.ndim):
        return item
    items = [unpacked(value, depth + 1) for value in item]
    return Rows(items) if items and all(kind_of(value) in NUMERIC for value in items) else items


def _indexes(value: Any) -> dict[int, Any]:
    """Return the pandas `Index` of each axis that may have names, counted from the end."""
    if is_instance(value, "pandas", "Series", "DataFrame"):
        return {-value.ndim: value.index}
    if not is_instance(value, "xarray", "DataArray"):
        return {}
    coordinates = enumerate(map(value.coords.variables.get, value.dims), -value.ndim)
    return {
        axis: one.to_index()
        for axis, one in coordinates
        if one is not None and one.ndim == 1 and one.dtype.kind in "OUT"
    }


def _read_array(value: Any) -> Any:
    if is_arrow(value):
        return read_arrow(value)
    if is_instance(value, "pandas", "Series", "Index"):
        return np.asarray(value) if isinstance(value.dtype, np.dtype) else _read_pandas(value.array)
    if is_instance(value, "pandas.api.extensions", "ExtensionArray"):
        return _read_pandas(value)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return np.asanyarray(value)
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    return memoryview(value)


def _read_pandas(values: Any) -> NDArray[Any] | Rows:
    """Read an extension array."""
    if hasattr(values.dtype, "pyarrow_dtype"):
        return read_arrow(sys.modules["pyarrow"].array(values))
    # With a null in it, a column of integers would come out as floats.
    missing = np.asarray(values.isna())
    present = np.asarray(values[~missing])
    array = np.zeros(len(values), present.dtype)
    array[~missing] = present
    return np.ma.array(array, mask=missing)


def _as_table(structs: Any) -> Any:
    """Return an Arrow array of structs as a table. A null struct becomes a row of nulls."""
    names = [field.name for field in structs.type]
    return sys.modules["pyarrow"].Table.from_arrays(structs.flatten(), names)


def _masked_if_needed(array: Any) -> NDArray[Any] | Rows:
    """Return a masked array only if it has missing cells, and else a plain one."""
    if isinstance(array, np.ma.MaskedArray) and array.dtype.names:
        if any(np.ma.getmaskarray(array).tobytes()):
            raise ValueError("it has masked fields, which no mask of the batch can show")
    elif isinstance(array, Rows) or np.ma.is_masked(array):
        return array
    return np.asarray(array)


def _side_by_side(columns: list[Any], length: int) -> NDArray[Any]:
    if not columns:
        return np.empty((length, 0))
    flat = all(isinstance(column, np.ndarray) and column.ndim == 1 for column in columns)
    dtype = join(tuple(column.dtype for column in columns)) if flat else None
    if dtype is None or any(first_changed(np.ma.compressed(c), dtype, False) for c in columns):
        raise DTypeError("no one dtype holds all its columns")
    table = np.empty((length, len(columns)), dtype)
    for position, column in enumerate(columns):
        assign(table[:, position], np.asarray(column))
    return np.ma.array(table, mask=np.stack(list(map(np.ma.getmaskarray, columns)), axis=1))
