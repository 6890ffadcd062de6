"""Opening what earlier releases stored of a sampler, of `pack` and of `prefetch`."""

from collections.abc import Mapping
from typing import Any

# The options that a sampler's states of versions 1 and 2 may lack, and what they were then.
LATER_SAMPLER_OPTIONS = {"cost": "padded", "multiple_of": 1, "aligned": False}


def sampler_from_attributes(
    cls: type, attributes: dict[str, Any]
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Return the lengths, options and state of a sampler that format 1 pickled as attributes."""
    options = {**attributes.pop("_options"), "rank": attributes.pop("_rank")}
    padded_lengths = attributes.pop("_schedule")._widths
    epoch, chosen = attributes.pop("_epoch").number, attributes.pop("_chosen_epoch")
    state = {
        "version": 1,
        "class": cls,
        "fingerprint": options.pop("lengths"),
        "choice": {"epoch": chosen, "offset": None if chosen else 0},
        "place": (epoch, attributes.pop("_yielded"), attributes.pop("_resuming")),
        "attributes": attributes,
    }
    return padded_lengths, options, state


def sampler_was_unsharded(pickled: Mapping[str, Any], world_size: int) -> bool:
    """Before format 3, `world_size=1` was the default, and so is no choice of the user's."""
    return bool(pickled["version"] < 3 and world_size == 1)


def form_in_version_1(form: dict[str, Any]) -> dict[str, Any]:
    """Return the entries that a state of `pack` or `prefetch` had in version 1."""
    return {key: kind for key, kind in form.items() if key not in ("taken", "fingerprint")}


def from_version_1(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return such a state in today's form. It has no fingerprint to compare."""
    taken = {"taken": state["bookmark"]["position"]} if state["of"] == "prefetch" else {}
    return {**state, **taken, "fingerprint": None}
