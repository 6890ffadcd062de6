"""Choosing the options with which any of the samples batch together, losing nothing."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from anybatch._diagnose.census import Census, Tally
from anybatch._diagnose.trial import Objection, common_target, judge
from anybatch._options.rules import Keep
from anybatch._trees.kinds import GAP

Setting = tuple[str, str, Any]  # an option, a path and its value


def choose_options(census: Census) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if to := common_target(census):
        options["to"] = to
    for option, path, value in _settings(census, census.root, Counter(_paths(census.root))):
        options.setdefault(option, {})[path] = value
    if census.nones.count:
        options["skip_none"] = True
    return options


def _settings(census: Census, tally: Tally, uses: Counter[str]) -> list[Setting]:
    keep = [("rules", tally.path, Keep())]
    verdict = judge(census, tally, tally.sorts)
    objection = verdict if isinstance(verdict, Objection) else None
    if any(sort.kind is GAP for sort in tally.sorts) or (objection and objection.missing):
        return [("missing", tally.path, "keep")]  # "fill" would pass zeros off as data
    if objection or tally.too_many:
        return keep
    if verdict:
        return [("rules", tally.path, verdict)]
    settings = []
    for child in tally.children:
        own = _settings(census, child, uses)
        if own and ("*" in child.path or uses[child.path] > 1):
            return keep  # no pattern names this child alone
        settings += own
    return settings


def _paths(tally: Tally) -> Iterator[str]:
    yield tally.path
    for child in tally.children:
        yield from _paths(child)
