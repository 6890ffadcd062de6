"""The form of the states of `pack` and `prefetch`, and refusing one that doesn't fit it."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from anybatch._errors import BatchError, newer_release, shorten
from anybatch._resuming.source import Bookmark

# What each version of a state holds under each key: a class, or a dict of these. An int counts.
_BOOKMARK = {"position": int, "states": Mapping}
_START = {"bookmark": _BOOKMARK, "segment": int, "checksum": int}
_PACK = {"options": Mapping, "start": _START, "next_segment": int, "checksum": int, "waiting": str}
_FORMS: dict[str, dict[int, Any]] = {
    "pack": {1: _PACK, 2: _PACK | {"fingerprint": int}},
    "prefetch": {
        1: {"bookmark": _BOOKMARK},
        2: {"bookmark": _BOOKMARK, "taken": int, "fingerprint": int},
    },
}


def new_state(maker: str, place: Bookmark, /, **entries: Any) -> dict[str, Any]:
    """Return a state of the function `maker`, or raise what its source did when asked for one."""
    if isinstance(place["states"], Exception):
        raise place["states"]
    return {"of": maker, "version": max(_FORMS[maker]), **entries}


def check_state(state: Any, maker: str) -> None:
    """Fail unless a state is from the function `maker`, in a known version and its form."""
    if not isinstance(state, Mapping) or "of" not in state:
        raise malformed(maker, f"it can't be {shorten(repr(state))}")
    if state["of"] != maker:
        raise malformed(maker, f"it is that of {state['of']}")
    version = state.get("version")
    if type(version) is not int or version not in _FORMS[maker]:
        raise newer_release(f"state of {maker}", f"version {version}")
    _check_form(state, _FORMS[maker][version], maker, "state")


def malformed(maker: str, problem: str) -> BatchError:
    """Return the error for a state that the function `maker` can't have given."""
    return BatchError(f"state must come from the state_dict() of {maker}: {problem}")


def _check_form(value: Any, form: Any, maker: str, name: str) -> None:
    if form is int:
        fits = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0
    else:
        fits = isinstance(value, Mapping if isinstance(form, dict) else form)
    if not fits:
        raise malformed(maker, f"{name} can't be {shorten(repr(value))}")
    for key in form if isinstance(form, dict) else ():
        if key not in value:
            raise malformed(maker, f"{name} has no {key!r}")
        _check_form(value[key], form[key], maker, f"{name}[{key!r}]")
