"""The header and form of the states of `pack` and `prefetch`, and refusing one that doesn't fit."""

from collections.abc import Generator, Iterable, Mapping
from numbers import Integral
from typing import Any

from anybatch._errors import BatchError, newer_release, shorten

_VERSION = 1

# What a state holds under each key: a class, or a dict of these. An int counts something.
_BOOKMARK = {"position": int, "states": Mapping}
_FORMS: dict[str, Any] = {
    "bookmark": _BOOKMARK,
    "options": Mapping,
    "start": {"bookmark": _BOOKMARK, "segment": int, "checksum": int},
    "next_segment": int,
    "checksum": int,
    "waiting": str,
}


def header(maker: str) -> dict[str, Any]:
    """Return what every state of the function `maker` starts with."""
    return {"of": maker, "version": _VERSION}


def check_state(state: Any, maker: str, keys: Iterable[str]) -> None:
    """Fail unless a state is from the function `maker`, in a known version, and has these keys."""
    wanted = f"state must come from the state_dict() of {maker}"
    if not isinstance(state, Mapping) or "of" not in state:
        raise BatchError(f"{wanted}, not {shorten(repr(state))}")
    if state["of"] != maker:
        raise BatchError(f"{wanted}, not that of {state['of']}")
    if state.get("version") != _VERSION:
        raise newer_release(f"state of {maker}", f"version {state.get('version')}, not {_VERSION}")
    _check_form(state, {key: _FORMS[key] for key in keys}, maker, "state")


def malformed(maker: str, problem: str) -> BatchError:
    """Return the error for a state that was changed after the function `maker` gave it."""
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


def after_failed_load(maker: str) -> Generator[Any, None, None]:
    """Stand in for the items of a `maker` that lost its place. To end would look like an epoch."""
    raise BatchError(f"this {maker} lost its place when a state failed to load: make a new one")
    yield
