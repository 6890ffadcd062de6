"""Asking the adapters of trainer libraries. An adapter is loaded only once its library is.

An adapter is a module that has any of the functions below, with the same arguments.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

# Each module of `anybatch_adapters`, and the names by which its library is imported.
_ADAPTERS = {
    "accelerate": ("accelerate",),
    "lightning": ("lightning", "pytorch_lightning", "lightning_fabric"),
}


def check_prefetch(source: object) -> None:
    """Raise a `BatchError` if a trainer would go wrong when `source` is read ahead."""
    for hook in _hooks("check_prefetch"):
        hook(source)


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
        Whether a trainer is asking that will not shard the sampler.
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
    answers = (hook(sampler, shards_itself) for hook in _hooks("begin_pass"))
    return next(filter(None, answers), None)


def _hooks(name: str) -> list[Callable[..., Any]]:
    """Return the function of this name from each adapter that has one."""
    adapters = [
        import_module(f"anybatch_adapters.{module}")
        for module, libraries in _ADAPTERS.items()
        if any(map(sys.modules.get, libraries))
    ]
    return [getattr(adapter, name) for adapter in adapters if hasattr(adapter, name)]
