"""The options of a `Batcher`, checked once."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from anybatch._arguments import dtype_option, one_of, whole_number
from anybatch._casts import family
from anybatch._errors import BatchError, Fix
from anybatch._frameworks import resolve
from anybatch._paths import Sites
from anybatch._rules import Concat, Drop, Keep, Pad, Stack

_RULES = (Stack, Pad, Concat, Keep, Drop)


class Options:
    def __init__(
        self,
        *,
        to: Any,
        pad: bool,
        rules: Mapping[str, Any] | None,
        dtypes: Mapping[Any, Any] | None,
        missing: str | Mapping[str, str],
        skip_none: bool,
        rows: int | None,
        row_mask: str | None,
        max_bytes: int | None,
        return_layout: bool,
    ) -> None:
        for name, flag in (
            ("pad", pad),
            ("skip_none", skip_none),
            ("return_layout", return_layout),
        ):
            one_of(name, flag, (False, True))
        if row_mask is not None and not (isinstance(row_mask, str) and row_mask):
            raise BatchError(f"row_mask must be the name of a key, not {row_mask!r}")
        self.to = None if to is None else resolve(to)
        self.pad, self.skip_none, self.return_layout = pad, skip_none, return_layout
        self.rules = _mapping("rules", rules)
        self.dtypes = _dtypes(_mapping("dtypes", dtypes))
        self.missing = dict(missing) if isinstance(missing, Mapping) else missing
        self.rows = None if rows is None else whole_number("rows", rows, 1)
        self.row_mask = row_mask
        self.max_bytes = None if max_bytes is None else whole_number("max_bytes", max_bytes, 0)
        modes = self.missing if isinstance(self.missing, dict) else {"**": self.missing}
        for mode in modes.values():
            one_of("missing", mode, ("error", "keep", "fill"))
        for pattern, rule in self.rules.items():
            _check_rule(pattern, rule)
        self.sites = Sites(self.rules, {} if missing == "error" else modes, pad)
        self._check_links()

    def arguments(self) -> dict[str, Any]:
        """Return keyword arguments that build the same options."""
        return {name: value for name, value in vars(self).items() if name != "sites"}

    def suited(self, fix: Fix) -> Fix | None:
        """Return a fix for one field as it suits the other rules, or `None` if it can't."""
        for path, mode in fix.options.get("missing", {}).items():
            if mode == "keep" and any(type(self.rules[p]) is Concat for p in self._followers(path)):
                return None
        for path, rule in fix.options.get("rules", {}).items():
            old, followers = self.sites.at(path).rule, self._followers(path)
            if type(rule) is Keep:
                return fix._replace(options={"rules": dict.fromkeys([path, *followers], rule)})
            alike = type(rule) is type(old) and getattr(rule, "axes", 0) == getattr(old, "axes", 0)
            if (type(old) is Keep and type(rule) is not Drop) or (followers and not alike):
                return None
        return fix

    def _followers(self, path: str) -> list[str]:
        """Return the patterns of the rules that depend on a field, by `like` or `shift`."""
        links = {p: getattr(r, "like", getattr(r, "shift", None)) for p, r in self.rules.items()}
        found = [path]
        for leader in found:  # grows as it goes
            found += [p for p, link in links.items() if link == leader and p not in found]
        return found[1:]

    def _check_links(self) -> None:
        if type(self.sites.root.rule) is Drop:
            raise BatchError("rules: Drop() matches the whole sample, which would leave nothing")
        for pattern, rule in self.rules.items():
            if type(rule) is Pad and rule.like is not None:
                self.sites.leader(rule.like)
            shift = rule.shift if type(rule) is Concat else None
            if shift is not None and type(self.sites.at(shift).rule) is not Concat:
                raise BatchError(
                    f"rules[{pattern!r}]: shift={shift!r} must name a field under Concat"
                )


@cache
def machine_memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):  # Windows
        return float("inf")


def _mapping(name: str, value: Any) -> dict[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise BatchError(f"{name} must be a dict, not {value!r}")
    return dict(value or {})


def _dtypes(given: dict[Any, Any]) -> dict[Any, Any]:
    dtypes = {
        dtype_option("dtypes", old): dtype_option("dtypes", new) for old, new in given.items()
    }
    for old, new in dtypes.items():
        if family(old) != family(new):
            raise BatchError(f"dtypes: {old} can't become {new}")
    return dtypes


def _check_rule(pattern: str, rule: Any) -> None:
    if isinstance(rule, type) and rule in _RULES:
        raise BatchError(f"rules[{pattern!r}] is a class. Write {rule.__name__}()")
    if type(rule) not in _RULES and not callable(rule):
        raise BatchError(f"rules[{pattern!r}] must be a rule or a function, not {rule!r}")
