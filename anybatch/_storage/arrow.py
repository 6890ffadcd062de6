"""Viewing Arrow's offsets, values and validity as they lie, whatever the chunks and slices.

pyarrow's own conversions won't do: they turn integers with nulls into floats, and some are wrong.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._errors import BatchError, fault, field_name
from anybatch._kernel import kernel
from anybatch._kernel.sources import Chunks, Sizes
from anybatch._storage.arrays import Arrays, rows_of
from anybatch._storage.lists import Lists, Offsets, as_one_value, damaged, expanded
from anybatch._storage.store import Fetched, Fields, Indirect, Nullable, Objects, Store, mapped
from anybatch._trees.containers import DICT
from anybatch._trees.kinds import Rows
from anybatch._trees.paths import child_path

_TENSOR, _RAGGED_TENSOR = "arrow.fixed_shape_tensor", "arrow.variable_shape_tensor"


def arrow_store(array: Any, path: str = "") -> Store:
    """Return the column that an Arrow array, whole or in chunks, stands for."""
    return _store(getattr(array, "chunks", [array]), array.type, path, in_a_list=False)


def read_arrow(array: Any) -> NDArray[Any] | Rows:
    """Read an Arrow array as one value, masking its nulls. Ragged lists become `Rows`."""
    store = _store(getattr(array, "chunks", [array]), array.type, "", in_a_list=True)
    rows = store.resolved(range(len(array)))
    if store.numeric:
        return as_one_value(rows)
    objects = np.fromiter(array.to_pylist(), object, len(array))
    return objects if rows.present is None else np.ma.array(objects, mask=~rows.present)


def read_arrow_scalar(scalar: Any) -> Any:
    """Return what a table's row has in place of an Arrow scalar."""
    return arrow_store(sys.modules["pyarrow"].repeat(scalar, 1)).values(range(1))[0]


def _store(chunks: list[Any], kind: Any, path: str, in_a_list: bool) -> Store:
    arrow = sys.modules["pyarrow"]
    chunks = [chunk for chunk in chunks if len(chunk)] or [arrow.nulls(0, kind)]
    if arrow.types.is_null(kind):
        # As an item it must be a number, and bool joins every other.
        nothing = Arrays.of(np.zeros(sum(map(len, chunks)), bool)) if in_a_list else Objects([])
        return Nullable(nothing, lambda rows: np.zeros(len(rows), bool))
    if arrow.types.is_run_end_encoded(kind):
        return _runs(chunks, path, in_a_list)
    if arrow.types.is_union(kind):  # it has no validity of its own
        return _by_pyarrow(chunks, path)
    store = _present_values(chunks, kind, path, in_a_list)
    return Nullable(store, _bits(chunks, 0, path)) if _have_nulls(chunks) else store


def _present_values(chunks: list[Any], kind: Any, path: str, in_a_list: bool) -> Store:
    """Return a column whose null rows may hold anything."""
    types = sys.modules["pyarrow"].types
    if types.is_integer(kind) or types.is_floating(kind):
        return _viewed(chunks, kind.to_pandas_dtype(), path)
    if types.is_list(kind) or types.is_list_view(kind):
        return _lists(chunks, "i4", types.is_list_view(kind), path)
    if types.is_large_list(kind) or types.is_large_list_view(kind):
        return _lists(chunks, "i8", types.is_large_list_view(kind), path)
    if types.is_fixed_size_list(kind):
        return _lists_of_one_size(chunks, kind, path)
    if types.is_struct(kind):
        return _structs(chunks, kind, path)
    if types.is_boolean(kind):
        are_true = _bits(chunks, 1, path)
        return Fetched(lambda rows: Arrays.of(are_true(rows)), of_numbers=True)
    if types.is_timestamp(kind) or types.is_duration(kind):
        return _viewed(chunks, f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]", path)
    if types.is_date64(kind):
        return _viewed(chunks, "M8[ms]", path)
    if types.is_date32(kind):
        days = _viewed(chunks, "i4", path)
        return Fetched(lambda rows: Arrays.of(days.taken(rows).astype("M8[D]")), of_numbers=True)
    if types.is_string(kind) or types.is_large_string(kind):
        return _bytes(chunks, types.is_string(kind), path, lambda row: str(row, "utf-8"))
    if types.is_binary(kind) or types.is_large_binary(kind):
        return _bytes(chunks, types.is_binary(kind), path, bytes)
    if types.is_dictionary(kind):
        return _dictionary(chunks, kind, path, in_a_list)
    if hasattr(kind, "extension_name"):
        return _extension(chunks, kind, path)
    return _by_pyarrow(chunks, path)


# Buffers


def _have_nulls(chunks: list[Any]) -> bool:
    return any(chunk.null_count for chunk in chunks)


def _buffer(chunk: Any, number: int, dtype: Any, path: str, beyond: int = 0) -> NDArray[Any]:
    """Return the entries of a chunk's rows in one of its buffers, and `beyond` more."""
    if not len(chunk):
        return np.zeros(beyond, dtype)
    skipped = chunk.offset * np.dtype(dtype).itemsize
    try:
        return np.frombuffer(chunk.buffers()[number], dtype, len(chunk) + beyond, skipped)
    except (TypeError, ValueError):
        raise damaged(path, "lengths") from None


def _viewed(chunks: list[Any], dtype: Any, path: str) -> Arrays:
    dtype = np.dtype(dtype)  # the kernel is quickest if all chunks share this object
    return Arrays.of(*[_buffer(chunk, 1, dtype, path) for chunk in chunks])


def _bits(chunks: list[Any], number: int, path: str) -> Callable[[Sizes], NDArray[np.bool_]]:
    """Return what reads some rows' bits in a buffer. Where it is left out, all are set."""
    buffers = [chunk.buffers()[number] for chunk in chunks]
    bitmaps = [None if one is None else np.frombuffer(one, np.uint8) for one in buffers]
    for chunk, bitmap in zip(chunks, bitmaps, strict=True):
        if bitmap is not None and 8 * len(bitmap) < chunk.offset + len(chunk):
            raise damaged(path, "lengths")
    firsts = np.array([chunk.offset for chunk in chunks], np.int64)
    return partial(kernel.bits, Chunks.of(bitmaps, list(map(len, chunks))), firsts)


def _offsets(chunks: list[Any], items: list[Any], dtype: str, is_view: bool, path: str) -> Offsets:
    offsets = [_buffer(chunk, 1, dtype, path, beyond=0 if is_view else 1) for chunk in chunks]
    sizes = tuple(_buffer(chunk, 2, dtype, path) for chunk in chunks) if is_view else None
    return Offsets(Chunks.of(offsets, list(map(len, chunks))), sizes, Chunks.of(items).bounds, path)


# Types


def _lists(chunks: list[Any], dtype: str, is_view: bool, path: str) -> Store:
    items = [chunk.values for chunk in chunks]  # all of them, also if the chunk is a slice
    # Arrow infers the null type for lists that are all empty. Like `[]`, they show no dtype.
    inner = _store(items, items[0].type, path, in_a_list=any(map(len, items)))
    return Lists(inner, _offsets(chunks, items, dtype, is_view, path))


def _bytes(chunks: list[Any], is_small: bool, path: str, convert: Callable[[Any], Any]) -> Store:
    data = [memoryview(chunk.buffers()[2] or b"") for chunk in chunks]
    flat, spans = Chunks.of(data), _offsets(chunks, data, "i4" if is_small else "i8", False, path)

    def fetch(rows: Sizes) -> Store:
        starts, lengths = spans(rows)
        numbers, firsts = flat.locate(starts)
        places = zip(numbers.tolist(), firsts.tolist(), (firsts + lengths).tolist(), strict=True)
        try:
            return Objects([convert(data[number][start:stop]) for number, start, stop in places])
        except UnicodeDecodeError as error:
            raise fault(BatchError, path, f"has text that is not UTF-8: {error}") from None

    return Fetched(fetch)


def _lists_of_one_size(chunks: list[Any], kind: Any, path: str) -> Store:
    size = kind.list_size
    items = [chunk.values.slice(chunk.offset * size, len(chunk) * size) for chunk in chunks]
    if sum(map(len, items)) != size * sum(map(len, chunks)):
        raise damaged(path, "lengths")
    # pyarrow makes the items of a null list null too. If no others are, none needs a look.
    is_dense = _have_nulls(items) and all(map(_only_in_null_lists, chunks, items))
    inner = (_present_values if is_dense else _store)(items, kind.value_type, path, in_a_list=True)
    if type(inner) is not Arrays:
        return Lists(
            inner, lambda rows: (rows * size, np.full(len(rows), size, np.int64)), size=size
        )
    if not size:
        return Arrays.of(inner.chunks.arrays[0].reshape(sum(map(len, chunks)), 0, *inner.row_shape))
    shapes = [(len(chunk), size, *inner.row_shape) for chunk in chunks]
    return Arrays.of(*map(np.ndarray.reshape, inner.chunks.arrays, shapes))


def _only_in_null_lists(lists: Any, items: Any) -> bool:
    """Tell whether all null items lie in null lists of one size. It reads no values."""
    arrow, size = sys.modules["pyarrow"], lists.type.list_size
    if items.null_count != lists.null_count * size or arrow.types.is_null(items.type):
        return False
    are_present = arrow.FixedSizeListArray.from_arrays(items.is_valid(), size)
    return not are_present.filter(lists.is_null()).flatten().true_count


def _structs(chunks: list[Any], kind: Any, path: str) -> Store:
    columns: dict[Any, Store] = {}
    for number, field in enumerate(kind):
        below = child_path(path, field.name)
        if field.name in columns:
            raise BatchError(f"the table has several columns named {below!r}")
        parts = [chunk.field(number) for chunk in chunks]
        columns[field.name] = _store(parts, field.type, below, in_a_list=False)
    return Fields(DICT, columns)


def _dictionary(chunks: list[Any], kind: Any, path: str, in_a_list: bool) -> Store:
    indices = _viewed(chunks, kind.index_type.to_pandas_dtype(), path)
    entries = [chunk.dictionary for chunk in chunks]
    bounds = Chunks.of(entries).bounds

    def look_up(rows: Sizes) -> Sizes:
        numbers, _ = indices.chunks.locate(rows)
        places, first = indices.taken(rows).astype(np.int64), bounds[numbers]
        if ((places < 0) | (places >= bounds[numbers + 1] - first)).any():
            raise damaged(path, "indices")
        return first + places

    return Indirect(_store(entries, kind.value_type, path, in_a_list), look_up)


def _runs(chunks: list[Any], path: str, in_a_list: bool) -> Store:
    values = [chunk.values for chunk in chunks]
    firsts = Chunks.of(chunks).bounds
    # A run outside a slice is left with no row.
    ends = np.concatenate(
        [
            first + (np.asarray(chunk.run_ends, np.int64) - chunk.offset).clip(0, len(chunk))
            for first, chunk in zip(firsts, chunks, strict=False)
        ]
    )
    inner = _store(values, values[0].type, path, in_a_list)
    return Indirect(inner, lambda rows: ends.searchsorted(rows, "right"))


def _extension(chunks: list[Any], kind: Any, path: str) -> Store:
    stored = [chunk.storage for chunk in chunks]
    store = _present_values(stored, kind.storage_type, path, in_a_list=False)
    if kind.extension_name == _TENSOR:
        return _tensors(store, tuple(kind.shape), kind.permutation)
    if kind.extension_name == _RAGGED_TENSOR:
        order = getattr(kind, "permutation", None)
        return mapped(store, lambda row: _tensor(row["shape"], order, row["data"]), of_numbers=True)
    if hasattr(chunks[0], "to_numpy_ndarray") and len(chunks[0]) and not _have_nulls(chunks):
        return Arrays.of(*[chunk.to_numpy_ndarray() for chunk in chunks])  # Ray's tensors
    # A type with a class for its scalars, such as a UUID, means something else than it stores.
    is_plain = kind.__arrow_ext_scalar_class__() is sys.modules["pyarrow"].ExtensionScalar
    return store if is_plain else _by_pyarrow(chunks, path)


def _tensors(flat: Any, shape: tuple[int, ...], order: list[int] | None) -> Store:
    axes = order and [0, *(axis + 1 for axis in order)]
    if type(flat) is Arrays:
        return Arrays.of(*[_tensor((len(one), *shape), axes, one) for one in flat.chunks.arrays])

    def fetch(rows: Sizes) -> Store:  # the cells are bits, or some are null
        cells: Any = as_one_value(flat.inner.resolved(expanded(*flat.spans(rows))))
        return rows_of(_tensor((len(rows), *shape), axes, cells))

    return Fetched(fetch, of_numbers=True)


def _tensor(shape: Any, order: list[int] | None, cells: NDArray[Any]) -> NDArray[Any]:
    return cells.reshape(shape).transpose(order) if order else cells.reshape(shape)


def _by_pyarrow(chunks: list[Any], path: str) -> Store:
    """Return a column of the Python objects that pyarrow makes, such as maps and decimals."""
    lined_up = Chunks.of(chunks)

    def fetch(rows: Sizes) -> Store:
        numbers, places = lined_up.locate(rows)
        located = zip(numbers.tolist(), places.tolist(), strict=True)
        scalars = [chunks[number][place] for number, place in located]
        if str(chunks[0].type) == "time64[ns]" and any(one.value % 1000 for one in scalars):
            problem = "has times in nanoseconds, which Python's times can't hold"
            raise BatchError(f"{field_name(path)} {problem}. Cast it to a duration", path=path)
        return Objects([scalar.as_py() for scalar in scalars])

    return Fetched(fetch)
