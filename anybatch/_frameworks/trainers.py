"""Asking the adapters of trainers and loaders. An adapter is loaded only once its library is.

An adapter is a module that has any of the functions below, with the same arguments.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

# Each module of `anybatch_adapters`, and the names by which its library is imported.
_ADAPTERS = {
    "_loaders": ("anybatch",),  # always: it imports no library, and serves users' datasets too
    "accelerate": ("accelerate",),
    "lightning": ("lightning", "pytorch_lightning", "lightning_fabric"),
}


def check_prefetch(source: object) -> None:
    """Raise a `BatchError` if a trainer would go wrong when `source` is read ahead."""
    for hook in _hooks("check_prefetch"):
        hook(source)


def wants_new_pass(source: object, begun: bool) -> bool:
    """Return whether a trainer that begins a loop over `prefetch(source)` expects a whole pass.

    Args:
        source: What `prefetch` reads.
        begun: Whether an earlier loop has taken batches of the current pass.
    """
    return any(hook(source, begun) for hook in _hooks("wants_new_pass"))


def stateful_dataset() -> Any:
    """Return the dataset for whose items anybatch is being called, if it has a `state_dict`."""
    return _first_answer("stateful_dataset")


def is_read_by_stateful_loader() -> bool:
    """Return whether the calling dataset is read by a loader that saves its iterator's state."""
    return any(hook() for hook in _hooks("is_read_by_stateful_loader"))


def hides(dataset: object, iterator: object) -> bool:
    """Return whether a dataset's reader gets this iterator's items through another iterator."""
    return any(hook(dataset, iterator) for hook in _hooks("hides"))


def failed_arrival(error: Exception) -> Any:
    """Keep a loader from hanging when an array from its worker can't be made.

    Returns:
        What takes the array's place and passes the error on, or `None` if it is to be raised.
    """
    return _first_answer("failed_arrival", error)


def draws_ahead(sampler: object) -> float:
    """Return how many batches the sampler's reader is ahead of its loop. Infinite if unknown."""
    return float(sum(hook(sampler) for hook in _hooks("draws_ahead")))


def is_stateful_loader_calling() -> bool:
    """Return whether the caller is a loader that itself allows for what it has drawn ahead."""
    return any(hook() for hook in _hooks("is_stateful_loader_calling"))


def check_batch_size_request() -> None:
    """Raise a `BatchError` if a trainer asks for a sampler's `batch_size` to rebuild it."""
    for hook in _hooks("check_batch_size_request"):
        hook()


def is_calling() -> bool:
    """Return whether the running call into anybatch comes from a trainer, and not the user."""
    return any(hook() for hook in _hooks("is_calling"))


def check_setup(sampler: object, has_state: bool) -> bool:
    """Let a trainer that asks for the sampler's length refuse the set-up with a `BatchError`.

    Args:
        sampler: A `BudgetSampler`.
        has_state: Whether the sampler is about to resume from a loaded state.

    Returns:
        Whether a trainer or a loader is asking that will not shard the sampler.
    """
    return any(hook(sampler, has_state) for hook in _hooks("check_setup"))


def prepare_pass(sampler: object, has_state: bool) -> None:
    """Let a trainer that is making an iterator of the sampler move it to the right place."""
    for hook in _hooks("prepare_pass"):
        hook(sampler, has_state)


def begin_pass(sampler: object, shards_itself: bool) -> int | None:
    """Tell the trainer that reads the sampler that the first batch is being drawn.

    Returns:
        Into how many shares the trainer deals the batches, or `None` if no trainer sees to that.
    """
    shares: int | None = _first_answer("begin_pass", sampler, shards_itself)
    return shares


def _first_answer(name: str, *arguments: Any) -> Any:
    answers = (hook(*arguments) for hook in _hooks(name))
    return next((answer for answer in answers if answer is not None), None)


def _hooks(name: str) -> list[Callable[..., Any]]:
    """Return the function of this name from each adapter that has one."""
    adapters = [
        import_module(f"anybatch_adapters.{module}")
        for module, libraries in _ADAPTERS.items()
        if any(map(sys.modules.get, libraries))
    ]
    return [getattr(adapter, name) for adapter in adapters if hasattr(adapter, name)]
