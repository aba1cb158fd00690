"""Lets a caller edit a layer's inputs and results before backward, as in `x += conv(x, edges)`.

PyG saves rows that it has gathered, where gnnc saves the input and gathers again. Nothing in torch
announces an edit before it happens, so such an input has to be copied in advance. Copying all of
them would slow each step. So they are all copied only until a backward has shown which are edited,
and from then on only those, and the few whose copy takes no more memory.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from .._jit.compilation import Compilation
from .._jit.preparation import Sizes
from .._runtime.backend import Backend
from .._runtime.programs import Part
from .._runtime.summary import summarize
from .._torch import autograd
from .._trace.record.operations import Node

_NOT_FORESEEN = (
    "an accelerated PyG layer needs this tensor for its gradient. The layer had trained without "
    "this edit, and so had not copied the tensor. It will from now on; run the step again"
)

_hooks_on_saved_tensors = torch._C._autograd._top_saved_tensors_default_hooks
_version_of = operator.attrgetter("_version")


@dataclass
class Uses:
    """What a trace has seen a layer do with the caller's tensors."""

    products: list[tuple[Node, Node]] = field(default_factory=list)
    """torch too saves the first of a pair, if the second needs a gradient."""
    statistics: set[Node] = field(default_factory=set)
    """A batch norm's. torch's own kernel updates these without a new version."""


def saved_by_torch(uses: Uses, compilation: Compilation) -> set[Node]:
    products = [(node, other) for node, other in uses.products if other.scope is None]
    if not products:
        return set()
    others = replace(compilation.program, results=[other for _, other in products])
    is_varying = summarize(others.text(set(compilation.differentiable)))[0].is_varying
    return {node for (node, _), varies in zip(products, is_varying, strict=True) if varies}


def _witness(tensor: Tensor) -> Tensor:
    """Shares the version counter of `tensor`, but does not keep its memory."""
    witness = tensor.detach()
    witness.data = tensor.new_empty(0)
    return witness


def _may_be_edited(activation: Any) -> bool:
    """Not if its maker has saved it, as a ReLU does. If not, a copy takes its place in memory."""
    maker = getattr(activation, "grad_fn", None)
    return maker is not None and not hasattr(type(maker), "_saved_result")


def _has_rows_of_nodes(node: Node) -> bool:
    kinds = {kind for dim in node.dims for _, kind in dim.root.roles}
    return bool(kinds) and "edges" not in kinds


class Editable:
    """Runs a compilation that has a gradient. Numbers are positions among its arguments."""

    def __init__(self, compilation: Compilation, saved: set[Node], statistics: set[Node]) -> None:
        """`saved` is what torch would save too, and `statistics` is as in `Uses`."""
        self._compilation = compilation
        compilation.drops_idle_gradients = True  # or an optimiser would decay those weights
        nodes = [node for node, _ in compilation.program.arguments]
        inputs = compilation.backward().inputs
        self._read = {port.argument for port in inputs if port.part == Part.DATA}
        kept = [at for at in compilation.kept if at < len(nodes)]
        self._editable = [at for at in kept if nodes[at] not in saved]
        self._features = [
            at for at in self._editable if at in self._read and _has_rows_of_nodes(nodes[at])
        ]
        self._edited = frozenset(at for at in kept if nodes[at] in statistics)
        results = range(len(compilation.program.results))
        self._saved_results = [at for at in results if len(nodes) + at in compilation.kept]
        self._has_trained = self._has_higher_orders = False

    def __call__(self, backend: Backend, arguments: list[Any], sizes: Sizes) -> Sequence[Tensor]:
        watcher: Any = self._watch
        copied = self._edited
        if _hooks_on_saved_tensors(False):
            # Under hooks, as in checkpointing, torch checks no versions: an edit would go unseen.
            inputs = (at for at in self._editable if type(arguments[at]) is not torch.nn.Parameter)
            copied, watcher = copied.union(inputs), None
        elif not self._has_trained or self._has_higher_orders:
            copied = copied.union(self._editable)
            watcher = functools.partial(watcher, witnesses=self._witnesses(arguments))
        elif self._features:
            copied = copied.union([at for at in self._features if _may_be_edited(arguments[at])])
        if copied:
            arguments = arguments.copy()
            for at in copied:
                if isinstance(arguments[at], Tensor):
                    arguments[at] = arguments[at].clone()
        results = autograd.apply(self._compilation, backend, arguments, sizes, watcher)
        if not self._saved_results:
            return results
        return [y.clone() if at in self._saved_results else y for at, y in enumerate(results)]

    def _witnesses(self, arguments: list[Any]) -> list[tuple[int, Tensor, int]]:
        tensors = {at: x for at in self._editable if isinstance(x := arguments[at], Tensor)}
        # An inference tensor has no version, and cannot be saved.
        self._edited |= {at for at, x in tensors.items() if x.is_inference()}
        return [(at, _witness(x), x._version) for at, x in tensors.items() if not x.is_inference()]

    def _watch(self, saved: list[Tensor], witnesses: Any = ()) -> autograd.Unpack:
        return functools.partial(self._unpack, witnesses, [*map(_version_of, saved)])

    def _unpack(
        self, witnesses: Any, versions: list[int], ctx: Any, positions: list[int]
    ) -> Sequence[Tensor]:
        if witnesses:
            self._edited |= {at for at, x, version in witnesses if x._version != version}
        self._has_trained = True
        # An edit may still come between this backward and the next order's.
        self._has_higher_orders |= torch.is_grad_enabled()
        try:
            saved: Sequence[Tensor] = ctx.saved_tensors
        except RuntimeError as error:
            saved = [each.data for each in ctx._raw_saved_tensors]
            pairs = zip(positions, saved, versions, strict=True)
            edited = {at for at, tensor, version in pairs if tensor._version != version}
            self._edited |= edited.intersection(self._editable)
            # Only a higher order needs what backward does not read.
            needed = edited if torch.is_grad_enabled() else edited & self._read
            if needed and needed.issubset(self._editable):
                error.add_note(_NOT_FORESEEN)
            if needed or not edited:
                raise
        return saved
