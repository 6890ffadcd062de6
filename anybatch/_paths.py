"""Path patterns, and what the options say about each path."""

import re
from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Generic, TypeVar

from anybatch._errors import BatchError, shorten
from anybatch._rules import ArrayRule, Drop, Pad, Rule, Stack, added_keys

T = TypeVar("T")

MAX_DEPTH = 64
_STACK, _PAD = Stack(), Pad()
_MOST_CACHED = 1024  # key sets remembered; samples may bring new keys for ever


class Patterns(Generic[T]):
    """Values by path pattern. One without wildcards wins, then the first written."""

    def __init__(self, option: str, values: Mapping[str, T]) -> None:
        for pattern in values:
            if not isinstance(pattern, str):
                raise BatchError(f"{option} takes paths as text, such as '0', not {pattern!r}")
        self.exact = {path: value for path, value in values.items() if "*" not in path}
        self._wild = [(_compile(option, p), value) for p, value in values.items() if "*" in p]

    def get(self, path: str) -> T | None:
        if path in self.exact:
            return self.exact[path]
        text = f".{path}" if path else ""
        return next((value for regex, value in self._wild if regex.fullmatch(text)), None)


class Site:
    """One path, with the rule and the `missing` mode that hold there."""

    def __init__(self, sites: "Sites", path: str, parent: "Site | None") -> None:
        rule = sites.rules.get(path)
        self.path = path
        self.depth: int = parent.depth + 1 if parent else 0
        self.matched = rule is not None  # by this very path, not by one above
        self.named = path in sites.rules.exact
        self.explicit: bool = self.matched or bool(parent and parent.explicit)
        self.rule: Any = rule if rule is not None else parent.rule if parent else sites.default
        self.added = added_keys(self.rule)
        self.missing: str = sites.missing.get(path) or (parent.missing if parent else "error")
        listed = parent is not None and sites.missing.exact.get(path) == "keep"
        self.whole = listed or not isinstance(self.rule, ArrayRule)  # the walk ends here
        self.fillers: dict[Any, Any] = {}  # the pad value by dtype

    @cached_property
    def scalar_rule(self) -> ArrayRule:
        """What is left of the rule for a scalar, which is just stacked unless named."""
        rule = self.rule
        if self.named or type(rule) is Stack or getattr(rule, "shift", None) is not None:
            return rule
        if type(rule) is Pad and not (type(rule.value) is int and rule.value == 0):
            return Pad(rule.value, dtype=rule.dtype)
        return Stack(dtype=rule.dtype)


class Sites:
    """The sites of one `Batcher`, each worked out once."""

    def __init__(self, rules: Mapping[str, Rule], missing: Mapping[str, str], pad: bool) -> None:
        self.rules = Patterns("rules", rules)
        self.missing = Patterns("missing", missing)
        self.default = _PAD if pad else _STACK
        self.root = Site(self, "", None)
        self.named = frozenset({*self.rules.exact, *self.missing.exact} - {""})
        self._at = {"": self.root}
        self._children: dict[Hashable, list[tuple[int, Site]]] = {}
        self.optional = [
            path
            for path in dict.fromkeys([*self.rules.exact, *self.missing.exact])
            if path and (site := self.at(path)).missing != "error" and type(site.rule) is not Drop
        ]

    def at(self, path: str) -> Site:
        """Return the site of a path, taking each dot as a step."""
        if (site := self._at.get(path)) is None:
            site = self.root
            for step in path.split("."):
                site = self.child(site, step)
            if len(self._at) < _MOST_CACHED:
                self._at[path] = site
        return site

    def child(self, parent: Site, key: Hashable) -> Site:
        return Site(self, f"{parent.path}.{key}" if parent.depth else str(key), parent)

    def leader(self, like: str) -> Site:
        """Return the site at the end of a chain of `like`, whose size options hold for all."""
        chain = [like]
        while type((site := self.at(chain[-1])).rule) is Pad:
            if site.rule.like in (None, site.path):  # a wildcard may match the leader too
                return site
            if site.rule.like in chain:
                raise BatchError(f"like goes round in a circle: {', '.join(map(repr, chain))}")
            chain.append(site.rule.like)
        raise BatchError(f"like={site.path!r} must name a field under Pad, not {site.rule!r}")

    def plain(self, site: Site) -> Site:
        """Return a site with the same path and no rule."""
        plain = copy(site)
        plain.rule, plain.added, plain.named = _STACK, (), True
        return plain

    def children(self, parent: Site, keys: tuple[Hashable, ...]) -> list[tuple[int, Site]]:
        """Return each key's position and site, ordered by path.

        Visiting in this order makes the first error the same whichever sample comes first.
        """
        found = self._children.get((parent, keys))
        if found is None:
            if len(self._children) >= _MOST_CACHED:
                self._children.clear()
            pairs = enumerate(self.child(parent, key) for key in keys)
            found = self._children[parent, keys] = sorted(pairs, key=lambda pair: pair[1].path)
        return found

    def absent_keys(self, parent: Site, keys: tuple[Hashable, ...]) -> tuple[str, ...]:
        """Return the keys that the options name and allow to be absent, and that are."""
        prefix = f"{parent.path}." if parent.depth else ""
        wanted = [path[len(prefix) :] for path in self.optional if path.startswith(prefix)]
        if not wanted:
            return ()
        present = set(map(str, keys))
        lacking = [path for path in wanted if present.isdisjoint(prefixes(path))]
        return tuple(dict.fromkeys(path.partition(".")[0] for path in lacking))


def prefixes(path: str) -> list[str]:
    """Return a path and those above it, short of the root."""
    steps = path.split(".")
    return [".".join(steps[: count + 1]) for count in range(len(steps))]


def nearest(path: str, paths: Iterable[str]) -> str:
    """Return a sentence with the closest of `paths`."""
    found = get_close_matches(path, sorted(set(paths) - {""}), n=1, cutoff=0)
    return f"The nearest path is '{shorten(found[0])}'." if found else "There is no other path."


def _compile(option: str, pattern: str) -> re.Pattern[str]:
    steps = pattern.split(".")
    while steps and steps[-1] == "**":
        steps.pop()
    if any("**" in step and step != "**" for step in steps):
        raise BatchError(f"{option}: in the pattern {pattern!r}, ** must be a whole step")
    parts = [
        r"(?:\..*)?" if step == "**" else r"\." + "[^.]*".join(map(re.escape, step.split("*")))
        for step in steps
    ]
    return re.compile("".join(parts), re.DOTALL)
