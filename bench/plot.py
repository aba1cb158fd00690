"""Draws the rows that `run.py --json` wrote: a dot for each case, at its ratio to its best peer."""

import argparse
import collections
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt


def _ratios_by_family(results: Path) -> dict[str, list[float]]:
    """A family is the first part of a case's name, or each model from a paper."""
    ratios = collections.defaultdict(list)
    for row in json.loads(results.read_text()):
        if row.get("peers"):
            parts = row["case"].split("/")
            family = "/".join(parts[: 2 if parts[0] == "paper" else 1])
            ratios[family].append(min(row["peers"].values()) / row["ms"])
    return dict(sorted(ratios.items(), key=lambda item: statistics.geometric_mean(item[1])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    ratios = _ratios_by_family(options.results)

    # Text stays text, and the same rows give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gnnc", "font.size": 8})
    figure, axes = plt.subplots(figsize=(6, 0.8 + 0.15 * len(ratios)), layout="constrained")
    places = [(ratio, row) for row, family in enumerate(ratios.values()) for ratio in family]
    axes.plot(*zip(*places, strict=True), "o", markersize=4, alpha=0.7)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(ratios)), ratios)
    axes.set(xlabel="Times as fast as the fastest peer", ylim=(-1, len(ratios)))
    axes.grid(color="0.9")
    figure.savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
