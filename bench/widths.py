"""Looks for cliffs: widths at which a sum is slower than at the next multiple of 8 above."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gnnc
import torch
import workloads
from timing import median_ms, spare_page_faults

MOST_RATIO = 1.3
_GRAPHS = ("star", "grid", "arxiv")
_DTYPES = ("float32", "bfloat16", "float16")


def _rounded_up(width: int) -> int:
    return width + -width % 8


def _times(g: gnnc.CscGraph, dtype: str, widths: list[int], device: str) -> dict[int, float]:
    table = torch.randn(g.num_src_nodes * max(widths), device=device).to(getattr(torch, dtype))

    def call_at(width: int) -> Any:
        x = table[: g.num_src_nodes * width].view(-1, width)
        total = gnnc.jit(lambda g, x: g.sum(g.src(x)))
        total(g, x)
        return lambda: total(g, x)

    with ThreadPoolExecutor(gnnc.get_num_threads()) as pool:
        calls = dict(zip(widths, pool.map(call_at, widths), strict=True))
    times = {width: median_ms(call, device, budget_ms=2) for width, call in calls.items()}
    # Timings this short can be hit by one hiccup, so both sides of a cliff get a second.
    cliffs = [width for width in widths if times[width] > MOST_RATIO * times[_rounded_up(width)]]
    for width in {*cliffs, *map(_rounded_up, cliffs)}:
        times[width] = min(times[width], median_ms(calls[width], device, budget_ms=2))
    return times


def _print(name: str, times: dict[int, float]) -> None:
    ratios = {width: ms / times[_rounded_up(width)] for width, ms in times.items()}
    worst = sorted(ratios, key=ratios.__getitem__, reverse=True)
    cliffs = sum(ratio > MOST_RATIO for ratio in ratios.values())
    listed = ", ".join(f"{width}: {ratios[width]:.2f}" for width in worst[:6])
    print(f"{name:16} {cliffs:4} of {len(times)} over {MOST_RATIO}; worst {listed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=range(1, 1025))
    parser.add_argument("--graphs", nargs="+", default=_GRAPHS)
    parser.add_argument("--dtypes", nargs="+", choices=_DTYPES, default=_DTYPES)
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    spare_page_faults()
    widths, results = sorted({*options.widths, *map(_rounded_up, options.widths)}), {}
    for name in options.graphs:
        graph = workloads.graph(name, device=options.device)
        g = gnnc.CscGraph(graph.offsets, graph.indices, graph.num_src).prepare()
        for dtype in options.dtypes:
            case = f"{name}/{dtype}"
            results[case] = _times(g, dtype, widths, options.device)
            _print(case, results[case])
            if options.json:
                options.json.write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
