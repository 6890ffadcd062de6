"""What code in a loader's worker sees in place of the target's arrays."""

from typing import Any

import numpy as np

from anybatch._frameworks.adapter import Adapter


class StandIn(np.ndarray[Any, Any]):
    """A NumPy array that becomes the target's in the parent, as do the arrays computed from it."""

    target: Adapter | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.target = getattr(source, "target", None)

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        return array[()] if scalar else super().__array_wrap__(array, context, scalar)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


class GrainStandIn(StandIn):
    """Grain copies C-contiguous arrays into its own class, which would lose the target."""

    @property
    def flags(self) -> Any:
        return _DenyingContiguity(super().flags)


class _DenyingContiguity:
    c_contiguous = False

    def __init__(self, flags: Any) -> None:
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        return getattr(self._flags, name)

    def __getitem__(self, name: str) -> Any:
        return self._flags[name]
