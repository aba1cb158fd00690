"""What the fake value that Dynamo leaves on each node of its graph tells about that node."""

import contextlib
import operator
import os
import re
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .._base.locations import Location, is_library

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_VALUE = "example_value"
_LINE = re.compile(r'File "(.+)", line (\d+)')


def value_of(node: Any) -> Any:
    """An argument that is no node stands for itself."""
    return node.meta.get(_VALUE) if isinstance(node, fx.Node) else node


def with_value(node: fx.Node, value: Any) -> fx.Node:
    node.meta[_VALUE] = value
    return node


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return [x for x in _pytree.tree_leaves(value_of(node)) if isinstance(x, torch.Tensor)]


def tensors_around(node: fx.Node) -> list[torch.Tensor]:
    """Its results and its operands."""
    return [x for each in (node, *node.all_input_nodes) for x in tensors_of(each)]


def bodies_of(node: fx.Node) -> list[fx.GraphModule]:
    """The graphs that it calls, as a checkpoint or an `autograd.Function` does."""
    named = (each for each in node.all_input_nodes if each.op == "get_attr")
    found = (getattr(node.graph.owning_module, str(each.target), None) for each in named)
    return [each for each in found if isinstance(each, fx.GraphModule)]


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def storages_of(nodes: Iterable[fx.Node]) -> set[int]:
    return {storage_of(x) for node in nodes for x in tensors_of(node)}


def name_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def is_call(node: fx.Node) -> bool:
    return node.op.startswith("call")


def is_number(node: fx.Node) -> bool:
    return isinstance(value_of(node), (*SYMBOLIC, int, float))


def is_torchs(node: fx.Node) -> bool:
    """Whether it calls a method or a function of torch's, and so does no more than compute."""
    if node.op != "call_function":
        return node.op == "call_method"
    is_function = isinstance(node.target, (types.FunctionType, types.BuiltinFunctionType))
    package = str(node.target.__module__).partition(".")[0] if is_function else ""
    return package in ("torch", "_operator", "builtins")


def is_view(node: fx.Node) -> bool:
    """Whether its results lie in the memory of its operands."""
    if is_part(node):
        return is_view(node.all_input_nodes[0])
    own = storages_of([node])
    return is_torchs(node) and bool(own) and own <= storages_of(node.all_input_nodes)


def is_part(node: fx.Node) -> bool:
    """Whether it picks one of several results of the call before it."""
    first: Any = node.args[0] if node.target is operator.getitem else None
    return isinstance(first, fx.Node) and isinstance(value_of(first), (tuple, list, dict))


def key_of(size: Any) -> Any:
    """Equal for sizes that are equal at every call. Comparing the sizes would add a guard."""
    if isinstance(size, SYMBOLIC):
        return int(size.node.expr) if size.node.expr.is_Integer else size.node.expr
    return size


def example_of(size: Any) -> Any:
    """The value in the call being compiled. A size that depends on data gets an unlikely one."""
    if not isinstance(size, SYMBOLIC):
        return size
    if size.node.hint is not None:
        return size.node.hint
    expression = size.node.expr
    guesses = {s: 1009 + 2 * sum(map(ord, s.name)) for s in expression.free_symbols}
    return size.node.pytype(expression.subs(guesses))


class _CountingTwo(TorchDispatchMode):
    """Gives an example of how many edges remain without self loops, which no fake tensor holds."""

    def __torch_dispatch__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return 2 if call is torch.ops.aten._local_scalar_dense.default else call(*args, **kwargs)


@contextlib.contextmanager
def making_examples() -> Iterator[None]:
    """For fake tensors with plain sizes, on which a trace adds nothing to Dynamo's guards."""
    with unset_fake_temporarily(), FakeTensorMode(allow_non_fake_inputs=True), _CountingTwo():
        yield


def example_like(x: torch.Tensor) -> torch.Tensor:
    shape, strides = (list(map(example_of, sizes)) for sizes in (x.shape, x.stride()))
    return torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device)


def order_in_memory(x: torch.Tensor) -> list[int] | None:
    """Its axes from the slowest to the fastest, unless that is their own order."""
    long = [axis for axis in range(x.ndim) if example_of(x.shape[axis]) != 1]
    ordered = iter(sorted(long, key=lambda axis: -example_of(x.stride(axis))))
    order = [next(ordered) if axis in long else axis for axis in range(x.ndim)]
    return None if order == sorted(order) else order


def permuted_back(x: torch.Tensor, order: list[int]) -> torch.Tensor:
    return x.movedim(list(range(len(order))), order)


def location_of(node: fx.Node) -> Location | None:
    """The innermost line that led to it, outside torch, gnnc and code without a file."""
    for filename, line in reversed(_LINE.findall(node.meta.get("stack_trace") or "")):
        package = filename.rpartition("-packages/")[2].partition("/")[0]
        if not is_library(package) and os.path.isfile(filename):
            return filename, int(line)
    return None


def ancestors(
    nodes: Iterable[fx.Node], is_inside: Callable[[fx.Node], bool]
) -> tuple[list[fx.Node], list[fx.Node]]:
    """Those of `nodes` and of their operands that are inside, and the first ones that are not.
    Both lists are in the order of the graph."""
    inside: set[fx.Node] = set()
    leaves: set[fx.Node] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node in inside or node in leaves:
            continue
        if is_inside(node):
            inside.add(node)
            pending += node.all_input_nodes
        else:
            leaves.add(node)
    return sorted(inside), sorted(leaves)


def extract(
    root: torch.nn.Module, inputs: Sequence[fx.Node], body: Iterable[fx.Node], outputs: Any
) -> fx.GraphModule:
    """A module that computes `outputs` from `inputs`. Its code does not depend on their names."""
    graph = fx.Graph()
    copies = {node: graph.placeholder(f"input{at}") for at, node in enumerate(inputs)}
    for node in body:
        args, kwargs = fx.map_arg((node.args, node.kwargs), copies.__getitem__)
        copies[node] = graph.create_node(node.op, node.target, args, kwargs)
        copies[node].meta = dict(node.meta)
    graph.output(fx.map_arg(outputs, copies.__getitem__))
    return fx.GraphModule(root, graph)
