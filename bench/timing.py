"""What a call costs its user: the median after warm-up, with a cold last-level cache."""

import collections
import ctypes
import functools
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

Call = Callable[[], object]
Timer = Callable[[Call, str], float]  # of a call on a device


def spare_page_faults() -> None:
    """gnnc asks for large pages, and without the same, faults can be over half of a peer's time.

    Freed memory is also kept, as by tcmalloc. torch reads its setting at its first allocation.
    """
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    trim_threshold, mmap_max = -1, -4  # from malloc.h
    ctypes.CDLL(None).mallopt(trim_threshold, -1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


@functools.cache
def _cache_filler() -> torch.Tensor:
    return torch.zeros(256 << 20, dtype=torch.uint8)


def once_ms(call: Call, device: str) -> float:
    """Wall time, for what happens once."""
    synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None
    synchronize()
    start = time.perf_counter()
    call()
    synchronize()
    return (time.perf_counter() - start) * 1e3


def median_ms(call: Call, device: str, budget_ms: float = 60) -> float:
    """The budget is for a GPU. A CPU, whose times vary more, gets 16 times as long."""
    if device == "cuda":
        from triton.testing import do_bench

        return do_bench(call, warmup=budget_ms / 6, rep=budget_ms, return_mode="median")
    call()
    times = []
    while len(times) < 5 or (sum(times) < 16 * budget_ms and len(times) < 30):
        _cache_filler().add_(1)
        # Long enough for the threads of the last caller's pool to stop spinning.
        time.sleep(0.02)
        times.append(once_ms(call, device))
    return statistics.median(times)


def _repeated(call: Call, count: int) -> None:
    for _ in range(count):
        call()


def steady_ms(call: Call, device: str) -> float:
    """Wall time for each call of a loop that, like training, waits for the device only at last.

    Where the host is the limit, flushing the cache would let it run ahead and hide its own cost.
    """
    _repeated(call, 3)
    count = min(max(int(50 / once_ms(call, device)), 1), 200)
    loop = functools.partial(_repeated, call, count)
    return statistics.median(once_ms(loop, device) for _ in range(7)) / count


def host_ms(call: Call, device: str) -> float:
    """How long a call takes to return, in runs too short to fill the device's queue."""
    count, times = 10, []
    for _ in range(50):
        once_ms(call, device)
        start = time.perf_counter()
        _repeated(call, count)
        times.append((time.perf_counter() - start) * 1e3 / count)
    return statistics.median(times)


def peak_bytes(call: Call) -> int:
    """The most GPU memory that a call holds beyond what was there before it."""
    torch.cuda.reset_peak_memory_stats()
    resident = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - resident


def _gpu_events(call: Call, repeats: int) -> list[Any]:
    """In the order in which they started."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(repeats):
            call()
            torch.cuda.synchronize()
    events = [e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    return sorted(events, key=lambda event: event.time_range.start)


def busy_ms(call: Call) -> float:
    """For how long a call keeps the GPU working. Kernels that overlap count once."""
    busy = end = 0.0
    for span in (event.time_range for event in _gpu_events(call, 1)):
        busy += max(span.end - max(span.start, end), 0)
        end = max(end, span.end)
    return busy / 1e3


def kernel_ms(call: Call, repeats: int = 5) -> list[tuple[str, float]]:
    """Each GPU kernel's mean time, in launch order."""
    events = _gpu_events(call, repeats)
    launches = collections.Counter(event.name for event in events)
    # Independent kernels may start in any order, so a launch is known by its name and its turn.
    seen: collections.Counter[str] = collections.Counter()
    times = collections.defaultdict(list)
    for event in events:
        turn = seen[event.name] % max(round(launches[event.name] / repeats), 1)
        seen[event.name] += 1
        times[event.name, turn].append(event.time_range.elapsed_us() / 1e3)
    return [(name, statistics.mean(each)) for (name, _), each in times.items()]
