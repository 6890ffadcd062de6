"""All that the budget sampler knows of the insides of Accelerate, Lightning and torch.

No trainer tells a batch sampler that it shards it, and on resuming some never pass the epoch on, or
pass it too late. So the sampler looks at who is calling it. Nothing here imports a framework, and
tests/integrations/test_trainers.py fails if one of these names or behaviours changes.
"""

import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from anybatch._errors import BatchError

_LIGHTNING = ("lightning", "pytorch_lightning", "lightning_fabric")
_ACCELERATE = ("accelerate",)
_TRAINERS = (*_LIGHTNING, *_ACCELERATE, "transformers")


@dataclass(frozen=True)
class LightningPass:
    """The pass that Lightning is setting up, before it has called `set_epoch`.

    Attributes:
        number: The epoch that Lightning will use the pass for.
        last_started: The epoch that Lightning started last, or -1.
        last_is_over: Whether that epoch was trained to its end.
        trained: If the pass is for the rest of that epoch, how many batches it has had. Else 0.
    """

    number: int
    last_started: int
    last_is_over: bool
    trained: int


def is_a_trainer(caller: FrameType) -> bool:
    """Return whether a call comes from a trainer's own code, and not from the user's."""
    return _package(caller) in _TRAINERS


def lightning_pass(sampler: object) -> LightningPass | None:
    """Return the pass over the sampler that Lightning's `fit` is setting up, if it is."""
    for frame in _calls(_LIGHTNING, "_FitLoop.setup_data"):
        loop = frame.f_locals["self"]
        loaders = getattr(loop._combined_loader, "flattened", [])
        if not any(_reads(loader, sampler) for loader in loaders):
            return None
        epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
        # A restarted run goes back into the last epoch even if that is over. It starts the next
        # at once only from a checkpoint that was saved within the last step.
        over = batches.is_last_batch
        within_last_step = over and batches.current.completed < batches.current.processed
        goes_back = loop.restarting and not within_last_step
        return LightningPass(
            number=epochs.started if over and not goes_back else epochs.processed,
            last_started=epochs.started - 1,
            last_is_over=over,
            trained=batches.current.processed if goes_back else 0,
        )
    return None


def _reads(loader: object, sampler: object) -> bool:
    return any(getattr(loader, name, None) is sampler for name in ("batch_sampler", "sampler"))


def refuse_lightnings_sampler() -> None:
    """Raise if Lightning is about to put its distributed sampler in the batch sampler's place."""
    for frame in _calls(_LIGHTNING, "_dataloader_init_kwargs_resolve_sampler"):
        if not frame.f_locals.get("is_predicting"):
            raise BatchError(
                "Lightning can't shard a BudgetSampler, which shards itself.\n"
                "Give Lightning use_distributed_sampler=False, and give the sampler "
                "rank=trainer.global_rank and world_size=trainer.world_size."
            )


def accelerates_epoch(sampler: object) -> int | None:
    """Return the epoch of the Accelerate loader that is reading the sampler, if one is.

    With several processes, `set_epoch` on a loader from `skip_first_batches` never arrives.
    """
    loader = _accelerates_reader(sampler, "DataLoaderShard.__iter__")
    return None if loader is None else int(loader.iteration)


def check_sharding(sampler: object, batches: int, rank: int, world_size: int) -> int:
    """Complain if the batches that are about to be read are sharded twice, or not at all.

    Returns:
        The number of processes among which Accelerate deals the batches, or 1.
    """
    shard = _accelerates_reader(sampler, "BatchSamplerShard._iter_with_no_split")
    if shard is not None and shard.num_processes > 1:
        _refuse_second_sharding(world_size)
        if not shard.even_batches and batches % shard.num_processes:
            _warn(
                f"{batches} batches don't divide among {shard.num_processes} processes, so with "
                "even_batches=False their loaders disagree on len(), and training may hang. "
                "Leave Accelerate's even_batches=True."
            )
        return int(shard.num_processes)
    dispatcher = _accelerates_reader(sampler, "DataLoaderDispatcher.__iter__")
    if dispatcher is not None and dispatcher.state.num_processes > 1:
        _refuse_second_sharding(world_size)
        return 1
    # If Accelerate leaves a loader whole, the processes need the same batches: they share a model.
    loader = _accelerates_reader(sampler, "DataLoaderAdapter.__init__", "DataLoaderShard.__iter__")
    if loader is None:
        _check_against_process_group(rank, world_size)
    return 1


def _refuse_second_sharding(world_size: int) -> None:
    if world_size > 1:
        raise BatchError(
            f"the batches are sharded twice, by world_size={world_size} and again by Accelerate, "
            "so some samples would never be seen.\n"
            "Leave out rank and world_size when Accelerate or transformers' Trainer prepares the "
            "loader."
        )


def _check_against_process_group(rank: int, world_size: int) -> None:
    group = sys.modules.get("torch.distributed")
    if group is None or not group.is_available() or not group.is_initialized():
        return
    processes = group.get_world_size()
    fix = f"Give the sampler rank={group.get_rank()} and world_size={processes} in this process."
    if world_size == 1 and processes > 1:
        _warn(f"BudgetSampler is not sharded: all {processes} processes get every batch. {fix}")
    elif world_size == processes and rank != group.get_rank():
        _warn(f"BudgetSampler has rank={rank}, which is another process's share. {fix}")


def _warn(message: str) -> None:
    """Warn in the name of the first caller outside anybatch."""
    outside = [_package(frame) != "anybatch" for frame in _stack()]
    warnings.warn(message, stacklevel=outside.index(True) + 1)


def _accelerates_reader(sampler: object, *functions: str) -> Any:
    """Return the object of Accelerate's that reads the sampler in one of these methods, or None."""
    for frame in _calls(_ACCELERATE, *functions):
        reader = inner = frame.f_locals["self"]
        while inner is not None and inner is not sampler:
            inner = getattr(inner, "batch_sampler", None)
        if inner is sampler:
            return reader
    return None


def _calls(packages: tuple[str, ...], *functions: str) -> Iterator[FrameType]:
    """Yield the running calls of these functions, innermost first."""
    for frame in _stack():
        if frame.f_code.co_qualname in functions and _package(frame) in packages:
            yield frame


def _stack() -> list[FrameType]:
    """Return the caller's frame, and all the frames that led to it."""
    frames = [sys._getframe(1)]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    return frames


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
