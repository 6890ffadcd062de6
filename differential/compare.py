"""Naming the differences between two outcomes of one case."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Error(NamedTuple):
    """What a version raised. Its text is empty if it gave a batch."""

    text: str = ""
    path: str | None = None
    samples: tuple[int, ...] = ()


@dataclass
class Difference:
    """The first thing that differs in one part of an outcome.

    Attributes:
        kind: The part and what differs there, such as `"batch: dtype"` or `"error: samples"`.
        where: The keys that lead to it within the part.
        old, new: The descriptions of the two things that differ.
        old_error, new_error: What each version raised.
        errors_of_parts: If both versions raise, what the old one raises for parts of the batch.
    """

    seed: int
    kind: str
    where: tuple[str, ...]
    old: Any
    new: Any
    old_error: Error = field(default_factory=Error)
    new_error: Error = field(default_factory=Error)
    errors_of_parts: list[Any] = field(default_factory=list)

    @property
    def same_error(self):
        """Whether both versions raise one class, for the same field and samples."""
        return self.kind == "message: text"


def differences(seed, old, new):
    """Return a difference for each part of the outcomes that has one."""
    found = _by_part(seed, old, new)
    for difference in found:
        difference.old_error, difference.new_error = _error_in(old), _error_in(new)
    return found


def _error_in(outcome):
    if "error" not in outcome:
        return Error()
    return Error(outcome["message"]["text"], outcome["error"]["path"], outcome["error"]["samples"])


def _by_part(seed, old, new):
    if ("error" in old) != ("error" in new):
        kind = "only the old version raises" if "error" in old else "only the new version raises"
        shown = [one if "error" in one else "a batch" for one in (old, new)]
        return [Difference(seed, kind, (), *shown)]
    if old.get("error") != new.get("error"):
        parts = ["error"]  # then the messages can't but differ
    else:
        parts = [part for part in old if old[part] != new[part]]
    return [first_difference(seed, part, (), old[part], new[part]) for part in parts]


def first_difference(seed, part, where, old, new):
    aspect = next(name for name in old | new if old.get(name) != new.get(name))
    if aspect != "children" or "children" not in old.keys() & new.keys():
        return Difference(seed, f"{part}: {aspect}", where, summary(old), summary(new))
    old, new = old["children"], new["children"]
    if old.keys() != new.keys():
        return Difference(seed, f"{part}: keys", where, list(old), list(new))
    key = next(key for key in old if old[key] != new[key])
    return first_difference(seed, part, (*where, key), old[key], new[key])


def summary(description):
    return {aspect: value for aspect, value in description.items() if aspect != "children"}
