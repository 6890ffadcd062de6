"""Handing one finished array to the target."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.casts import assign, first_changed, safe_range
from anybatch._dtypes.names import DType, dtype_name
from anybatch._errors import DTypeError, error
from anybatch._frameworks.adapter import Adapter
from anybatch._kernel import kernel
from anybatch._workers.stand_ins import stand_in


def to_target(array: Any, target: Adapter, in_worker: bool) -> Any:
    """Return the target's array, or in a worker a stand-in that becomes it in the parent."""
    if not isinstance(array, np.ndarray):  # the array API fill made it, in the target's library
        return target.place(array)
    return stand_in(target, array) if in_worker else target.emit(array)


def fit_to_emit(path: str, array: NDArray[Any], dtype: DType, target: Adapter) -> NDArray[Any]:
    """Return any NumPy array as `emit` takes it: in the target's dtype, contiguous and writeable.

    Floats may round, and nothing else may change.
    """
    if dtype == array.dtype:
        # An axis of size 1 may be reversed in a contiguous array, and equal dtypes may have two
        # names, as uint64 and ulonglong. torch refuses both.
        if array.flags.carray and min(array.strides, default=0) >= 0:
            return array if array.dtype.num == dtype.num else array.view(dtype)
    else:
        low, high = kernel.value_range([array])
        least, most = safe_range(array.dtype, dtype, rounds=True)
        if not (least < low and high < most) and (changed := first_changed(array, dtype, True)):
            problem = f"has the value {changed[0]}, which would change in {dtype_name(dtype)}"
            raise error(DTypeError, path, problem, advice=target.narrowing_advice)
    copy = np.empty(array.shape, dtype)
    assign(copy, array)
    return copy
