"""What the options say about each path."""

from collections.abc import Hashable, Mapping
from copy import copy
from functools import cached_property
from typing import Any

from anybatch._errors import BatchError, Fix
from anybatch._options.item_axes import ItemAxis, item_axes
from anybatch._options.rules import (
    ArrayRule,
    Concat,
    Drop,
    Pad,
    Rule,
    Same,
    Stack,
    added_keys,
    changed,
    levels,
    linked_to,
)
from anybatch._trees.paths import Loose, Patterns, prefixes

_STACK, _PAD = Stack(), Pad()
_SPARE_CHILDREN = 64  # remembered beyond those in use: samples may bring new keys for ever


class Site:
    """One path, with the rule and the `missing` mode that hold there.

    Attributes:
        trail: The paths from the whole sample down to here. Unlike `path`, no other site has it.
        depth: The number of steps below the whole sample.
        rule: That of the deepest pattern that matches, or the default.
        ruled_at: The path at which that pattern matches.
        matched: Whether a rule's pattern matches this very path, and not just one above it.
        named: Whether that pattern has no wildcard.
        explicit: Whether the rule comes from any pattern, and so is not the default.
        added: The keys that the rule adds, each as what it holds and the name asked for.
        whole: Whether a value here is taken as it is: kept, dropped, shared or given to a function.
        alone: Whether this stands for one array inside a kept value, which gets no batch axis.
        takes_records: Whether a list of mappings here is read as a mapping of lists.
        listed: If this is a key of such a list, how many lists deep it lies. Else 0.
        takes_nulls: Whether `None` in a list of numbers here is a masked cell.
        inner: The site of the items here, if the rule has an `inner` one. It has the same path.
        outer: For such a site, the one around it.
        level: How many are around it.
        reshapes: Whether the rule splits the values into items, or caps their length.
    """

    def __init__(
        self,
        path: str,
        rules: Patterns[Rule],
        modes: Patterns[str],
        keys: Patterns[bool],
        parent: "Site | None",
        default: Rule = _STACK,
    ) -> None:
        own_rule = rules.get(path)
        self.path = path
        self.trail: tuple[str, ...] = (*parent.trail, path) if parent else ()
        self.depth = len(self.trail)
        self.matched = own_rule is not None
        self.ruled_at: str = parent.ruled_at if parent and not self.matched else path
        self.named = path in rules.exact
        self.explicit: bool = self.matched or bool(parent and parent.explicit)
        inherited_rule = parent.rule if parent else default
        self.rule: Any = inherited_rule if own_rule is None else own_rule
        inherited_mode = parent.missing if parent else "error"
        self.missing: str = modes.get(path) or inherited_mode
        always_a_list = parent is not None and modes.exact.get(path) == "keep"
        self.whole = always_a_list or not isinstance(self.rule, ArrayRule)
        self.alone, self.listed = False, 0
        self._leader: Pad | None = None  # for a key of a list, the rule that its `like` names
        self.takes_records = bool(parent and not self.whole and keys.get(path))
        masks = type(self.rule) is Pad and bool(self.rule.mask)
        has_items = type(self.rule) is Concat and self.rule.inner is not None
        self.takes_nulls = masks or has_items or bool(parent and self.named)
        self._rules, self._modes, self._keys = rules, modes, keys
        self._children: dict[str, Site] = {}
        self._width = 0  # the number of keys in the latest container
        self._latest: tuple[tuple[str, ...], list[tuple[int, Site]]] = (), []
        self.outer: Site | None = None
        self.level = 0
        self._take(self.rule)

    def _take(self, rule: Any) -> None:
        """Make a rule this site's own, with all that follows from it."""
        for derived in ("scalar_rule", "inside_kept", "static", "_in_records"):
            vars(self).pop(derived, None)
        self.rule, self.added = rule, added_keys(rule)
        self.inner: Site | None = None
        self.reshapes = type(rule) is Concat and (rule.inner, rule.max_length) != (None, None)
        if self.reshapes and rule.inner is not None:
            inner = copy(self)
            inner.outer, inner.level = self, self.level + 1
            inner._take(levels(rule)[1])
            self.inner = inner

    @property
    def levels(self) -> list["Site"]:
        """This site, and those of the items inside."""
        return [self, *self.inner.levels] if self.inner else [self]

    def fix(self, effect: str, rule: Any = None, /, **arguments: Any) -> Fix:
        """Return the fix that gives this site another rule, or its own with other arguments.

        Under `inner`, the fix has the rules around it too. If those refuse it, as when two would
        add the same key, it has no options, and `fit_fixes` leaves it out. So it is if one key of a
        list of mappings would no longer be cut like the others.
        """
        is_own_rule = rule is None
        try:
            rule = changed(rule or self.rule, **arguments)
        except BatchError:
            return Fix({}, effect)
        if self.outer:
            return self.outer.fix(effect, inner=rule)
        if self.listed and self._cuts(rule) != self._cuts(self.rule):
            for_all_keys = is_own_rule and self.ruled_at != self.path
            return Fix.rule(self.ruled_at, rule, effect) if for_all_keys else Fix({}, effect)
        return Fix.rule(self.path, rule, effect)

    def item_axes(self, rank: int) -> list[ItemAxis]:
        """For a key of a list of mappings, return how its rule treats the axes of the lists."""
        return item_axes(self.rule, self._leader, rank)[: self.listed]

    def _cuts(self, rule: Any) -> list[tuple[int, str] | None]:
        return [axis.cut for axis in item_axes(rule, self._leader, self.listed)]

    def child(self, key: Hashable) -> "Site":
        """Return the site one step below. It is mostly, but not always, the same object."""
        step = str(key)
        site = self._children.get(step)
        if site is None:
            if len(self._children) > 2 * self._width + _SPARE_CHILDREN:
                self._children = {}
            path = f"{self.path}.{step}" if self.depth else step
            site = self._children[step] = Site(path, self._rules, self._modes, self._keys, self)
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
        site._take(_STACK)
        site.alone = True
        return site

    @cached_property
    def _in_records(self) -> dict[int, "Site"]:
        return {}

    def in_records(self, listed: int, sites: "Sites") -> "Site":
        """Return this site for a key of a list of mappings, whose values are lists."""
        if listed not in self._in_records:
            site = copy(self)
            site.matched = site.takes_nulls = True
            site.listed, site.takes_records = listed, not self.whole
            if type(self.levels[-1].rule) is Pad and (like := linked_to(self.rule)):
                site._leader = sites.leader(*like).rule
            site._take(self.rule)
            self._in_records[listed] = site
        return self._in_records[listed]

    @cached_property
    def static(self) -> "Site":
        """This site for a field that JAX takes for static: `Same`, unless a rule matches it."""
        if self.matched or self.whole:
            return self
        site = copy(self)
        site._take(Same())
        site.whole, site.takes_records = True, False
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
        keys = Patterns("rules", dict.fromkeys(_keys_in_patterns(rules), True))
        self.root = Site("", rule_patterns, mode_patterns, keys, None, _PAD if pad else _STACK)
        named = [path for path in {**rule_patterns.exact, **mode_patterns.exact} if path]
        self.named = sorted(named)
        self.optional = [path for path in named if self._may_be_absent(path)]
        self.rearrange = any(
            type(rule) is Drop or any(map(added_keys, levels(rule))) for rule in rules.values()
        )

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
            site = self.at(chain[-1]).levels[-1]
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

    def named_keys(self, parent: Site) -> tuple[str, ...]:
        """Return the keys that the options name below a container."""
        prefix = f"{parent.path}."
        below = [path for path in self.named if path.startswith(prefix)]
        return tuple(dict.fromkeys(path.removeprefix(prefix).partition(".")[0] for path in below))

    def _may_be_absent(self, path: str) -> bool:
        site = self.at(path)
        return site.missing != "error" and type(site.rule) is not Drop


def _keys_in_patterns(rules: Mapping[str, Rule]) -> list[str]:
    """Return the parts of the array rules' patterns that end in a key with no wildcard."""
    patterns = [
        p for p, rule in rules.items() if isinstance(rule, ArrayRule) and type(p) is not Loose
    ]
    return [part for p in patterns for part in prefixes(p) if "*" not in part.rpartition(".")[2]]
