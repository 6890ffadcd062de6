"""Taking in polars, and all else that speaks Arrow's C interface, with its nulls and its digits."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.awkward import awkward_in_a_sample
from anybatch._columns.libraries import is_instance
from anybatch._errors import BatchError

_NOT_IN_ARROW = ("Object", "Int128", "UInt128")  # of polars' dtypes


def imported(value: Any, in_place: bool = False) -> Any:
    """Return such a value as an array of pyarrow or NumPy, and any other value as it is.

    Tables of pandas, polars and pyarrow stay too. Any other table becomes an array of structs.
    With `in_place`, pyarrow is preferred to polars' own conversion, which may copy all values.
    """
    if is_instance(value, "awkward", "Array"):
        return awkward_in_a_sample(value)
    if is_instance(value, "polars", "Series"):
        if in_place and str(value.dtype) not in _NOT_IN_ARROW and find_spec("pyarrow"):
            return _by_pyarrow(value)
        array = _by_polars(value)
        return _by_pyarrow(value) if array is None else array
    return _by_pyarrow(value) if _needs_the_interface(value) else value


def is_arrow(value: Any) -> bool:
    """Tell whether a value is an array of pyarrow, in one piece or in several."""
    return is_instance(value, "pyarrow", "Array", "ChunkedArray")


def is_arrow_struct(value: Any) -> bool:
    """Tell whether a value is an Arrow array of structs."""
    return is_arrow(value) and is_instance(value.type, "pyarrow", "StructType")


def is_polars_text(value: Any) -> bool:
    """Tell whether a value is a polars `Series` of strings."""
    return is_instance(value, "polars", "Series") and value.dtype == sys.modules["polars"].String


def _needs_the_interface(value: Any) -> bool:
    cls = type(value)
    if not (hasattr(cls, "__arrow_c_array__") or hasattr(cls, "__arrow_c_stream__")):
        return False
    # An array that NumPy can hold is read as one. Through Arrow, PIL's image would be flat, and
    # xarray's array a table with its coordinates.
    has_numpy_dtype = isinstance(getattr(value, "dtype", None), np.dtype)
    if hasattr(cls, "__array_interface__") or (hasattr(cls, "__array__") and has_numpy_dtype):
        return False
    return not (
        is_instance(value, "xarray", "DataArray")
        or is_instance(value, "pandas", "Series", "DataFrame")
        or is_instance(value, "polars", "DataFrame")
        or is_instance(value, "pyarrow", "Array", "ChunkedArray", "Table", "RecordBatch")
    )


def _by_polars(series: Any) -> NDArray[Any] | None:
    """Return polars' own conversion, which needs no pyarrow, or `None` if it may not be exact."""
    # Nothing here may run a query: polars' threads are gone in a forked worker, and it would hang.
    polars, cell = sys.modules["polars"], series.dtype
    if cell == polars.Object:  # Arrow would show the objects' addresses
        return np.asarray(series)
    while isinstance(cell, polars.Array):
        cell = cell.inner
    if series.null_count() or cell.is_nested():
        return None
    array = np.asarray(series)
    became_floats = cell.is_integer() and array.dtype.kind == "f"
    # `null_count` leaves out the nulls inside rows, which are now None, NaN or NaT.
    may_hide_nulls = array.ndim > 1 and (array.dtype == object or np.any(array != array))
    return None if became_floats or may_hide_nulls else array


def _by_pyarrow(value: Any) -> Any:
    try:
        arrow = import_module("pyarrow")
    except ImportError:
        raise BatchError(
            f"reading this {type(value).__name__} exactly needs the pyarrow package: "
            "pip install pyarrow"
        ) from None
    is_stream = not hasattr(type(value), "__arrow_c_array__")
    return arrow.chunked_array(value) if is_stream else arrow.array(value)
