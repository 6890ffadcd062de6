"""Recognizing the classes of libraries that anybatch neither needs nor imports."""

import sys
from typing import Any


def is_instance(value: Any, module: str, *names: str) -> bool:
    """Tell whether a value is of one of a module's classes, without importing the module."""
    library = sys.modules.get(module)
    if library is None:
        return False
    return isinstance(value, tuple([getattr(library, name, ()) for name in names]))
