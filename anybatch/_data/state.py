"""The header of the states of `pack` and `prefetch`, and refusing one that doesn't fit."""

from collections.abc import Generator, Iterable, Mapping
from typing import Any

from anybatch._errors import BatchError, newer_release, shorten

_VERSION = 1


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
    for key in keys:
        if key not in state:
            raise BatchError(f"{wanted}: it has no {key!r}")


def after_failed_load(maker: str) -> Generator[Any, None, None]:
    """Stand in for the items of a `maker` that lost its place. To end would look like an epoch."""
    raise BatchError(f"this {maker} lost its place when a state failed to load: make a new one")
    yield
