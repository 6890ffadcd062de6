"""Prints the table of docs/speed.md and the targets, and draws the chart."""

import sys
import warnings
from pathlib import Path

from benchmarks.tables import print_machine, print_results
from benchmarks.targets import print_cpu_targets
from benchmarks.workload import measure
from benchmarks.workloads import BY_NAME, MAIN

CHART = Path(__file__).parent.parent / "docs" / "speed.svg"


def main(arguments: list[str]) -> None:
    warnings.simplefilter("ignore")
    print_machine()
    results = [measure(workload) for workload in [BY_NAME[a] for a in arguments] or MAIN]
    print_results(results)
    if not arguments:
        from benchmarks import chart

        chart.draw(results, CHART)
    print_cpu_targets(results)


if __name__ == "__main__":
    main(sys.argv[1:])
