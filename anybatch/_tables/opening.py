"""Finding the columns of whatever a `Table` is made of, without reading them."""

import sys
from collections.abc import Mapping, Sequence
from copy import copy
from importlib import import_module
from typing import Any

import numpy as np

from anybatch._columns.awkward import awkward_as_arrow
from anybatch._columns.foreign import table_columns, to_numpy, unpacked
from anybatch._columns.interchange import imported, is_arrow, is_arrow_struct, is_polars_text
from anybatch._columns.libraries import is_instance
from anybatch._columns.sparse import is_sparse, sparse_rows
from anybatch._errors import BatchError, ShapeError, fault, field_name
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel.sources import Sizes
from anybatch._storage.arrays import Arrays, FrameworkArray, rows_of
from anybatch._storage.arrow import arrow_store
from anybatch._storage.store import Fetched, Fields, Indirect, Nullable, Objects, Store, mapped
from anybatch._trees.containers import DICT, container_of, rebuild, split
from anybatch._trees.kinds import ARRAY, kind_of
from anybatch._trees.paths import MAX_DEPTH, TooDeep, child_path

# The arrays of these libraries may lie in a file, and can be indexed by sorted rows.
_READ_ON_DEMAND = ("h5py", "zarr", "xarray", "dask")


def opened(source: Any) -> tuple[Any, Store, int]:
    """Return a source to open again, its column of samples, and their number.

    The first has containers of its own, so that a worker gets the columns that were opened here.
    """
    if is_instance(source, "datasets", "Dataset"):
        return copy(source), _dataset(source), len(source)
    if is_instance(source, "torch.utils.data", "TensorDataset"):
        check_plain(source, sys.modules["torch.utils.data"].TensorDataset)
        source = tuple(source.tensors)
    if not isinstance(source, tuple) and _columns_in(source) is None:
        given, source = source, imported(awkward_as_arrow(source))  # a stream is read only once
        if not is_arrow_struct(source):
            raise BatchError(
                f"a Table takes a mapping or tuple of columns, or a table in memory, not this "
                f"{type(given).__name__}. For one column, write Table((column,)). "
                "For samples, call Table.from_samples"
            )
        return source, arrow_store(source), len(source)
    lengths: dict[int, str] = {}
    source, store = _opened(source, "", 0, lengths)
    if len(lengths) > 1:
        (few, short), (many, long) = min(lengths.items()), max(lengths.items())
        raise fault(ShapeError, short, f"has {few} rows, but {field_name(long)} has {many}")
    return source, store, next(iter(lengths), 0)


def check_plain(dataset: Any, base: Any) -> None:
    """Refuse a subclass whose samples may be something else than the rows of its columns."""
    if type(dataset).__getitem__ is not base.__getitem__:
        problem = f"a Table would skip the __getitem__ of {type(dataset).__name__}"
        raise BatchError(f"{problem}. Give the loader that dataset itself")


def _dataset(dataset: Any) -> Store:
    check_plain(dataset, sys.modules["datasets"].Dataset)
    columns, order = import_module("anybatch_adapters.datasets").columns_of(dataset)
    store = opened(columns)[1]
    if order is None:
        return store
    shown: Any = arrow_store(order)
    return Indirect(store, lambda places: shown.taken(places).astype(np.int64))


def _is_an_array(data: Any) -> bool:
    return (kind_of(data) is ARRAY or is_sparse(data)) and getattr(data, "shape", None) != ()


def _columns_in(data: Any) -> dict[Any, Any] | None:
    """Return the columns of a container or a table, and `None` for what may be a column itself."""
    if isinstance(data, tuple):
        has_rows = (isinstance(one, Mapping | list | tuple) or _is_an_array(one) for one in data)
        return split(data) if data and all(has_rows) else None
    is_mapping = isinstance(data, Mapping) and not is_sparse(data)
    return split(data) if is_mapping else table_columns(data)


def _opened(data: Any, path: str, depth: int, lengths: dict[int, str]) -> tuple[Any, Store]:
    """Open a container or a column. `lengths` collects each length met, with a path that has it."""
    if depth > MAX_DEPTH:
        raise TooDeep().error(path)
    if is_arrow(data):  # first, since a loader such as Ray's makes a table for each batch
        lengths.setdefault(len(data), path)
        return data, arrow_store(data, path)
    columns = split(data) if isinstance(data, tuple) and not depth else _columns_in(data)
    if columns is None:
        return data, _column(data, path, lengths)
    container, sources, stores = container_of(data) if isinstance(data, tuple) else DICT, {}, {}
    for key, column in columns.items():
        sources[key], stores[key] = _opened(column, child_path(path, key), depth + 1, lengths)
    return rebuild(container, sources), Fields(container, stores)


def _column(data: Any, path: str, lengths: dict[int, str]) -> Store:
    if isinstance(data, list | tuple) or not _is_an_array(data):
        if not isinstance(data, Sequence) or isinstance(data, str | bytes):
            raise fault(BatchError, path, f"is a single {type(data).__name__}, not a column")
        lengths.setdefault(len(data), path)
        return Objects(data)
    try:
        store, length = _array(data, path)
    except Exception as error:
        if isinstance(error, BatchError) and error.path:
            raise
        raise fault(BatchError, path, f"can't be batched: {error}") from error
    lengths.setdefault(length, path)
    return store


def _array(data: Any, path: str) -> tuple[Store, int]:
    if is_sparse(data):
        return Objects(sparse_rows(data)), data.shape[0]
    if owner := owner_of(data):
        owner.on_host(data)  # refuses what is no block of memory
        return FrameworkArray(data, owner), data.shape[0]
    if is_polars_text(data):
        return Objects(data), len(data)
    if type(data).__module__.partition(".")[0] in _READ_ON_DEMAND:
        return _on_demand(data, path), data.shape[0]
    if is_instance(getattr(data, "dtype", None), "pandas.api.extensions", "ExtensionDtype"):
        values = getattr(data, "array", data)
        if getattr(data.dtype, "storage", None) != "pyarrow":
            return Fetched(lambda rows: _numpy(to_numpy(values[rows]))), len(values)
        data = sys.modules["pyarrow"].array(values)
    data = imported(awkward_as_arrow(data), in_place=True)
    if is_arrow(data):
        return arrow_store(data, path), len(data)
    is_masked = isinstance(data, np.ma.MaskedArray) and not data.dtype.names
    array = data if is_masked else to_numpy(data)  # which would read the whole mask
    return _numpy(array), len(array)


def _on_demand(data: Any, path: str) -> Store:
    def fetch(rows: Sizes) -> Store:
        distinct, places = np.unique(rows, return_inverse=True)
        try:
            return Indirect(_numpy(to_numpy(data[distinct])), places.astype(np.int64).take)
        except Exception as error:
            raise fault(BatchError, path, f"can't be read: {error}") from error

    return Fetched(fetch, row_shape=tuple(data.shape[1:]) or None)


def _numpy(array: Any) -> Store:
    if isinstance(array, np.ma.MaskedArray):
        if array.ndim > 1:
            return Fetched(lambda rows: rows_of(array[rows]), row_shape=array.shape[1:])
        return Nullable(_numpy(array.data), lambda rows: ~np.ma.getmaskarray(array[rows]))
    if array.dtype.kind == "O":
        return mapped(Objects(array), unpacked)
    return Objects(array) if array.ndim == 1 and array.dtype.kind in "SUT" else Arrays.of(array)
