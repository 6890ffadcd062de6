"""Grouping for `aligned=True`: at each step, the batches of all ranks get the same shape.

A step is one batch for each rank, all from one bucket. Their rows differ by at most one, and never
so that `Batcher(rows=sampler.rows)` would fill them up to different sizes.
"""

import numpy as np

from anybatch._errors import BatchError
from anybatch._sampling.cost_padded import most_rows, padded_lengths
from anybatch._sampling.options import SamplerOptions
from anybatch._sampling.schedule import Chance, Integers, round_up


class AlignedGrouping:
    """Batches that never mix buckets, in whole steps from the largest bucket to the smallest."""

    def __init__(self, lengths: Integers, options: SamplerOptions) -> None:
        self.lengths = padded_lengths(lengths, options)
        buckets, firsts, counts = np.unique(self.lengths, return_index=True, return_counts=True)
        _refuse_rare_buckets(dict(zip(buckets.tolist(), counts.tolist(), strict=True)), options)
        allowed = most_rows(self.lengths, options)[firsts]
        limits = [
            _even_limit(samples, most, options)
            for samples, most in zip(counts.tolist(), allowed.tolist(), strict=True)
        ]
        self.rows: list[int] = sorted(set(limits))

        batch_rows = [0]
        for samples, limit in zip(counts[::-1].tolist(), limits[::-1], strict=True):
            batch_rows += _batch_rows(samples, limit, self.rows, options.world_size)
        self.cuts = np.cumsum(batch_rows)

    def line(self, chance: Chance | None) -> Integers:
        if chance is None:
            return np.argsort(-self.lengths, kind="stable")
        return np.lexsort((chance.uniform("samples", len(self.lengths)), -self.lengths))


def _even_limit(samples: int, most: int, options: SamplerOptions) -> int:
    """Return the fewest rows with which a bucket takes no more steps, to save filler rows."""
    steps = -(-samples // (most * options.world_size))
    rows = max(-(-samples // (steps * options.world_size)), 2)  # 1 would allow no uneven step
    return min(round_up(rows, options.multiple_of), most)


def _batch_rows(samples: int, limit: int, sizes: list[int], ranks: int) -> list[int]:
    """Return the rows of one bucket's batches, step by step. `sizes` is `sampler.rows`."""
    each, extra = divmod(samples, ranks)
    uneven_step = []
    if extra:
        # In one step, some ranks get a row more. The others must not have exactly one of the sizes,
        # or they would not be filled up to the same one. If the rest of the bucket won't do, that
        # step is as large as it can be.
        choices = (each % limit, *range(min(each, limit), 0, -1))
        rows = next((rows for rows in choices if rows and rows not in sizes), None)
        if rows is None:
            raise BatchError(
                f"aligned=True can't share a bucket's {samples} samples among {ranks} ranks, "
                "since the batches of the largest bucket have only one row.\n"
                "Allow two rows (max_elements, max_samples), or drop the largest bucket and "
                "shorten or leave out its samples."
            )
        uneven_step = [rows + 1] * extra + [rows] * (ranks - extra)
        each -= rows
    full_steps, rest = divmod(each, limit)
    return [limit] * full_steps * ranks + uneven_step + ([rest] * ranks if rest else [])


def _refuse_rare_buckets(counts: dict[int, int], options: SamplerOptions) -> None:
    """Raise if a bucket has fewer samples than there are ranks, and say which buckets to drop."""
    ranks = options.world_size
    rare = [bucket for bucket, count in counts.items() if count < ranks]
    if not rare:
        return
    problem = (
        f"aligned=True needs a sample for each of the {ranks} ranks in every bucket that is used, "
        f"but bucket {rare[0]} has {counts[rare[0]]}"
    )
    # The samples of a dropped bucket go to the next larger one.
    kept, waiting = [], 0
    for bucket, count in counts.items():
        waiting += count
        if waiting >= ranks:
            kept.append(bucket)
            waiting = 0
    if not kept:
        raise BatchError(f"{problem}.\nUse at most {waiting} ranks: there are no more samples.")
    # The longest samples need their bucket, so the one below it has to go.
    kept[-1] = max(counts)
    dropped = [bucket for bucket in options.buckets if bucket not in kept and bucket < kept[-1]]
    raise BatchError(
        f"{problem}.\nDrop bucket {' and '.join(map(str, dropped))}: give the sampler and Pad "
        f"buckets={[bucket for bucket in options.buckets if bucket not in dropped]}."
    )
