"""Makes a compiled program a primitive of `torch.func` and of forward-mode AD.

Each rule applies another such primitive, so they nest in any order. A cotangent goes through the
program's pullback. That is linear in its seeds, so its own pullback by those takes a tangent
forward. `vmap` only notes the axis, and the samples run in turn once all wrappers are off.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from .._jit.compilation import Compilation
from .._jit.effects import Effects
from .._jit.preparation import Sizes
from .._jit.specialization import Specialization
from .._runtime.backend import Backend, backend_of
from .._runtime.call import run
from .._trace.record.program import Program
from .wrappers import Batches, for_each_sample, unvectorized

# From one sample's arguments: the program, all that it takes, and its sizes.
Prepare = Callable[[list[Any]], tuple[Compilation, list[Any], Sizes]]


@dataclass(frozen=True)
class Primitive:
    """A program, or one of its derivatives, which takes the seeds of each after its arguments."""

    backend: Backend
    prepare: Prepare
    program: Program
    reaching: Container[int]
    """The program's arguments that a gradient can flow back to."""
    pullbacks: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = ()
    """The results and the variables of each."""
    batches: Batches = ()

    def __call__(self, arguments: list[Any]) -> Sequence[Tensor]:
        def apply(plain: list[Any], outer: Batches) -> Sequence[Tensor]:
            # torch.func would take a graph apart.
            others = {at: x for at, x in enumerate(plain) if not isinstance(x, Tensor)}
            tensors = [None if at in others else x for at, x in enumerate(plain)]
            return _Applied.apply(_Call(self.within(outer), others), *tensors)

        return unvectorized(apply, arguments)

    @property
    def count(self) -> int:
        return len(self.program.arguments)

    def within(self, outer: Batches) -> Self:
        return replace(self, batches=(*outer, *self.batches))

    def run(self, arguments: list[Any]) -> Sequence[Tensor]:
        def prepared(sample: list[Any]) -> tuple[Compilation, list[Any], Sizes]:
            compilation, own, sizes = self.prepare(sample[: self.count])
            for results, variables in self.pullbacks:
                compilation = compilation.pullback(results, variables, ())
            return compilation.without_gradient, own, sizes

        # The rows of a Jacobian differ only in their seeds.
        is_shared = all(min(mapped) >= self.count for mapped in self.batches)
        shared = prepared(arguments) if is_shared else None

        def run_sample(sample: list[Any]) -> Sequence[Tensor]:
            compilation, own, sizes = shared or prepared(sample)
            return run(self.backend, compilation.forward, own + sample[self.count :], sizes)

        return for_each_sample(run_sample, arguments, self.batches)

    def varying(self, positions: Sequence[int]) -> tuple[int, ...]:
        return tuple(at for at in positions if at >= self.count or at in self.reaching)

    def _derived(self, results: tuple[int, ...], variables: tuple[int, ...]) -> Self:
        earlier = {at for _, each in self.pullbacks for at in each}
        for at, (node, _) in enumerate(self.program.arguments):
            if node in self.program.first_order_only and at in earlier and at in variables:
                raise NotImplementedError(self.program.first_order_only[node])
        return replace(self, pullbacks=(*self.pullbacks, (results, variables)))

    def pull_back(
        self, arguments: list[Any], cotangents: Mapping[int, Tensor], variables: tuple[int, ...]
    ) -> dict[int, Tensor]:
        """The gradients of `variables`, given the cotangents of some results."""
        seeds = range(len(arguments), len(arguments) + len(cotangents))
        batches = tuple(mapped.union(seeds) for mapped in self.batches)
        pullback = replace(self._derived(tuple(cotangents), variables), batches=batches)
        gradients = dict(zip(variables, pullback([*arguments, *cotangents.values()]), strict=True))
        for at in variables:
            if shared := [axis for axis, mapped in enumerate(batches) if at not in mapped]:
                gradients[at] = gradients[at].sum(shared)
        return gradients

    def push_forward(
        self, arguments: list[Any], tangents: Mapping[int, Tensor], seeds: Mapping[int, Tensor]
    ) -> dict[int, Tensor]:
        """The tangents of the results for which `seeds` has any array of one sample's shape."""
        first, last = len(arguments), len(arguments) + len(seeds)
        batches = tuple(
            mapped.union(last + i for i, at in enumerate(tangents) if at in mapped)
            for mapped in self.batches
        )
        pullback = self._derived(tuple(seeds), tuple(tangents))
        transpose = pullback._derived(tuple(range(len(tangents))), tuple(range(first, last)))
        given = [*arguments, *seeds.values(), *tangents.values()]
        return dict(zip(seeds, replace(transpose, batches=batches)(given), strict=True))


@dataclass(frozen=True)
class _Call:
    primitive: Primitive
    others: Mapping[int, Any]
    """The arguments that are no tensors, by position."""

    def arguments(self, tensors: Sequence[Tensor | None]) -> list[Any]:
        return [self.others.get(at, tensor) for at, tensor in enumerate(tensors)]


class _Applied(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        return tuple(call.primitive.run(call.arguments(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], results: tuple[Tensor, ...]) -> None:
        ctx.call, *tensors = inputs
        ctx.results = [(y.shape[len(ctx.call.primitive.batches) :], y.dtype) for y in results]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        primitive, needs = ctx.call.primitive, ctx.needs_input_grad[1:]
        given = {at: each for at, each in enumerate(cotangents) if each is not None}
        variables = primitive.varying([at for at, is_needed in enumerate(needs) if is_needed])
        found = {}
        if given and variables:
            found = primitive.pull_back(ctx.call.arguments(ctx.saved_tensors), given, variables)
        return None, *map(found.get, range(len(needs)))

    @staticmethod
    def jvp(ctx: Any, _call: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        primitive = ctx.call.primitive
        seeds = {
            at: torch.ones((), dtype=dtype, device=primitive.backend.torch_device).expand(shape)
            for at, (shape, dtype) in enumerate(ctx.results)
            if dtype.is_floating_point
        }
        given = {at: each for at, each in enumerate(tangents) if each is not None}
        found = {}
        if given and seeds:
            found = primitive.push_forward(ctx.call.arguments(ctx.saved_tensors), given, seeds)
        return tuple(map(found.get, range(len(ctx.results))))

    @staticmethod
    def vmap(_info: Any, axes: tuple[Any, ...], call: _Call, *tensors: Any) -> tuple[Any, int]:
        mapped = {at: axis for at, axis in enumerate(axes[1:]) if axis is not None}
        moved = [x.movedim(mapped[at], 0) if at in mapped else x for at, x in enumerate(tensors)]
        return tuple(call.primitive.within((frozenset(mapped),))(call.arguments(moved))), 0


def apply(
    specialization: Specialization, backend: Backend, target: str, arguments: list[Any]
) -> Sequence[Tensor]:
    """Runs a trace on the arguments that it has bound, some of which may be wrapped."""
    tf32 = specialization.can_use_tf32(target) and backend.allows_tf32()

    def prepare(sample: list[Any]) -> tuple[Compilation, list[Any], Sizes]:
        sizes = specialization.rebind(sample, backend)
        specialization.complete(sample, sizes, backend, target)
        contents = specialization.tables.contents(sample, backend, sizes)
        return specialization.variant(target, tf32, (), contents), sample, sizes

    # Derivatives start again from the arguments, which may have been edited by then.
    kept, program, effects = arguments.copy(), specialization.program, specialization.effects
    edited = effects.edited_nodes if isinstance(effects, Effects) else ()
    for at, (value, (node, _)) in enumerate(zip(arguments, program.arguments, strict=True)):
        if isinstance(value, Tensor):
            if node in edited or (value.is_floating_point() and at not in specialization.early):
                kept[at] = value.clone()
        elif hasattr(value, "shape"):
            kept[at] = backend_of(value).copy(value)
    # Under `vmap`, its setting for randomness then says whether the samples share a key.
    specialization.draw_keys(kept, backend)
    return Primitive(backend, prepare, program, specialization.reaching)(kept)
