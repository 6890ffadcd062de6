"""Pickling a table's source so that what lies in a file travels by the file's name."""

import io
import mmap
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from anybatch._columns.libraries import is_instance
from anybatch._errors import BatchError
from anybatch._trees.walk import map_tree

_MAPS = Path("/proc/self/maps")


def by_name(source: Any) -> Any:
    """Return what pickles in place of a source, and is unpickled as that source."""

    def is_column(path: str, node: Any) -> bool:
        return not isinstance(node, dict | tuple)

    return map_tree(lambda path, node: _sent(node), source, is_leaf=is_column)


class _Call:
    """Is unpickled as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _sent(column: Any) -> Any:
    if type(column) in (np.ndarray, np.memmap) and column.size and not column.dtype.hasobject:
        return _sent_array(column)
    if is_instance(column, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray"):
        file = io.BytesIO()
        _ArrowPickler(file).dump(column)
        return _Call(pickle.loads, file.getvalue())
    if is_instance(column, "h5py", "Dataset", "Group"):
        if column.file.mode != "r":
            problem = f"{column.file.filename} is open for writing, so a worker can't open it"
            raise BatchError(f'{problem}. Open it with mode="r"')
        return _Call(_h5py_object, os.path.abspath(column.file.filename), column.name)
    return column


def _sent_array(array: NDArray[Any]) -> Any:
    """Send a view of a memory map by name, and overlapping windows as the memory they share."""
    root: Any = array  # the array whose memory it views
    base = array.base
    while base is not None:
        root, base = base if isinstance(base, np.ndarray) else root, getattr(base, "base", None)
    if not root.flags.forc:
        return array
    is_mapped = isinstance(root.base, mmap.mmap) and getattr(root, "mode", "c") != "c"
    if is_mapped and root.filename and _is_still_that_file(root):
        memory = _Call(np.memmap, root.filename, np.uint8, "r", root.offset, root.nbytes)
        return _view_of(memory, root.ctypes.data, array)
    low, high = byte_bounds(array)
    if high - low >= array.nbytes:
        return array
    span = root.ravel("K").view(np.uint8)[low - root.ctypes.data : high - root.ctypes.data]
    return _view_of(span, low, array)


def _is_still_that_file(array: Any) -> bool:
    """Tell whether a memory map's file has been neither deleted nor, as Linux shows, replaced."""
    is_listed = not _MAPS.exists() or any(array.ctypes.data in m.addresses for m in _mappings())
    return is_listed and os.path.exists(array.filename)


def _view_of(memory: Any, address: int, array: NDArray[Any]) -> _Call:
    """Send an array as a view of some memory, which in this process starts at `address`."""
    offset = array.ctypes.data - address
    return _Call(np.ndarray, array.shape, array.dtype, memory, offset, array.strides)


def _h5py_object(file: str, name: str) -> Any:
    import h5py

    return h5py.File(file, "r")[name]


class _Mapping(NamedTuple):
    """A part of a file in this process's memory."""

    addresses: range
    file: str
    offset: int


def _mappings() -> Iterator[_Mapping]:
    """Yield the mapped parts of files that another process can open by name. Only Linux says."""
    for line in _MAPS.read_text().splitlines() if _MAPS.exists() else ():
        span, access, offset, _, _, *name = line.split(maxsplit=5)
        # A private mapping that can be written may differ from its file.
        if name and (access[1] != "w" or access[3] == "s") and os.path.isfile(name[0]):
            addresses = range(*[int(address, 16) for address in span.split("-")])
            yield _Mapping(addresses, name[0], int(offset, 16))


class _ArrowPickler(pickle.Pickler):
    """Writes a buffer that lies in a mapped file as its place there.

    pyarrow doesn't say where a buffer came from, so this asks Linux. Elsewhere its bytes are sent.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._files: dict[str, _Call] = {}
        self._mappings = list(_mappings())

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, sys.modules["pyarrow"].Buffer):
            for addresses, file, offset in self._mappings:
                if value.address in addresses and value.address + value.size <= addresses.stop:
                    start = offset + value.address - addresses.start
                    return _arrow_buffer, (self._opened(file), start, value.size)
        return NotImplemented

    def _opened(self, file: str) -> _Call:
        """Return one object for each file, so that it is mapped once."""
        return self._files.setdefault(file, _Call(sys.modules["pyarrow"].memory_map, file))


def _arrow_buffer(file: Any, start: int, size: int) -> Any:
    file.seek(start)
    return file.read_buffer(size)
