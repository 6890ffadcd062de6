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
STATE_SECONDS = 0.002
# Open rows in Grain's packers. The fastest packer and setting is the one compared.
GRAIN_BINS = (32, 1000)

Row = dict[str, NDArray[Any]]


def report() -> list[tuple[str, str]]:
    """Return what was measured, and the figure."""
    return [
        _sampler_fill(),
        _fill_on_eight_ranks(aligned=False),
        _fill_on_eight_ranks(aligned=True),
        _planning_time(),
        _sum_fill(),
        _sum_planning_time(),
        *_packing(),
        *_resumable_packing(),
    ]


def _lengths(count: int) -> NDArray[np.int64]:
    lengths = np.random.default_rng(0).lognormal(np.log(100), 0.9, count)
    return lengths.round().clip(1, SIZE).astype(np.int64)


def _sampler_fill() -> tuple[str, str]:
    lengths = _lengths(COUNT)
    fill = _checked_batch_fill(list(BudgetSampler(lengths, BUDGET)), lengths)
    return f"BudgetSampler: real elements, {COUNT:,} lengths", f"{fill:.1%}"


def _fill_on_eight_ranks(aligned: bool) -> tuple[str, str]:
    """Count the padding up to the buckets, and the filler rows up to `sampler.rows`."""
    lengths, buckets = _lengths(100_000), [64, 128, 256, 512, SIZE]
    build = partial(BudgetSampler, lengths, BUDGET, buckets=buckets, world_size=8, aligned=aligned)
    batches = [batch for rank in range(8) for batch in build(rank=rank)]
    _check_each_index_once(batches, len(lengths))
    sizes = build(rank=0).rows
    rows = [min(size for size in sizes if size >= len(batch)) for batch in batches]
    widths = [buckets[np.searchsorted(buckets, lengths[batch].max())] for batch in batches]
    name = f"BudgetSampler, {aligned=}: real elements, 8 ranks and 5 buckets"
    return name, f"{lengths.sum() / np.dot(rows, widths):.1%}"


def _planning_time() -> tuple[str, str]:
    lengths = _lengths(10_000_000)
    _checked_batch_fill(list(BudgetSampler(lengths, BUDGET)), lengths)
    seconds = statistics.median(_seconds(lambda: BudgetSampler(lengths, BUDGET)) for _ in range(3))
    return "BudgetSampler: plan and list an epoch of ten million", f"{seconds:.1f} s"


def _sum_fill() -> tuple[str, str]:
    lengths = _lengths(COUNT)
    used = _checked_budget_use(list(BudgetSampler(lengths, BUDGET, cost="sum")), lengths)
    name = f'BudgetSampler, cost="sum": budget used, {COUNT:,} lengths'
    return name, f"{used:.1%}"


def _sum_planning_time() -> tuple[str, str]:
    lengths = _lengths(10_000_000)
    plan = partial(BudgetSampler, lengths, BUDGET, cost="sum")
    _checked_budget_use(list(plan()), lengths)
    seconds = statistics.median(_seconds(plan) for _ in range(3))
    name = 'BudgetSampler, cost="sum": plan and list an epoch of ten million'
    return name, f"{seconds:.1f} s"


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


def _packing() -> list[tuple[str, str]]:
    lengths = _lengths(COUNT)
    samples = _samples(lengths)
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
        (f"pack: real elements, rows of {SIZE:,}", f"{fills['pack']:.2%}"),
        (
            f"pack: speed against Grain's fastest ({rival}, {fills[rival]:.1%} real)",
            f"{seconds[rival] / ours:.1f}x",
        ),
    ]


def _resumable_packing() -> list[tuple[str, str]]:
    lengths = _lengths(COUNT)
    samples = _samples(lengths)
    sources: dict[str, Callable[[], Iterable[Row]]] = {
        "a list": lambda: samples,
        f"a source whose state takes {STATE_SECONDS * 1e3:.0f} ms": lambda: _CostlyState(samples),
    }
    lines = []
    for name, source in sources.items():
        plain, resumable = (partial(_pack, source, option) for option in (False, True))
        assert _checked_row_fill(list(resumable()), lengths) >= 0.99
        ratio = statistics.median(_seconds(resumable) / _seconds(plain) for _ in range(3 * ROUNDS))
        what = f"pack: time with resumable=True against without, {name}"
        lines.append((what, f"{ratio:.2f}x"))
    return lines


def _pack(source: Callable[[], Iterable[Row]], resumable: bool) -> Iterable[Row]:
    return pack(source(), SIZE, resumable=resumable)


class _CostlyState:
    """An iterator whose state takes as long as packing a hundred of its samples."""

    def __init__(self, samples: list[Row]) -> None:
        self._samples, self._position = samples, 0

    def __iter__(self) -> "_CostlyState":
        return self

    def __next__(self) -> Row:
        if self._position == len(self._samples):
            raise StopIteration
        self._position += 1
        return self._samples[self._position - 1]

    def get_state(self) -> int:
        time.sleep(STATE_SECONDS)
        return self._position

    def set_state(self, state: int) -> None:
        self._position = state


def _samples(lengths: NDArray[np.int64]) -> list[Row]:
    tokens = np.split(np.arange(1, lengths.sum() + 1), lengths.cumsum()[:-1])
    return [{"input_ids": ids, "labels": -ids} for ids in tokens]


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
