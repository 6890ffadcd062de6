"""Moving batches to their devices ahead of the step that needs them."""

from collections.abc import Iterable
from typing import Any

import anybatch
from anybatch_adapters.jax._adapter import JaxAdapter


def prefetch(batches: Iterable[Any], device: Any = None, size: int = 2) -> Any:
    """Return `anybatch.prefetch(batches, JaxAdapter(device), size)`.

    Args:
        batches: Batches of any framework's arrays, such as a loader.
        device: As for `JaxAdapter`.
        size: How many batches to keep ready.
    """
    return anybatch.prefetch(batches, JaxAdapter(device), size)
