"""The ring: distinct sets of samples, so that no call gets samples that the last one touched."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

FEWEST_SETS, MOST_SETS = 2, 32
ENOUGH_BYTES = 256 * 2**20  # several times a processor's last cache
PREFETCHED = 2  # batches that each of a loader's workers makes ahead

Ring = list[list[Any]]
Sample = Callable[[np.random.Generator, int], Any]  # makes the sample with that index in its set
Collate = Callable[[Any], Any]
Call = Callable[[], Any]
Contender = Callable[[Ring], Call]  # prepares, untimed, and returns the call to time


def make_ring(sample: Sample, count: int, most_sets: int = MOST_SETS) -> Ring:
    """Return sets of `count` new samples: `most_sets`, or fewer if they hold `ENOUGH_BYTES`."""
    rng, ring, held = np.random.default_rng(0), [], 0
    while len(ring) < most_sets and (held < ENOUGH_BYTES or len(ring) < FEWEST_SETS):
        ring.append([sample(rng, index) for index in range(count)])
        held += sum(map(_bytes, ring[-1]))
    return ring


def prepared(ring: Ring, prepare: Callable[[Any], Any]) -> Ring:
    """Return the ring with each sample as a dataset would hand it to a peer."""
    return [list(map(prepare, samples)) for samples in ring]


def in_turn(collate: Collate, ring: list[Any]) -> Call:
    """Return a call that gives the batch of the ring's next set."""
    return partial(next, map(collate, cycle(ring)))


def through_workers(collate: Collate, ring: Ring, workers: int = 1, **options: Any) -> Call:
    """Return a call that gives the same batches as `in_turn`, from a `DataLoader`'s workers."""
    dataset: Any = [sample for samples in ring for sample in samples]
    indices = np.arange(len(dataset)).reshape(len(ring), -1).tolist()
    loader = DataLoader(
        dataset,
        batch_sampler=cycle(indices),
        collate_fn=collate,
        num_workers=workers,
        prefetch_factor=PREFETCHED,
        **options,
    )
    return partial(next, iter(loader))


def _bytes(sample: Any) -> int:
    fields = sample.values() if isinstance(sample, dict) else [sample]
    return sum(getattr(field, "nbytes", 0) for field in fields)
