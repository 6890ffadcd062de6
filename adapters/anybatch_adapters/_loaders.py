"""How anybatch works with the loaders of torch, torchdata and Grain. Users need nothing from here.

A loader tells its sampler, dataset and collate function nothing about itself, so this module looks
for it among the callers. test_loaders.py and test_torch_transfers.py fail if what it relies on
changes.
"""

import inspect
import math
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NoReturn

from anybatch_adapters._callers import callers, calling_package, package, running_calls, stack

_TORCH = ("torch", "torchdata")
_LIBRARIES = (*_TORCH, "datasets", "grain")


def check_setup(sampler: object, has_state: bool) -> bool:
    """Return whether Grain is the caller. Its workers see no process group, so check it now."""
    return any(running_calls("grain"))


def draws_ahead(sampler: object) -> float:
    """Return how many batches a loader's workers are ahead of its loop. Infinite if unknown."""
    loader = _running("_try_put_index")
    if loader is None:
        return 0
    if loader._index_sampler is not sampler or not getattr(loader, "_in_order", True):
        return math.inf
    return int(loader._prefetch_factor * loader._num_workers)


def is_stateful_loader_calling() -> bool:
    return calling_package() == "torchdata"


def is_read_by_stateful_loader() -> bool:
    return any(running_calls("torchdata"))


def stateful_dataset() -> Any:
    """Return the user's dataset that is being read, if it has a `state_dict`."""
    return next((one for one in _being_read() if hasattr(one, "state_dict")), None)


def hides(dataset: object, iterator: object) -> bool:
    """Return whether the loader sees another iterator than this, and so can't save its state."""
    fetcher = _running("fetch")
    if getattr(fetcher, "dataset", None) is dataset:
        return getattr(fetcher, "dataset_iter", iterator) is not iterator
    return any(one is dataset for one in _being_read())


def loader_pins() -> bool:
    """Return whether a `DataLoader` will pin what is being made."""
    return _is_pinning_thread() or getattr(_running("_next_data"), "_pin_memory", False)


def failed_arrival(error: Exception) -> Any:
    """Get an error to the loop while a loader unpickles a batch, where it expects none."""
    if _is_pinning_thread():
        return _Failure(error)
    if (loader := _running("_try_get_data")) is not None:
        loader._tasks_outstanding -= 1  # asked again, it then fails and doesn't wait for this batch
        error.add_note("This batch is lost, so the loader's iterator can't go on.")
    return None


class _Failure:
    """Takes an array's place on a loader's pinning thread, which an error would kill.

    The loader goes on to ask it for `pin_memory`, and passes an error from that to the loop. Where
    the loader doesn't look, as in a dataclass, any of its attributes raises the error.
    """

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        raise self._error


def _is_pinning_thread() -> bool:
    return any(_calls("_pin_memory_loop"))


def _running(method: str) -> Any:
    """Return the object of torch's whose method of this name is running, or `None`."""
    return next((call.f_locals.get("self") for call in _calls(method)), None)


def _calls(name: str) -> Iterator[FrameType]:
    return (call for call in stack() if call.f_code.co_name == name and package(call) in _TORCH)


def _being_read() -> Iterator[Any]:
    """Yield the iterables of the user's whose items the running calls are making."""
    for call in callers():
        code = call.f_code
        if package(call) in _LIBRARIES:  # what lies beyond is that library's to resume
            fetcher: Any = call.f_locals.get("self")
            if hasattr(fetcher, "dataset_iter"):
                yield fetcher.dataset
            return
        is_method = code.co_varnames[:1] == ("self",)
        yields = is_method and code.co_flags & inspect.CO_GENERATOR
        if code.co_name in ("__iter__", "__next__") or yields:
            owner = call.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
            if isinstance(owner, Iterable):
                yield owner
