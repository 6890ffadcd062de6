"""Measures anybatch against its peers.

python -m benchmarks                  the table and chart of docs/speed.md, then the targets
python -m benchmarks NAME ...         only those rows
python -m benchmarks more [PART ...]  what the manual leaves out
python -m benchmarks gpu              the workloads that need a GPU
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import gpu, job, more
from benchmarks.tables import print_machine, print_results
from benchmarks.targets import print_cpu_targets
from benchmarks.variations import WORKLOADS, measure_by_name
from benchmarks.workload import Result
from benchmarks.workloads import BY_NAME

CHART = Path(__file__).parent.parent / "docs" / "speed.svg"
ROWS = [*WORKLOADS, *job.MODELS]


def main(arguments: list[str]) -> None:
    match arguments:
        case []:
            from benchmarks import chart

            chart.draw(_run([*BY_NAME, *job.MODELS]), CHART)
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
    """Measure the rows with these names, and print their table and targets."""
    print_machine()
    results = [_in_a_new_process(name) for name in names if name in WORKLOADS]
    jobs = {name: job.measure(job.MODELS[name]) for name in names if name in job.MODELS}
    results += [job.best(name, times) for name, times in jobs.items()]
    print_results(results)
    for name, times in jobs.items():
        job.print_setups(name, times)
    print_cpu_targets(results)
    return results


def _in_a_new_process(name: str) -> Result:
    """Measure a workload where no earlier one has left `malloc` memory to hand out again."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(measure_by_name, name).result()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:])
