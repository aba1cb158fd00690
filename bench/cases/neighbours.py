"""Graphs of points: all pairs within a cutoff, and the nearest neighbours."""

import functools
import math

import gnnc
import torch
from floors import Work
from timing import Call, steady_ms

from .base import Case, Cases

_CUTOFF, _DENSITY_OF_WATER = 5.0, 0.1
_INDEX, _SHIFT = 8, 12


def _within_cutoff(is_periodic: bool, most: int | None, atoms: int, device: str) -> Case:
    """The sides compare their counts. vesin takes only float64, and its pairs are in no order."""
    side = (atoms / _DENSITY_OF_WATER) ** (1 / 3)
    torch.manual_seed(0)
    points, cell = side * torch.rand(atoms, 3, device=device), side * torch.eye(3, device=device)

    def with_vesin() -> Call:
        from vesin import NeighborList

        finder = NeighborList(cutoff=_CUTOFF, full_list=True)
        doubles, box, wanted = points.double(), cell.double(), "ijS" if is_periodic else "ij"
        return lambda: len(finder.compute(doubles, box, is_periodic, wanted, copy=False)[0])

    def ours() -> int:
        if is_periodic:
            return gnnc.periodic_radius_graph(points, _CUTOFF, cell)[0].num_edges
        return gnnc.radius_graph(points, _CUTOFF, max_num_neighbors=most).num_edges

    pairs = atoms * _DENSITY_OF_WATER * 4 / 3 * math.pi * _CUTOFF**3
    memory = points.nbytes + pairs * (_INDEX + _SHIFT * is_periodic)
    work = Work(memory=memory, gathers=pairs * points[0].nbytes)
    return Case(ours, {"vesin": with_vesin}, work, {"atoms": atoms}, timer=steady_ms)


def _nearest_points(count: int, device: str) -> Case:
    """SciPy builds its tree and searches it on all of the host's cores."""
    k = 16
    torch.manual_seed(0)
    points = torch.rand(count, 3, device=device)

    # The sides compare the sum of the sources, since near ties change places in float32.
    def with_scipy() -> Call:
        from scipy.spatial import KDTree

        x = points.double().numpy(force=True)

        def call() -> torch.Tensor:
            tree = KDTree(x, balanced_tree=False)
            found = tree.query(x, k + 1, workers=gnnc.get_num_threads())[1]
            return torch.as_tensor(found[:, 1:].sum(), device=device)

        return call

    def ours() -> torch.Tensor:
        return gnnc.knn_graph(points, k).indices.sum()

    work = Work(memory=points.nbytes + count * k * _INDEX, gathers=count * k * points[0].nbytes)
    return Case(ours, {"scipy": with_scipy}, work, {"points": count}, timer=steady_ms)


def _nearest_features(size: int, device: str) -> Case:
    """A layer of DGCNN. The peer's distances come from a matrix product, so they are not exact."""
    clouds, width, k = 32, 64, 20
    torch.manual_seed(0)
    x = torch.randn(clouds, size, width, device=device)
    rows, batch = x.view(-1, width), torch.arange(clouds * size, device=device) // size
    firsts = size * torch.arange(clouds, device=device)[:, None, None]

    def by_matrix() -> torch.Tensor:
        return (torch.cdist(x, x).topk(k, largest=False).indices + firsts).sum()

    def ours() -> torch.Tensor:
        return gnnc.knn_graph(rows, k, batch, loop=True).indices.sum()

    work = Work(memory=x.nbytes + len(rows) * k * _INDEX, products=2 * x.numel() * size)
    peers = {"cdist and topk": lambda: by_matrix}
    return Case(ours, peers, work, {"points": len(rows)}, timer=steady_ms)


def cases(device: str, small: bool) -> Cases:
    for name, atoms in (("10k", 10_000), ("200k", 200_000)):
        for suffix, is_periodic, most in (
            ("", False, None),
            ("-capped", False, 96),
            ("-periodic", True, None),
        ):
            make = functools.partial(_within_cutoff, is_periodic, most, 200 if small else atoms)
            yield f"neighbours/{name}{suffix}", functools.partial(make, device)
    yield "knn/points", functools.partial(_nearest_points, 500 if small else 1_000_000, device)
    yield "knn/features", functools.partial(_nearest_features, 40 if small else 1024, device)
