"""The options of a `Batcher`, checked once."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from anybatch._dtypes.names import DType, family
from anybatch._errors import BatchError
from anybatch._frameworks.lookup import resolve
from anybatch._options.arguments import dtype_option, one_of, whole_number, whole_numbers
from anybatch._options.rules import (
    RULE_CLASSES,
    ArrayRule,
    Concat,
    Drop,
    Pad,
    as_tuple,
    levels,
    linked_to,
    size_options,
)
from anybatch._options.sites import Sites
from anybatch._trees.kept import copied
from anybatch._trees.paths import OverLimit


@dataclass(kw_only=True)
class Options:
    """The arguments of `Batcher`, each checked and in one form.

    Attributes:
        sites: What they say about each path.
        linked_paths: The fields that others depend on, by `like` or `shift`.
        pointed_at: Those of them whose filler is what the filler of a shifted field points at.
    """

    to: Any = None
    pad: bool = False
    rules: Any = None
    dtypes: Any = None
    missing: Any = "error"
    skip_none: bool = False
    rows: Any = None
    row_mask: str | None = None
    max_bytes: int | None = None
    return_layout: bool = False
    example: Any = None
    threads: int | None = None

    def __post_init__(self) -> None:
        for flag in ("pad", "skip_none", "return_layout"):
            one_of(flag, getattr(self, flag), (False, True))
        if self.row_mask is not None and not (isinstance(self.row_mask, str) and self.row_mask):
            raise BatchError(f"row_mask must be the name of a key, not {self.row_mask!r}")
        if self.to is not None:
            self.to = resolve(self.to)
        if self.rows is not None:
            self.rows = whole_numbers("rows", self.rows, least=1)
        if self.max_bytes is not None:
            self.max_bytes = whole_number("max_bytes", self.max_bytes, least=0)
        if self.threads is not None:
            self.threads = whole_number("threads", self.threads, least=1)
        if isinstance(self.missing, Mapping):
            self.missing = dict(self.missing)
        if self.example is not None:  # it may be a cached sample, and be edited later
            with suppress(OverLimit):  # reading the example reports that
                self.example = copied(self.example, 0)
        self.rules = checked_rules(self.rules)
        self.dtypes = _checked_dtypes(self.dtypes)
        self.sites = Sites(self.rules, _modes_by_pattern(self.missing), self.pad)
        if type(self.sites.root.rule) is Drop:
            raise BatchError("rules: Drop() matches the whole sample, which would leave nothing")
        self.linked_paths = self._linked_paths()
        self.pointed_at = self._pointed_at()

    def row_count(self, sample_count: int) -> int:
        """Return the rows of a batch of so many samples. If `rows` has no room, that is too few."""
        if self.rows is None:
            return sample_count
        sizes = as_tuple(self.rows)
        return min((size for size in sizes if size >= sample_count), default=max(sizes))

    def given(self) -> dict[str, Any]:
        """Return keyword arguments that build the same options, without those at their default."""
        defaults, given = Options(), {}
        for field in fields(self):
            value, default = getattr(self, field.name), getattr(defaults, field.name)
            if type(value) is not type(default) or value != default:
                given[field.name] = value
        return given

    def _linked_paths(self) -> tuple[str, ...]:
        """Return the fields that others depend on, and check that their rules suit that."""
        paths = []
        for pattern, rule in self.rules.items():
            innermost = levels(rule)[-1]
            if type(innermost) is Pad and (like := innermost.like) is not None:
                paths.append(self.sites.leader(like).path)
            elif type(rule) is Concat:
                for path in linked_to(rule):
                    if not isinstance(self.sites.at(path).rule, ArrayRule):
                        problem = f"must name a field under Concat, or a count, not {path!r}"
                        raise BatchError(f"rules[{pattern!r}]: shift {problem}")
                    paths.append(path)
        return tuple(dict.fromkeys(paths))

    def _pointed_at(self) -> frozenset[str]:
        rules = [rule for rule in self.rules.values() if type(rule) is Concat]
        pointing = [rule for rule in rules if size_options(rule) and rule.value is None]
        return frozenset(path for rule in pointing for path in linked_to(rule))


def unknown_options(arguments: Mapping[str, Any]) -> list[str]:
    """Return the names that are no option of a `Batcher`."""
    known = {field.name for field in fields(Options)}
    return [name for name in arguments if name not in known]


def _as_dict(name: str, value: Any) -> dict[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise BatchError(f"{name} must be a dict, not {value!r}")
    return dict(value or {})


def checked_rules(given: Any) -> dict[str, Any]:
    """Return the option `rules` as a dict of its own, or fail if it is no such thing."""
    rules = _as_dict("rules", given)
    for pattern, rule in rules.items():
        if isinstance(rule, type) and rule in RULE_CLASSES:
            raise BatchError(f"rules[{pattern!r}] is a class. Write {rule.__name__}()")
        if type(rule) not in RULE_CLASSES and not callable(rule):
            raise BatchError(f"rules[{pattern!r}] must be a rule or a function, not {rule!r}")
    return rules


def _checked_dtypes(given: Any) -> dict[DType, DType]:
    pairs = _as_dict("dtypes", given).items()
    dtypes = {dtype_option("dtypes", old): dtype_option("dtypes", new) for old, new in pairs}
    for old, new in dtypes.items():
        if family(old) != family(new):
            raise BatchError(f"dtypes: {old} can't become {new}")
    return dtypes


def _modes_by_pattern(missing: Any) -> dict[str, str]:
    modes = missing if isinstance(missing, dict) else {"**": missing}
    for mode in modes.values():
        one_of("missing", mode, ("error", "keep", "fill"))
    return {} if missing == "error" else modes
