"""Turning a census into a summary of each field, and the problems."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from anybatch._diagnose.census import Axis, Census, Group, Tally, union
from anybatch._diagnose.report import Field, Problem
from anybatch._diagnose.sketch import Sort, Unreadable
from anybatch._diagnose.trial import Objection, commonest_first, judge
from anybatch._errors import shorten
from anybatch._trees.kinds import ARRAY, EMPTY, GAP, KEPT, LIST, NONE, TUPLE

# A few samples are off if they are rare, or a minority with few sizes of its own. Texts that are
# mostly cut to one length have neither mark: they are ragged by nature.
_RARE, _MINORITY, _FEW_SIZES = 0.02, 0.25, 3


def examine(census: Census) -> tuple[dict[str, Field], list[Problem]]:
    problems = [
        _quoting("", what, message, samples) for what, (message, samples) in census.failures.items()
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
        # Each check sets the sorts that it blames aside, so that one fault doesn't hide the next.
        sorts = list(tally.sorts)
        problems += _unreadable(tally, sorts)
        if not opened:
            problems += [*_odd_items(tally, sorts), *_odd_tuples(tally, sorts)]
        problems += [*_objections(census, tally, sorts), *_odd_sizes(tally, axes)]
        if not opened:
            problems += [*_odd_dtypes(tally, sorts), *_odd_lists(tally, sorts)]
    return fields, problems


def _summary(tally: Tally, axes: list[Axis], opened: bool) -> Field:
    kinds, dtypes = _counts(_by(tally, "name")), _counts(_by(tally, "dtype"))
    least, most = tuple(axis.least for axis in axes), tuple(axis.most for axis in axes)
    shaped = bool(tally.axes)
    arrays = [
        values
        for sort, values in tally.sorts.items()
        if sort.kind is EMPTY or (sort.kind in (ARRAY, LIST, TUPLE) and sort.rank == len(axes))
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
        sizes = first.sizes
        axes[0].sizes = sizes and {**sizes, 0: union([empty, sizes.get(0, Group())])}
    return axes


def _unreadable(tally: Tally, sorts: list[Sort]) -> Iterator[Problem]:
    if blamed := [sort for sort in sorts if sort.traits is Unreadable]:
        reason = tally.sorts[blamed[0]].witnesses[0].reason
        yield _quoting(tally.path, "can't be read", reason, _set_aside(tally, sorts, blamed))


def _odd_items(tally: Tally, sorts: list[Sort]) -> Iterator[Problem]:
    """Find the minority of lists that hold an item of another kind or rank than the rest."""
    lists = {sort: [i for i in sort.items if i.kind is not EMPTY] for sort in sorts if sort.items}
    counts: Counter[Sort] = Counter()
    for sort, items in lists.items():
        counts.update(dict.fromkeys(items, tally.sorts[sort].samples.count))
    if not counts:
        return
    usual = commonest_first(counts)[0]
    odd = [item for item in counts if item.lineage[:2] != usual.lineage[:2]]
    blamed = [sort for sort, items in lists.items() if set(items).intersection(odd)]
    if blamed and 2 * _samples(tally, blamed).count < _samples(tally, lists).count:
        problem = f"holds different kinds of item: {_described(odd)} beside {_described([usual])}"
        yield _problem(tally.path, problem, _set_aside(tally, sorts, blamed))


def _odd_tuples(tally: Tally, sorts: list[Sort]) -> Iterator[Problem]:
    tuples = [sort for sort in sorts if sort.kind is TUPLE]
    blamed = [sort for sort in tuples if sort.items is None]
    if blamed and 2 * _samples(tally, blamed).count < _samples(tally, tuples).count:
        problem = "holds more than numbers, unlike most"
        yield _problem(tally.path, problem, _set_aside(tally, sorts, blamed))


def _objections(census: Census, tally: Tally, sorts: list[Sort]) -> Iterator[Problem]:
    """Yield what the planner objects to."""
    if tally.too_many:
        problem = f"has too many different {tally.too_many} to follow"
        yield _problem(tally.path, problem, tally.overflow)
    while isinstance(objection := judge(census, tally, sorts), Objection):
        if objection.lengths or not objection.blamed:
            return  # sizes are judged by axis
        blamed = [sort for sort in sorts if sort in objection.blamed]
        odd, others = _set_aside(tally, sorts, blamed), _samples(tally, sorts)
        if objection.missing and odd.count > others.count > 0:
            yield _problem(tally.path, "is present in only some samples", others)
        elif objection.missing:
            how = " or ".join(sorted({"missing" if s.kind is GAP else NONE for s in blamed}))
            yield _problem(tally.path, f"is {how} in some samples", odd)
        else:
            usual = commonest_first({sort: tally.sorts[sort].samples.count for sort in sorts})[:1]
            differs = usual and all(sort.lineage != usual[0].lineage for sort in blamed)
            contrast = f": {_described(blamed)} beside {_described(usual)}" if differs else ""
            yield _problem(tally.path, objection.text + contrast, odd)


def _odd_sizes(tally: Tally, axes: list[Axis]) -> Iterator[Problem]:
    for number, axis in enumerate(axes):
        if axis.sizes and (odd := _sizes_off(axis.sizes)):
            sizes = _listed(map(str, sorted(odd)))
            problem = f"has size {sizes} on axis {number}, where most have {_commonest(axis.sizes)}"
            yield _problem(tally.path, problem, union(odd.values()))


def _odd_dtypes(tally: Tally, sorts: list[Sort]) -> Iterator[Problem]:
    """Find values that batch, but change the dtype of the batches that they are in."""
    if not (dtypes := _by(tally, "dtype", sorts)):
        return
    usual = _commonest(dtypes)
    level = next(sort.level for sort in sorts if sort.dtype == usual) or 0
    # Python's numbers go along with a dtype of their own kind or a higher one.
    firm = [s for s in sorts if s.dtype == usual or not s.python or (s.level or 0) > level]
    if odd := _few_off(_by(tally, "dtype", firm)):
        problem = f"is {_listed(odd)}, where most are {usual}"
        yield _problem(tally.path, problem, union(odd.values()))


def _odd_lists(tally: Tally, sorts: list[Sort]) -> Iterator[Problem]:
    if uneven := _few_off(_by(tally, "uneven", sorts)).get(True):
        yield _problem(tally.path, "is ragged inside a sample", uneven)


def _few_off(groups: Mapping[Any, Group], minority: float = _MINORITY) -> dict[Any, Group]:
    """Return the groups outside the largest, if they are few enough to be mistakes."""
    if len(groups) < 2:
        return {}
    usual = _commonest(groups)
    odd = {label: group for label, group in groups.items() if label != usual}
    count = sum(group.count for group in odd.values())
    share = count / (count + groups[usual].count)
    return odd if share <= _RARE or (share <= minority and len(odd) <= _FEW_SIZES) else {}


def _sizes_off(sizes: Mapping[int, Group]) -> dict[int, Group]:
    # Counts of things, such as boxes, run without a gap, and start low or tail off upwards.
    # The classes of a one-hot label only fall short.
    usual, gapless = _commonest(sizes), max(sizes) - min(sizes) < len(sizes)
    counts = gapless and (usual <= 1 or (len(sizes) > 2 and usual < max(sizes)))
    return _few_off(sizes, _RARE if counts else _MINORITY)


def _is_ragged(axis: Axis) -> bool:
    return axis.sizes is None or (len(axis.sizes) > 1 and not _sizes_off(axis.sizes))


def _commonest(groups: Mapping[Any, Group]) -> Any:
    return max(groups, key=lambda label: groups[label].count)


def _samples(tally: Tally, sorts: Iterable[Sort]) -> Group:
    return union(tally.sorts[sort].samples for sort in sorts)


def _set_aside(tally: Tally, sorts: list[Sort], blamed: list[Sort]) -> Group:
    """Take the blamed out of `sorts`, and return their samples."""
    sorts[:] = [sort for sort in sorts if sort not in blamed]
    return _samples(tally, blamed)


def _by(tally: Tally, attribute: str, sorts: list[Sort] | None = None) -> dict[Any, Group]:
    """Group a field's samples by one attribute of their sorts, where they have it."""
    groups = defaultdict(list)
    for sort in tally.sorts if sorts is None else sorts:
        groups[getattr(sort, attribute)].append(sort)
    return {label: _samples(tally, some) for label, some in groups.items() if label is not None}


def _counts(groups: Mapping[str, Group]) -> dict[str, int]:
    return {name: groups[name].count for name in sorted(groups, key=lambda n: -groups[n].count)}


def _described(sorts: list[Sort]) -> str:
    def describe(sort: Sort) -> str:
        if sort.traits is Unreadable:
            return f"unreadable {sort.name}"
        if sort.kind is ARRAY:
            return f"{sort.rank}-d {sort.dtype} {sort.name}"
        if sort.kind is KEPT and sort.traits:
            return f"{sort.name} holding {sort.traits}"
        return {EMPTY: EMPTY, LIST: f"{sort.name} of arrays"}.get(sort.kind, sort.name)

    return _listed(sorted(map(describe, sorts)))


def _listed(labels: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(labels))
    *others, last = distinct[:_FEW_SIZES] + ["others"] * (len(distinct) > _FEW_SIZES)
    return shorten(f"{', '.join(others)} or {last}" if others else last)


def _quoting(path: str, what: str, message: str, samples: Group) -> Problem:
    """Return a problem with an error's message. Only the first sample's was kept."""
    link = ": " if samples.count == 1 else ", the first with: "
    return _problem(path, what + link + message if message else what, samples)


def _problem(path: str, description: str, samples: Group) -> Problem:
    return Problem(path, description, samples.count, tuple(samples.indices))
