"""Prints the tables of docs/speed.md, and draws its chart. Names of workloads limit the run."""

import json
import os
import platform
import subprocess
import sys
import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

import anybatch as ab
from benchmarks import scaling
from benchmarks.timing import race
from benchmarks.workloads import COLD, MAIN, NEARBY, OURS, Result, measure

CHART = Path(__file__).parent.parent / "docs" / "speed.svg"


def main(arguments: list[str]) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if arguments == ["--ratios"]:
        results = [measure(workload, peers_with_no_target=False) for workload in MAIN]
        print(
            json.dumps({f"{r.workload.name} {p}": r.speedup(p) for r in results for p in r.times})
        )
    elif arguments:
        chosen = [w for w in MAIN + NEARBY if any(w.name.startswith(name) for name in arguments)]
        _speed_table([measure(workload) for workload in chosen], {})
    else:
        _everything()


def _everything() -> None:
    from benchmarks import chart, padding

    print(f"{_processor()}, {os.cpu_count()} cores; Python {platform.python_version()}, ", end="")
    print(f"NumPy {np.__version__}, torch {torch.__version__}; C kernel: {ab.accelerated}\n")
    results = [measure(workload) for workload in MAIN]
    _speed_table(results, _without_the_kernel())
    chart.draw(results, CHART)
    nearby = ((r, *r.workload.targets) for r in map(measure, NEARBY))
    _table(
        ["Workload", "anybatch", "Peer", "Peer's time", "Times as fast"],
        ((r.workload.name, r.times[OURS], p, r.times[p], _ratio(r.speedup(p))) for r, p in nearby),
    )
    _table(["What", "Measured", "Target"], [*scaling.report(), *_adapters(), *padding.report()])


def _speed_table(results: list[Result], in_python: dict[str, float]) -> None:
    rows = []
    for result in results:
        name, times = result.workload.name, result.times
        for index, (peer, target) in enumerate(result.workload.targets.items()):
            ratio, ours = result.speedup(peer), ("", "") if index else (name, times[OURS])
            goal = _ratio(target) + (" (missed)" if target and ratio < target else "")
            cold = _ratio(result.speedup(peer, COLD) if COLD in times else None)
            plain = _ratio(in_python.get(f"{name} {peer}"))
            rows.append((*ours, peer, times[peer], f"**{_ratio(ratio)}**", goal, cold, plain))
    heads = ["Workload", "anybatch", "Peer", "Peer's time", "Times as fast", "Target"]
    _table([*heads, "Cold", "No kernel"], rows)


def _without_the_kernel() -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks", "--ratios"]
    environment = {**os.environ, "ANYBATCH_NO_KERNEL": "1"}
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def _adapters() -> Iterable[tuple[str, str, str]]:
    for name, peer in (
        ("monai", "pad_list_data_collate"),
        ("transformers", "DataCollatorWithPadding"),
    ):
        ours, theirs, check = import_module(f"benchmarks.{name}_adapter").contenders()
        check(ours(), theirs())
        times = race({OURS: ours, peer: theirs})
        ratio = _ratio(times[peer].median / times[OURS].median)
        yield f"{name} adapter: speed against {peer}", f"{ratio} ({times[OURS]})", "at least 3x"


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x"


def _table(heads: list[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (heads, ["---"] * len(heads), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


if __name__ == "__main__":
    main(sys.argv[1:])
