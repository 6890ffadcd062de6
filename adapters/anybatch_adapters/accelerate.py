"""What anybatch must know about the loaders that Accelerate has prepared."""

import gc
from collections.abc import Iterator
from types import CellType

from accelerate.data_loader import DataLoaderStateMixin

from anybatch import BatchError

_MOST_WRAPPERS = 6


def check_prefetch(source: object) -> None:
    """Refuse a prepared loader, also inside an iterator, a generator or a progress bar."""
    layer = [source]
    for _ in range(_MOST_WRAPPERS):
        if any(isinstance(one, DataLoaderStateMixin) for one in layer):
            raise BatchError(
                "prefetch can't read ahead of a loader that Accelerate has prepared. That loader "
                "counts the batches taken from it, so an optimizer step and the samples of "
                "gather_for_metrics would be lost.\n"
                "Remove prefetch and loop over the prepared loader, which moves its batches "
                "itself. For copies that don't block, give the loader pin_memory=True and "
                "Accelerate DataLoaderConfiguration(non_blocking=True)."
            )
        layer = [inner for one in layer for inner in _wrapped_by(one)]


def _wrapped_by(wrapper: object) -> list[object]:
    """Return the objects from which a wrapper may take its items."""
    # `map` and `zip` hold their iterators in a short tuple, and a closure holds a cell.
    if isinstance(wrapper, Iterator | CellType) or (type(wrapper) is tuple and len(wrapper) < 8):
        return gc.get_referents(wrapper)
    attributes = getattr(wrapper, "__dict__", {})
    return [attributes["iterable"]] if "iterable" in attributes else []  # as in tqdm
