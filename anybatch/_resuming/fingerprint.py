"""A cheap checksum of what an item holds. States store it, so it must never change."""

from collections.abc import Iterable
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from anybatch._errors import BatchError
from anybatch._frameworks.lookup import owner_of
from anybatch._trees.kept import all_immutable
from anybatch._trees.walk import map_tree

_MOST = 1024  # the elements that count of one array or list
# Where those lie in a larger array. A fixed stride might meet only one column, or only padding.
_SPOTS = np.arange(_MOST) * 0.6180339887498949 % 1
_ON_THE_HOST = (1, 3)  # DLPack's numbers for ordinary and for pinned memory


def fingerprint(item: Any, before: int = 0) -> int:
    """Add an item's arrays, numbers and texts to a checksum. Without any, that stays as it is."""
    return checksum([node for _, node in nodes_of(item)], before)


def checksum(values: Iterable[Any], before: int = 0) -> int:
    """As `fingerprint`, for an item's leaves. Their order doesn't count: Grain sorts keys."""
    total = sum(map(crc32, map(_contents, values)))
    return crc32(total.to_bytes(16, "little"), before) if total else before


def nodes_of(item: Any) -> list[tuple[str, Any]]:
    """Return the path and value of each node of an item, in the order of `map_tree`."""
    nodes = []

    def note(path: str, node: Any) -> Any:
        nodes.append((path, node))
        return node

    map_tree(note, item, is_leaf=is_plain_list)
    return nodes


def is_plain_list(path: str, node: Any) -> bool:
    """Tell whether a node is a list of Python's numbers and texts, which needs no walk."""
    return type(node) is list and all_immutable(node)


def _contents(value: Any) -> bytes:
    if isinstance(value, np.ndarray | np.generic):
        return _some_elements(np.asarray(value))
    if isinstance(value, str | bytes | int | float):
        return repr(value).encode()
    if isinstance(value, dict | list | tuple):
        return repr(value[:_MOST]).encode() if value and is_plain_list("", value) else b""
    owner = owner_of(value)
    try:
        # To read from a device would wait for its work.
        if owner and (not hasattr(value, "__dlpack__") or _is_on_the_host(value)):
            return _some_elements(owner.to_host(value))
    except BatchError:  # it is sparse, or requires grad
        pass
    return b""


def _is_on_the_host(array: Any) -> bool:
    try:
        return array.__dlpack_device__()[0] in _ON_THE_HOST
    except (BufferError, ValueError):  # it is sharded, or on a device that DLPack doesn't know
        return False


def _some_elements(array: NDArray[Any]) -> bytes:
    if array.size > _MOST:
        elements = array.reshape(-1) if array.flags.c_contiguous else array.flat
        array = elements[(_SPOTS * array.size).astype(np.intp)]
    if array.dtype.hasobject or array.dtype.names or array.dtype.char in "gG":
        return b"".join(map(_contents, array.ravel().tolist()))  # its bytes hold addresses or gaps
    return array.tobytes()
