"""Who computes the graph reductions that a trace records: gnnc's own kernels, or cuDNN."""

from collections.abc import Iterator
from contextlib import contextmanager

from .tracer import Tracer

_BACKENDS = ("gnnc", "cudnn")


def checked_backend(backend: str | None) -> str | None:
    if backend is not None and backend not in _BACKENDS:
        raise ValueError(f"backend is {backend!r}; use one of {', '.join(_BACKENDS)}")
    return backend


@contextmanager
def using_backend(backend: str | None) -> Iterator[None]:
    """None keeps the choice of the enclosing function."""
    tracer = Tracer.current()
    enclosing, requests = tracer.asks_for_cudnn, tracer.cudnn_requests
    tracer.asks_for_cudnn = enclosing if backend is None else backend == "cudnn"
    try:
        yield
    finally:
        tracer.asks_for_cudnn = enclosing
    if backend == "cudnn" and tracer.cudnn_requests == requests:
        raise ValueError("cuDNN was asked for, but there is no graph reduction")
