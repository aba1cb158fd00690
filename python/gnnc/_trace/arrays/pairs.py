"""A function of a query and a row. It is traced as arrays, and the compiler makes it a body of
`gnn.search`."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..._base.dtypes import DType
from ..record.dims import Dim
from ..record.operations import Node
from ..record.tracer import Scope, Tracer
from . import elementwise, shaping
from .value import Traced, as_array


def read(table: Traced, ids: Traced, axis: int) -> Traced:
    """`table[ids]` inside such a function, where it is a load rather than a gather."""
    tracer, rows = Tracer.current(), table.dims[axis]
    rows.root.is_batch = True
    if bound := tracer.scopes[-1].bounds.get(ids.node):
        tracer.require_at_most(bound, rows, "the lookup")
    dims = [*table.dims[:axis], *ids.dims, *table.dims[axis + 1 :]]
    operands = [table.node, elementwise.convert(ids, "int64").node]
    template = f"gnn.fetch {{all}} axis {axis} : {{types}} -> {{r}}"
    node = tracer.operation(template, operands, dims, table.node.dtype)
    tracer.scopes[-1].fetched.add(node)
    return Traced(node, table.weak, table.whole)


def call_with_pointers(call: str, query: Traced, row: Traced, arrays: Iterable[object]) -> Traced:
    """`call` is the template of a `gnn.extern`, without its types, that tests a pair."""
    nodes = [as_array(each).node for each in (query, row, *arrays)]
    for dim in (dim for node in nodes for dim in node.dims):
        dim.root.is_batch = True
    return Traced(Tracer.current().operation(call + " : ({types}) -> {r}", nodes, (), "bool"))


def _fix_widths(scope: Scope, pair: list[Node], role: str) -> None:
    """What is computed for one pair has a fixed shape, though a table that it reads need not."""
    varying = {*pair, *scope.fetched}
    for op in scope.operations:
        if not varying.isdisjoint(op.operands) and scope.fetched.isdisjoint(op.results):
            varying.update(op.results)
            for node in varying.intersection([*op.operands, *op.results]):
                for dim in node.dims:
                    dim.width(role)


def trace(
    function: Callable[[Traced, Traced], object], role: str, dtype: DType, queries: Dim, rows: Dim
) -> Node:
    """What `function` gives for any query and row, as an input for their search."""
    tracer, scope = Tracer.current(), Scope(rows, is_pair=True)
    if tracer.is_in_pair:
        raise ValueError("a metric or a filter cannot search; search before it")
    with tracer.inside(scope):
        query, row = (
            tracer.operation(f"gnn.{each} : {{r}}", [], (), "int64") for each in ("query", "row")
        )
        scope.bounds |= {query: queries, row: rows}
        result = as_array(function(Traced(query), Traced(row)))
        if not all(dim.can_stretch and not dim.root.is_batch for dim in result.dims):
            raise ValueError(f"{role} must return one value, but returned shape {result.shape}")
        if (result.node.dtype == "bool") != (dtype == "bool"):
            wanted = "a bool" if dtype == "bool" else "a number"
            raise TypeError(f"{role} must return {wanted}, not {result.node.dtype}")
        node = elementwise.convert(shaping.squeeze(result), dtype).node
    if scope.checks or scope.step_number:
        raise ValueError(
            f"{role} checks its data or draws random numbers; it may look arrays up, use "
            "elementwise functions, and take the sum, maximum or minimum of a whole vector"
        )
    _fix_widths(scope, [query, row], role)
    for op in scope.operations:
        tracer.adopt(op)
    return node
