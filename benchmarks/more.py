"""The measurements beyond the main table, in parts that can run alone."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks import scaling
from benchmarks.report import print_results, print_table
from benchmarks.ring import make_ring
from benchmarks.timing import duration
from benchmarks.variations import NEARBY, OTHER_PEERS
from benchmarks.workload import measure
from benchmarks.workloads import BY_NAME, MAIN


def nearby() -> None:
    print_results(list(map(measure, NEARBY)))


def other_peers() -> None:
    print_results(list(map(measure, OTHER_PEERS)))


def first_call() -> None:
    """Print how long the first call takes in a new process, after the imports."""
    names = [workload.name for workload in MAIN if not workload.workers]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as new_processes:
        seconds = (new_processes.map(_first_call_seconds, [name] * 3) for name in names)
        medians = (duration(statistics.median(three)) for three in seconds)
        print_table(["Workload", "First call"], zip(names, medians, strict=True))


def no_kernel() -> None:
    command = [sys.executable, "-m", "benchmarks", *BY_NAME]
    subprocess.run(command, env={**os.environ, "ANYBATCH_NO_KERNEL": "1"}, check=True)


def memory_and_growth() -> None:
    print_table(["What", "Measured"], scaling.report())


def table_sizes() -> None:
    small, large = scaling.TABLE_ROWS
    heads = ["A batch of a table", f"{small:,} rows", f"{large:,} rows", "Times as long"]
    print_table(heads, scaling.table_report())


def sampler_and_packer() -> None:
    from benchmarks import padding

    print_table(["What", "Measured"], padding.report())


PARTS = {
    "nearby": nearby,
    "other-peers": other_peers,
    "first-call": first_call,
    "no-kernel": no_kernel,
    "scaling": memory_and_growth,
    "table-sizes": table_sizes,
    "padding": sampler_and_packer,
}


def _first_call_seconds(name: str) -> float:
    workload = BY_NAME[name]
    call = workload.call(workload.ours, make_ring(workload.sample, workload.count, most_sets=1))
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
