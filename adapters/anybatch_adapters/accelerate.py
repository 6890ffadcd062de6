"""How anybatch works with Accelerate and transformers' `Trainer`. Users need nothing from here.

Accelerate doesn't tell a batch sampler that it shards it, so this module looks at who is reading
the sampler. tests/integrations/test_trainers.py fails if what it relies on changes.
"""

import gc
import math
from collections.abc import Iterator
from types import CellType
from typing import Any

from accelerate import PartialState  # type: ignore[import-untyped]
from accelerate.data_loader import (  # type: ignore[import-untyped]
    BatchSamplerShard,
    DataLoaderDispatcher,
    DataLoaderShard,
    DataLoaderStateMixin,
)

from anybatch import BatchError, BudgetSampler
from anybatch_adapters._callers import calling_package, running_calls

_MOST_WRAPPERS = 6


def is_calling() -> bool:
    """Return whether the running call into anybatch comes from Accelerate or `Trainer`."""
    return calling_package() in ("accelerate", "transformers")


def begin_pass(sampler: BudgetSampler, shards_itself: bool) -> int | None:
    """Return into how many shares Accelerate deals the batches, or `None` if it doesn't."""
    shard = _reader(sampler, BatchSamplerShard)
    loader = _reader(sampler, DataLoaderShard)
    if loader is not None and hasattr(loader, "iteration"):  # it has none while it is being built
        # With several processes, `set_epoch` on a loader from `skip_first_batches` never arrives.
        sampler.sampler.set_epoch(loader.iteration)

    if shard is not None and shard.num_processes > 1:
        _check_shard(shard, len(sampler), shards_itself)
        return int(shard.num_processes)
    if _reader(sampler, DataLoaderDispatcher) is not None and PartialState().num_processes > 1:
        raise BatchError(
            "Accelerate would join the batches of a BudgetSampler and cut them into equal parts, "
            "which drops the rows that are left over.\n"
            "Give Accelerate dispatch_batches=False."
        )
    # Accelerate leaves a loader whole for processes that share one model and need the same batches.
    return 1 if loader is not None and PartialState().num_processes > 1 else None


def draws_ahead(sampler: BudgetSampler) -> float:
    """A prepared loader looks at the next batch before it yields one, and may skip others."""
    return math.inf if _reader(sampler, DataLoaderStateMixin) is not None else 0


def _check_shard(shard: BatchSamplerShard, batches: int, shards_itself: bool) -> None:
    if shards_itself:
        raise BatchError(
            "the batches are sharded twice, by the BudgetSampler and again by Accelerate.\n"
            "Leave out rank and world_size, and aligned, when Accelerate or transformers' Trainer "
            "prepares the loader. Or keep them, and don't prepare the loader."
        )
    if not shard.even_batches and batches % shard.num_processes:
        raise BatchError(
            f"{batches} batches don't divide among {shard.num_processes} processes, so with "
            "even_batches=False their loaders disagree on len(), and training may hang.\n"
            "Leave Accelerate's even_batches=True: the sampler then repeats no batch."
        )


def _reader(sampler: BudgetSampler, kind: type) -> Any:
    """Return Accelerate's object of this kind that is reading the sampler now, or `None`."""
    for call in running_calls("accelerate"):
        reader = inner = call.f_locals.get("self")
        if isinstance(reader, kind):
            while inner is not None and inner is not sampler:
                inner = getattr(inner, "batch_sampler", None)
            if inner is sampler:
                return reader
    return None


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
