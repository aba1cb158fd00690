"""A model's results and gradients under `jax.jit`, with its layers in gnnc or left to XLA."""

import functools
import os
from types import SimpleNamespace
from typing import Any

import gnnc
from timing import Call, steady_ms

from .base import Case


class _Indexed:
    """The methods of gnnc's graph, as jraph computes them."""

    def __init__(self, edges: Any, nodes: int, are_sorted: bool) -> None:
        from jax.ops import segment_sum

        self.src, self.dst = (lambda x: x[edges[0]]), (lambda x: x[edges[1]])
        self.sum = lambda rows: segment_sum(rows, edges[1], nodes, indices_are_sorted=are_sorted)

    def mean(self, rows: Any) -> Any:
        return self.sum(rows) / self.sum(rows[:, :1] * 0 + 1).clip(1)


def case(name: str, arguments: tuple[Any, ...], device: str) -> Case:
    # torch shares the GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    from papers import in_jax

    model, weights, listed, inputs, work = getattr(in_jax, name.replace("-", "_"))(*arguments)
    nodes, are_sorted = len(inputs[0]), bool((listed[1].diff() >= 0).all())
    place = jax.devices(device)[0]
    weights, edges, inputs = jax.device_put((weights, listed.int().numpy(), inputs), place)

    def side(forward: Any, graph: Any) -> Call:
        @jax.jit
        def step(weights: Any, graph: Any, inputs: Any) -> Any:
            results, back = jax.vjp(lambda own: forward(own, graph, *inputs), weights)
            gradients = back([jax.numpy.cos(y) for y in results])
            return {"results": results, "weight gradients": jax.tree.leaves(gradients)}

        return lambda: jax.block_until_ready(step(weights, graph, inputs))

    functions = {each: getattr(jax.nn, each) for each in ("relu", "silu", "sigmoid")}
    xp = SimpleNamespace(concat=jax.numpy.concatenate, **functions)

    def by_xla(own: Any, edges: Any, *inputs: Any) -> Any:
        return model(xp, own, _Indexed(edges, nodes, are_sorted), *inputs)

    def by_gnnc(own: Any, g: Any, first: Any, second: Any) -> Any:
        return model(gnnc, own, g, first, second)

    ours = side(gnnc.jit(by_gnnc), gnnc.CscGraph.from_edges(edges, nodes))
    peers = {"jax.jit": functools.partial(side, by_xla, edges)}
    return Case(ours, peers, work, {}, tf32=True, timer=steady_ms)
