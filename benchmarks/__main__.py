"""Measures anybatch against its peers.

python -m benchmarks                  the table and chart of docs/speed.md, then the targets
python -m benchmarks NAME ...         only those workloads; "job" is the epoch of training
python -m benchmarks more [PART ...]  what the manual leaves out
python -m benchmarks gpu              the workloads that need a GPU
"""

import sys
import warnings
from pathlib import Path

from benchmarks import gpu, job, more
from benchmarks.tables import print_machine, print_results
from benchmarks.targets import print_cpu_targets
from benchmarks.variations import NEARBY, OTHER_PEERS
from benchmarks.workload import Result, measure
from benchmarks.workloads import BY_NAME

CHART = Path(__file__).parent.parent / "docs" / "speed.svg"
WORKLOADS = BY_NAME | {workload.name: workload for workload in NEARBY + OTHER_PEERS}
JOB = "job"


def main(arguments: list[str]) -> None:
    match arguments:
        case []:
            from benchmarks import chart

            chart.draw(_run([*BY_NAME, JOB]), CHART)
        case ["gpu"]:
            gpu.main()
        case ["more", *parts] if set(parts) <= set(more.PARTS):
            print_machine()
            for part in parts or more.PARTS:
                more.PARTS[part]()
        case names if set(names) <= {*WORKLOADS, JOB}:
            _run(names)
        case _:
            names, parts = (", ".join(map(repr, known)) for known in (WORKLOADS, more.PARTS))
            sys.exit(f"{__doc__}\nNAME: {names}\n\nPART: {parts}")


def _run(names: list[str]) -> list[Result]:
    """Measure the rows with these names, and print their table and targets."""
    print_machine()
    results = [measure(WORKLOADS[name]) for name in names if name != JOB]
    if JOB in names:
        setups = job.measure()
        results.append(job.best(setups))
    print_results(results)
    if JOB in names:
        job.print_setups(setups)
    print_cpu_targets(results)
    return results


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:])
