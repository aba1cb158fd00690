"""Connects compiled programs to torch's autograd, to any order."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _native
from .._arrays.sizes import Size
from .._jit.compilation import Compilation
from .._runtime.backend import Backend, backend_of
from .._runtime.call import run
from .transforms import Primitive
from .wrappers import for_each_sample, is_transforming, unvectorized

# From autograd's context and the positions of the saved tensors, to those tensors.
Unpack = Callable[[Any, list[int]], Sequence[torch.Tensor]]

# Below this many nodes or edges, asking autograd what it wants takes longer than computing all.
_LEAST_SIZE_TO_ASK = 16384

_has_memory = torch._C._has_storage


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *_inputs: torch.Tensor) -> tuple[Any, ...]:
        compilation, backend, arguments, sizes, watcher = call
        outputs = run(backend, compilation.forward, arguments, sizes)

        # Only the tensors that a derivative reads are kept, and they are kept by autograd, which
        # frees them and notices in-place edits.
        values = [*arguments, *outputs]
        held: list[Any] = [None] * len(values)
        positions = []
        for position in compilation.kept:
            value = values[position]
            if isinstance(value, torch.Tensor):
                positions.append(position)
            elif value is not None:
                # Autograd cannot watch another library's array for edits.
                held[position] = backend_of(value).copy(value)
        for position in compilation.non_arrays:
            held[position] = arguments[position]
        saved = [values[position] for position in positions]
        ctx.save_for_backward(*saved)
        ctx.call = compilation, held, positions, sizes, watcher and watcher(saved)
        ctx.set_materialize_grads(False)

        is_varying = compilation.is_varying
        results = outputs[: len(is_varying)]
        if not all(is_varying):
            ctx.mark_non_differentiable(
                *[result for result, varies in zip(results, is_varying, strict=True) if not varies]
            )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        compilation, held, positions, sizes, unpack = ctx.call
        is_varying = compilation.is_varying
        given = {i: c for i, c in enumerate(cotangents) if c is not None and is_varying[i]}
        if not given:
            return (None,) * len(ctx.needs_input_grad)

        # Native code tells at once of the usual case: a plain tensor, and nothing that intercepts.
        first = next(iter(given.values()))
        eager = None if torch.compiler.is_dynamo_compiling() else _native.eager_backend(first)
        backend, is_transformed = eager or backend_of(first), not eager and is_transforming()
        transient = backend.is_transient()
        values = held.copy()
        for position in compilation.graphs:
            values[position] = held[position]._caching(transient)
        if is_transformed and unpack:
            unpack = torch.enable_grad()(unpack)  # the pullback reads all that a higher order does
        saved = unpack(ctx, positions) if unpack else ctx.saved_tensors
        for position, tensor in zip(positions, saved, strict=True):
            values[position] = tensor
        is_plain = not is_transformed and all(map(_has_memory, given.values()))
        unused = tuple([index for index in compilation.float_results if index not in given])
        idle = compilation.idle_without(unused) if unused else ()
        if is_transformed or torch.is_grad_enabled():
            return None, *_differentiable_gradients(ctx, backend, values, given, idle, is_plain)

        # Zeros in place of a missing cotangent could meet an infinite derivative, and give NaN.
        values += map(given.get, compilation.float_results)
        unwanted = _unwanted(ctx) if not is_plain or (not transient and _is_large(sizes)) else ()
        if idle:
            unwanted = tuple(sorted({*idle, *unwanted})) if unwanted else idle
            if len(unwanted) == len(compilation.differentiable):
                return (None,) * len(ctx.needs_input_grad)
        executable = compilation.backward(unused, unwanted)
        found: Sequence[torch.Tensor]
        if is_plain:
            found = run(backend, executable, values, sizes)
        else:
            run_sample = functools.partial(run, backend, executable, sizes=sizes)
            found = unvectorized(functools.partial(for_each_sample, run_sample), values)
        if not unwanted:
            return None, *found
        gradients = iter(found)
        inputs, dropped = compilation.differentiable, set(unwanted)
        return None, *[None if position in dropped else next(gradients) for position in inputs]


# What `apply` adds to this serves only `torch.func`, and takes as long as the rest of it.
_enter_directly = super(torch.autograd.Function, _Differentiated).apply


class _Undifferentiable(torch.autograd.Function):
    """Gives its input, and raises if a gradient comes back."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, error: str) -> torch.Tensor:
        ctx.error = error
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, *_cotangents: Any) -> Any:
        raise NotImplementedError(ctx.error)


def _is_large(sizes: dict[str, Size]) -> bool:
    for size in sizes.values():  # noqa: SIM110 (a generator would take twice as long)
        if type(size) is int and size >= _LEAST_SIZE_TO_ASK:
            return True
    return False


def _is_wanted(node: Any) -> bool:
    if node is None:
        return False
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:
        return True  # torch declines to answer for a leaf that `autograd.grad` was asked about


def _unwanted(ctx: Any) -> tuple[int, ...]:
    """The arguments whose gradients autograd would drop, as it does a model's weights' when it is
    asked for forces. Asking can be slow, so those of one kind are all kept if one is wanted."""
    compilation = ctx.call[0]
    inputs = compilation.differentiable
    nodes = dict(zip(inputs, ctx.next_functions[-len(inputs) :], strict=True))
    kinds = [kind for kind in compilation.data_and_weights if kind]
    if len(kinds) == 1:
        return ()
    unwanted = [kind for kind in kinds if not any(_is_wanted(nodes[at][0]) for at in kind)]
    return unwanted[0] if len(unwanted) == 1 else ()


def _differentiable_gradients(
    ctx: Any,
    backend: Backend,
    values: list[Any],
    cotangents: dict[int, torch.Tensor],
    idle: tuple[int, ...],
    is_plain: bool,
) -> list[torch.Tensor | None]:
    """For `create_graph=True`, and under `torch.func`. What forward saved has no history, so this
    starts again from the arguments, among which are the random key and the lookups."""
    compilation, _, _, sizes, _ = ctx.call
    inputs = compilation.differentiable
    wanted = tuple(
        position
        for position, (node, _) in zip(inputs, ctx.next_functions[-len(inputs) :], strict=True)
        if position not in idle and _is_wanted(node)
    )
    if not wanted:
        return [None] * len(inputs)
    count = len(compilation.program.arguments)
    if not is_plain:
        primitive = Primitive(
            backend, lambda own: (compilation, own, sizes), compilation.program, inputs
        )
        return [*map(primitive.pull_back(values[:count], cotangents, wanted).get, inputs)]
    arguments = [*values[:count], *cotangents.values()]
    for position, error in compilation.first_order_only.items():
        if position in wanted:
            arguments[position] = _Undifferentiable.apply(arguments[position], error)
    differentiable = [position for position in inputs if position in compilation.shaping_gradient]
    differentiable += [count + i for i, c in enumerate(cotangents.values()) if c.requires_grad]
    pullback = compilation.pullback(tuple(cotangents), wanted, tuple(differentiable))
    if any(arguments[port.argument] is None for port in pullback.forward.inputs):
        raise RuntimeError(f"{pullback.program.name} reads an input that was not saved for it")
    gradients = dict(zip(wanted, apply(pullback, backend, arguments, sizes), strict=True))
    return [gradients.get(position) for position in inputs]


def apply(
    compilation: Compilation,
    backend: Backend,
    arguments: list[Any],
    sizes: dict[str, Size],
    watcher: Callable[[list[torch.Tensor]], Unpack] | None = None,
) -> Sequence[torch.Tensor]:
    """`watcher` is shown the tensors that are saved, and says how backward gets them back."""
    if not compilation.differentiable:
        return run(backend, compilation.forward, arguments, sizes)
    inputs = [arguments[position] for position in compilation.differentiable]
    is_plain = backend.is_native and not torch._C._are_functorch_transforms_active()
    enter = _enter_directly if is_plain else _Differentiated.apply
    return enter((compilation, backend, arguments, sizes, watcher), *inputs)
