"""Measures one case: time, memory, compilation, and agreement with its peers."""

import contextlib
import gc
from collections.abc import Callable
from typing import Any

import gnnc
import torch
from cases import Case
from floors import floor
from timing import Call, busy_ms, kernel_ms, once_ms, peak_bytes

Row = dict[str, Any]


def _parts(result: Any) -> dict[str, torch.Tensor]:
    """Each list of a call's results as one vector, since some gradients are 0 but for rounding."""
    named = result if isinstance(result, dict) else {"result": [torch.as_tensor(result)]}
    tensors = {
        name: [x.detach() if isinstance(x, torch.Tensor) else torch.from_dlpack(x) for x in arrays]
        for name, arrays in named.items()
    }
    return {
        name: torch.cat([x.flatten() for x in arrays]) if len(arrays) > 1 else arrays[0]
        for name, arrays in tensors.items()
        if arrays
    }


def _relative_error(result: torch.Tensor, expected: torch.Tensor) -> float:
    return ((result.float() - expected.float()).norm() / expected.float().norm()).item()


def _release_memory() -> None:
    gc.collect()
    # After a failed launch every CUDA call fails, and the row must still be reported.
    with contextlib.suppress(RuntimeError):
        torch.cuda.empty_cache()


def _measure_ours(row: Row, case: Case, device: str, may_compile: bool) -> None:
    call = case.ours
    compilations = gnnc.stats().compilations
    resident = torch.cuda.memory_allocated() if device == "cuda" else 0
    first_ms = once_ms(call, device)
    if may_compile and gnnc.stats().compilations > compilations:
        row["first_call_ms"] = first_ms
    if device == "cuda":
        row["kept_bytes"] = torch.cuda.memory_allocated() - resident
        row["extra_bytes"] = peak_bytes(call)
    row["ms"] = case.timer(call, device)
    if case.yardstick:
        name, other = case.yardstick
        row["yardstick"] = name, case.timer(other, device)


def _measure_peer(
    row: Row, peer: str, call: Call, expected: dict[str, torch.Tensor], device: str, case: Case
) -> None:
    errors = {name: _relative_error(part, expected[name]) for name, part in _parts(call()).items()}
    row["errors"][peer] = errors
    is_float32 = all(part.dtype == torch.float32 for part in expected.values())
    is_float32 &= not case.work.half_products
    tolerance = 2e-2 if not is_float32 else 5e-3 if case.tf32 and device == "cuda" else 1e-4
    if large := {name: error for name, error in errors.items() if not error < tolerance}:
        # Timed all the same: a peer may round more often, or break ties differently.
        row["differs"][peer] = large
    if device == "cuda":
        row["peer_extra_bytes"][peer] = peak_bytes(call)
    row["peers"][peer] = case.timer(call, device)


def _set_up(make: Callable[[], Case]) -> Case:
    torch.backends.cuda.matmul.allow_tf32 = False
    case = make()
    torch.backends.cuda.matmul.allow_tf32 = case.tf32
    return case


def fill_caches(make: Callable[[], Case]) -> None:
    """Leaves torch.compile's kernels on disk, where a later run finds them."""
    for peer, set_up in _set_up(make).peers.items():
        if peer.startswith("torch.compile"):
            set_up()()
            _release_memory()


def measure(make: Callable[[], Case], device: str, skipped: list[str], profile: bool) -> Row:
    gc.unfreeze()
    _release_memory()
    gc.freeze()  # or else each peer's collection would visit all of torch again
    compilations = gnnc.stats().compilations
    case = _set_up(make)
    row: Row = {**case.notes, "tf32": case.tf32 and device == "cuda"}
    row |= {key: {} for key in ("peers", "peer_extra_bytes", "errors", "differs", "failed")}
    _measure_ours(row, case, device, gnnc.stats().compilations == compilations)
    row["floor_ms"], row["bound_by"] = floor(case.work, device, case.tf32)
    if device == "cuda" and "steps" in row:
        row["gpu_ms"] = busy_ms(case.ours) / row["steps"]
    if profile:
        row["kernels"] = kernel_ms(case.ours)

    expected = _parts(case.ours())
    for peer, set_up in case.peers.items():
        if peer in skipped or "all" in skipped:
            continue
        try:
            _measure_peer(row, peer, set_up(), expected, device, case)
        except Exception as failure:
            row["failed"][peer] = (str(failure).strip() or repr(failure)).splitlines()[0][:80]
        _release_memory()
    return row
