"""Looking at who is calling anybatch, for the trainers that have no public way to say so."""

import inspect
import traceback
from collections.abc import Iterator
from types import FrameType


def calling_package() -> str:
    """Return the top-level package whose code made the running call into anybatch."""
    packages = (_package(frame) for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((name for name in packages if name not in ("anybatch", "anybatch_adapters")), "")


def running_calls(*packages: str) -> Iterator[FrameType]:
    """Yield the running calls of these packages' functions, innermost first."""
    return (
        frame
        for frame, _ in traceback.walk_stack(inspect.currentframe())
        if _package(frame) in packages
    )


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
