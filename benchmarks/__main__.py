"""Prints the figures of docs/speed.md, and draws its chart. Names of workloads limit the run."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

import anybatch as ab
from benchmarks import scaling
from benchmarks.timing import duration, race
from benchmarks.workloads import MAIN, NEARBY, OURS, Result, measure

CHART = Path(__file__).parent.parent / "docs" / "speed.svg"


def main(arguments: list[str]) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if arguments == ["--ratios"]:
        results = [measure(workload, peers_with_no_target=False) for workload in MAIN]
        print(
            json.dumps({f"{r.workload.name} {p}": r.speedup(p) for r in results for p in r.times})
        )
    elif arguments[:1] == ["--cold"]:
        (workload,) = (workload for workload in MAIN if workload.name == arguments[1])
        data, batcher = workload.make(), ab.Batcher(to="torch", **workload.options)
        start = time.perf_counter()
        batcher(data)
        print(time.perf_counter() - start)
    elif arguments == ["graphs"]:
        _graph_table()
    elif arguments:
        chosen = [w for w in MAIN + NEARBY if any(w.name.startswith(name) for name in arguments)]
        _speed_table([measure(workload) for workload in chosen])
    else:
        _everything()


def _everything() -> None:
    from benchmarks import chart, padding

    print(f"{_processor()}, {os.cpu_count()} cores; Python {platform.python_version()}, ", end="")
    print(f"NumPy {np.__version__}, torch {torch.__version__}; C kernel: {ab.accelerated}\n")
    results = [measure(workload) for workload in MAIN]
    _speed_table(results)
    chart.draw(results, CHART)
    _speed_table([measure(workload) for workload in NEARBY])
    _table(["Workload", "First call", "Warm call", "Without the kernel"], _cold_and_plain(results))
    _table(["What", "Measured", "Target"], [*scaling.report(), *_adapters(), *padding.report()])
    _graph_table()


def _graph_table() -> None:
    from benchmarks import graphs

    _table(["What", "Measured", "Target"], graphs.report())


def _speed_table(results: list[Result]) -> None:
    rows = []
    for result in results:
        name, times = result.workload.name, result.times
        for index, (peer, target) in enumerate(result.workload.targets.items()):
            ratio, ours = result.speedup(peer), ("", "") if index else (name, times[OURS])
            goal = _ratio(target) + (", missed" if target and ratio < target else "")
            rows.append((*ours, peer, times[peer], f"**{_ratio(ratio)}**", goal))
    _table(["Workload", "anybatch", "Peer", "Its time", "Times as fast", "Target"], rows)


def _cold_and_plain(results: list[Result]) -> Iterable[tuple[object, ...]]:
    ratios = _in_a_new_process("--ratios", ANYBATCH_NO_KERNEL="1")
    for workload, times in results:
        name, cold = workload.name, ""
        if not workload.in_worker:
            cold = duration(statistics.median(_in_a_new_process("--cold", name) for _ in range(3)))
        peers = [peer for peer, target in workload.targets.items() if target]
        plain = ", ".join(f"{_ratio(ratios[f'{name} {peer}'])} {peer}" for peer in peers)
        yield name, cold, duration(times[OURS].median), plain


def _in_a_new_process(*arguments: str, **environment: str) -> Any:
    command = [sys.executable, "-m", "benchmarks", *arguments]
    printed = subprocess.check_output(command, env={**os.environ, **environment})
    return json.loads(printed.splitlines()[-1])


def _adapters() -> Iterable[tuple[str, str, str]]:
    for name, workload, peer, target in (
        ("monai", "contenders", "pad_list_data_collate", 3),
        ("transformers", "contenders", "DataCollatorWithPadding", 3),
        ("transformers", "flattening_contenders", "DataCollatorWithFlattening", 15),
    ):
        ours, theirs, check = getattr(import_module(f"benchmarks.{name}_adapter"), workload)()
        check(ours(), theirs())
        times = race({OURS: ours, peer: theirs})
        speed = f"{_ratio(times[peer].median / times[OURS].median)} ({times[OURS]})"
        yield f"{name} adapter: speed against {peer}", speed, f"at least {target}x"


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
