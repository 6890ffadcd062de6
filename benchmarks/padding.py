"""How little padding `BudgetSampler` and `pack` leave, and how fast they are."""

import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

import grain  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

from anybatch import BudgetSampler, pack

COUNT = 20_000
BUDGET = 8192
SIZE = 1024
ROUNDS = 5
# Open rows in Grain's packers. The fastest packer and setting is the one compared.
GRAIN_BINS = (32, 1000)

Row = dict[str, NDArray[Any]]


def report() -> list[tuple[str, str, str]]:
    """Return what was measured, the figure and its target."""
    return [_sampler_fill(), _planning_time(), _sum_fill(), _sum_planning_time(), *_packing()]


def _lengths(count: int) -> NDArray[np.int64]:
    lengths = np.random.default_rng(0).lognormal(np.log(100), 0.9, count)
    return lengths.round().clip(1, SIZE).astype(np.int64)


def _sampler_fill() -> tuple[str, str, str]:
    lengths = _lengths(COUNT)
    fill = _checked_batch_fill(list(BudgetSampler(lengths, BUDGET)), lengths)
    return f"BudgetSampler: real elements, {COUNT:,} lengths", f"{fill:.1%}", "at least 97%"


def _planning_time() -> tuple[str, str, str]:
    lengths = _lengths(10_000_000)
    _checked_batch_fill(list(BudgetSampler(lengths, BUDGET)), lengths)
    seconds = statistics.median(_seconds(lambda: BudgetSampler(lengths, BUDGET)) for _ in range(3))
    return "BudgetSampler: plan and list an epoch of ten million", f"{seconds:.1f} s", "seconds"


def _sum_fill() -> tuple[str, str, str]:
    lengths = _lengths(COUNT)
    used = _checked_budget_use(list(BudgetSampler(lengths, BUDGET, cost="sum")), lengths)
    name = f'BudgetSampler, cost="sum": budget used, {COUNT:,} lengths'
    return name, f"{used:.1%}", "at least 99%"


def _sum_planning_time() -> tuple[str, str, str]:
    lengths = _lengths(10_000_000)
    plan = partial(BudgetSampler, lengths, BUDGET, cost="sum")
    _checked_budget_use(list(plan()), lengths)
    seconds = statistics.median(_seconds(plan) for _ in range(3))
    name = 'BudgetSampler, cost="sum": plan and list an epoch of ten million'
    return name, f"{seconds:.1f} s", "seconds"


def _check_each_index_once(batches: list[list[int]], count: int) -> None:
    indices = np.fromiter(chain.from_iterable(batches), np.int64)
    np.testing.assert_array_equal(np.sort(indices), np.arange(count))


def _checked_budget_use(batches: list[list[int]], lengths: NDArray[np.int64]) -> float:
    _check_each_index_once(batches, len(lengths))
    assert max(lengths[batch].sum() for batch in batches) <= BUDGET
    return int(lengths.sum()) / (len(batches) * BUDGET)


def _checked_batch_fill(batches: list[list[int]], lengths: NDArray[np.int64]) -> float:
    _check_each_index_once(batches, len(lengths))
    padded = [len(batch) * int(lengths[batch].max()) for batch in batches]
    assert max(padded) <= BUDGET
    return int(lengths.sum()) / sum(padded)


def _packing() -> list[tuple[str, str, str]]:
    lengths = _lengths(COUNT)
    tokens = np.split(np.arange(1, lengths.sum() + 1), lengths.cumsum()[:-1])
    samples = [{"input_ids": ids, "labels": -ids} for ids in tokens]
    packers: dict[str, Callable[[], Iterable[Row]]] = {"pack": lambda: pack(samples, SIZE)}
    for kind in "FirstFit", "BestFit":
        for bins in GRAIN_BINS:
            packers[f"{kind}, {bins} bins"] = _grain_packer(samples, kind, bins)

    fills = {name: _checked_row_fill(list(run()), lengths) for name, run in packers.items()}
    rounds = [{name: _seconds(run) for name, run in packers.items()} for _ in range(ROUNDS)]
    seconds = {name: statistics.median(times[name] for times in rounds) for name in packers}
    ours = seconds.pop("pack")
    rival = min(seconds, key=seconds.__getitem__)
    return [
        (f"pack: real elements, rows of {SIZE:,}", f"{fills['pack']:.2%}", "at least 99%"),
        (
            f"pack: speed against Grain's fastest ({rival}, {fills[rival]:.1%} real)",
            f"{seconds[rival] / ours:.1f}x",
            "at least 3x",
        ),
    ]


def _grain_packer(samples: list[Row], kind: str, bins: int) -> Callable[[], Iterable[Row]]:
    packer = getattr(grain.experimental, f"{kind}PackIterDataset")
    # The samples are in memory, so reading threads would only slow Grain down.
    in_line = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    source = grain.MapDataset.source(samples).to_iter_dataset(in_line)
    sizes = dict.fromkeys(samples[0], SIZE)
    return lambda: packer(source, length_struct=sizes, num_packing_bins=bins, shuffle_bins=False)


def _checked_row_fill(rows: list[Row], lengths: NDArray[np.int64]) -> float:
    ids, labels = (np.stack([row[key] for row in rows]) for key in ("input_ids", "labels"))
    assert ids.shape[1] == SIZE
    np.testing.assert_array_equal(np.sort(ids[ids != 0]), np.arange(1, lengths.sum() + 1))
    np.testing.assert_array_equal(labels, -ids)
    return int(lengths.sum()) / int(ids.size)


def _seconds(make: Callable[[], Iterable[Any]]) -> float:
    start = time.perf_counter()
    for _ in make():
        pass
    return time.perf_counter() - start


if __name__ == "__main__":
    for line in report():
        print(*line, sep="  |  ")
