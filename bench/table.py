"""Prints the rows that `run.py --json` wrote as a Markdown table."""

import argparse
import json
from pathlib import Path
from typing import Any


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 0.1 else f"{value:.3f}"


def _line(row: dict[str, Any]) -> str:
    peer = min(row["peers"], key=row["peers"].get, default=None)
    against, ratio = "", ""
    if peer:
        against = f"{_figure(row['peers'][peer])} ({peer})"
        ratio = f"{_figure(row['peers'][peer] / row['ms'])}×"  # noqa: RUF001
    floor = f"{_figure(row['floor_ms'])} ({row['bound_by']})"
    return f"| `{row['case']}` | {_figure(row['ms'])} | {against} | {ratio} | {floor} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", nargs="*", default=[""], metavar="PREFIX")
    options = parser.parse_args()
    print("| Case | gnnc | Fastest peer | Ratio | Floor |", "|---|---|---|---|---|", sep="\n")
    for row in json.loads(options.results.read_text()):
        if row["case"].startswith(tuple(options.only)):
            print(_line(row))


if __name__ == "__main__":
    main()
