"""The benchmark's cases. Each gives gnnc's call and its peers', which must all compute the same."""

from . import (
    aggregation,
    atoms,
    cudnn,
    dense,
    equivariant,
    launches,
    layers,
    loads,
    meshes,
    models,
    neighbours,
    papers,
    recurrence,
    relational,
    search,
    snapshots,
    steps,
    user_models,
)
from .base import Case, Cases

__all__ = ["Case", "all_cases"]


def all_cases(device: str, graph: str | None = None, small: bool = False) -> Cases:
    """`graph` replaces the graphs of the layers' cases, and `small` shrinks the applications."""
    yield from aggregation.cases(device)
    yield from cudnn.cases(device)
    yield from dense.cases(device)
    yield from launches.cases(device)
    yield from steps.cases(device)
    yield from recurrence.cases(device)
    yield from snapshots.cases(device)
    yield from models.cases(device)
    yield from relational.cases(device, small)
    for applications in (meshes, atoms, equivariant, user_models):
        # At their full size they are too large for a CPU.
        if small or device == "cuda":
            yield from applications.cases(device, small)
    yield from papers.cases(device, small)
    yield from neighbours.cases(device, small)
    yield from search.cases(device)
    yield from loads.cases(device)
    # These come last, since one of their peers can leave the CUDA context unusable.
    yield from layers.cases(device, graph)
