"""Measures anybatch against its peers.

python -m benchmarks                  the whole jobs, the single calls, and the chart of the manual
python -m benchmarks jobs             only the whole jobs
python -m benchmarks NAME ...         only those rows
python -m benchmarks more [PART ...]  what the manual leaves out
python -m benchmarks gpu              jobs and copies on a GPU; without one, a small check
"""

import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import gpu, more, workload
from benchmarks.jobs import JOBS, job
from benchmarks.report import print_jobs, print_machine, print_results
from benchmarks.variations import WORKLOADS
from benchmarks.workload import Result
from benchmarks.workloads import BY_NAME

CHART = Path(__file__).parent.parent / "docs" / "speed.svg"
ROWS = [*JOBS, *WORKLOADS]


def main(arguments: list[str]) -> None:
    match arguments:
        case []:
            from benchmarks import chart

            chart.draw(_run([*JOBS, *BY_NAME]), CHART)
        case ["jobs"]:
            _run(list(JOBS))
        case ["gpu"]:
            gpu.main()
        case ["more", *parts] if set(parts) <= set(more.PARTS):
            print_machine()
            for part in parts or more.PARTS:
                more.PARTS[part]()
        case names if set(names) <= set(ROWS):
            _run(names)
        case _:
            names, parts = (", ".join(map(repr, known)) for known in (ROWS, more.PARTS))
            sys.exit(f"{__doc__}\nNAME: {names}\n\nPART: {parts}")


def _run(names: list[str]) -> list[Result]:
    """Measure the rows with these names, and print their tables."""
    print_machine()
    jobs = [_in_a_new_process(_measure_job, name) for name in names if name in JOBS]
    if jobs:
        print_jobs(jobs)
    calls = [_in_a_new_process(_measure_call, name) for name in names if name in WORKLOADS]
    if calls:
        print_results(calls)
    return [one.epochs for one in jobs] + calls


def _in_a_new_process(measure: Callable[[str], Any], name: str) -> Any:
    """Measure a row where no earlier one has left `malloc` memory to hand out again."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(measure, name).result()


def _measure_job(name: str) -> job.JobResult:
    return job.measure(JOBS[name])


def _measure_call(name: str) -> Result:
    return workload.measure(WORKLOADS[name])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:])
