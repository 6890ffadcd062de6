"""How large a batch may be by default."""

import os
from functools import cache


@cache
def machine_memory() -> float:
    """Return the bytes of memory that this machine has, or infinity if it doesn't say."""
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):  # Windows
        return float("inf")
