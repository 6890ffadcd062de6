"""Drawing the chart that the docs show."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.workloads import HAND, PEERS, Result


def draw(results: list[Result], path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "anybatch"})
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    axes = figure.subplots()
    labels = []
    for result in results:
        library = next(peer for peer in result.workload.targets if peer in PEERS)
        for peer, color in ((library, "#3f51b5"), (HAND, "#9fa8da")):
            if peer in result.times:
                ratio = result.speedup(peer)
                axes.barh(len(labels), ratio - 1, left=1, color=color)
                axes.text(max(ratio, 1) * 1.04, len(labels), f"{ratio:.3g}x", va="center")
                labels.append(f"{result.workload.name}, vs {peer}")
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1x", "2x", "5x", "10x", "20x", "50x"])
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.set_xlabel("how many times as fast anybatch is")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
