"""The fixes that errors offer, and fitting them to the rules that the user already has."""

import math

from anybatch._errors import BatchError, Fix, offer
from anybatch._options.options import Options
from anybatch._options.rules import (
    Concat,
    Drop,
    Keep,
    Pad,
    Rule,
    Stack,
    changed,
    linked_to,
    size_options,
)
from anybatch._options.sites import Site

CHOOSE = "If these should match, fix the dataset. Otherwise choose one:"
_STEP = 64  # by which an offered size grows: few shapes, and little filler


def keep_fix(path: str, what: str = "array") -> Fix:
    """Return the fix that always works: not to batch the field."""
    return Fix.rule(path, Keep(), f"keep one {what} per sample")


def drop_fix(path: str, effect: str = "leave it out") -> Fix:
    """Return the fix that leaves a field out of the batch."""
    return Fix.rule(path, Drop(), effect)


def null_items_fix(site: Site) -> Fix:
    """Return the fix that fills the nulls in lists of numbers, and leaves the others in place."""
    rule, effect = site.rule, "batch it, with filler there"
    if type(rule) is Concat:
        fix = site.fix(effect, axis=None, inner=rule.inner or Stack())
    else:
        padded = rule if type(rule) is Pad else Pad(dtype=rule.dtype)
        fix = site.fix(f"{effect} and a false mask", padded, mask=padded.mask or True)
    return Fix(fix.options and {**fix.options, "missing": {site.path: "fill"}}, fix.effect)


def fit_fixes(error: BatchError, options: Options, in_groups: bool = False) -> None:
    """Rewrite an error's fixes so that each works beside the other options."""
    if error._fixes:
        fitted = [_fitted(fix, options, in_groups) for fix in error._fixes if fix.options]
        offer(error, [fix for fix in fitted if fix is not None])


def _with_size_options(rule: Rule) -> Rule:
    """Return a rule in which each `Concat` has a size option, as groups need."""
    if type(rule) is not Concat:
        return rule
    step = rule.multiple_of if size_options(rule) else _STEP
    return changed(rule, multiple_of=step, inner=rule.inner and _with_size_options(rule.inner))


def _fitted(fix: Fix, options: Options, in_groups: bool) -> Fix | None:
    """Return a fix for one field as it suits the other rules, or `None` if it can't."""
    shards = options.to.shards[in_groups:] if options.to else ()  # groups take the first axis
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
        if type(new) is Concat and math.prod(shards) > 1:
            return None
        same_axes = type(new) is type(old) and getattr(new, "axes", 0) == getattr(old, "axes", 0)
        if followers and not same_axes:
            return None
        if in_groups:
            fix = fix._replace(options={**fix.options, "rules": {path: _with_size_options(new)}})
    return fix


def _followers(path: str, options: Options) -> list[str]:
    """Return the patterns of the rules that depend on a field, directly or through others."""
    found = [path]
    for leader in found:  # grows as it goes
        for pattern, rule in options.rules.items():
            if leader in linked_to(rule) and pattern not in found:
                found.append(pattern)
    return found[1:]
