"""Ranking a preset's default rules below the user's."""

from collections.abc import Mapping
from typing import Any

from anybatch._options.rules import RULE_CLASSES, SIZE_OPTIONS, ArrayRule, Rule, given
from anybatch._options.sites import Sites
from anybatch._trees.paths import Loose

_SIZING = {*SIZE_OPTIONS, "truncate"}


def with_defaults(
    rules: Mapping[str, Rule], sites: Sites, defaults: Mapping[str, Rule]
) -> dict[str, Rule]:
    """Return the user's rules, whose sites are given, together with default rules by path."""
    chosen = {}
    for path, default in defaults.items():
        site = sites.at(path)
        # Defaults are listed first, so one that extends the user's wildcard rule wins over it.
        pattern = path if site.named else Loose(path)
        if site.explicit and type(site.rule) is type(default) and type(default) in RULE_CLASSES:
            chosen[pattern] = _completed(site.rule, default)
        elif not site.explicit:
            chosen[pattern] = default
        elif not site.matched and not isinstance(default, ArrayRule):
            chosen[pattern] = default  # a parent's rule holds only for arrays
    return chosen | {pattern: rule for pattern, rule in rules.items() if pattern not in chosen}


def _completed(own: Any, default: Any) -> Rule:
    """Return the user's rule, with the default's arguments wherever those fit in."""
    arguments = {name: value for name, value in given(own).items() if value is not None}
    overruled = set()
    if "like" in arguments:
        overruled = {*_SIZING, "side", "axes"}
    elif not _SIZING.isdisjoint(arguments):
        overruled = {*_SIZING, "like"}
    elif "side" in arguments:
        overruled = {"like"}
    rest = {name: value for name, value in given(default).items() if name not in overruled}
    return type(own)(**rest | arguments)
