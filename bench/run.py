"""Times gnnc and its peers in one process, checks that they agree, and prints a table."""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import floors
import gnnc
import torch
import workloads
from cases import all_cases
from measure import Row, fill_caches, measure
from timing import spare_page_faults


def _ratio(row: Row) -> float:
    return min(row["peers"].values(), default=float("nan")) / row["ms"]


def _print(row: Row) -> None:
    peers = [f"{peer} {ms:.3f}" for peer, ms in sorted(row["peers"].items(), key=lambda p: p[1])]
    peers += [
        f"{peer}'s {part} DIFFERS by {error:.0e}"
        for peer, errors in row["differs"].items()
        for part, error in errors.items()
    ]
    peers += [f"{peer} failed ({why})" for peer, why in row["failed"].items()]
    print(
        f"{row['case']:32} {row['ms']:9.3f} ms {_ratio(row):6.2f}x  {', '.join(peers)}", flush=True
    )
    costs = [f"floor {row['floor_ms']:.3f} ms ({row['bound_by']})"]
    if "gpu_ms" in row:
        costs.append(f"{row['gpu_ms']:.3f} ms on the GPU")
    if "yardstick" in row:
        name, ms = row["yardstick"]
        costs.append(f"{row['ms'] * 1e3:.1f} us is {row['ms'] / ms:.2f} times {name}")
    if "ordering_ms" in row:
        saved = row["yardstick"][1] - row["ms"]
        repaid = f"by {row['ordering_ms'] / saved:.0f} calls" if saved > 0 else "never"
        costs.append(f"ordering {row['ordering_ms']:.1f} ms, repaid {repaid}")
    if "recall" in row:
        against = f" against {row['peer_recall']:.4f}" if "peer_recall" in row else ""
        costs.append(f"recall {row['recall']:.4f}{against}, {row['traversal']}, {row['setting']}")
    if "route" in row:
        shares = f"checks {row['checking_share']:.2%}, checksums {row['checksum_share']:.1%}"
        costs.append(f"{' > '.join(row['route'])}; {shares}")
    costs += [f"{name} {ms:.1f} ms" for name, ms in row.get("variants", {}).items()]
    if "extra_bytes" in row:
        costs.append(f"peak {row['extra_bytes'] >> 20} MiB, {row['kept_bytes'] >> 20} MiB kept")
        costs += [f"{peer} {size >> 20} MiB" for peer, size in row["peer_extra_bytes"].items()]
    if "first_call_ms" in row:
        costs.append(f"cold first call {row['first_call_ms']:.0f} ms")
    print(f"{'':54}{', '.join(costs)}", flush=True)
    for kernel, ms in row.get("kernels", ()):
        print(f"{ms:42.3f} ms  {kernel[:100]}", flush=True)


def _print_mean(prefix: str, rows: list[Row]) -> None:
    chosen = (row for row in rows if re.fullmatch(f"{prefix}.*/(32|128)", row["case"]))
    if ratios := list(map(_ratio, chosen)):
        mean, least = statistics.geometric_mean(ratios), min(ratios)
        print(f"{prefix}* at widths 32 and 128: geometric mean {mean:.2f}x, least {least:.2f}x")


def _print_rates(device: str) -> None:
    memory, gathers, upload, products, half = (rate / 1e6 for rate in floors.rates(device, False))
    tf32 = floors.rates(device, True).products / 1e6
    print(f"GB/s: copy {memory:.0f}, cached gathers {gathers:.0f}, upload {upload:.1f}", end="; ")
    print(f"GFLOP/s: {products:.0f}, with TF32 {tf32:.0f}, in bfloat16 {half:.0f}")


def _setting(device: str) -> dict[str, str]:
    command = ["git", "-C", str(Path(__file__).parent), "rev-parse", "--short", "HEAD"]
    try:
        commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        commit = "unknown"
    cpu = f"{platform.machine()}, {gnnc.get_num_threads()} threads"
    hardware = torch.cuda.get_device_name() if device == "cuda" else cpu
    return {"commit": commit, "hardware": hardware, "torch": torch.__version__}


def main() -> None:
    # Otherwise a first call could link from the driver's cache of an earlier run.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=[""], metavar="PREFIX")
    parser.add_argument("--skip-peer", nargs="*", default=[], metavar="PEER", help="or all")
    parser.add_argument(
        "--graph", choices=workloads.SHAPES, help="run every layer, on this graph alone"
    )
    parser.add_argument("--small", action="store_true", help="shrink the applications, as a check")
    parser.add_argument(
        "--fill-caches",
        action="store_true",
        help="only call each compiled peer once, which several processes may do at a time",
    )
    parser.add_argument("--profile", action="store_true", help="list the kernels of gnnc's call")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    if options.profile and options.device != "cuda":
        parser.error("--profile needs a GPU")
    spare_page_faults()
    # Waking autograd's own thread can take longer than a small backward, and varies widely.
    torch.autograd.set_multithreading_enabled(False)
    warnings.filterwarnings("ignore", "Sparse")

    cases = all_cases(options.device, options.graph, options.small)
    chosen = {name: make for name, make in cases if name.startswith(tuple(options.only))}
    if not chosen:
        parser.error(f"no case begins with {' or '.join(options.only)}")
    if options.fill_caches:
        for make in chosen.values():
            fill_caches(make)
        return
    setting, rows = _setting(options.device), []
    print(*setting.values(), "synthetic inputs", sep="; ")
    # torch loads the loss's kernels at their first use, which is no part of gnnc's first call.
    torch.ones(2, device=options.device, requires_grad=True).square().sum().backward()
    # An empty cache, so that first calls show what compiling costs.
    with tempfile.TemporaryDirectory() as os.environ["GNNC_CACHE_DIR"]:
        _print_rates(options.device)
        for name, make in chosen.items():
            try:
                row = measure(make, options.device, options.skip_peer, options.profile)
            except Exception:
                print(f"{name:32} FAILED", traceback.format_exc(), sep="\n", flush=True)
                continue
            rows.append({"case": name} | row | setting)
            _print(rows[-1])
            if options.json:
                options.json.write_text(json.dumps(rows, indent=1) + "\n")

    for prefix in ("sum/", "sum-ordered/"):
        _print_mean(prefix, rows)
    if len(rows) < len(chosen):
        sys.exit(f"{len(chosen) - len(rows)} of {len(chosen)} cases failed")


if __name__ == "__main__":
    main()
