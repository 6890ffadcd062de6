"""Timing contenders against each other in one run."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

ROUNDS = 15
TURN = 0.03  # seconds for which a contender is timed before the next takes over
# Seconds between turns. After their work, OpenMP's threads spin for some milliseconds, and would
# take a core from the next contender.
REST = 0.02


class Timing(NamedTuple):
    median: float  # seconds per call
    spread: float  # half the interquartile range, relative to the median

    def __str__(self) -> str:
        return f"{duration(self.median)} ±{self.spread:.0%}"


def duration(seconds: float) -> str:
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def summary(seconds: list[float]) -> Timing:
    low, median, high = statistics.quantiles(seconds, n=4)
    return Timing(median, (high - low) / 2 / median)


def race(
    calls: Mapping[str, Callable[[], Any]], rounds: int = ROUNDS, ahead: int = 0
) -> dict[str, Timing]:
    """Time warm calls. The contenders take turns, so that noise falls on all alike.

    `ahead` is how many results a contender makes before they are asked for, as a loader does.
    """
    _let_malloc_keep_its_pages()
    # A loader's batches come in bursts, so a turn takes several whole ones.
    step = max(1, 4 * ahead)
    counts = {
        name: step * math.ceil(TURN / _turn(call, step, ahead) / step)
        for name, call in calls.items()
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    with frozen_heap():
        for _ in range(rounds):
            for name, call in calls.items():
                times[name].append(_turn(call, counts[name], ahead))
    return {name: summary(seconds) for name, seconds in times.items()}


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Keep the garbage collector off existing objects: a full pass would land on one contender."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _turn(call: Callable[[], Any], count: int, ahead: int) -> float:
    """Return the seconds per call of `count` calls, and leave the cores idle."""
    # Untimed calls wake the contender's threads, and use up what it made during others' turns.
    for _ in range(ahead + math.ceil(count / 4)):
        call()
    start = time.perf_counter()
    for _ in range(count):
        call()
    seconds = (time.perf_counter() - start) / count
    time.sleep(REST + ahead * seconds)
    return seconds


def _let_malloc_keep_its_pages() -> None:
    """Spare the peers fresh pages wherever glibc can, whichever workload ran before.

    It maps each large block anew until it has freed a larger one, up to a limit of 32 MiB.
    """
    np.empty(32 * 2**20 - 2**16, np.uint8)
