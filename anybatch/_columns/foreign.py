"""Reading arrays that belong to no framework, where `np.asarray` alone would lose something."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.casts import assign, first_changed
from anybatch._dtypes.join import join
from anybatch._errors import BatchError, DTypeError
from anybatch._trees.kinds import Rows


def to_numpy(value: Any) -> NDArray[Any] | Rows:
    """Read a value once. The result is a masked array if, and only if, it has missing cells."""
    array: Any
    if (columns := table_columns(value)) is not None:
        array = _side_by_side(list(map(to_numpy, columns.values())), len(value))
    elif is_instance(value, "pyarrow", "Array", "ChunkedArray"):
        array = read_arrow(value)
    elif is_instance(value, "pandas", "Series", "Index"):
        array = _read_pandas(value)
    elif is_instance(value, "pandas.api.extensions", "ExtensionArray"):
        array = _read_pandas(sys.modules["pandas"].Series(value))
    elif hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = np.asanyarray(value)
    elif hasattr(value, "__dlpack__"):
        array = np.from_dlpack(value)
    else:
        array = memoryview(value)
    if isinstance(array, np.ma.MaskedArray) and array.dtype.names:
        if any(np.ma.getmaskarray(array).tobytes()):
            raise ValueError("it has masked fields, which no mask of the batch can show")
    elif isinstance(array, Rows) or np.ma.is_masked(array):
        return array
    return np.asarray(array)


def is_instance(value: Any, module: str, *names: str) -> bool:
    """Tell whether a value is of one of a module's classes, without importing the module."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def table_columns(value: Any) -> dict[Any, Any] | None:
    """Return the columns of a pandas or Arrow table, and `None` for anything else."""
    if is_instance(value, "pandas", "DataFrame"):
        columns = dict(value.items())
    elif is_instance(value, "pyarrow", "Table", "RecordBatch"):
        columns = dict(zip(value.column_names, value.columns, strict=True))
    else:
        return None
    if len(columns) != len(value.columns):
        names = list(getattr(value, "column_names", value.columns))
        raise BatchError(f"the table has several columns named {max(names, key=names.count)!r}")
    return columns


def is_arrow_list(kind: Any) -> bool:
    """Tell whether an Arrow type is one of lists. Arrow counts maps among them."""
    lists = is_instance(kind, "pyarrow", "ListType", "LargeListType", "FixedSizeListType")
    return lists and not is_instance(kind, "pyarrow", "MapType")


def read_arrow(array: Any) -> NDArray[Any] | Rows:
    """Read an Arrow array, masking its nulls. Lists of unequal length become `Rows`."""
    arrow = sys.modules["pyarrow"]
    if isinstance(array, arrow.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if arrow.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.null_count:
        return _with_holes(read_arrow(array.drop_null()), np.asarray(array.is_null()))
    if is_arrow_list(array.type):
        items, lengths = read_arrow(array.flatten()), np.asarray(array.value_lengths())
        if isinstance(items, np.ndarray) and len(set(lengths.tolist())) == 1:
            return items.reshape(len(array), lengths[0], *items.shape[1:])
        ends = lengths.cumsum().tolist()
        rows = [items[end - length : end] for end, length in zip(ends, lengths, strict=True)]
        return Rows(Rows(row) if isinstance(row, list) else row for row in rows)
    if hasattr(array, "to_numpy_ndarray"):  # a tensor type
        return np.asarray(array.to_numpy_ndarray())
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _read_pandas(series: Any) -> NDArray[Any] | Rows:
    if isinstance(series.dtype, np.dtype):
        return np.asarray(series)
    if hasattr(series.dtype, "pyarrow_dtype"):
        return read_arrow(sys.modules["pyarrow"].array(series.array))
    # With a null in it, a column of integers would come out as floats.
    missing = np.asarray(series.isna())
    return _with_holes(np.asarray(series[~missing]), missing)


def _with_holes(values: NDArray[Any] | Rows, missing: NDArray[np.bool_]) -> NDArray[Any] | Rows:
    if not missing.any():
        return values
    if isinstance(values, Rows):
        rest = iter(values)
        return Rows(None if hole else next(rest) for hole in missing)
    array: NDArray[Any] = np.ma.masked_all((len(missing), *values.shape[1:]), values.dtype)
    array[~missing] = values
    return array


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
