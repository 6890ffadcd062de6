"""Reading an Awkward array through its Arrow form."""

import sys
from contextlib import suppress
from typing import Any

from anybatch._columns.libraries import is_instance


def awkward_as_arrow(value: Any) -> Any:
    """Return an Awkward array as one of pyarrow, and any other value as it is."""
    if not is_instance(value, "awkward", "Array"):
        return value
    return sys.modules["awkward"].to_arrow(value, extensionarray=False)


def awkward_in_a_sample(value: Any) -> Any:
    """Return an Awkward array as one of NumPy, or of pyarrow if it is ragged or has nulls."""
    with suppress(ValueError):
        return sys.modules["awkward"].to_numpy(value, allow_missing=False)
    return awkward_as_arrow(value)
