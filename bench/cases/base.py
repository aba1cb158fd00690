"""What all cases share."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import workloads
from floors import Work
from timing import Call, Timer, median_ms


class Case(NamedTuple):
    """A call returns one array, or a dict of named lists of them."""

    ours: Call
    peers: dict[str, Callable[[], Call]]  # each sets its peer up, and returns the call to time
    work: Work
    notes: dict[str, Any]
    tf32: bool = False
    timer: Timer = median_ms
    yardstick: tuple[str, Call] | None = None  # other work, to count the time in


Cases = Iterator[tuple[str, Callable[[], Case]]]


@functools.lru_cache(maxsize=1)
def cached_graph(name: str, device: str) -> workloads.Workload:
    return workloads.graph(name, device=device)


def compiled(function: Callable[..., Any], dynamic: bool | None = False) -> Callable[..., Any]:
    torch._dynamo.reset()
    return torch.compile(function, dynamic=dynamic)


def by_backend(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, backend="gnnc", options={"strict": True})


def captured(call: Call) -> Call:
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = call()

    def replay(_owner_of_what_it_reads: Call = call) -> object:
        graph.replay()
        return results

    return replay


def forward_and_backward(
    forward: Callable[[], torch.Tensor], x: torch.Tensor, parameters: Sequence[torch.Tensor] = ()
) -> Call:
    def call() -> dict[str, Sequence[torch.Tensor]]:
        y = forward()
        dx, *gradients = torch.autograd.grad(y.square().sum(), [x, *parameters])
        return {"result": [y.detach()], "input gradient": [dx], "weight gradients": gradients}

    return call


def from_cotangents(
    forward: Callable[[], Sequence[torch.Tensor]],
    inputs: Sequence[torch.Tensor],
    weights: Sequence[torch.Tensor],
) -> Call:
    """Forward and backward from fixed cotangents, so that no loss is timed."""
    cotangents: list[torch.Tensor] = []

    def call() -> dict[str, Sequence[torch.Tensor]]:
        results = forward()
        if not cotangents:
            generator = torch.Generator(results[0].device).manual_seed(1)
            cotangents.extend(y.new_empty(y.shape).normal_(generator=generator) for y in results)
        gradients = torch.autograd.grad(results, [*inputs, *weights], cotangents)
        return {
            "results": [y.detach() for y in results],
            "input gradients": gradients[: len(inputs)],
            "weight gradients": gradients[len(inputs) :],
        }

    return call


def sum_by(index: torch.Tensor, count: int, rows: torch.Tensor) -> torch.Tensor:
    return rows.new_zeros(count, *rows.shape[1:]).index_add_(0, index, rows)


class TorchGraph:
    """The methods of gnnc's graph, by indexing, so that one model serves both sides."""

    def __init__(self, edges: torch.Tensor, nodes: int) -> None:
        (self.sources, self.destinations), self.nodes = edges, nodes

    def src(self, x: torch.Tensor) -> torch.Tensor:
        return x[self.sources]

    def dst(self, x: torch.Tensor) -> torch.Tensor:
        return x[self.destinations]

    def sum(self, messages: torch.Tensor) -> torch.Tensor:
        return sum_by(self.destinations, self.nodes, messages)
