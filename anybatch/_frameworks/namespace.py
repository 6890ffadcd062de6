"""The adapter that serves any array API library."""

from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.names import number_kind
from anybatch._frameworks.adapter import Adapter

_DLPACK_HOST = (1, 0)  # the type and number of the CPU as a device


class NamespaceAdapter(Adapter):
    """Serves any array API library, through the array API fill."""

    def __init__(self, xp: ModuleType) -> None:
        self.xp = xp
        self.name = library_name(xp)

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (self.xp.__name__,)  # `resolve` wraps it again

    def owns(self, cls: type) -> bool:
        return cls.__module__.partition(".")[0] == self.name.partition(".")[0]

    def on_host(self, array: Any) -> bool:
        return False

    def to_host(self, array: Any) -> NDArray[Any]:
        if not hasattr(array, "__dlpack__"):
            return np.asarray(array)
        try:
            return np.from_dlpack(array)
        except (BufferError, RuntimeError):
            return np.from_dlpack(_OnTheHost(array))

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
        return dtype if number_kind(dtype) and hasattr(self.xp, dtype.name) else None

    def emit(self, array: NDArray[Any]) -> Any:
        return self.xp.asarray(array)


class _OnTheHost:
    """Exports an array as host memory. NumPy's `from_dlpack` can ask for that only from 2.1."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack__(self, /, **options: Any) -> Any:
        return self._array.__dlpack__(**options | {"dl_device": _DLPACK_HOST})


def library_name(xp: ModuleType) -> str:
    """Return the name of the library behind a namespace, which may be a wrapper around it."""
    return xp.__name__.removeprefix("array_api_compat.")
