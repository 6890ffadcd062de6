"""Grouping for `cost="sum"`: a batch costs the sum of its lengths, in each of its budgets.

The batches are filled once, longest sample first. Each epoch then changes them only in ways that
keep every batch's rows and budget: equal samples trade places, and pairs of batches trade samples.
"""

import numpy as np
from numpy.typing import NDArray

from anybatch._data.sampler_options import SamplerOptions, refuse_longer
from anybatch._data.schedule import Chance, Integers, round_up

# Up to here, floats order the shares of a budget exactly as integers order the lengths.
_LARGEST_BUDGET = 2**52
# One spare batch in so many leaves room to trade. It costs 0.4 percent of the budget.
_BATCHES_PER_SPARE = 256
# Each round of trading parts about half of the samples that were together.
_TRADING_ROUNDS = 3


class SumGrouping:
    """Batches that each hold long and short samples, and nearly use up the budget."""

    def __init__(self, lengths: Integers, options: SamplerOptions) -> None:
        self.lengths = lengths.copy()
        self._budgets = np.array([min(budget, _LARGEST_BUDGET) for budget in options.budgets])
        sizes = self.lengths.reshape(len(lengths), len(self._budgets))
        for column, budget in enumerate(self._budgets.tolist()):
            name = "max_elements" if lengths.ndim == 1 else f"max_elements[{column}]"
            refuse_longer(sizes[:, column], budget, f"{name}={budget}", "Raise max_elements")

        # From here on, a sample is known by its place in this order, in which equal ones adjoin.
        self._longest_first = np.lexsort((*sizes.T[1:], sizes[:, 0], -_share(sizes, self._budgets)))
        self._sizes = sizes[self._longest_first]
        batch_of = _fill(self._sizes, self._budgets, options)
        self._first_line = np.argsort(batch_of, kind="stable")
        rows = np.bincount(batch_of)
        self.cuts = np.concatenate([[0], rows.cumsum()])
        # Filler rows add nothing to a sum, so one size serves all batches.
        self.rows = [round_up(int(rows.max()), options.multiple_of)] if len(rows) else []

    def line(self, chance: Chance | None) -> Integers:
        if chance is None or len(self._sizes) == 0:
            return self._longest_first[self._first_line]
        line = self._first_line.copy()
        room = self._budgets - np.add.reduceat(self._sizes[line], self.cuts[:-1])
        for turn in range(_TRADING_ROUNDS):
            self._trade(line, room, chance, turn)
        return self._shuffle_equals(chance)[line]

    def _shuffle_equals(self, chance: Chance) -> Integers:
        """Return the samples longest first, with equal ones in a random order."""
        differs = np.any(np.diff(self._sizes, axis=0, prepend=self._sizes[:1]), axis=1)
        keys = differs.cumsum() + chance.uniform("samples", len(self._sizes)) / 2
        return self._longest_first[np.argsort(keys, kind="stable")]

    def _trade(self, line: Integers, room: Integers, chance: Chance, turn: int) -> None:
        """Pair the batches, and let each pair trade samples. Changes `line` and `room`."""
        batches = chance.permutation(f"partners {turn}", len(room))
        left, right = batches[: len(batches) // 2 * 2].reshape(-1, 2).T

        # A trade is the n-th longest sample of one batch for that of the other, so they are alike.
        # About half of them are offered, in each pair from the shortest samples to the longest.
        rows = np.diff(self.cuts)
        possible = np.minimum(rows[left], rows[right])
        pair = np.repeat(np.arange(len(left)), possible)
        offered = np.flatnonzero(chance.uniform(f"trades {turn}", len(pair)) < 0.5)
        pair = pair[offered]
        nth = possible.cumsum()[pair] - 1 - offered
        here, there = self.cuts[left][pair] + nth, self.cuts[right][pair] + nth

        # What the left batch has gained, and the right one lost, after each of the pair's trades.
        gains = self._sizes[line[there]] - self._sizes[line[here]]
        gained = gains.cumsum(axis=0)
        first = np.searchsorted(pair, np.arange(len(left)))[pair]
        gained -= gained[first] - gains[first]

        # A pair trades up to the last point at which both batches are within the budget.
        within = ((gained <= room[left][pair]) & (-gained <= room[right][pair])).all(axis=1)
        last = np.full(len(left), -1)
        np.maximum.at(last, pair[within], np.flatnonzero(within))
        made = np.arange(len(pair)) <= last[pair]
        here, there = here[made], there[made]
        line[here], line[there] = line[there], line[here]
        traded = last >= 0
        room[left[traded]] -= gained[last[traded]]
        room[right[traded]] += gained[last[traded]]


def _share(sizes: Integers, budgets: Integers) -> NDArray[np.float64]:
    """Return the greatest share that each size takes of any budget."""
    return (sizes / budgets).max(axis=1)


def _fill(sizes: Integers, budgets: Integers, options: SamplerOptions) -> Integers:
    """Return the batch of each sample. The sizes come longest first."""
    most_rows = options.most_rows(len(sizes))
    if len(sizes) == 0:
        return np.zeros(0, np.int64)
    if options.multiple_of == 1:
        return _fewest_batches(sizes, np.ones(len(sizes), np.int64), budgets, most_rows)
    bundle_of = _bundle(sizes, budgets, options.multiple_of)
    bundles = _totals(sizes, bundle_of)
    return _fewest_batches(bundles, np.bincount(bundle_of), budgets, most_rows)[bundle_of]


def _bundle(sizes: Integers, budgets: Integers, multiple_of: int) -> Integers:
    """Return each sample's bundle: `multiple_of` samples that go into the same batch.

    Samples are bundled with their like, but one that is too long for that with the shortest.
    Those of a bundle that is still over the budget are each their own.
    """
    samples = len(sizes)
    too_long = int(np.count_nonzero(_share(sizes, budgets) * multiple_of > 1))
    mixed = np.arange(min(too_long, samples // multiple_of))
    alike = len(mixed) + np.arange(samples - len(mixed) * multiple_of) // multiple_of
    bundle_of = np.concatenate([mixed, alike, mixed[::-1].repeat(multiple_of - 1)])

    over = _share(_totals(sizes, bundle_of), budgets) > 1
    bundle_of = np.where(over[bundle_of], len(over) + np.arange(samples), bundle_of)
    used = np.bincount(bundle_of) > 0
    return (used.cumsum() - 1)[bundle_of]


def _fewest_batches(sizes: Integers, rows: Integers, budgets: Integers, most_rows: int) -> Integers:
    """Return the batch of each item, where an item is a sample or a bundle of `rows` samples."""
    least = _least_batches(sizes, rows, budgets, most_rows)
    count = min(least + least // _BATCHES_PER_SPARE, len(sizes))
    batch_of = _deal(sizes, rows, budgets, most_rows, count)
    needed = int(batch_of.max()) + 1
    if needed == count:
        return batch_of
    # Batches that were added on the way got only short items. Starting with them evens that out.
    again = _deal(sizes, rows, budgets, most_rows, needed)
    return again if again.max() < needed else batch_of


def _least_batches(sizes: Integers, rows: Integers, budgets: Integers, most_rows: int) -> int:
    """Return how many batches the items would take if they could be cut."""
    by_budget = (sizes.sum(axis=0, dtype=float) / budgets).max()
    return int(np.ceil(max(by_budget, rows.sum() / most_rows)))


def _deal(
    sizes: Integers, rows: Integers, budgets: Integers, most_rows: int, count: int
) -> Integers:
    """Deal the items to `count` batches, or more if need be, and return the batch of each.

    In each round, the longest items that still wait go to the batches with the most room.
    """
    shares = _share(sizes, budgets)
    waiting = np.argsort(-shares, kind="stable")
    minus_shares = -shares[waiting]  # ascending, as a search needs
    item_rows = int(rows.max())
    batch_of = np.empty(len(sizes), np.int64)
    # The batches that may still take an item, with what is left of their budgets and rows.
    batches = np.arange(count)
    room = np.tile([*budgets, most_rows], (count, 1))

    while len(waiting):
        free = (room[:, :-1] / budgets).min(axis=1)
        usable = np.flatnonzero((free >= -minus_shares[-1]) & (room[:, -1] >= item_rows))
        usable = usable[np.argsort(-free[usable], kind="stable")]
        batches, room, free = batches[usable], room[usable], free[usable]

        if len(too_long := waiting[: np.searchsorted(minus_shares, -free.max(initial=-1))]):
            more = _least_batches(sizes[too_long], rows[too_long], budgets, most_rows)
            batches = np.concatenate([batches, count + np.arange(more)])
            room = np.concatenate([room, np.tile([*budgets, most_rows], (more, 1))])
            count += more
            continue

        takers = _takers(minus_shares, free, room[:, -1] // item_rows)
        taken = takers >= 0
        items = waiting[: len(takers)][taken]
        batch_of[items] = batches[takers[taken]]
        used = _totals(np.column_stack([sizes[items], rows[items]]), takers[taken])
        room[: len(used)] -= used

        # Those that were passed over move up to the ones that have not had their turn yet.
        for queue in waiting, minus_shares:
            queue[len(items) : len(takers)] = queue[: len(takers)][~taken]
        waiting, minus_shares = waiting[len(items) :], minus_shares[len(items) :]
    return batch_of


def _takers(
    minus_shares: NDArray[np.float64], free: NDArray[np.float64], places: Integers
) -> Integers:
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


def _totals(sizes: Integers, group_of: Integers) -> Integers:
    """Return the sum of the sizes in each group."""
    sums = np.column_stack([np.bincount(group_of, column) for column in sizes.T])
    return np.minimum(sums, 2 * _LARGEST_BUDGET).astype(np.int64)
