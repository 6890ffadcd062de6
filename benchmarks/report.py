"""Printing results as Markdown."""

import os
import platform
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

import anybatch as ab
from benchmarks.jobs.job import READY, STOCK, JobResult
from benchmarks.timing import Timing
from benchmarks.workload import HAND, OURS, Result

_UNSTEADY = 0.2  # a `Timing`'s spread


def print_machine() -> None:
    print(
        f"{_processor()}, {os.cpu_count()} cores; Python {platform.python_version()},",
        f"NumPy {np.__version__}, torch {torch.__version__}",
        f"with {torch.get_num_threads()} threads; C kernel: {ab.accelerated}\n",
    )


def print_results(results: list[Result]) -> None:
    """Print a row for each workload and library, with the ratio to the loop by hand beside it."""
    heads = ["Workload", "anybatch", "Peer", "Times as fast", "Times as fast as by hand"]
    print_table(heads, (row for result in results for row in _rows(result)))
    _print_unsteady(results)


def print_jobs(jobs: list[JobResult]) -> None:
    """Print each job's epochs, and then what its input takes for one batch."""
    heads = ["Job", "Stock loader", "anybatch", "Times as fast", "By hand", "The step alone"]
    print_table([*heads, "Workers: anybatch, stock, by hand"], map(_epoch_row, jobs))
    _print_unsteady([job.epochs for job in jobs])
    rows = [
        (job.epochs.name, where, times[OURS], times[HAND], _difference(times[OURS], times[HAND]))
        for job in jobs
        for where, times in job.inputs.items()
    ]
    if rows:
        print_table(["Job", "Input for one batch", "anybatch", "By hand", "Difference"], rows)


def print_table(heads: list[str], rows: Iterable[Sequence[object]]) -> None:
    _print_row(heads)
    _print_row(["---"] * len(heads))
    for row in rows:
        _print_row(row)
    print(flush=True)


def times_as_fast(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x"


def _rows(result: Result) -> list[Sequence[object]]:
    hand = times_as_fast(result.speedup(HAND)) if HAND in result.times else ""
    return [
        (result.name, result.times[OURS], peer, f"**{times_as_fast(result.speedup(peer))}**", hand)
        for peer in result.times
        if peer not in (OURS, HAND)
    ]


def _epoch_row(job: JobResult) -> Sequence[object]:
    """Each ratio says how many times as fast as behind the stock loader an epoch is."""
    times = job.epochs.times
    ours, hand, ready = (
        times_as_fast(times[STOCK].median / times[name].median) if name in times else ""
        for name in (OURS, HAND, READY)
    )
    workers = ", ".join(map(str, job.workers.values()))
    return job.epochs.name, times[STOCK], times[OURS], f"**{ours}**", hand, ready, workers


def _difference(ours: Timing, theirs: Timing) -> str:
    return f"{(ours.median - theirs.median) * 1e6:+,.0f} µs"


def _print_unsteady(results: list[Result]) -> None:
    """List each time that is too unsteady to trust, since the tables show few of the peers'."""
    unsteady = [
        f"- {result.name}: {contender} {timing}"
        for result in results
        for contender, timing in result.times.items()
        if timing.spread > _UNSTEADY
    ]
    if unsteady:
        print("Unsteady. Measure these again on an idle machine:", *unsteady, "", sep="\n")


def _print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
