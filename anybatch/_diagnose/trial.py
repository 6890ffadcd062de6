"""Running the real planner on one field's witnesses, short of allocating a batch."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from anybatch._columns import read
from anybatch._diagnose.census import Census, Tally
from anybatch._diagnose.sketch import Sort
from anybatch._errors import BatchError, StructureError
from anybatch._fill.checks import check_values
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import resolve
from anybatch._options.options import Options
from anybatch._options.rules import Pad
from anybatch._plan import Planner
from anybatch._trees.kinds import ABSENT, EMPTY, LIST, TUPLE

_KEY = "field"
Witness = tuple[Sort, Any]


class Objection(NamedTuple):
    """An error of the planner that padding doesn't settle."""

    text: str
    blamed: set[Sort]
    missing: bool  # it is the absence of the field that the planner objects to
    lengths: bool  # it is the lengths of lists or tuples


def common_target(census: Census) -> str | None:
    """Return the `to` that samples of several frameworks need. Never JAX, which would round."""
    if len(census.frameworks) < 2:
        return None
    return "torch" if "torch" in census.frameworks else "numpy"


def judge(census: Census, tally: Tally, sorts: Iterable[Sort]) -> Pad | Objection | None:
    """Return the padding, if any, with which these values batch in any company, or why not."""
    to = common_target(census)
    targets = [resolve(to)] if to else [resolve("numpy"), *census.frameworks.values()]
    sorts = commonest_first({sort: tally.sorts[sort].samples.count for sort in sorts})
    witnesses = [(sort, value) for sort in sorts for value in tally.sorts[sort].witnesses]
    path = "" if tally.is_root else _KEY
    tried: list[Pad | None] = [None]
    while failed := _first_error(witnesses, path, tried[-1], targets):
        error, batch = failed
        fixes = [fix.options for fix in error._fixes]
        rules = [fix.get("rules", {}).get(path) for fix in fixes]
        # A dtype may round, and a mask adds a key that may not fit in.
        pads = [rule for rule in rules if type(rule) is Pad and rule == Pad(axes=rule.axes)]
        kinds = {sort.kind for sort, _ in batch}
        lengths = type(error) is StructureError and (kinds <= {LIST, EMPTY} or kinds == {TUPLE})
        if lengths and all(sort.kind is TUPLE and sort.items is not None for sort in sorts):
            pads.append(Pad())
        if not pads or pads[0] in tried:
            blamed = _least_alike({batch[position][0] for position in error.samples}, sorts[0])
            missing = any("missing" in fix for fix in fixes)
            return Objection(error.problem.partition("\n")[0], blamed, missing, lengths)
        tried.append(pads[0])
    return tried[-1]


def commonest_first(counts: dict[Sort, int]) -> list[Sort]:
    """Order sorts by how common their kind is, then their rank within it, and so on."""
    lines = {sort: [sort.lineage[: n + 1] for n in range(len(sort.lineage))] for sort in counts}
    totals: Counter[Any] = Counter()
    for sort, count in counts.items():
        totals.update(dict.fromkeys(lines[sort], count))
    return sorted(
        counts,
        # An empty list suits many kinds, so it speaks for none.
        key=lambda sort: (sort.kind is not EMPTY, *map(totals.get, lines[sort]), counts[sort]),
        reverse=True,
    )


def _least_alike(blamed: set[Sort], usual: Sort) -> set[Sort]:
    """Narrow the planner's blame, which falls on floats too where a string is among ints."""
    blamed = {sort for sort in blamed if sort.kind is not EMPTY} or blamed
    for step, own in enumerate(usual.lineage):
        if unlike := {sort for sort in blamed if sort.lineage[step] != own}:
            return unlike
    return blamed


def _first_error(
    witnesses: list[Witness], path: str, rule: Pad | None, targets: list[Adapter]
) -> tuple[BatchError, Sequence[Witness]] | None:
    rules = {path: rule} if rule else None
    each_target = [Options(to=target, rules=rules, max_bytes=sys.maxsize) for target in targets]
    for batch in _batches(witnesses):
        samples = [value for _, value in batch]
        if path:
            samples = [{} if value is ABSENT else {path: value} for value in samples]
        try:
            for options in each_target:
                _rehearse(samples, options)
        except BatchError as error:
            if error.path == path:  # the fields below have trials of their own
                return error, batch
    return None


def _batches(witnesses: list[Witness]) -> Iterator[Sequence[Witness]]:
    # The planner blames the minority, so the commonest sort is given a majority.
    if len(witnesses) > 1:
        yield witnesses[:1] * len(witnesses) + witnesses
    yield from combinations(witnesses, 1)
    # A part may fail where the whole doesn't: uint64 and int64 meet in float64 beside a float.
    for common, rare in combinations(witnesses, 2):
        yield common, common, rare


def _rehearse(samples: list[Any], options: Options) -> None:
    """Raise what a batch of these samples would, without making it."""
    columns = read(samples, range(len(samples)), options)
    plan = Planner(options).plan(columns)
    for column, field in zip(columns.fields, plan.fields, strict=True):
        if field.schema.cast.risky:
            check_values(column, field, options.to)
