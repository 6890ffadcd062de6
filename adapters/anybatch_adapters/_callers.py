"""Looking at who is calling anybatch, for libraries that have no public way to say so."""

import inspect
from collections.abc import Iterator
from types import FrameType


def stack() -> Iterator[FrameType]:
    """Yield the running calls, innermost first. `traceback` would also look up their lines."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def callers() -> Iterator[FrameType]:
    """Yield the running calls outside anybatch."""
    return (frame for frame in stack() if package(frame) not in ("anybatch", "anybatch_adapters"))


def calling_package() -> str:
    """Return the top-level package whose code made the running call into anybatch."""
    return next(map(package, callers()), "")


def running_calls(*packages: str) -> Iterator[FrameType]:
    """Yield the running calls of these packages' functions, innermost first."""
    return (frame for frame in stack() if package(frame) in packages)


def package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
