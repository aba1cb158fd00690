"""Carries edge data along the steps by which a graph was derived."""

from __future__ import annotations

import functools
from typing import Any

from ..._arrays.sizes import is_known, smaller
from ..._base.dtypes import FLOATS
from ..._graph.csc import CscGraph
from ..._runtime.entry import Origin
from ..arrays import elementwise, lookup
from ..arrays.value import Operand, Traced, TracedSize, as_array, as_operand
from ..record.dims import Dim, hint_of
from ..record.tracer import Derived
from .argument import GraphArgument


def edge_data(graph: GraphArgument, e: Any, fill: Any) -> Traced:
    data = as_array(e)
    if data.ndim == 0:
        raise ValueError(f"{graph._name}.edge_data needs an array with an axis of edges")
    first, lineage = _first_step(graph, data), graph._example._lineage
    if first < len(lineage):
        data.dims[0].join(_edges_before(graph, first), f"{graph._name}.edge_data")
    for step in range(first, len(lineage)):
        if lineage[step][1] is None:
            data = _with_loops(graph, step, data, fill)
        else:
            recipe = Derived(graph._position, Origin.KEPT_EDGES, _age(graph._example, step))
            name, after = f"{graph._name}.kept({step})", _edges_before(graph, step + 1)
            kept = lookup.declare(name, data.dims[0], after, graph.node.dtype, recipe)
            data = lookup.gather(kept, data, 0)
    result: Traced = graph._edge(data, 0)
    return result


def _age(graph: CscGraph, step: int) -> int:
    """How many steps of the lineage came after this one."""
    return len(graph._lineage) - 1 - step


def _edges_before(graph: GraphArgument, step: int) -> Dim:
    axis = graph._edge_axes[step]
    if axis is None:
        count = hint_of(graph._example._lineage[step][0])
        axis = Dim(count, f"the number of edges of a graph that {graph._name} came from")
        axis.roles.add((graph._family, "edges"))
    return axis


def _first_step(graph: GraphArgument, data: Traced) -> int:
    """Which graph of the lineage `data` belongs to: by its use if that tells, or else the earliest
    with as many edges as it has rows."""
    rows, lineage = data.dims[0], graph._example._lineage
    for step, axis in enumerate(graph._edge_axes):
        if not lineage or (axis and axis.root is rows.root):
            return step
    found = _earliest_with(graph._example, rows.root.hint)
    if found is None:
        counts = " or ".join(str(count) for count, _ in lineage)
        raise ValueError(
            f"{graph._name}.edge_data needs one row for each edge of a graph that it came from "
            f"({counts}), but has shape {data.shape}"
        )
    holds = functools.partial(comes_from, _age(graph._example, found))
    graph._active().conditions.append((graph._position, rows, holds))
    return found


def comes_from(age: int, graph: CscGraph, rows: Any) -> bool:
    step = _earliest_with(graph, hint_of(rows))
    return step is not None and _age(graph, step) == age


def _earliest_with(graph: CscGraph, edges: int | None) -> int | None:
    counts = [hint_of(count) for count, _ in graph._lineage]
    return counts.index(edges) if edges in counts else None


def _as_fill(given: Any, data: Traced) -> Operand:
    """In a form that does not turn integer or bool data into another kind."""
    fill = as_operand(given)
    if data.node.dtype in FLOATS:
        return fill
    if isinstance(fill, Traced):
        is_whole = fill.whole or fill.node.dtype not in FLOATS
    else:
        is_whole = float(fill).is_integer()
    if not is_whole:
        raise TypeError(f"the edge data is {data.node.dtype}, so fill must be an integer")
    if data.node.dtype == "bool":
        return fill != 0
    return fill if isinstance(fill, Traced) else int(fill)


def _has_row_for_each_loop(graph: GraphArgument, rows: Dim) -> bool:
    """As in `broadcast`, one row beside a graph's only node is first taken to count nodes."""
    may_count = graph.node.dims[1].root.hint == 1 and not rows.root.is_width
    return not rows.can_stretch or (may_count and not graph._active().ones_stretch)


def _with_loops(graph: GraphArgument, step: int, data: Traced, fill: Any) -> Traced:
    tracer, after = graph._active(), _edges_before(graph, step + 1)
    fill = _as_fill(fill, data)
    if isinstance(fill, Traced):
        if fill.ndim > data.ndim:
            raise ValueError(
                f"fill has shape {fill.shape}, which has more axes than the edge data, {data.shape}"
            )
        if fill.ndim == data.ndim and _has_row_for_each_loop(graph, fill.dims[0]):
            fill = lookup.gather(_loop_rows(graph, step, fill.dims[0], after), fill, 0)
        elif fill.ndim == data.ndim:
            fill.dims[0].width("a fill of one row")
    if not any(after.root is dim.root for node, _ in tracer.arguments for dim in node.dims):
        # Only an argument can tell the program a size.
        _loop_rows(graph, step, graph.node.dims[1], after)
    return lengthened(data, after, fill)


def lengthened(data: Traced, after: Dim, fill: Any) -> Traced:
    """`data`, followed by `fill` up to `after` rows."""
    tracer, before, fill = data.tracer, data.dims[0], _as_fill(fill, data)
    template = "gnn.resize {0} axis 0 : {t0} -> {r}"
    longer = tracer.operation(template, [data.node], [after, *data.dims[1:]], data.node.dtype)
    ids = Traced(tracer.operation("gnn.iota : {r}", [], [after], "int64"))
    is_old = ids < TracedSize(before).at_run_time()
    return elementwise.where(
        is_old[(..., *[None] * (data.ndim - 1))], Traced(longer, data.weak), fill
    )


def has_loop_rows(graph: CscGraph, count: Any) -> bool:
    src, dst, _ = graph._counts()
    return not (is_known(count != dst) and is_known(count != smaller(src, dst)))


def _loop_rows(graph: GraphArgument, step: int, rows: Dim, edges: Dim) -> Any:
    """The lookup that gives each new loop its row of an array, and each older edge any row."""
    src, dst, _ = graph._example._counts()
    if rows.root.hint not in (hint_of(dst), hint_of(smaller(src, dst))):
        raise ValueError(
            f"fill needs one row for each of the {smaller(src, dst)} new loops, or one for all, "
            f"but {rows.describe()}"
        )
    graph._active().conditions.append((graph._position, rows, has_loop_rows))
    # A bipartite graph may have fewer loops than destinations, and takes a row for either.
    origin = Origin.LOOP_DESTINATIONS if rows.root.hint == hint_of(dst) else Origin.LOOP_ROWS
    recipe = Derived(graph._position, origin, _age(graph._example, step))
    return lookup.declare(f"{graph._name}.loops({step})", rows, edges, graph.node.dtype, recipe)
