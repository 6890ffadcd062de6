"""Turning a census into a summary of each field, and the problems."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from anybatch._diagnose.census import Axis, Census, Group, Tally, union
from anybatch._diagnose.report import Field, Problem
from anybatch._diagnose.sketch import Sort
from anybatch._diagnose.trial import Objection, judge
from anybatch._errors import shorten
from anybatch._kinds import ARRAY, EMPTY, GAP, LIST, NONE

# A few samples are off if they are rare, or a minority with few sizes of its own. Texts that are
# mostly cut to one length have neither mark: they are ragged by nature.
_RARE, _MINORITY, _FEW_SIZES = 0.02, 0.25, 3


def examine(census: Census) -> tuple[dict[str, Field], list[Problem]]:
    problems = [
        _problem("", f"{what}: {message}" if message else what, samples)
        for what, (message, samples) in census.failures.items()
    ]
    if census.nones.count:
        problems.append(_problem("", "is None", census.nones))
    if not census.count:
        problems.append(_problem("", "is missing: the dataset is empty", Group()))
    fields: dict[str, Field] = {}
    waiting = [census.root] if census.root.sorts else []
    while waiting:
        tally = waiting.pop()
        axes = _axes(tally)
        # In a list of ever-changing length, a position is not a field.
        if opened := bool(tally.children) and not (axes and _is_ragged(axes[0])):
            waiting += reversed(tally.children)
            axes = axes[:1]  # the items speak for themselves
        fields[tally.path] = _summary(tally, axes, opened)
        objections = list(_objections(census, tally))
        problems += [*objections, *_odd_sizes(tally, axes)]
        if not (objections or opened):
            problems += [*_odd_dtypes(tally), *_odd_lists(tally)]
    return fields, problems


def _summary(tally: Tally, axes: list[Axis], opened: bool) -> Field:
    kinds, dtypes = _counts(_by(tally, "name")), _counts(_by(tally, "dtype"))
    least, most = tuple(axis.least for axis in axes), tuple(axis.most for axis in axes)
    shaped = bool(tally.axes)
    arrays = [
        values
        for sort, values in tally.sorts.items()
        if sort.kind is EMPTY or (sort.kind in (ARRAY, LIST) and sort.rank == len(axes))
    ]
    cells = math.prod(most) * sum(values.samples.count for values in arrays)
    real = sum(values.elements for values in arrays)
    evenness = _by(tally, "uneven")
    uneven = not opened and True in evenness and True not in _few_off(evenness)
    return Field(
        kinds=kinds,
        dtypes=dtypes,
        min_shape=least if shaped else None,
        max_shape=most if shaped else None,
        ragged=any(map(_is_ragged, axes)) or uneven,
        padding=1 - real / cells if cells and dtypes and not opened else 0.0,
    )


def _axes(tally: Tally) -> list[Axis]:
    """Return the axes of the commonest rank. An empty list has size 0 on the first."""
    ranks = {rank: group for rank, group in _by(tally, "rank").items() if rank in tally.axes}
    axes = list(tally.axes[_commonest(ranks)]) if ranks else []
    empty = _samples(tally, [sort for sort in tally.sorts if sort.kind is EMPTY])
    if axes and empty.count:
        first, axes[0] = axes[0], Axis(0)
        axes[0].most = first.most
        axes[0].sizes = {**first.sizes, 0: union([empty, first.sizes.get(0, Group())])}
    return axes


def _objections(census: Census, tally: Tally) -> Iterator[Problem]:
    """Yield what the planner objects to, setting the blamed values aside to hear the next."""
    if tally.too_many:
        problem = f"has too many different {tally.too_many} to follow"
        yield _problem(tally.path, problem, tally.overflow)
    sorts = list(tally.sorts)
    while isinstance(objection := judge(census, tally, sorts), Objection):
        if objection.text == "differs in length" or not objection.blamed:
            return  # sizes are judged by axis
        blamed = [sort for sort in sorts if sort in objection.blamed]
        sorts = [sort for sort in sorts if sort not in objection.blamed]
        odd, others = _samples(tally, blamed), _samples(tally, sorts)
        if objection.missing and odd.count > others.count > 0:
            yield _problem(tally.path, "is present in only some samples", others)
        elif objection.missing:
            how = " or ".join(sorted({"missing" if s.kind is GAP else NONE for s in blamed}))
            yield _problem(tally.path, f"is {how} in some samples", odd)
        else:
            usual, found = _described(sorts), _described(blamed)
            contrast = f": {found} beside {usual}" if usual not in ("", found) else ""
            yield _problem(tally.path, objection.text + contrast, odd)


def _odd_sizes(tally: Tally, axes: list[Axis]) -> Iterator[Problem]:
    for number, axis in enumerate(axes):
        if odd := _few_off(axis.sizes):
            sizes = _listed("others" if size is None else str(size) for size in odd)
            problem = f"has size {sizes} on axis {number}, where most have {_commonest(axis.sizes)}"
            yield _problem(tally.path, problem, union(odd.values()))


def _odd_dtypes(tally: Tally) -> Iterator[Problem]:
    """Find arrays that batch, but change the dtype of the batches that they are in."""
    dtypes = _by(tally, "dtype")
    if (odd := _few_off(dtypes)) and not any(s.python or s.kind is LIST for s in tally.sorts):
        problem = f"is {_listed(odd)}, where most are {_commonest(dtypes)}"
        yield _problem(tally.path, problem, union(odd.values()))


def _odd_lists(tally: Tally) -> Iterator[Problem]:
    if uneven := _few_off(_by(tally, "uneven")).get(True):
        yield _problem(tally.path, "is ragged inside a sample", uneven)


def _few_off(groups: Mapping[Any, Group]) -> dict[Any, Group]:
    """Return the groups outside the largest, if they are few enough to be mistakes."""
    if len(groups) < 2 or (usual := _commonest(groups)) is None:
        return {}
    odd = {label: group for label, group in groups.items() if label != usual}
    count = sum(group.count for group in odd.values())
    share = count / (count + groups[usual].count)
    return odd if share <= _RARE or (share <= _MINORITY and len(odd) <= _FEW_SIZES) else {}


def _is_ragged(axis: Axis) -> bool:
    return len(axis.sizes) > 1 and not _few_off(axis.sizes)


def _commonest(groups: Mapping[Any, Group]) -> Any:
    return max(groups, key=lambda label: groups[label].count)


def _samples(tally: Tally, sorts: Iterable[Sort]) -> Group:
    return union(tally.sorts[sort].samples for sort in sorts)


def _by(tally: Tally, attribute: str) -> dict[Any, Group]:
    """Group a field's samples by one attribute of their sorts, where they have it."""
    sorts = defaultdict(list)
    for sort in tally.sorts:
        sorts[getattr(sort, attribute)].append(sort)
    return {label: _samples(tally, some) for label, some in sorts.items() if label is not None}


def _counts(groups: Mapping[str, Group]) -> dict[str, int]:
    return {name: groups[name].count for name in sorted(groups, key=lambda n: -groups[n].count)}


def _described(sorts: list[Sort]) -> str:
    return _listed(
        f"{sort.rank}-d {sort.dtype} {sort.name}"
        if sort.kind is ARRAY and sort.dtype
        else sort.name
        for sort in sorts
    )


def _listed(labels: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(labels))
    return shorten(" or ".join(distinct[:_FEW_SIZES] + ["others"] * (len(distinct) > _FEW_SIZES)))


def _problem(path: str, description: str, samples: Group) -> Problem:
    return Problem(path, description, samples.count, tuple(samples.indices))
