"""Draws overhead against budget from the JSON of `compare.py switching`. It needs matplotlib.

usage: chart.py FIGURES.json OUTPUT.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

GIB = 1 << 30


def main() -> None:
    """Overhead against budget. The peers move whole models, whatever the budget."""
    figures = json.loads(Path(sys.argv[1]).read_text())["switching"]
    runs = figures["ours"]["budgets"]
    budgets = [run["budget_bytes"] / GIB for run in runs]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")

    for name in ("reload", "sleep-mode swap", "hand-tuned swap"):
        overhead = figures["peers"][name]
        axes.hlines(overhead, budgets[0], budgets[-1], color="gray")
        axes.annotate(
            f"{name}: {overhead:.0f} ms", (budgets[-1], overhead), ha="right", va="bottom"
        )
    overheads = [run["overhead_ms"] for run in runs]
    axes.plot(budgets, overheads, "o-", label="ggml-turns")
    axes.plot(budgets, [run["link_ms"] for run in runs], ":", label="copying the shortfall twice")
    for budget, overhead in zip(budgets, overheads):
        axes.annotate(f"{overhead:.0f}", (budget, overhead), (6, 6), textcoords="offset points")

    axes.set_yscale("symlog", linthresh=100)
    ticks = [0, 25, 50, 100, 200, 500, 1000]
    axes.set_yticks(ticks, [str(tick) for tick in ticks])
    axes.set(xlabel="budget (GiB)", ylabel="overhead per round (ms, logarithmic above 100)")
    axes.set(xticks=budgets, title=figures["ours"]["description"])
    axes.margins(y=0.1)
    axes.legend(loc="lower left")
    figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
