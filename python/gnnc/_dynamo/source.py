"""Dynamo's graph, in a form whose calls can be moved between programs."""

from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .lines import has_edges_inside
from .modules import buffers_of, module_of
from .nodes import (
    bodies_of,
    is_call,
    is_number,
    is_part,
    is_torchs,
    is_view,
    key_of,
    name_of,
    storage_of,
    storages_of,
    tensors_of,
    value_of,
    with_value,
)

_GRAD = torch.autograd.grad
_MODES = ("_set_grad_enabled", "_enter_autocast", "_exit_autocast")
# After one of these, the fake value of an earlier node no longer shows what that node gave.
_RESHAPING = {
    *("squeeze_", "unsqueeze_", "transpose_", "t_", "swapaxes_", "swapdims_", "as_strided_"),
    *("resize_", "resize_as_", "set_", "detach_", "requires_grad_"),
}


def sets_mode(node: fx.Node) -> bool:
    return is_call(node) and name_of(node) in _MODES


def differentiates(node: fx.Node) -> bool:
    """Whether it is a call of `torch.autograd.grad`, or picks one of the results."""
    return differentiates(node.all_input_nodes[0]) if is_part(node) else node.target is _GRAD


def _varies_only_inputs(node: fx.Node) -> bool:
    """A value inside a compiled part has no place in autograd's graph."""
    varied = node.args[1] if len(node.args) > 1 else node.kwargs["inputs"]
    return all(each.op == "placeholder" for each in _pytree.tree_leaves(varied))


def obstacle_in(graph: fx.Graph) -> str | None:
    """Why the graph must be left whole, if it must."""
    for node in graph.nodes:
        for x in tensors_of(node):
            if type(x) is not FakeTensor or x.layout is not torch.strided or x.is_nested:
                return f"the graph has a {type(x).__name__} with the layout {x.layout}"
            if torch._C._functorch.is_functorch_wrapped_tensor(x):
                return "the graph applies torch.func"
        if node.target is _GRAD and not _varies_only_inputs(node):
            return "the graph takes a gradient with respect to a value that it computes"
        if not is_call(node) or sets_mode(node):
            continue
        changes_state = value_of(node) is None and not any(
            value_of(operand) is not None for operand in node.all_input_nodes
        )
        if changes_state or node.op == "call_module" or name_of(node) in _RESHAPING:
            return f"the graph calls {name_of(node)}"
    return None


def _edited_storages(module: fx.GraphModule) -> set[int]:
    graphs = [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]
    edited = set()
    for node in (node for graph in graphs for node in graph.nodes):
        edited |= {storage_of(x) for x in tensors_of(node) if x._version}
        edited |= storages_of(buffers_of(node))
        # Their kernels update the running statistics without giving them a new version.
        if name_of(node).endswith(("batch_norm", "instance_norm")):
            statistics = [each for each in node.all_input_nodes[1:] if tensors_of(each)]
            edited |= storages_of(s for s in statistics if not value_of(s).requires_grad)
    return edited


def _is_open_checkpoint(node: fx.Node) -> bool:
    if name_of(node) != "tag_activation_checkpoint" or not has_edges_inside(node):
        return False
    body = bodies_of(node)[0].graph
    is_plain = not any(each.op == "get_attr" or sets_mode(each) for each in body.nodes)
    return is_plain and obstacle_in(body) is None


class Source:
    """A copy of the graph in which

    - a size is computed from the graph's symbols, and so needs no tensor;
    - nothing uses the result of a call that returns its operand, as an edit in place does;
    - the calls of a checkpoint that passes messages stand in its place.
    """

    def __init__(self, module: fx.GraphModule) -> None:
        self.module, self.graph = module, fx.Graph(module)
        self.edited = _edited_storages(module)
        """The memory that anything in the graph writes to."""
        self.blocks: dict[fx.Node, fx.Node] = {}
        """For a call from inside a checkpoint, that checkpoint."""
        self._sizes: dict[Any, fx.Node] = {}
        self._buffers: dict[fx.Node, set[int]] = {}
        copies: dict[fx.Node, Any] = {}
        for node in module.graph.nodes:
            copies[node] = self._copy(node, copies)

    def _copy(self, node: fx.Node, copies: dict[fx.Node, Any]) -> Any:
        if _is_open_checkpoint(node):
            return self._inline(node, copies)
        if is_part(node) and isinstance(whole := copies[node.all_input_nodes[0]], tuple):
            return whole[node.args[1]]
        value = value_of(node)
        sizes = value if isinstance(value, torch.Size) else [value]
        if is_call(node) and all(map(self.can_compute, sizes)):
            return tuple(map(self.size, value)) if sizes is value else self.size(value)

        same = [each for each in node.all_input_nodes if value_of(each) is value]
        returns_operand = same and isinstance(value, torch.Tensor)
        if returns_operand and storage_of(value) not in self.edited:
            if is_torchs(node):
                return copies[same[0]]
            returns_operand = False
        copy = self.graph.node_copy(node, copies.__getitem__)
        if buffers := buffers_of(copy):
            # The trace finds them in the module.
            copy.update_arg(3, [])
            self._buffers[copy] = storages_of(buffers)
        if isinstance(value, torch.SymInt):
            self._sizes.setdefault(key_of(value), copy)
        if returns_operand:
            with_value(copy, None)
            return copies[same[0]]
        return copy

    def _inline(self, checkpoint: fx.Node, copies: dict[fx.Node, Any]) -> Any:
        body, last = bodies_of(checkpoint)[0].graph, max(self.graph.nodes)
        given = fx.map_arg(checkpoint.args[1:], copies.__getitem__)
        copies |= zip(body.find_nodes(op="placeholder"), given, strict=True)
        for node in filter(is_call, body.nodes):
            copies[node] = self._copy(node, copies)
        self.blocks |= {node: checkpoint for node in self.graph.nodes if node > last}
        return tuple(fx.map_arg(body.output_node().args[0], copies.__getitem__))

    def can_compute(self, size: Any) -> bool:
        if not isinstance(size, torch.SymInt):
            return type(size) is int
        return all(symbol in self._sizes for symbol in size.node.expr.free_symbols)

    def size(self, size: Any) -> Any:
        """An int, or a node. A new one goes where the graph now inserts."""
        key = key_of(size)
        if isinstance(key, int):
            return key
        if key not in self._sizes:
            tracer = fx.proxy.GraphAppendingTracer(self.graph)
            symbols = {s: fx.Proxy(self._sizes[s], tracer) for s in key.free_symbols}
            pending = [sympy_interp(PythonReferenceAnalysis, symbols, key).node]
            self._sizes[key] = pending[0]
            for step in pending:  # which grow meanwhile
                if value_of(step) is None:
                    pending += with_value(step, size).all_input_nodes
        return self._sizes[key]

    def symbols_of(self, node: fx.Node) -> set[fx.Node]:
        """The nodes that give the symbols in its sizes, and in its value if that is a number."""
        sizes = [n for x in tensors_of(node) for n in (*x.shape, *x.stride())]
        symbolic = (n for n in (*sizes, value_of(node)) if isinstance(n, torch.SymInt))
        symbols = {symbol for n in symbolic for symbol in n.node.expr.free_symbols}
        return {self._sizes[symbol] for symbol in symbols if symbol in self._sizes}

    def touched(self, node: fx.Node) -> set[int]:
        """The edited memory that a call reads or writes."""
        operands = storages_of([node, *node.all_input_nodes])
        return self.edited & operands | self._buffers.get(node, set())

    def shares_buffers(self, node: fx.Node) -> bool:
        """Whether it calls a module whose buffers the graph also uses by itself."""
        inputs = self.graph.find_nodes(op="placeholder") if node in self._buffers else []
        return any(each.users and storages_of([each]) & self._buffers[node] for each in inputs)

    def may_edit(self, node: fx.Node) -> bool:
        """Dynamo's graph does not say what an opaque call writes to."""
        if module_of(node) is not None:
            return node in self._buffers
        is_pure = is_torchs(node) and value_of(node) is not None and "_norm" not in name_of(node)
        return is_call(node) and not is_pure and bool(self.touched(node))

    def is_free(self, node: fx.Node) -> bool:
        """Whether it costs nothing, so that each program that needs it may have a copy."""
        if node.op == "get_attr":
            return not tensors_of(node)  # the body of a higher-order call
        if not is_call(node):
            return False
        if is_number(node) and not is_part(node):
            operands = node.all_input_nodes
            return all(is_number(each) or each.op == "placeholder" for each in operands) and (
                not self.touched(node)
            )
        return is_view(node)
