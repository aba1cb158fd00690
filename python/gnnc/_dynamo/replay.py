"""Feeds a part of Dynamo's graph to the tracer."""

import itertools
import operator
import re
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree

from .._base.dtypes import requested
from .._base.locations import Location
from .._graph.csc import CscGraph
from .._jit.function import JitFunction
from .._ops.checkpoint import checkpoint
from .._torch.edges import narrowed
from .._trace.arrays import elementwise, session
from .._trace.arrays.value import Traced, TracedSize, as_array, stand_in_for_input
from .._trace.calls import torch_calls
from .._trace.graphs.ends import end_numbers, ends_of
from .._trace.record.dims import Dim
from .._trace.record.tracer import Tracer
from .edges import Edges, holder
from .modules import module_of
from .nodes import (
    example_like,
    example_of,
    is_torchs,
    key_of,
    location_of,
    making_examples,
    name_of,
    order_in_memory,
    permuted_back,
    tensors_of,
    value_of,
)

Refusals = dict[fx.Node, str]


class _Function(JitFunction):
    _compiles_floats_in = True


class _Refused(Exception):
    """Ends a trace that went on past calls that it could not take."""


class Replay:
    """A `jit` function that makes the calls of `body`."""

    def __init__(
        self,
        inputs: Sequence[fx.Node],
        graphs: Sequence[Edges],
        body: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        counts: set[Any],
        blocks: Mapping[fx.Node, fx.Node],
    ) -> None:
        """`counts` are the symbolic sizes that must stay open, and `blocks` is as in `Source`."""
        tensors = [x for node in inputs for x in tensors_of(node)]
        known = {key_of(size) for x in tensors for size in x.shape}
        known |= {key_of(n) for g in graphs for line in g.ends for n in line.rows.values()}
        known |= {key_of(g.ends[0].tensor.shape[0]) for g in graphs}
        self._sizes = [n for n in inputs if isinstance(value_of(n), torch.SymInt)]
        self._sizes = [n for n in self._sizes if statically_known_true(value_of(n) >= 0)]
        self._held = [n for n in self._sizes if key_of(value_of(n)) not in known]
        self._passed = [n for n in inputs if n not in self._sizes or n in self._held]
        self.graphs, self.body, self.outputs, self._counts = graphs, body, outputs, counts
        self._device = next(x.device for node in body[::-1] for x in tensors_of(node) or tensors)
        # As arguments, they are watched for changes.
        self._modules = [m for m in dict.fromkeys(map(module_of, body)) if m is not None]
        self._blocks = blocks
        self.edited: list[fx.Node] = []
        """The inputs that it writes to, once `refusals` has traced it."""
        self._refusals: Refusals | None = None
        self.__name__ = "graph"

    def emit(self, graph: fx.Graph, fetch: Any) -> list[fx.Node]:
        """Adds the call to `graph`, where `fetch` gives the node for an input or a graph."""
        operands = [
            graph.call_function(holder, (fetch(n), self._device)) if n in self._held else fetch(n)
            for n in (*self._passed, *self.graphs)
        ]
        function, modules = _Function(self, None, ()), self._modules
        call = graph.call_function(lambda *given: function(*given, *modules), tuple(operands))
        results = []
        for at, output in enumerate(self.outputs):
            result = graph.call_function(operator.getitem, (call, at))
            if order := order_in_memory(value_of(output)):
                result = graph.call_function(permuted_back, (result, order))
            results.append(result)
        return results

    def refusals(self) -> Refusals:
        """The calls that the tracer does not take, or takes to mean something else."""
        found: Refusals = {}
        self._refusals = found
        try:
            with making_examples():
                _Function(self, None, ())._prepare((*self._examples(), *self._modules), {}, {})
        except _Refused:
            pass
        except (TypeError, ValueError) as error:
            found |= dict.fromkeys(self.body, _reason(error))
        finally:
            self._refusals = None
        return found

    def _examples(self) -> Iterator[Any]:
        for node in self._passed:
            value = value_of(node)
            if node in self._held:
                yield holder(example_of(value), self._device)
            elif isinstance(value, torch.Tensor):
                yield example_like(value)
            else:
                yield example_of(value)
        for edges in self.graphs:
            a, b = edges.ends
            counts = example_of(a.count), example_of(b.count)
            shape = [2, example_of(a.tensor.shape[0])]
            listed = torch.empty(shape, dtype=torch.int64, device=self._device)
            yield CscGraph.from_edges(narrowed(listed, counts), counts)

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        session.current().follows_torch = True
        values: dict[fx.Node, Any] = {}
        dims: list[tuple[Any, Dim]] = []
        for node, given in zip(self._passed, arguments, strict=False):
            values[node] = given
            sizes = [value_of(node)] if node in self._held else getattr(value_of(node), "shape", ())
            dims += zip(map(key_of, sizes), getattr(given, "dims", ()), strict=False)
        for edges, given in zip(self.graphs, arguments[len(self._passed) :], strict=False):
            dims += self._take_ends(edges, given, values)
        first = dict(dims[::-1])
        values |= {node: TracedSize(first[key_of(value_of(node))]) for node in self._sizes}
        counts = [dim for key, dim in dims if key in self._counts]

        def make(calls: Iterable[fx.Node]) -> None:
            for node in calls:
                values[node] = self._attempt(node, values, counts)

        for block, calls in itertools.groupby(self.body, self._blocks.get):
            (checkpoint(make) if block else make)(calls)
        if self._refusals:
            raise _Refused
        if self._refusals is not None:
            self.edited += [n for n in self._passed if tensors_of(n) and values[n].memory.edits]
        orders = (order_in_memory(value_of(node)) for node in self.outputs)
        return tuple(
            values[node].permute(order) if order else values[node]
            for node, order in zip(self.outputs, orders, strict=True)
        )

    def _take_ends(
        self, edges: Edges, given: Any, values: dict[fx.Node, Any]
    ) -> Iterator[tuple[Any, Dim]]:
        for at, line in enumerate(edges.ends):
            if isinstance(given, list):
                listed, nodes = given[at], given[2 + at].dims[0]
            else:
                end = ends_of(given)[at]
                listed, nodes = end_numbers(end, requested(line.tensor.dtype)), end.nodes
            values |= dict.fromkeys(line.nodes, listed)
            yield key_of(line.count), nodes
            yield key_of(line.tensor.shape[0]), listed.dims[0]

    def _attempt(self, node: fx.Node, values: dict[fx.Node, Any], counts: list[Dim]) -> Any:
        try:
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            result = _at_line(location_of(node))(_call, node, args, dict(kwargs))
            if self._refusals is not None:
                _require_open(counts)
            return _as_in_torch(result, value_of(node), self._refusals is not None)
        except Exception as error:  # torch's own Python code may raise anything
            if self._refusals is None:
                raise
            self._refusals[node], session.current().failure = _reason(error), None
            return _pytree.tree_map_only(torch.Tensor, _new_input, value_of(node))


def _relay(function: Any, *args: Any) -> Any: return function(*args)  # fmt: skip


def _at_line(location: Location | None) -> Any:
    """A caller whose frame is at the user's line, where the tracer looks for that."""
    if location is None:
        return _relay
    code = _relay.__code__.replace(co_filename=location[0], co_firstlineno=location[1])
    return types.FunctionType(code, {})


def _call(node: fx.Node, args: Any, kwargs: dict[str, Any]) -> Any:
    function: Any = node.target
    args, kwargs = _pytree.tree_map_only(
        list, list, (args, kwargs), is_leaf=lambda x: isinstance(x, list)
    )
    if (module := module_of(node)) is not None:
        return module.forward(*args[1], **args[2])
    if node.op == "call_method":
        return getattr(args[0], function)(*args[1:], **kwargs)
    # torch's parser would take a traced size for an int.
    if isinstance(function, types.BuiltinFunctionType) and torch_calls.is_known(function):
        return torch_calls.call(function, args, kwargs)
    if not is_torchs(node):
        raise TypeError(f"gnnc cannot look into {name_of(node)}")
    return function(*args, **kwargs)


def _require_open(counts: Sequence[Dim]) -> None:
    read = session.current().read_sizes
    while read:
        for dim in read.popitem()[1]:
            dim.observe()
    tied = [dim.root for dim in counts if dim.root.is_observed or dim.root.is_width]
    for root in tied:
        root.is_observed = root.is_width = False
    if tied:
        raise ValueError("it would be compiled anew for each number of nodes or edges")


def _as_in_torch(result: Any, expected: Any, has_example_sizes: bool) -> Any:
    """Dynamo has found the shape and the type that torch gives, and the trace must agree."""
    if isinstance(expected, (tuple, list)):
        pairs = zip(result, expected, strict=True)
        return tuple(_as_in_torch(*pair, has_example_sizes) for pair in pairs)
    if not isinstance(expected, torch.Tensor):
        return result
    x, dtype = (
        result if isinstance(result, Traced) else as_array(result),
        requested(expected.dtype),
    )
    if x.weak:
        x = Traced(elementwise.convert(x, dtype).node)
    shape = list(map(example_of, expected.shape))
    is_alike = not has_example_sizes or [dim.root.hint for dim in x.dims] == shape
    if x.node.dtype != dtype or not is_alike:
        raise TypeError(f"gnnc would give {x!r}, where torch gives {dtype}{shape}")
    return x


def _new_input(example: torch.Tensor) -> Any:
    """What a later call sees of a refused one."""
    dims = [Dim(example_of(size), "an axis") for size in example.shape]
    node = Tracer.current().argument("refused", dims, requested(example.dtype))
    return stand_in_for_input(None, node)


def _reason(error: Exception) -> str:
    """Without the tracer's advice, which is for authors of `jit` functions."""
    return re.split("; |\n", str(error))[0] or type(error).__name__
