"""What the options say about each path."""

from collections.abc import Hashable, Mapping
from copy import copy
from functools import cached_property
from typing import Any

from anybatch._errors import BatchError
from anybatch._options.rules import ArrayRule, Concat, Drop, Pad, Rule, Same, Stack, added_keys
from anybatch._trees.paths import Patterns, prefixes

_STACK, _PAD = Stack(), Pad()
_SPARE_CHILDREN = 64  # remembered beyond those in use: samples may bring new keys for ever


class Site:
    """One path, with the rule and the `missing` mode that hold there.

    Attributes:
        trail: The paths from the whole sample down to here. Unlike `path`, no other site has it.
        depth: The number of steps below the whole sample.
        rule: That of the deepest pattern that matches, or the default.
        matched: Whether a rule's pattern matches this very path, and not just one above it.
        named: Whether that pattern has no wildcard.
        explicit: Whether the rule comes from any pattern, and so is not the default.
        added: The keys that the rule adds, each as what it holds and the name asked for.
        whole: Whether a value here is taken as it is: kept, dropped, shared or given to a function.
        alone: Whether this stands for one array inside a kept value, which gets no batch axis.
    """

    def __init__(
        self,
        path: str,
        rules: Patterns[Rule],
        modes: Patterns[str],
        parent: "Site | None",
        default: Rule = _STACK,
    ) -> None:
        own_rule = rules.get(path)
        self.path = path
        self.trail: tuple[str, ...] = (*parent.trail, path) if parent else ()
        self.depth = len(self.trail)
        self.matched = own_rule is not None
        self.named = path in rules.exact
        self.explicit: bool = self.matched or bool(parent and parent.explicit)
        inherited_rule = parent.rule if parent else default
        self.rule: Any = inherited_rule if own_rule is None else own_rule
        self.added = added_keys(self.rule)
        inherited_mode = parent.missing if parent else "error"
        self.missing: str = modes.get(path) or inherited_mode
        always_a_list = parent is not None and modes.exact.get(path) == "keep"
        self.whole = always_a_list or not isinstance(self.rule, ArrayRule)
        self.alone = False
        self._rules, self._modes = rules, modes
        self._children: dict[str, Site] = {}
        self._width = 0  # the number of keys in the latest container
        self._latest: tuple[tuple[str, ...], list[tuple[int, Site]]] = (), []

    def child(self, key: Hashable) -> "Site":
        """Return the site one step below. It is mostly, but not always, the same object."""
        step = str(key)
        site = self._children.get(step)
        if site is None:
            if len(self._children) > 2 * self._width + _SPARE_CHILDREN:
                self._children = {}
            path = f"{self.path}.{step}" if self.depth else step
            site = self._children[step] = Site(path, self._rules, self._modes, self)
        return site

    def children(self, keys: tuple[Hashable, ...]) -> list[tuple[int, "Site"]]:
        """Return each key's place among the keys and its site, ordered by path.

        Visiting in this order makes the first error the same whichever sample comes first.
        """
        steps = tuple(map(str, keys))
        latest_steps, ordered = self._latest
        if steps != latest_steps:
            self._width = len(steps)
            ordered = sorted(enumerate(map(self.child, steps)), key=lambda pair: pair[1].path)
            self._latest = steps, ordered
        return ordered

    @cached_property
    def scalar_rule(self) -> ArrayRule:
        """What is left of the rule for a scalar, which is just stacked unless it is named."""
        rule = self.rule
        shifts = type(rule) is Concat and rule.shift is not None
        if self.named or shifts or type(rule) is Stack:
            return rule
        if type(rule) is Pad and not (type(rule.value) is int and rule.value == 0):
            return Pad(rule.value, dtype=rule.dtype)  # for filler rows
        return Stack(dtype=rule.dtype)

    @cached_property
    def inside_kept(self) -> "Site":
        """The site of each array that `Keep(convert=True)` converts here."""
        site = copy(self)
        site.rule = site.scalar_rule = _STACK
        site.added = ()
        site.alone = True
        return site

    @cached_property
    def static(self) -> "Site":
        """This site for a field that JAX takes for static: `Same`, unless a rule matches it."""
        if self.matched or self.whole:
            return self
        site = copy(self)
        site.rule, site.added, site.whole = Same(), (), True
        return site


class Sites:
    """The sites of one `Batcher`.

    Attributes:
        root: The site of the whole sample.
        named: The paths that `rules` or `missing` name without a wildcard, sorted.
        optional: Those of them that may be absent from all samples, and are in the batch even so.
        rearrange: Whether any rule drops a field or adds a key.
    """

    def __init__(self, rules: Mapping[str, Rule], missing: Mapping[str, str], pad: bool) -> None:
        rule_patterns, mode_patterns = Patterns("rules", rules), Patterns("missing", missing)
        self.root = Site("", rule_patterns, mode_patterns, None, _PAD if pad else _STACK)
        named = [path for path in {**rule_patterns.exact, **mode_patterns.exact} if path]
        self.named = sorted(named)
        self.optional = [path for path in named if self._may_be_absent(path)]
        self.rearrange = any(type(rule) is Drop or added_keys(rule) for rule in rules.values())

    def at(self, path: str) -> Site:
        """Return the site of a path, taking each dot as a step."""
        site = self.root
        for step in path.split(".") if path else ():
            site = site.child(step)
        return site

    def leader(self, like: str) -> Site:
        """Return the site at the end of a chain of `like`, whose size options hold for all."""
        chain = [like]
        while True:
            site = self.at(chain[-1])
            if type(site.rule) is not Pad:
                problem = f"must name a field under Pad, not {site.rule!r}"
                raise BatchError(f"like={site.path!r} {problem}")
            if site.rule.like in (None, site.path):  # a wildcard may match the leader too
                return site
            if site.rule.like in chain:
                raise BatchError(f"like goes round in a circle: {', '.join(map(repr, chain))}")
            chain.append(site.rule.like)

    def absent_keys(self, parent: Site, keys: tuple[Hashable, ...]) -> tuple[str, ...]:
        """Return the keys of optional fields that a container with these keys lacks."""
        prefix = f"{parent.path}." if parent.depth else ""
        below = [path.removeprefix(prefix) for path in self.optional if path.startswith(prefix)]
        if not below:
            return ()
        present = set(map(str, keys))
        lacking = [path for path in below if present.isdisjoint(prefixes(path))]
        return tuple(dict.fromkeys(path.partition(".")[0] for path in lacking))

    def _may_be_absent(self, path: str) -> bool:
        site = self.at(path)
        return site.missing != "error" and type(site.rule) is not Drop
