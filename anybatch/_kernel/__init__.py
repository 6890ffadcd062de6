"""The hot loops: the C twins where they were built, else the Python ones.

Setting `ANYBATCH_NO_KERNEL=1` before the import selects the Python ones.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from anybatch._kernel import python

if TYPE_CHECKING:
    from anybatch._kernel import python as kernel
elif os.environ.get("ANYBATCH_NO_KERNEL", "0") not in ("", "0"):
    kernel = python
else:
    try:
        kernel = import_module("anybatch._kernel.native")
    except ImportError:
        kernel = python

accelerated: bool = kernel is not python

__all__ = ["accelerated", "kernel"]
