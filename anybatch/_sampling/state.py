"""The format of the budget sampler's `state_dict`.

A state counts batches, so a new version is due whenever the same options would make other batches.
A state has the lowest version that can hold it, so that older releases read all that they can.
"""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from anybatch._errors import BatchError, shorten
from anybatch._options.arguments import whole_number
from anybatch._sampling.options import SamplerOptions

# The options that came with version 2, and what version 1 takes them to be.
_ADDED_IN_2 = {"cost": "padded", "multiple_of": 1}


def identity(fingerprint: str, options: SamplerOptions) -> dict[str, Any]:
    """Return what a state must match. The rank is left out, so one rank's state serves all."""
    named = {"lengths": fingerprint, **dataclasses.asdict(options)}
    for name, default in _ADDED_IN_2.items():
        if named[name] == default:
            del named[name]
    return named


def write_state(identity: dict[str, Any], epoch: int, yielded: int) -> dict[str, Any]:
    """Return the state of a sampler that has yielded so many batches of an epoch."""
    return {
        "version": _version(identity),
        "epoch": epoch,
        "yielded": yielded,
        "options": copy.deepcopy(identity),
    }


def read_state(state: Any, identity: dict[str, Any], batches: int) -> tuple[int, int]:
    """Check that a state is for this sampler, and return its epoch and the batches yielded."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise BatchError("state must come from BudgetSampler.state_dict(): it has no version")
    saved = state.get("options")
    if state["version"] != _version(saved):
        raise BatchError(
            f"state has version {state['version']!r}, in a format that this anybatch can't read. "
            "Upgrade anybatch to load it."
        )
    if not isinstance(saved, Mapping):
        raise BatchError("state must come from BudgetSampler.state_dict(): it has no options")
    _refuse_changes({**_ADDED_IN_2, **saved}, {**_ADDED_IN_2, **identity})
    epoch = whole_number("state['epoch']", state.get("epoch"), least=0)
    yielded = whole_number("state['yielded']", state.get("yielded"), least=0)
    if yielded > batches:
        raise BatchError(f"state['yielded'] is {yielded}, but an epoch has {batches} batches")
    return epoch, yielded


def _version(identity: Any) -> int:
    if isinstance(identity, Mapping) and any(name in identity for name in _ADDED_IN_2):
        return 2
    return 1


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
