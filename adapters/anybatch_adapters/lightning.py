"""How `BudgetSampler` and `prefetch` follow Lightning. Users need nothing from here.

Lightning gives the sampler its epoch through `batch_sampler.sampler.set_epoch`, and its place
through the state of a `StatefulDataLoader`. But it starts the loader's workers before that call,
and a run that was stopped between epochs may go back into the finished one. No public hook reaches
a sampler in time, so this module looks at the fit loop that is calling.
tests/integrations/test_trainers.py fails if that loop's private names or behaviour change.
"""

from typing import Any

from anybatch import BatchError, BudgetSampler
from anybatch_adapters._callers import calling_package, running_calls

_PACKAGES = ("lightning", "pytorch_lightning", "lightning_fabric")
_COUNT_STEPS = "Give the Trainer a max_steps for the whole run, and max_epochs=-1."


def is_calling() -> bool:
    """Return whether the running call into anybatch comes from Lightning."""
    return calling_package() in _PACKAGES


def check_batch_size_request() -> None:
    """Refuse to have Lightning's distributed sampler put into the batch sampler."""
    call = _running("_dataloader_init_kwargs_resolve_sampler")
    if call and not call.get("is_predicting"):
        raise BatchError(
            "Lightning can't shard a BudgetSampler, which shards itself.\n"
            "Give Lightning use_distributed_sampler=False, and give the sampler "
            "rank=trainer.global_rank and world_size=trainer.world_size."
        )


def check_setup(sampler: BudgetSampler, has_state: bool) -> bool:
    """Refuse a resume that can't be exact, and return whether Lightning is measuring a loader.

    This is the moment to raise: Lightning hides an error from `iter(loader)` behind its own.
    """
    loop, loader = _fit_setup(sampler)
    if loader is not None and not has_state:
        _check_resume(loop, hasattr(loader, "load_state_dict"))
    return bool(_running("has_len_all_ranks"))


def _check_resume(loop: Any, is_stateful: bool) -> None:
    """Refuse a checkpoint from which the fit loop would lose or repeat samples, or epochs."""
    if not loop.trainer.ckpt_path or loop._data_fetcher is not None:
        return  # no resume is beginning
    if not _is_between_epochs(loop):
        if not (is_stateful and loop._combined_loader_states_to_load):
            raise BatchError(
                "this checkpoint doesn't hold the loader's place, so the run can't go on exactly "
                "where it stopped.\n"
                "Use torchdata's StatefulDataLoader in place of DataLoader, whose checkpoints do. "
                "To switch a run that has begun, resume it from a checkpoint of an epoch's end."
            )
        if not loop.restarting:
            raise BatchError(
                "this checkpoint is from inside an epoch, but Lightning would start a new one "
                f"without loading the loader's state, so samples would be lost.\n{_COUNT_STEPS}"
            )
    epochs = loop.epoch_progress.current
    is_counted = epochs.processed >= epochs.started and loop.epoch_loop.batch_progress.current.ready
    if loop.restarting and is_counted and loop.max_epochs not in (None, -1):
        raise BatchError(
            "from this checkpoint Lightning would miscount its epochs, and max_epochs would end "
            f"the run an epoch early or late.\n{_COUNT_STEPS}"
        )


def _is_between_epochs(loop: Any) -> bool:
    """Return whether Lightning's number for the epoch is all that the run needs to go on."""
    batches = loop.epoch_loop.batch_progress
    trained = batches.current.processed
    if not batches.is_last_batch:
        return not trained
    if not loop.restarting:
        return bool(batches.current.completed == trained)
    # That number is wrong if an earlier restart made Lightning count an epoch twice, or not at all.
    return bool(batches.total.processed == loop.epoch_progress.current.started * trained)


def prepare_pass(sampler: BudgetSampler, has_state: bool) -> None:
    """Give the sampler its epoch while `fit` sets up the loader, before the workers start."""
    loop, loader = _fit_setup(sampler)
    if loader is None:
        return
    if not has_state and getattr(loader, "next_iter_state", None) is not None:
        return  # StatefulDataLoader is about to load its state, and then makes another iterator

    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    trained, epoch_is_over = batches.current.processed, batches.is_last_batch
    goes_back = _goes_back(loop)
    if goes_back and trained and not has_state:
        sampler.sampler.set_epoch(epochs.started - 1)

    state = sampler.state_dict()
    if goes_back and epoch_is_over:
        _move(sampler, state["epoch"], len(sampler))
    elif goes_back and trained:
        # After `fit` has closed the loader, its state has the epoch but none of its batches. Beside
        # a longer loader, Lightning reads this one several times in an epoch.
        _move(sampler, state["epoch"], state["yielded"] or trained % len(sampler))
    elif has_state and epoch_is_over and state["yielded"]:
        _move(sampler, state["epoch"] + 1, 0)
    starts_next = epoch_is_over and not goes_back
    sampler.sampler.set_epoch(epochs.started if starts_next else epochs.processed)


def wants_new_pass(source: object, begun: bool) -> bool:
    """Lightning leaves passes unfinished, as in its sanity check, and expects the next whole."""
    if not is_calling():
        return False
    samplers = getattr(source, "sampler", None), getattr(source, "batch_sampler", None)
    if any(hasattr(sampler, "set_epoch") for sampler in samplers):
        raise BatchError(
            "Lightning can't reach a sampler through prefetch, so every epoch would have the same "
            "batches.\nRemove prefetch and give Lightning the loader, whose batches it moves "
            "itself. For copies that don't block, give the loader pin_memory=True."
        )
    loop = _running("_FitLoop.setup_data").get("self")
    if loop is None:
        return begun
    _check_resume(loop, is_stateful=True)
    return not _goes_back(loop) if loop.restarting else begun


def _goes_back(loop: Any) -> bool:
    """Return whether a restarted run goes back into its last epoch, even if that is over.

    It starts the next one at once only if the checkpoint was saved within the epoch's last step.
    """
    batches = loop.epoch_loop.batch_progress
    in_last_step = batches.is_last_batch and batches.current.completed < batches.current.processed
    return bool(loop.restarting and not in_last_step)


def _move(sampler: BudgetSampler, epoch: int, yielded: int) -> None:
    """Make the next pass start here, whichever number Lightning then gives the epoch."""
    sampler.set_epoch(epoch)
    sampler.load_state_dict(sampler.state_dict() | {"yielded": yielded})


def _running(function: str) -> dict[str, Any]:
    """Return the variables of a running call of Lightning's function. Empty if there is none."""
    calls = (call for call in running_calls(*_PACKAGES) if call.f_code.co_qualname == function)
    return next((call.f_locals for call in calls), {})


def _fit_setup(sampler: BudgetSampler) -> tuple[Any, Any]:
    """Return the fit loop that is setting up a loader of the sampler, and that loader."""
    loop = _running("_FitLoop.setup_data").get("self")
    for loader in getattr(loop and loop._combined_loader, "flattened", []):
        if any(getattr(loader, name, None) is sampler for name in ("batch_sampler", "sampler")):
            return loop, loader
    return None, None
