"""A function of a query and a row, traced as arrays and written as a body of `gnn.search`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NoReturn

from ..._base.dtypes import FLOATS, DType, computed_in
from ..record.dims import Dim
from ..record.operations import Node, Operation, needed_for
from ..record.program import MLIR_TYPES
from ..record.tracer import Scope, Tracer
from . import elementwise
from .value import Traced, as_array

_RESHAPES = ("gnn.reshape", "gnn.broadcast", "gnn.stop_gradient")
_ALLOWED = (
    "it may look arrays up, use elementwise functions, and take the sum, maximum or minimum of a "
    "whole vector"
)


def read(table: Traced, ids: Traced, axis: int) -> Traced:
    """`table[ids]` inside such a function, where it is a load rather than a gather."""
    tracer, rows = Tracer.current(), table.dims[axis]
    rows.root.is_batch = True
    if bound := tracer.scopes[-1].bounds.get(ids.node):
        tracer.require_at_most(bound, rows, "the lookup")
    dims = [*table.dims[:axis], *ids.dims, *table.dims[axis + 1 :]]
    operands = [table.node, elementwise.convert(ids, "int64").node]
    node = tracer.operation(f"gnn.read {axis}", operands, dims, table.node.dtype)
    return Traced(node, table.weak, table.whole)


def _is_unit(dim: Dim) -> bool:
    return dim.can_stretch and not dim.root.is_batch


def _numbers_in(op: Operation) -> list[int]:
    return [int(word) for word in re.findall(r"(?<![{t\d])\d+", op.template)]


@dataclass
class _View:
    """Part of an array from outside. `axes` has, for each of its own, the array's, if any."""

    table: Node
    indices: dict[int, Node | int]
    axes: list[int | None]


class _Writer:
    def __init__(
        self, scope: Scope, pair: Mapping[Node, str], inputs: list[Node], role: str
    ) -> None:
        self._scope, self._inputs, self._role = scope, inputs, role
        self._producers = {result: op for op in scope.operations for result in op.results}
        self._names: dict[tuple[Node, int | None], str] = {(n, None): s for n, s in pair.items()}
        self._varying = set(pair)
        for op in scope.operations:
            if not self._varying.isdisjoint(op.operands):
                self._varying.update(op.results)
        self._length: int | None = None
        self.lines: list[str] = []

    def _refuse(self, problem: str) -> NoReturn:
        raise ValueError(f"{self._role} {problem}; {_ALLOWED}")

    def _emit(self, text: str) -> str:
        name = f"%p{len(self.lines)}"
        self.lines.append(f"    {name} = {text}")
        return name

    def _line_of(self, node: Node) -> Dim | None:
        long = [dim for dim in node.dims if not _is_unit(dim)]
        if len(long) > 1:
            self._refuse("computes a matrix for one row")
        for dim in node.dims:
            dim.width(self._role)
        return long[0] if long else None

    def element(self, node: Node, position: int | None = None) -> str:
        """The name of the element at `position` of `node`, or else of its whole line."""
        key = node, position if self._line_of(node) else None
        if key not in self._names:
            view = self._view(node)
            self._names[key] = self._read(view, key[1]) if view else self._compute(*key)
        return self._names[key]

    def _compute(self, node: Node, position: int | None) -> str:
        op = self._producers[node]
        if op.kind == "gnn.map":
            return self._inline(op, [self.element(each, position) for each in op.operands])
        if op.kind == "gnn.slice" and _is_unit(node.dims[_numbers_in(op)[0]]):
            is_along = not _is_unit(op.operands[0].dims[_numbers_in(op)[0]])
            return self.element(op.operands[0], _numbers_in(op)[1] if is_along else position)
        if op.kind == "gnn.extern":
            return self._call(op)
        if op.kind in _RESHAPES:
            return self.element(op.operands[0], position)
        if op.kind != "gnn.collapse":
            self._refuse(f"uses {op.kind.removeprefix('gnn.')}")
        line = self._line_of(op.operands[0])
        if line is None or self._line_of(node):
            return self.element(op.operands[0], position)
        kind = MLIR_TYPES[computed_in(node.dtype)]
        if line.root.hint == 0:  # as `gnn.collapse` has it, for every reducer
            return self._emit(f"arith.constant {0.0 if node.dtype in FLOATS else 0} : {kind}")
        self._length = self._length or line.root.hint
        if line.root.hint != self._length:
            raise ValueError(
                f"{self._role} reduces vectors of {self._length} and of {line.root.hint} elements, "
                "but all must have one length; pad the shorter, or read its elements one by one"
            )
        terms, reducer = self.element(op.operands[0]), op.template.split()[1]
        return self._emit(f"gnn.along {reducer} {line.root.hint}, {terms} : {kind}")

    def _call(self, op: Operation) -> str:
        """Of a CUDA function that takes the query, the row and whole arrays."""
        slots = [self._slot_of(table) for table in op.operands[2:]]
        operands = [*map(self.element, op.operands[:2]), *(f"%t{slot}" for slot in slots)]
        types = ", ".join(["i64", "i64", *(f"{{t{slot}}}" for slot in slots)])
        return self._emit(f"{op.template.format(all=', '.join(operands))} : ({types}) -> i1")

    def _inline(self, op: Operation, operands: list[str]) -> str:
        prefix = f"%p{len(self.lines)}_"

        def rename(match: re.Match[str]) -> str:
            return operands[int(match[2])] if match[1] == "a" else prefix + match[2]

        *lines, last = (re.sub(r"%([av])(\d+)", rename, s) for s in op.region.splitlines()[2:-1])
        self.lines += lines
        return last.split()[1]

    def _view(self, node: Node) -> _View | None:
        """None if `node` is to be computed in the body."""
        op = self._producers.get(node)
        if op is not None and (view := self._through(op)):
            return view
        if node in self._varying or (op and op.kind == "gnn.map" and not node.dims):
            return None
        return _View(node, {}, list(range(len(node.dims))))

    def _through(self, op: Operation) -> _View | None:
        is_view = op.kind in ("gnn.read", "gnn.slice", *_RESHAPES)
        view = self._view(op.operands[0]) if is_view else None
        before, after = op.operands[0].dims if is_view else (), op.results[0].dims
        if op.kind == "gnn.read":
            (axis,), ids = _numbers_in(op), op.operands[1]
            if view is None or (whole := view.axes[axis]) is None:
                self._refuse("indexes something that it has computed")
            view.indices[whole] = ids
            view.axes[axis : axis + 1] = [None] * len(ids.dims)
        elif view and op.kind == "gnn.slice":
            axis, start = _numbers_in(op)
            if not _is_unit(after[axis]) or (whole := view.axes[axis]) is None:
                return None
            view.indices[whole], view.axes[axis] = start, None
        elif view:
            axes = {dim: axis for dim, axis in zip(before, view.axes, strict=True)}
            if len(axes) < len(before) or not all(map(_is_unit, {*before} ^ {*after})):
                return None
            view.axes = [axes.get(dim) for dim in after]
        return view

    def _read(self, view: _View, position: int | None) -> str:
        table, indices = view.table, []
        for axis, dim in enumerate(table.dims):
            index = view.indices.get(axis, 0 if _is_unit(dim) else position)
            if isinstance(index, Node):
                indices.append(self.element(index, position))
            elif index is not None:
                indices.append(self._emit(f"arith.constant {index} : i64"))
            elif axis < len(table.dims) - 1:
                self._refuse("reads a column of an array, rather than a row")
        slot, kind = self._slot_of(table), MLIR_TYPES[computed_in(table.dtype)]
        return self._emit(f"gnn.read %t{slot}[{', '.join(indices)}] : {{t{slot}}} -> {kind}")

    def _slot_of(self, table: Node) -> int:
        if table not in self._inputs:
            self._hoist(table)
            self._inputs.append(table)
        return self._inputs.index(table)

    def _hoist(self, node: Node) -> None:
        """Has what depends on neither the query nor the row computed before the search."""
        for op in needed_for([node], self._scope.operations):
            if op.kind == "gnn.read":
                self._refuse("computes an array from a lookup by neither the query nor the row")
            if op.results[0].scope is self._scope:
                Tracer.current().adopt(op)


def write_body(
    function: Callable[[Traced, Traced], object],
    role: str,
    dtype: DType,
    queries: Dim,
    rows: Dim,
    inputs: list[Node],
) -> str:
    """The lines of a body whose arguments are %query, %row and %t0, %t1, ... for the `inputs`, to
    which it adds. `{t0}` stands for the type of the first."""
    tracer, scope = Tracer.current(), Scope(rows, is_pair=True)
    with tracer.inside(scope):
        query, row = tracer.local((), "int64"), tracer.local((), "int64")
        scope.bounds |= {query: queries, row: rows}
        result = as_array(function(Traced(query), Traced(row)))
        if not all(map(_is_unit, result.dims)):
            raise ValueError(f"{role} must return one value, but returned shape {result.shape}")
        if (result.node.dtype == "bool") != (dtype == "bool"):
            wanted = "a bool" if dtype == "bool" else "a number"
            raise TypeError(f"{role} must return {wanted}, not {result.node.dtype}")
        result = elementwise.convert(result, dtype)
    if scope.checks or scope.step_number:
        raise ValueError(f"{role} checks its data or draws random numbers; {_ALLOWED}")
    writer = _Writer(scope, {query: "%query", row: "%row"}, inputs, role)
    yielded = writer.element(result.node)
    return "\n".join([*writer.lines, f"    gnn.yield {yielded} : {MLIR_TYPES[dtype]}"])
