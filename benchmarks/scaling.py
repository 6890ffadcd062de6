"""Peak memory, and how time and memory grow with the samples, fields, bytes and table."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np

import anybatch as ab
from benchmarks import samples
from benchmarks.batches import assert_equal, fields
from benchmarks.ring import Call, Sample, in_turn, make_ring
from benchmarks.timing import ROUNDS, Timing, race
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
TABLE_ROWS, TABLE_BATCH = (100_000, 10_000_000), 4096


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


def report() -> Iterator[tuple[str, str]]:
    """Yield what was measured, and the figure."""
    for workload in NUMPY_IMAGES, VIEWS, RECORDS, TOKENS, VOLUMES:
        most, size = peak(workload.sample, workload.count)
        yield f"{workload.name}: peak memory beyond the batch", f"{most / size - 1:.1%}"
    start = batcher(pad=True)
    for name, (small, large) in GROWTH.items():
        calls = {"before": start(make_ring(*small)), "after": start(make_ring(*large))}
        before, after = race(calls).values()
        time, memory = after.median / before.median, peak(*large)[0] / peak(*small)[0]
        yield name, f"{time:.1f}x time, {memory:.1f}x memory"


def table_report(
    sizes: tuple[int, int] = TABLE_ROWS, rounds: int = ROUNDS
) -> Iterator[tuple[str, Timing, Timing, str]]:
    """Yield how long a batch takes from a small and a large table, for each order of its rows."""
    calls = {size: _table_calls(size) for size in sizes}
    for order in ("consecutive rows", "random rows"):
        small, large = race({str(size): calls[size][order] for size in sizes}, rounds).values()
        yield order, small, large, f"{large.median / small.median:.2f}x"


def _table_calls(size: int) -> dict[str, Call]:
    """Return calls that batch a dense and a ragged column. Their batches are all over the table."""
    rng = np.random.default_rng(0)
    x, ids = rng.random((size, 16), np.float32), samples.id_lists(rng, size, 0, 8)
    table = ab.Table({"x": x, "ids": ids})
    batcher = ab.Batcher(to="numpy", rules={"ids": ab.Concat()})

    def collate(rows: list[int]) -> object:
        return batcher(table[rows])

    starts = rng.integers(size - TABLE_BATCH, size=(256, 1))
    orders = {
        "consecutive rows": (starts + np.arange(TABLE_BATCH)).tolist(),
        "random rows": rng.integers(size, size=(256, TABLE_BATCH)).tolist(),
    }
    for rows, *_ in orders.values():
        assert_equal(collate(rows), {"x": x[rows], "ids": ids.take(rows).flatten()})
    return {order: in_turn(collate, batches) for order, batches in orders.items()}
