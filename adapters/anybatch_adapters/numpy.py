"""Batches as NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch import Adapter

__all__ = ["NumpyAdapter"]


class NumpyAdapter(Adapter):
    """Emits NumPy arrays. `to="numpy"` stands for `NumpyAdapter()`."""

    name = "numpy"

    def owns(self, cls: type) -> bool:
        return issubclass(cls, np.ndarray)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return dtype

    def emit(self, array: NDArray[Any]) -> NDArray[Any]:
        return array
