"""What a call costs its user: the median after warm-up, with a cold last-level cache."""

import functools
import statistics
import time
from collections.abc import Callable

import torch

Call = Callable[[], object]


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


def median_ms(call: Call, device: str) -> float:
    if device == "cuda":
        from triton.testing import do_bench

        return do_bench(call, warmup=10, rep=60, return_mode="median")
    call()
    times = []
    while len(times) < 5 or (sum(times) < 1000 and len(times) < 30):
        _cache_filler().add_(1)
        # Long enough for the threads of the last caller's pool to stop spinning.
        time.sleep(0.02)
        times.append(once_ms(call, device))
    return statistics.median(times)
