"""Drawing the chart that the docs show."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.report import times_as_fast
from benchmarks.workload import HAND, Result

_TICKS = [0.5, 1, 2, 5, 10, 20, 50]
_BAR = 0.4  # its height, in rows


def draw(results: list[Result], path: Path) -> None:
    """Write a chart with a row for each workload: one bar for the library, one for the loop."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "anybatch"})
    figure = Figure(figsize=(8, 1 + 0.34 * len(results)), layout="constrained")
    axes = figure.subplots()
    rows = list(enumerate(results))
    library = {row - _BAR / 2: result.speedup(result.library) for row, result in rows}
    hand = {row + _BAR / 2: result.speedup(HAND) for row, result in rows if HAND in result.times}
    for label, color, ratios in (
        ("against the library", "#3f51b5", library),
        ("against the best loop by hand", "#9fa8da", hand),
    ):
        widths = [ratio - 1 for ratio in ratios.values()]
        axes.barh(list(ratios), widths, _BAR, left=1, color=color, label=label)
        for place, ratio in ratios.items():
            axes.text(max(ratio, 1) * 1.03, place, times_as_fast(ratio), va="center", size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(_TICKS, [f"{tick}x" for tick in _TICKS])
    axes.set_yticks(range(len(results)), [result.name for result in results])
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.set_xlabel("how many times as fast anybatch is")
    axes.legend(loc="upper right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
