"""The fixes that errors offer, and fitting them to the rules that the user already has."""

import math

from anybatch._errors import BatchError, Fix, offer
from anybatch._options.options import Options
from anybatch._options.rules import Concat, Drop, Keep, linked_to

CHOOSE = "If these should match, fix the dataset. Otherwise choose one:"


def keep_fix(path: str, what: str = "array") -> Fix:
    """Return the fix that always works: not to batch the field."""
    return Fix.rule(path, Keep(), f"keep one {what} per sample")


def fit_fixes(error: BatchError, options: Options) -> None:
    """Rewrite an error's fixes so that each works beside the other options."""
    if error._fixes:
        fitted = [_fitted(fix, options) for fix in error._fixes]
        offer(error, [fix for fix in fitted if fix is not None])


def _fitted(fix: Fix, options: Options) -> Fix | None:
    """Return a fix for one field as it suits the other rules, or `None` if it can't."""
    for path, mode in fix.options.get("missing", {}).items():
        shifts_others = any(type(options.rules[p]) is Concat for p in _followers(path, options))
        if mode == "keep" and shifts_others:
            return None
    for path, new in fix.options.get("rules", {}).items():
        old, followers = options.sites.at(path).rule, _followers(path, options)
        if type(new) is Keep:
            return fix._replace(options={"rules": dict.fromkeys([path, *followers], new)})
        if type(old) is Keep and type(new) is not Drop:
            return None  # the fault is in an array inside the kept value
        if type(new) is Concat and options.to and math.prod(options.to.shards) > 1:
            return None
        same_axes = type(new) is type(old) and getattr(new, "axes", 0) == getattr(old, "axes", 0)
        if followers and not same_axes:
            return None
    return fix


def _followers(path: str, options: Options) -> list[str]:
    """Return the patterns of the rules that depend on a field, directly or through others."""
    found = [path]
    for leader in found:  # grows as it goes
        for pattern, rule in options.rules.items():
            if leader in linked_to(rule) and pattern not in found:
                found.append(pattern)
    return found[1:]
