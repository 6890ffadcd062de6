"""Timing contenders against each other in one run."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

ROUNDS = 15
TURN = 0.04  # seconds for which a contender runs before the next takes over


class Timing(NamedTuple):
    median: float  # seconds per call
    spread: float  # half the interquartile range, relative to the median

    def __str__(self) -> str:
        return f"{duration(self.median)} ±{self.spread:.0%}"


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 0.9995e-3 else f"{seconds * 1e3:.3g} ms"


def race(contenders: Mapping[str, Callable[[], Any]], rounds: int = ROUNDS) -> dict[str, Timing]:
    """Time warm calls. The contenders take turns, so that noise falls on all alike."""
    calls = {}
    for name, call in contenders.items():
        call()
        calls[name] = max(1, round(TURN / _seconds(call, 2)))
    times: dict[str, list[float]] = {name: [] for name in contenders}
    gc.collect()
    gc.freeze()  # or a full collection of the libraries' objects lands on one contender
    for _ in range(rounds):
        for name, call in contenders.items():
            call()  # refills the caches that the last contender emptied
            times[name].append(_seconds(call, calls[name]))
    gc.unfreeze()
    return {name: _summary(seconds) for name, seconds in times.items()}


def _seconds(call: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def _summary(seconds: list[float]) -> Timing:
    low, median, high = statistics.quantiles(seconds, n=4)
    return Timing(median, (high - low) / 2 / median)
