"""The route that a load took."""

import threading
from dataclasses import dataclass
from typing import Any

# The bits of gnnc_route_t.
_STEPS = (
    "pread",
    "GPUDirect Storage",
    "cuFile through the host",
    "checksums",
    "CPU decoding",
    "pinned ring",
    "nvCOMP",
    "placing kernel",
)
_latest = threading.local()


@dataclass(frozen=True)
class Report:
    """The route of a load, and what it cost."""

    route: tuple[str, ...]
    """Its steps, such as ("pread", "checksums", "pinned ring", "nvCOMP", "placing kernel")."""
    threads: int
    tiles: int
    stored_bytes: int
    checking_seconds: float
    """Spent on bounds, statuses and sizes, summed over the threads."""
    checksum_seconds: float
    """Spent on the checksums of Zarr's tiles, summed over the threads."""
    why_cpu_decoding: str | None
    """Why tiles on their way to a GPU were not decoded there."""


def last_report() -> Report | None:
    """That of this thread's last successful read, with all the arrays of a graph added up."""
    return getattr(_latest, "report", None)


def record(reads: list[tuple[Any, ...]]) -> None:
    """From the fields of each read's gnnc_read_report_t."""
    routes, threads, tiles, stored, checking, checksums, reasons = zip(*reads, strict=True)
    _latest.report = Report(
        tuple(step for bit, step in enumerate(_STEPS) if any(r >> bit & 1 for r in routes)),
        max(threads),
        sum(tiles),
        sum(stored),
        sum(checking),
        sum(checksums),
        next(filter(None, reasons), None),
    )
