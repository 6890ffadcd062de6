"""The form of the states of `pack` and `prefetch`, and refusing one that doesn't fit it."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from anybatch._errors import BatchError, newer_release, shorten
from anybatch._resuming import older
from anybatch._resuming.source import Bookmark

_VERSION = 2
# What a state holds under each key: a class, or a dict of these. An int is a count.
_BOOKMARK = {"position": int, "states": Mapping}
_FORMS: dict[str, dict[str, Any]] = {
    "pack": {
        "options": Mapping,
        "start": {"bookmark": _BOOKMARK, "segment": int, "checksum": int},
        "next_segment": int,
        "checksum": int,
        "waiting": str,
        "fingerprint": int,
    },
    "prefetch": {"bookmark": _BOOKMARK, "taken": int, "fingerprint": int},
}


def new_state(maker: str, place: Bookmark, /, **entries: Any) -> dict[str, Any]:
    """Return a state of the function `maker`, or raise what its source did when asked for one."""
    if isinstance(place["states"], Exception):
        raise place["states"]
    return {"of": maker, "version": _VERSION, **entries}


def read_state(state: Any, maker: str) -> Mapping[str, Any]:
    """Return a state of the function `maker` in today's form, or fail if it is none."""
    if not isinstance(state, Mapping) or "of" not in state:
        raise malformed(maker, f"it can't be {shorten(repr(state))}")
    if state["of"] != maker:
        raise malformed(maker, f"it is that of {state['of']}")
    version = state.get("version")
    if type(version) is not int or version not in (1, _VERSION):
        raise newer_release(f"state of {maker}", f"version {version}")
    form = _FORMS[maker] if version == _VERSION else older.form_in_version_1(_FORMS[maker])
    _check_form(state, form, maker, "state")
    return state if version == _VERSION else older.from_version_1(state)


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
