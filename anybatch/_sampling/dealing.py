"""Dealing items to as few batches as will hold them, within one budget or several."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from anybatch._sampling.schedule import Integers

Floats = NDArray[np.float64]

# Up to here, floats order the shares of a budget exactly as integers order the lengths.
LARGEST_BUDGET = 2**52
# One spare batch in so many leaves room to trade. It costs 0.4 percent of the budget.
_BATCHES_PER_SPARE = 256
# Powers of two, by which floats multiply and divide exactly.
_WEIGHTS = np.array([0, 1 / 4, 1 / 2, 1])
_SIZE_CLASSES = 6  # each is for items half as large as the one before
_MOST_KINDS = 256  # in each size class: dealing a kind takes a look at all batches


def fewest_batches(sizes: Integers, rows: Integers, budgets: Integers, most_rows: int) -> Integers:
    """Return the batch of each item. `sizes` has a row for each, which fills `rows` of a batch."""
    if len(sizes) == 0:
        return np.zeros(0, np.int64)
    by_budget, by_rows = _least_batches(sizes, rows, budgets, most_rows)
    count = min(max(by_budget + by_budget // _BATCHES_PER_SPARE, by_rows), len(sizes))
    batch_of = _deal(sizes, rows, budgets, most_rows, count)
    needed = int(batch_of.max()) + 1
    if needed == count:
        return batch_of
    # Batches that were added on the way got only short items. Starting with them evens that out.
    again = _deal(sizes, rows, budgets, most_rows, needed)
    return again if again.max() < needed else batch_of


def share(sizes: Integers | Floats, budgets: Integers) -> Floats:
    """Return the greatest share that each size takes of any budget."""
    return (sizes / budgets).max(axis=1)


def totals(sizes: Integers, group_of: Integers) -> Integers:
    """Return the sum of the sizes in each group."""
    sums = np.column_stack([np.bincount(group_of, column) for column in sizes.T])
    return np.minimum(sums, 2 * LARGEST_BUDGET).astype(np.int64)


def _least_batches(
    sizes: Integers, rows: Integers, budgets: Integers, most_rows: int
) -> tuple[int, int]:
    """Return how many batches the items would take if they could be cut: by size, and by rows."""
    by_budget = (sizes.sum(axis=0, dtype=float) / budgets).max()
    return int(np.ceil(by_budget)), int(np.ceil(rows.sum() / most_rows))


def _deal(
    sizes: Integers, rows: Integers, budgets: Integers, most_rows: int, count: int
) -> Integers:
    """Deal the items to `count` batches, or more if need be, and return the batch of each."""
    batch_of = np.empty(len(sizes), np.int64)
    room = np.tile([*budgets, most_rows], (count, 1))
    for items, weights in _kinds(sizes, budgets):
        batch_of[items], room = _deal_kind(
            sizes[items], rows[items], weights, budgets, most_rows, room
        )
    return batch_of


def _kinds(sizes: Integers, budgets: Integers) -> Iterator[tuple[Integers | slice, Floats]]:
    """Yield groups of items that use the budgets in like proportions, large first, with weights.

    No item takes more of a budget than its greatest share times that budget's weight. So a text
    without images still fits a batch that has no room for another image.
    """
    if len(budgets) == 1:
        yield slice(None), np.ones(1)
        return
    greatest = share(sizes, budgets)
    size_class = np.sum([greatest <= 0.5**n for n in range(1, _SIZE_CLASSES)], axis=0)
    levels = np.sum([sizes / budgets > weight * greatest[:, None] for weight in _WEIGHTS[:-1]], 0)
    for items in _groups(levels):
        if len(items) < len(sizes) // _MOST_KINDS:
            levels[items] = len(_WEIGHTS) - 1  # a weight of 1 suits any item
    # Of one size class, those that are hardest to fit come first.
    for items in _groups(np.column_stack([size_class, -levels.sum(axis=1), levels])):
        yield items, _WEIGHTS[levels[items[0]]]


def _groups(keys: Integers) -> list[Integers]:
    """Return the numbers of equal rows, in the order of those rows."""
    order = np.lexsort(keys.T[::-1].astype(np.int16))  # so few bits are sorted in linear time
    return np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1)


def _deal_kind(
    sizes: Integers,
    rows: Integers,
    weights: Floats,
    budgets: Integers,
    most_rows: int,
    room: Integers,
) -> tuple[Integers, Integers]:
    """Return the batch of each item, and what is then left of all batches' budgets and rows.

    In each round, the longest items that still wait go to the batches with the most room.
    """
    shares = share(sizes, budgets)
    waiting = np.argsort(-shares, kind="stable")
    minus_shares = -shares[waiting]  # ascending, as a search needs
    item_rows, drawn = int(rows.max()), np.flatnonzero(weights)
    batch_of = np.empty(len(sizes), np.int64)
    batches = np.arange(len(room))  # those that may still take an item

    while len(waiting):
        left = room[batches]
        free = (left[:, drawn] / budgets[drawn] / weights[drawn]).min(axis=1, initial=1)
        usable = np.flatnonzero((free >= -minus_shares[-1]) & (left[:, -1] >= item_rows))
        usable = usable[np.argsort(-free[usable], kind="stable")]
        batches, free = batches[usable], free[usable]

        if len(too_long := waiting[: np.searchsorted(minus_shares, -free.max(initial=-1))]):
            more = max(_least_batches(sizes[too_long], rows[too_long], budgets, most_rows))
            batches = np.concatenate([batches, len(room) + np.arange(more)])
            room = np.concatenate([room, np.tile([*budgets, most_rows], (more, 1))])
            continue

        takers = _takers(minus_shares, free, left[usable, -1] // item_rows)
        taken = takers >= 0
        items = waiting[: len(takers)][taken]
        batch_of[items] = batches[takers[taken]]
        used = totals(np.column_stack([sizes[items], rows[items]]), takers[taken])
        room[batches[: len(used)]] -= used

        # Those that were passed over move up to the ones that have not had their turn yet.
        for queue in waiting, minus_shares:
            queue[len(items) : len(takers)] = queue[: len(takers)][~taken]
        waiting, minus_shares = waiting[len(items) :], minus_shares[len(items) :]
    return batch_of, room


def _takers(minus_shares: Floats, free: Floats, places: Integers) -> Integers:
    """Return which batch takes each of the first items in one round, or -1 if none does.

    Args:
        minus_shares: The negated share of the budget that each item needs, longest item first.
        free: The share of the budget that each batch has left, roomiest batch first.
        places: How many more items each batch may hold.
    """
    # While the batches that fit the longest item are far from full, each takes many at once.
    longest = -minus_shares[0]
    fitting = int(np.count_nonzero(free >= longest))
    each = int(places[:fitting].min())
    if longest:
        each = min(each, int(free[fitting - 1] / longest / 2))
    if each > 1:
        return _back_and_forth(np.arange(fitting), min(each * fitting, len(minus_shares)))

    # Otherwise an item takes the next batch, or is passed over if that one has too little room.
    fit = np.searchsorted(-free, minus_shares[: len(free)], side="right")
    turns = np.arange(1, len(fit) + 1)
    served = turns + np.minimum.accumulate(np.minimum(fit - turns, 0))
    return np.where(np.diff(served, prepend=0) > 0, served - 1, -1)


def _back_and_forth(takers: Integers, count: int) -> Integers:
    """Return who takes each of `count` items. The direction alternates, to keep them level."""
    return np.resize(np.concatenate([takers, takers[::-1]]), count)
