"""One sum or maximum over neighbours, against sparse products and scatters."""

import functools
from collections.abc import Callable
from typing import Any

import cusparse
import gnnc
import torch
from floors import Work
from timing import Call, once_ms
from workloads import Workload

from .base import Case, Cases, cached_graph


def _csr(graph: Workload, ones: torch.Tensor) -> torch.Tensor:
    return torch.sparse_csr_tensor(
        graph.offsets, graph.indices, ones, (graph.num_dst, graph.num_src)
    )


def _sum_peers(graph: Workload, x: torch.Tensor) -> dict[str, Callable[[], Call]]:
    def with_torch(multiply: Callable[..., Any]) -> Call:
        return functools.partial(multiply, _csr(graph, x.new_ones(len(graph.indices))), x)

    def with_scipy() -> Call:
        import scipy.sparse

        arrays = (
            torch.ones(len(graph.indices)).numpy(),
            graph.indices.numpy(),
            graph.offsets.numpy(),
        )
        matrix, table = scipy.sparse.csr_array(arrays, (graph.num_dst, graph.num_src)), x.numpy()
        return lambda: matrix @ table

    peers = {"torch-csr": lambda: with_torch(torch.matmul)}
    if x.is_cuda:
        for name, code in cusparse.ALGORITHMS.items():
            peers[f"cusparse-{name}"] = functools.partial(cusparse.prepare, graph, x, code)
    else:
        peers["torch-reduce"] = lambda: with_torch(functools.partial(torch.sparse.mm, reduce="sum"))
        if x.dtype == torch.float32:
            peers["scipy"] = with_scipy
    return peers


def _max_peers(graph: Workload, x: torch.Tensor) -> dict[str, Callable[[], Call]]:
    src, dst, rows = graph.indices.long(), graph.dst, graph.num_dst

    def scatter(x: torch.Tensor) -> torch.Tensor:
        index = dst[:, None].expand(-1, x.shape[1])
        return x.new_zeros(rows, x.shape[1]).scatter_reduce_(
            0, index, x[src], "amax", include_self=False
        )

    def compiled() -> Call:
        torch._dynamo.reset()
        return functools.partial(torch.compile(scatter, dynamic=False), x)

    def with_sparse() -> Call:
        return functools.partial(torch.sparse.mm, _csr(graph, x.new_ones(len(src))), x, "amax")

    if x.is_cuda:
        return {"scatter": lambda: functools.partial(scatter, x), "torch.compile": compiled}
    return {"torch-reduce": with_sparse}


def _work(graph: Workload, x: torch.Tensor) -> Work:
    row_bytes, read = x[0].nbytes, graph.indices.bincount().count_nonzero().item()
    memory = (read + graph.num_dst) * row_bytes + graph.indices.nbytes + graph.offsets.nbytes
    return Work(memory, gathers=len(graph.indices) * row_bytes)


def _aggregation(kind: str, name: str, width: int, device: str) -> Case:
    graph = cached_graph(name, device)
    aggr, _, variant = kind.partition("-")
    x = torch.randn(
        graph.num_src, width, device=device, dtype=torch.bfloat16 if variant == "bf16" else None
    )
    x.requires_grad_(variant == "backward")

    def make() -> gnnc.CscGraph:
        return gnnc.CscGraph(
            graph.offsets, graph.indices, graph.num_src, validate=variant != "fresh"
        )

    def forward(g: gnnc.CscGraph) -> torch.Tensor:
        return gnnc.agg_simple(g, node_features=x, aggr=aggr)

    work = _work(graph, x)
    if variant == "fresh":
        ones = x.new_ones(len(graph.indices))
        peer = {"torch-csr": lambda: lambda: _csr(graph, ones) @ x}
        return Case(lambda: forward(make()), peer, work, {})

    g = make().prepare()
    notes = {"prepare_ms": once_ms(lambda: make().prepare(), device)}
    if variant == "ordered":
        ordered = g.by_community()
        notes["ordering_ms"] = once_ms(make().prepare().by_community, device)
        unordered = "the sum in the usual order", lambda: forward(g)
        return Case(
            lambda: forward(ordered), _sum_peers(graph, x), work, notes, yardstick=unordered
        )
    if variant != "backward":
        peers = (_sum_peers if aggr == "sum" else _max_peers)(graph, x)
        return Case(lambda: forward(g), peers, work, notes)

    seed = torch.randn(graph.num_dst, width, device=device)

    def backward_of(y: torch.Tensor) -> Call:
        return lambda: torch.autograd.grad(y, x, seed, retain_graph=True)[0]

    if aggr == "sum":
        peers = _sum_peers(graph.transposed(), seed)
    else:
        # The winners, their gradients and the result: no edge has to be read.
        work = Work(2 * seed.nbytes + x.nbytes)
        peers = {
            n: lambda s=set_up: backward_of(s()()) for n, set_up in _max_peers(graph, x).items()
        }
    return Case(backward_of(forward(g)), peers, work, notes)


def cases(device: str) -> Cases:
    """Grouped by graph, so that each is generated once."""
    for name in (
        ("arxiv", "sampled", "reddit", "products") if device == "cuda" else ("arxiv", "sampled")
    ):
        for kind in ("sum", "sum-ordered", "sum-bf16", "sum-backward", "max", "max-backward"):
            for width in (32, 47, 100, 128) if (kind, name) == ("sum", "arxiv") else (32, 128):
                yield (
                    f"{kind}/{name}/{width}",
                    functools.partial(_aggregation, kind, name, width, device),
                )
        if name == "sampled":
            yield (
                "sum-fresh/sampled/128",
                functools.partial(_aggregation, "sum-fresh", name, 128, device),
            )
