"""Grouping for `cost="padded"`: a batch costs its rows times its padded length.

Samples line up by the most rows that a batch holding them may have. Chance only reorders samples
that allow equally many rows, so the same cuts serve every epoch.
"""

import heapq

import numpy as np

from anybatch._sampling.options import LARGEST, SamplerOptions, refuse_longer
from anybatch._sampling.schedule import Chance, Integers, round_up

# Samples whose lengths are within this share of each other may trade places, so that batches
# vary even if no two lengths are equal. It costs about one percent of padding.
_JITTER = 1 / 32


class PaddedGrouping:
    """Batches of samples of similar length."""

    def __init__(self, lengths: Integers, options: SamplerOptions) -> None:
        self.lengths = padded_lengths(lengths, options)
        self._most_rows = most_rows(self.lengths, options)
        # A run is the part of the line whose samples have the same limit on rows.
        limits, counts = np.unique(self._most_rows, return_counts=True)
        ends = counts.cumsum()
        # Only buckets make runs few and long. Without them, a batch must reach across runs.
        if options.multiple_of == 1 or options.buckets is None:
            starts = _fewest_starts(limits.tolist(), ends.tolist())
        else:
            starts = _even_starts(limits.tolist(), ends.tolist(), options)
        self.cuts = np.concatenate([*starts, [len(lengths)]])

        batch_limits = limits[np.searchsorted(ends, self.cuts[:-1], side="right")]
        self.rows: list[int] = np.unique(batch_limits).tolist()

    def line(self, chance: Chance | None) -> Integers:
        if chance is None:
            return np.lexsort((-self.lengths, self._most_rows))
        jitter = 1 + _JITTER * chance.uniform("samples", len(self.lengths))
        return np.lexsort((-self.lengths * jitter, self._most_rows))


def padded_lengths(lengths: Integers, options: SamplerOptions) -> Integers:
    """Return the length that each sample would be padded to in a batch of its own."""
    (budget,), buckets = options.budgets, options.buckets
    longest = budget // options.multiple_of
    limit = f"max_elements={budget}"
    if options.multiple_of > 1:
        limit += f" in multiple_of={options.multiple_of} rows"
    if buckets is None:
        padded = np.maximum(lengths, 1)
        refuse_longer(padded, longest, limit, "Raise max_elements")
        return padded
    refuse_longer(lengths, buckets[-1], f"the largest of buckets, {buckets[-1]}", "Add a bucket")
    fitting = max((bucket for bucket in buckets if bucket <= longest), default=-1)
    refuse_longer(lengths, fitting, f"{limit} once padded to buckets", "Raise max_elements")
    return np.array(buckets, np.int64)[np.searchsorted(buckets, lengths)]


def most_rows(padded: Integers, options: SamplerOptions) -> Integers:
    """Return, for each sample, the most rows of a batch in which it is the longest."""
    (budget,) = options.budgets
    within_budget = min(budget, LARGEST) // padded
    most = np.minimum(within_budget, options.most_rows(len(padded)))
    return most - most % options.multiple_of


def _fewest_starts(limits: list[int], ends: list[int]) -> list[Integers]:
    """Return where each run's batches start, if each is as large as its first sample allows.

    No other grouping has fewer batches.
    """
    starts, start = [], 0
    for limit, end in zip(limits, ends, strict=True):
        starts.append(np.arange(start, end, limit))
        start += limit * len(starts[-1])
    return starts


def _even_starts(limits: list[int], ends: list[int], options: SamplerOptions) -> list[Integers]:
    """Return where each run's batches start, if they are multiples and as alike as can be.

    A run's batches then have at most two sizes, however many of them the ranks need.
    """
    # From here on, rows are counted in multiples. A run fills its last one from the next run.
    multiple_of = options.multiple_of
    edges = [0, *(round_up(end, multiple_of) // multiple_of for end in ends)]
    sizes = np.diff(edges).tolist()
    batches = [-(-size * multiple_of // limit) for size, limit in zip(sizes, limits, strict=True)]

    # Each batch that the ranks lack goes to the run whose batches are largest.
    largest = [(-size / batches[run], run) for run, size in enumerate(sizes) if size]
    heapq.heapify(largest)
    for _ in range(min(-sum(batches) % options.world_size, sum(sizes) - sum(batches))):
        _, run = heapq.heappop(largest)
        batches[run] += 1
        heapq.heappush(largest, (-sizes[run] / batches[run], run))

    return [
        (first + np.arange(count) * size // count) * multiple_of
        for first, size, count in zip(edges, sizes, batches, strict=False)
        if count
    ]
