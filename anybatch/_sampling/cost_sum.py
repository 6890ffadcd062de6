"""Grouping for `cost="sum"`: a batch costs the sum of its lengths, in each of its budgets.

The batches are filled once, longest sample first. Each epoch then changes them only in ways that
keep every batch's rows and budget: equal samples trade places, and pairs of batches trade samples.
"""

import numpy as np

from anybatch._sampling.dealing import LARGEST_BUDGET, fewest_batches, share, totals
from anybatch._sampling.options import SamplerOptions, refuse_longer
from anybatch._sampling.schedule import Chance, Integers, round_up

# A round of trading separates up to half of the samples that shared a batch; fewer if it is full.
# Each takes a pass over the samples, so a huge dataset gets fewer.
_FEWEST_ROUNDS, _MOST_ROUNDS, _SAMPLES_IN_ALL_ROUNDS = 3, 12, 12_000_000
_BUNDLING_TRIES = 32
_GOLDEN_RATIO = 40503  # of 2**16: its multiples are evenly spread over that range


class SumGrouping:
    """Batches that each hold long and short samples, and nearly use up the budget."""

    def __init__(self, lengths: Integers, options: SamplerOptions) -> None:
        self.lengths = lengths.copy()
        self._budgets = np.array([min(budget, LARGEST_BUDGET) for budget in options.budgets])
        sizes = self.lengths.reshape(len(lengths), len(self._budgets))
        for column, budget in enumerate(self._budgets.tolist()):
            name = "max_elements" if lengths.ndim == 1 else f"max_elements[{column}]"
            refuse_longer(sizes[:, column], budget, f"{name}={budget}", "Raise max_elements")

        # From here on, samples are numbered in this order, which puts equal ones side by side.
        self._longest_first = np.lexsort((*sizes.T[1:], sizes[:, 0], -share(sizes, self._budgets)))
        self._sizes = sizes[self._longest_first]
        batch_of = _fill(self._sizes, self._budgets, options)
        self._first_line = np.argsort(batch_of, kind="stable")
        rows = np.bincount(batch_of)
        self.cuts = np.concatenate([[0], rows.cumsum()])
        self._spread = _spread(self.cuts)
        # Filler rows add nothing to a sum, so one size serves all batches.
        self.rows = [round_up(int(rows.max()), options.multiple_of)] if len(rows) else []

    def line(self, chance: Chance | None) -> Integers:
        if chance is None or len(self._sizes) == 0:
            return self._longest_first[self._first_line[self._spread]]
        line = self._first_line.copy()
        room = self._budgets - np.add.reduceat(self._sizes[line], self.cuts[:-1])
        rounds = np.clip(_SAMPLES_IN_ALL_ROUNDS // len(line), _FEWEST_ROUNDS, _MOST_ROUNDS)
        for turn in range(rounds):
            self._trade(line, room, chance, turn)
        return self._shuffle_equals(chance)[line[self._spread]]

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


def _spread(cuts: Integers) -> Integers:
    """Return an order of the line that mixes each batch's long and short samples.

    Then a batch that is split for the ranks has about half of its size in each half.
    """
    starts = cuts[:-1].repeat(np.diff(cuts))
    nth = np.arange(cuts[-1]) - starts
    return np.argsort(starts * 2**16 + nth * _GOLDEN_RATIO % 2**16, kind="stable")


def _fill(sizes: Integers, budgets: Integers, options: SamplerOptions) -> Integers:
    """Return the batch of each sample. The sizes come longest first."""
    most_rows, ones = options.most_rows(len(sizes)), np.ones(len(sizes), np.int64)
    if options.multiple_of == 1 or len(sizes) == 0:
        return fewest_batches(sizes, ones, budgets, most_rows)
    bundle_of = _bundle(sizes, budgets, options.multiple_of)
    bundles, rows = totals(sizes, bundle_of), np.bincount(bundle_of)
    fits = share(bundles, budgets) <= 1
    of_bundles = np.full(len(bundles), -1)
    of_bundles[fits] = fewest_batches(bundles[fits], rows[fits], budgets, most_rows)
    # The samples of the other bundles get batches of their own, so the rest keep multiples.
    batch_of, loose = of_bundles[bundle_of], ~fits[bundle_of]
    first = of_bundles.max() + 1
    batch_of[loose] = first + fewest_batches(sizes[loose], ones[loose], budgets, most_rows)
    return batch_of


def _bundle(sizes: Integers, budgets: Integers, multiple_of: int) -> Integers:
    """Return each sample's bundle: `multiple_of` samples that go into the same batch.

    Mixed bundles take the samples that are too long to be bundled with their like. There are as
    few as will fit the budget, so that each nearly fills a batch.
    """
    most = len(sizes) // multiple_of
    best, least_over = np.zeros(0, np.int64), len(sizes) + 1
    for mixed in sorted({most * n // _BUNDLING_TRIES for n in range(_BUNDLING_TRIES + 1)}):
        bundle_of = _bundles_with(mixed, sizes, budgets, multiple_of)
        over = int(np.count_nonzero(share(totals(sizes, bundle_of), budgets) > 1))
        if over < least_over:
            best, least_over = bundle_of, over
        if not over:
            break
    return best


def _bundles_with(mixed: int, sizes: Integers, budgets: Integers, multiple_of: int) -> Integers:
    """Return each sample's bundle, if so many take the longest samples and one of the shortest."""
    long = mixed * (multiple_of - 1)
    bundle_of = mixed + (np.arange(len(sizes)) - long) // multiple_of
    sums = np.zeros((mixed, len(budgets)))
    for first in [*range(0, long, mixed), len(sizes) - mixed] if mixed else ():
        lightest_first = np.argsort(share(sums, budgets), kind="stable")
        bundle_of[first : first + mixed] = lightest_first
        sums[lightest_first] += sizes[first : first + mixed]
    return bundle_of
