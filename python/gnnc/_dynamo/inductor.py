"""The parts of a graph that gnnc leaves to Inductor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._guards import TracingContext
from torch.autograd.graph import get_gradient_edge
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .modules import module_of
from .nodes import extract, is_part, storage_of, storages_of, tensors_of, value_of
from .partition import Part, shared_among
from .source import Source

Compiler = Callable[[fx.GraphModule, list[Any]], Callable[..., Any]]


def compiled(
    source: Source, part: Part, given: Mapping[fx.Node, Any], inductor: Compiler
) -> Callable[..., Any]:
    """`given` has Dynamo's examples of the whole graph's inputs."""
    module = extract(source.module, part.inputs, part.body, tuple(part.outputs))
    eager = module.forward
    calls = [node for node in part.body if not source.is_free(node) and not is_part(node)]
    edited = {s for node in calls if source.may_edit(node) for s in source.touched(node)}
    if len(calls) < 2 or calls_modules(calls):
        return eager
    if edited & shared_among(part.inputs) or not _has_known_sizes(part):
        return eager
    # A compiled graph's results cannot be edited if they are views.
    if shared_among([*part.inputs, *part.outputs]) & storages_of(part.outputs):
        return eager
    examples = [
        given[node] if node in given and tensors_of(node) else _example(value_of(node), edited)
        for node in part.inputs
    ]
    # Inductor rewrites the graph that it is given.
    fast = inductor(extract(source.module, part.inputs, part.body, tuple(part.outputs)), examples)
    if edited & storages_of(part.inputs) or not any(
        x.requires_grad for node in part.outputs for x in tensors_of(node)
    ):
        return fast
    forms = _Forms(fast, eager)
    return lambda *inputs: _TwiceDifferentiable.apply(forms, *inputs)


def calls_modules(nodes: Iterable[fx.Node]) -> bool:
    """Inductor would compile in the attributes that Dynamo has not guarded."""
    return any(module_of(node) is not None for node in nodes)


def _has_known_sizes(part: Part) -> bool:
    """Inductor needs a size that depends on data to be born and used in one graph."""
    values = [value_of(node) for node in (*part.inputs, *part.body)]
    symbolic = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
    return not any(isinstance(value_of(n), torch.SymFloat) for n in part.inputs) and not any(
        free_unbacked_symbols(value) for value in values if isinstance(value, symbolic)
    )


def _example(value: Any, edited: set[int]) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    with TracingContext.get().fake_mode or ExitStack():
        x = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=value.device)
        x.requires_grad_(value.requires_grad)
        return x.clone() if storage_of(value) in edited and not value.is_leaf else x


class _Forms(NamedTuple):
    fast: Callable[..., Any]
    eager: Callable[..., Any]


def _random_state(device: torch.device) -> torch.Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


class _TwiceDifferentiable(torch.autograd.Function):
    """Inductor's backward cannot be differentiated, so `create_graph=True` repeats the calls in
    eager torch."""

    @staticmethod
    def forward(ctx: Any, forms: _Forms, *inputs: Any) -> tuple[torch.Tensor, ...]:
        needs = ctx.needs_input_grad[1:]
        leaves = [
            x.detach().requires_grad_() if n else x for x, n in zip(inputs, needs, strict=True)
        ]
        with torch.enable_grad():
            outputs = forms.fast(*leaves)
            ctx.edges = [get_gradient_edge(y) if y.requires_grad else None for y in outputs]
        ctx.eager, ctx.leaves = forms.eager, [x for x, n in zip(leaves, needs, strict=True) if n]
        ctx.numbers = [None if isinstance(x, torch.Tensor) else x for x in inputs]
        ctx.save_for_backward(*(x for x in inputs if isinstance(x, torch.Tensor)))
        kind = outputs[0].device.type
        ctx.autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        ctx.set_materialize_grads(False)
        results = tuple(y.detach() for y in outputs)
        ctx.mark_non_differentiable(*(y for y, e in zip(results, ctx.edges, strict=True) if not e))
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[Any, ...]:
        given = [at for at, each in enumerate(cotangents) if each is not None and ctx.edges[at]]
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        is_recorded, keeps = torch.is_grad_enabled(), _keeps_graph()
        outputs, leaves = _repeated(ctx) if is_recorded else (ctx.edges, ctx.leaves)
        gradients = iter(
            torch.autograd.grad(
                [outputs[at] for at in given],
                leaves,
                [cotangents[at] for at in given],
                retain_graph=keeps or is_recorded,
                create_graph=is_recorded,
                allow_unused=True,
            )
        )
        if not keeps:
            ctx.leaves = []
        return tuple(next(gradients) if needs else None for needs in ctx.needs_input_grad)


_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


def _repeated(ctx: Any) -> tuple[Sequence[Any], list[torch.Tensor]]:
    # Each input gets a name of its own, since one may have been computed from another.
    tensors = [x.view_as(x) for x in ctx.saved_tensors]
    remaining = iter(tensors)
    inputs = [next(remaining) if number is None else number for number in ctx.numbers]
    state = _random_state(tensors[0].device)
    with torch.autocast(*ctx.autocast):
        outputs = ctx.eager(*inputs)
    if not torch.equal(state, _random_state(tensors[0].device)):
        raise NotImplementedError(
            "create_graph=True cannot pass through random numbers that Inductor has drawn; "
            "gnnc.torch.explain shows the lines that are left to it"
        )
    return outputs, [x for x, needs in zip(inputs, ctx.needs_input_grad[1:], strict=True) if needs]
