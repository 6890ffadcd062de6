"""Handing one finished array to the target."""

from typing import Any

import numpy as np

from anybatch._frameworks.adapter import Adapter
from anybatch._workers.stand_ins import stand_in


def to_target(array: Any, target: Adapter, in_worker: bool) -> Any:
    """Return the target's array, or in a worker a stand-in that becomes it in the parent."""
    if not isinstance(array, np.ndarray):  # the array API fill made it, in the target's library
        return target.place(array)
    return stand_in(target, array) if in_worker else target.emit(array)
