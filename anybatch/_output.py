"""Where a call's arrays are allocated, and how they are handed to the target."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from anybatch._adapter import Adapter
from anybatch._casts import DType, first_changed
from anybatch._errors import DTypeError, fault
from anybatch._pool import Pool


class Output:
    """The output of a call in the process that will use the batch."""

    local = True

    def __init__(self, target: Adapter, dtypes: Mapping[DType, DType], pool: Pool | None) -> None:
        self.target, self.dtypes, self.pool = target, dtypes, pool

    def unsharded(self) -> Self:
        return type(self)(self.target.unsharded(), self.dtypes, self.pool)

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
        array = self.target.allocate(shape, dtype) if self.local else None
        if array is None and self.pool and math.prod(shape) * dtype.itemsize >= Pool.SMALLEST:
            array = self.pool.lend(shape, dtype)
        return np.empty(shape, dtype) if array is None else array

    def emit(self, array: NDArray[Any]) -> Any:
        return self.target.emit(array)

    def derived(
        self, path: str, table: NDArray[Any], upload: Callable[[NDArray[Any]], Any] | None = None
    ) -> Any:
        """Emit a mask or a table of sizes, on the device of `upload` if that is given."""
        wanted = self.dtypes.get(table.dtype, table.dtype)
        dtype = self.target.dtype_for(wanted)
        if dtype is None:
            return table
        if dtype != table.dtype:
            if wrong := first_changed(table, dtype, False):
                problem = f"has a size or offset, {wrong[0]}, that {dtype} can't hold"
                advice = self.target.narrowing_advice if dtype != wanted else "Change dtypes=."
                raise fault(DTypeError, path, problem, advice=advice)
            table = table.astype(dtype)
        return self.target.place(upload(table)) if upload else self.emit(table)

    def check_travels(self, path: str, value: Any) -> None:
        """Fail if a value can't reach the process that will use the batch."""

    def passed_on(self, path: str, values: list[Any]) -> list[Any]:
        """Return a per-sample list, fit to reach the process that will use the batch."""
        return values
