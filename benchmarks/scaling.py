"""Peak memory, and how time and memory grow with the samples, fields and bytes."""

import tracemalloc
from functools import partial
from typing import Any

import anybatch as ab
from benchmarks import samples
from benchmarks.timing import race

GROWTH = {
    "records: 10x the samples": (samples.records, partial(samples.records, 2560)),
    "records: 10x the fields": (samples.records, partial(samples.records, fields=98)),
    "records: 10x those fields": (
        partial(samples.records, fields=98),
        partial(samples.records, fields=998),
    ),
    "tokens: 10x the samples": (samples.tokens, partial(samples.tokens, 1280)),
    "images: 10x the bytes": (partial(samples.images, 32), partial(samples.images, 32, 708)),
}


def peak(data: list[Any], **options: Any) -> tuple[int, int]:
    """Return the most memory that a call with an empty pool holds, and the batch's size."""
    batcher = ab.Batcher(to="numpy", pad=True, **options)
    batcher(data[:1])  # what it learns about the paths is not part of a call
    tracemalloc.start()
    made = batcher(data)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most, sum(a.nbytes for a in (made.values() if isinstance(made, dict) else [made]))


def report() -> list[tuple[str, str, str]]:
    """Return what was measured, the figure and its target."""
    lines = []
    for name in ("images", "views", "records", "tokens", "volumes"):
        most, size = peak(getattr(samples, name)())
        lines.append(
            (
                f"{name}: peak memory beyond the batch",
                f"{most / size - 1:.1%}",
                "at most 10%" + ", missed" * (most > 1.1 * size),
            )
        )
    for name, makers in GROWTH.items():
        small, large = (make() for make in makers)
        calls = {
            str(n): partial(ab.Batcher(to="torch", pad=True), d)
            for n, d in enumerate((small, large))
        }
        before, after = race(calls).values()
        time, memory = after.median / before.median, peak(large)[0] / peak(small)[0]
        lines.append((name, f"{time:.1f}x time, {memory:.1f}x memory", "linear"))
    return lines
