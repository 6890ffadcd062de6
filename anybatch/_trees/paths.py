"""Paths, the patterns that match them, and the limits on a tree."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Generic, TypeVar

from anybatch._errors import BatchError, StructureError, fault, shorten

T = TypeVar("T")

MAX_DEPTH = 64
MAX_FIELDS = 50_000  # in one batch, containers included
MAX_GAPS = 10_000_000  # times that a sample lacks a key, in one batch
MAX_CONTAINERS = 1_000_000  # in one value that is walked whole, such as a kept one

TOO_DEEP = f"contains itself or nests deeper than {MAX_DEPTH}"


class OverLimit(Exception):
    """A walk went past a limit. Whoever knows the field and the samples raises its `error`."""

    problem = f"holds more than {MAX_CONTAINERS:,} lists, dicts and other containers"

    def error(self, path: str, samples: Sequence[int] = ()) -> BatchError:
        groups = {"in": samples} if samples else None
        return fault(StructureError, path, self.problem, groups=groups)


class TooDeep(OverLimit):
    problem = TOO_DEEP


class Loose(str):
    """A pattern that matches just the path that it spells, but counts as a wildcard.

    So it needn't match anything, and it passes over scalars and strings.
    """


class Patterns(Generic[T]):
    """Values by path pattern. One without wildcards wins, then the first written.

    Attributes:
        exact: The values of the patterns without wildcards.
    """

    def __init__(self, option: str, values: Mapping[str, T]) -> None:
        self.exact: dict[str, T] = {}
        self._wild: list[tuple[re.Pattern[str], T]] = []
        for pattern, value in values.items():
            if not isinstance(pattern, str):
                raise BatchError(f"{option} takes paths as text, such as '0', not {pattern!r}")
            if isinstance(pattern, Loose):
                self._wild.append((re.compile(re.escape(_dotted(pattern))), value))
            elif "*" in pattern:
                self._wild.append((_compile(option, pattern), value))
            else:
                self.exact[pattern] = value

    def get(self, path: str) -> T | None:
        """Return the value of the pattern that matches this very path, if any does."""
        if path in self.exact:
            return self.exact[path]
        dotted = _dotted(path)
        return next((value for regex, value in self._wild if regex.fullmatch(dotted)), None)


def child_path(path: str, key: Hashable) -> str:
    """Return the path of a container's child."""
    return f"{path}.{key}" if path else str(key)


def prefixes(path: str) -> list[str]:
    """Return a path and those above it, short of the root."""
    steps = path.split(".")
    return [".".join(steps[: count + 1]) for count in range(len(steps))]


def nearest(path: str, paths: Iterable[str]) -> str:
    """Return a sentence with the closest of `paths`."""
    found = get_close_matches(path, sorted(set(paths) - {""}), n=1, cutoff=0)
    return f"The nearest path is '{shorten(found[0])}'." if found else "There is no other path."


def _dotted(path: str) -> str:
    return f".{path}" if path else ""


def _compile(option: str, pattern: str) -> re.Pattern[str]:
    """Return an expression that matches paths with a dot before each step."""
    steps = pattern.split(".")
    while steps and steps[-1] == "**":  # what holds at a path holds below it anyway
        steps.pop()
    parts = []
    for step in steps:
        if step == "**":
            parts.append(r"(?:\..*)?")
        elif "**" in step:
            raise BatchError(f"{option}: in the pattern {pattern!r}, ** must be a whole step")
        else:
            parts.append(r"\." + "[^.]*".join(map(re.escape, step.split("*"))))
    return re.compile("".join(parts), re.DOTALL)
