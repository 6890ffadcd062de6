"""Light values that a `Batcher` treats as it would the real ones."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Nest
from anybatch._columns.sparse import densified
from anybatch._diagnose.variant import RecordClass
from anybatch._dtypes.names import DType, dtype_of
from anybatch._errors import BatchError
from anybatch._frameworks.lookup import to_host
from anybatch._kernel.python import Shape
from anybatch._trees.kinds import Rows


class Unreadable:
    """Stands in for an array that a `Batcher` refuses to read."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        raise BatchError(self.reason)


def as_rows(source: Any) -> Any:
    """Return an array as it is, and a `Nest` as a value that can be read again."""
    return Rows(map(as_rows, source)) if type(source) is Nest else source


def array_stand_in(source: Any, with_values: bool) -> Any:
    """Return a stand-in for an array or a `Nest`. It takes memory only `with_values`."""
    if type(source) is Nest:
        return Rows(array_stand_in(item, with_values) for item in source)
    if with_values:
        return to_host(densified(source)).copy()
    shape = tuple(source.shape)
    array = zeros(shape, dtype_of(source))
    if isinstance(source, np.ma.MaskedArray):
        return np.ma.array(array, mask=np.broadcast_to(True, shape))
    return array


@lru_cache(maxsize=128)
def zeros(shape: Shape, dtype: DType) -> NDArray[Any]:
    """Return an array of zeros that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


@lru_cache(maxsize=128)
def record_stand_in(record: RecordClass) -> Any:
    """Return a record without fields, of a class that stands for this one alone."""
    return type(record.cls.__name__, (tuple,), {"_fields": ()})()
