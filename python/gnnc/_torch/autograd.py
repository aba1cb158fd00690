"""Connects a compiled forward and backward to torch's autograd."""

from typing import Any

import torch

from .._backends import backend_of
from .._call import Call, run
from .._graph import CscGraph
from .._program import Executable, Part


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: Call, forward: Executable, backward: Executable, *_inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        outputs = run(call.backend, forward, call.arguments, call.sizes)

        # Backward takes the arguments, then the outputs, then the cotangents. Only the tensors that
        # it reads are kept, and they are kept by autograd, which frees them and notices in-place
        # edits.
        values = [*call.arguments, *outputs]
        read = {port.argument for port in backward.inputs if port.part == Part.DATA}
        is_tensor = [isinstance(value, torch.Tensor) for value in values]
        ctx.positions = [i for i in range(len(values)) if i in read and is_tensor[i]]
        ctx.save_for_backward(*[values[i] for i in ctx.positions])
        ctx.values = [None if t else value for t, value in zip(is_tensor, values, strict=True)]
        for index in read.intersection(range(len(values))).difference(ctx.positions):
            # Autograd cannot watch another library's array for edits.
            ctx.values[index] = backend_of(values[index]).copy(values[index])
        ctx.specialization, ctx.executable, ctx.sizes = call.specialization, backward, call.sizes
        ctx.set_materialize_grads(False)

        results = outputs[: call.specialization.result_count]
        ctx.has_cotangent = [result.is_floating_point() for result in results]
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "gnnc has no second derivatives, so create_graph must be False"
            )
        given = [cotangent for cotangent in cotangents if cotangent is not None]
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        # Zeros in place of a missing cotangent could meet an infinite derivative, and give NaN.
        backward = ctx.executable
        if unused := tuple(
            i for i, c in enumerate(cotangents) if c is None and ctx.has_cotangent[i]
        ):
            backward = ctx.specialization.backward_without(unused, backward.target)

        values = list(ctx.values)
        for position, tensor in zip(ctx.positions, ctx.saved_tensors, strict=True):
            values[position] = tensor
        values += [c for c, wanted in zip(cotangents, ctx.has_cotangent, strict=True) if wanted]
        backend = backend_of(given[0])
        transient = backend.is_transient()
        values = [v._caching(transient) if isinstance(v, CscGraph) else v for v in values]
        return None, None, None, *run(backend, backward, values, ctx.sizes)


def apply(call: Call, forward: Executable, backward: Executable) -> tuple[torch.Tensor, ...]:
    inputs = [call.arguments[index] for index in call.specialization.differentiable]
    return tuple(_Differentiated.apply(call, forward, backward, *inputs))
