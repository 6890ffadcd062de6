"""Peak memory, and how time and memory grow with the samples, fields and bytes."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import anybatch as ab
from benchmarks import samples
from benchmarks.batches import fields
from benchmarks.ring import Sample, make_ring
from benchmarks.timing import race
from benchmarks.workload import batcher
from benchmarks.workloads import NUMPY_IMAGES, RECORDS, TOKENS, VIEWS, VOLUMES

_WIDE, _WIDER = (partial(samples.record, arrays=arrays) for arrays in (98, 998))
# The sample and the count before, and after.
GROWTH: dict[str, tuple[tuple[Sample, int], tuple[Sample, int]]] = {
    "records: 10x the samples": ((samples.record, 256), (samples.record, 2560)),
    "records: 10x the fields": ((samples.record, 256), (_WIDE, 256)),
    "records: 10x those fields": ((_WIDE, 256), (_WIDER, 256)),
    "tokens: 10x the samples": ((samples.tokens, 128), (samples.tokens, 1280)),
    "images: 10x the bytes": ((samples.image, 32), (partial(samples.image, side=708), 32)),
}


def peak(sample: Sample, count: int) -> tuple[int, int]:
    """Return the most memory that a call with an empty pool holds, and the batch's size."""
    (data,) = make_ring(sample, count, most_sets=1)
    collate = ab.Batcher(to="numpy", pad=True)
    collate(data[:1])  # what it learns about the paths is not part of a call
    tracemalloc.start()
    made = collate(data)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most, sum(array.nbytes for array in fields(made))


def report() -> Iterator[tuple[str, str, str]]:
    """Yield what was measured, the figure and its target."""
    for workload in NUMPY_IMAGES, VIEWS, RECORDS, TOKENS, VOLUMES:
        most, size = peak(workload.sample, workload.count)
        target = "at most 10%" if most <= 1.1 * size else "at most 10%, missed"
        yield f"{workload.name}: peak memory beyond the batch", f"{most / size - 1:.1%}", target
    start = batcher(pad=True)
    for name, (small, large) in GROWTH.items():
        calls = {"before": start(make_ring(*small)), "after": start(make_ring(*large))}
        before, after = race(calls).values()
        time, memory = after.median / before.median, peak(*large)[0] / peak(*small)[0]
        yield name, f"{time:.1f}x time, {memory:.1f}x memory", "linear"
