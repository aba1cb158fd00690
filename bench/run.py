"""Times gnnc and its peers in one process, checks that they agree, and prints a table."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gnnc
import torch
from cases import Case, all_cases
from timing import median_ms, once_ms


def _relative_error(result: Any, expected: torch.Tensor) -> float:
    difference = torch.as_tensor(result).detach().float() - expected.float()
    return (difference.norm() / expected.float().norm()).item()


def _measure(
    name: str, make: Callable[[], Case], device: str, skipped: list[str]
) -> dict[str, Any]:
    before = gnnc.stats().compilations
    case = make()
    row: dict[str, Any] = {"case": name, **case.notes, "peers": {}, "failed": {}, "differs": {}}
    compiled_already = gnnc.stats().compilations > before
    first_ms = once_ms(case.ours, device)
    if not compiled_already and gnnc.stats().compilations > before:
        row["first_call_ms"] = first_ms
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        resident = torch.cuda.memory_allocated()
    expected = case.ours().detach()
    if device == "cuda":
        row["extra_bytes"] = torch.cuda.max_memory_allocated() - resident
    row["ms"] = median_ms(case.ours, device)

    tolerance = 1e-4 if expected.dtype == torch.float32 else 2e-2
    for peer, set_up in case.peers.items():
        if peer in skipped:
            continue
        try:
            call = set_up()
            error = _relative_error(call(), expected)
            if not error < tolerance:
                # Timed all the same: a peer may round more often, or break ties differently.
                row["differs"][peer] = error
            row["peers"][peer] = median_ms(call, device)
        except (RuntimeError, ImportError) as failure:
            row["failed"][peer] = str(failure).splitlines()[0][:80]
        call = None
        torch.cuda.empty_cache()
    return row


def _ratio(row: dict[str, Any]) -> float:
    return min(row["peers"].values(), default=float("nan")) / row["ms"]


def _print(row: dict[str, Any]) -> None:
    peers = [f"{peer} {ms:.3f}" for peer, ms in sorted(row["peers"].items(), key=lambda p: p[1])]
    peers += [f"{peer} DIFFERS by {error:.0e}" for peer, error in row["differs"].items()]
    peers += [f"{peer} failed ({why})" for peer, why in row["failed"].items()]
    print(
        f"{row['case']:32} {row['ms']:9.3f} ms {_ratio(row):6.2f}x  {', '.join(peers)}", flush=True
    )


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=[""], metavar="PREFIX")
    parser.add_argument("--skip-peer", nargs="*", default=[], metavar="PEER")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    # Waking autograd's own thread can take longer than a small backward, and varies widely.
    torch.autograd.set_multithreading_enabled(False)
    warnings.filterwarnings("ignore", "Sparse")

    setting, rows = _setting(options.device), []
    print(*setting.values(), "synthetic inputs", sep="; ")
    # An empty cache, so that first calls show what compiling costs.
    with tempfile.TemporaryDirectory() as os.environ["GNNC_CACHE_DIR"]:
        for name, make in all_cases(options.device):
            if name.startswith(tuple(options.only)):
                rows.append(_measure(name, make, options.device, options.skip_peer) | setting)
                _print(rows[-1])
                if options.json:
                    options.json.write_text(json.dumps(rows, indent=1) + "\n")
    if not rows:
        parser.error(f"no case begins with {' or '.join(options.only)}")

    sums = [
        _ratio(r)
        for r in rows
        if r["case"].startswith("sum/") and r["case"].endswith(("/32", "/128"))
    ]
    if sums:
        print(
            f"sum/* at widths 32 and 128: "
            f"geometric mean {statistics.geometric_mean(sums):.2f}x, least {min(sums):.2f}x"
        )
    if firsts := [row["first_call_ms"] for row in rows if "first_call_ms" in row]:
        print("first calls of new operators, ms:", *(f"{ms:.0f}" for ms in firsts))


if __name__ == "__main__":
    main()
