"""Plots recall against queries a second, from the files that `run.py --json` writes."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker

_MOST_COLUMNS = 3


def _unbeaten(points: list[Any], queries: int) -> list[tuple[float, float]]:
    """The settings that no other beats in both speed and recall."""
    kept: list[tuple[float, float]] = []
    for ms, recall, _ in sorted(points, key=lambda point: point[0]):
        if recall >= 0.9 and (not kept or recall > kept[-1][0]):
            kept.append((recall, queries / ms * 1e3))
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--output", "-o", type=Path, required=True)
    options = parser.parse_args()
    rows = [row for path in options.results for row in json.loads(path.read_text())]
    rows = [row for row in rows if "frontiers" in row and row["queries"] > 1]
    if not rows:
        parser.error("the results have no search/* case")

    pyplot.rcParams["svg.fonttype"] = "none"
    columns = min(len(rows), _MOST_COLUMNS)
    lines = math.ceil(len(rows) / columns)
    figure = pyplot.figure(figsize=(3.4 * columns, 3.2 * lines), layout="constrained")
    for index, row in enumerate(rows):
        plot = figure.add_subplot(lines, columns, index + 1)
        for name, points in row["frontiers"].items():
            label = f"{name}, {row['traversal']}" if name == "gnnc" else name
            plot.plot(*zip(*_unbeaten(points, row["queries"]), strict=True), ".-", label=label)
        plot.set(xlabel="recall@10", ylabel="" if index % columns else "queries a second", ylim=0)
        plot.set_title(f"{row['case']}\n{row['hardware']}", fontsize="medium")
        plot.yaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        plot.legend()
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
