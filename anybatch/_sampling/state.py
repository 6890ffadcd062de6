"""The format of the budget sampler's `state_dict`.

A state counts batches, so a new version is due whenever the same options would make other batches.
"""

import copy
from collections.abc import Mapping
from typing import Any

from anybatch._errors import BatchError, shorten
from anybatch._options.arguments import whole_number
from anybatch._resuming.older import LATER_SAMPLER_OPTIONS

_VERSION = 3


def write_state(options: dict[str, Any], epoch: int, yielded: int) -> dict[str, Any]:
    """Return the state of a sampler that has yielded so many batches of an epoch."""
    return {
        "version": _VERSION,
        "epoch": epoch,
        "yielded": yielded,
        "options": copy.deepcopy(options),
    }


def read_state(state: Any, options: dict[str, Any], batches: int) -> tuple[int, int]:
    """Check that a state is for these options, and return its epoch and the batches yielded."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise BatchError("state must come from BudgetSampler.state_dict(): it has no version")
    if state["version"] not in range(1, _VERSION + 1):
        raise BatchError(
            f"state has version {state['version']!r}, in a format that this anybatch can't read. "
            "Upgrade anybatch to load it."
        )
    if not isinstance(state.get("options"), Mapping):
        raise BatchError("state must come from BudgetSampler.state_dict(): it has no options")
    _refuse_changes({**LATER_SAMPLER_OPTIONS, **state["options"]}, options)
    epoch = whole_number("state['epoch']", state.get("epoch"), least=0)
    yielded = whole_number("state['yielded']", state.get("yielded"), least=0)
    if yielded > batches:
        raise BatchError(f"state['yielded'] is {yielded}, but an epoch has {batches} batches")
    return epoch, yielded


def _refuse_changes(then: dict[str, Any], now: dict[str, Any]) -> None:
    changes = [
        f"  {name} was {shorten(repr(then.get(name)))} and is now {shorten(repr(now.get(name)))}\n"
        for name in now | then
        if then.get(name) != now.get(name)
    ]
    if changes:
        raise BatchError(
            f"state is from a sampler with other batches\n{''.join(changes)}"
            "Build the sampler as before, or leave the state and start anew with set_epoch()."
        )
