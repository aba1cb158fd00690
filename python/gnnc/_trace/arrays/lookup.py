"""`table[ids]`, as a gather along a graph that is made from the indices at each call."""

from __future__ import annotations

from typing import Any

from ..._base.dtypes import DType
from ..._base.locations import in_traced_function
from ..record.dims import Dim, normalize_axis
from ..record.operations import Node
from ..record.tracer import Lookup, Tracer
from . import creation, elementwise, pairs, reductions, shaping
from .value import Traced

_MOST_SEARCHED = 1024


def declare(name: str, rows: Dim, count: Dim, dtype: DType, recipe: Any) -> Node:
    """A further argument: the graph of `count` indices into `rows`, which `recipe` makes."""
    tracer = Tracer.current()
    tracer.implied.append(recipe)
    graph = tracer.argument(name, [rows, Dim.fixed(1), count], dtype)
    graph.is_graph = graph.is_lookup = True
    return graph


def gather(graph: Node, table: Traced, axis: int) -> Traced:
    dims = [*table.dims[:axis], graph.dims[2], *table.dims[axis + 1 :]]
    template = f"gnn.gather src {{all}} axis {axis} : {{types}} -> {{r}}"
    node = Tracer.current().operation(template, [graph, table.node], dims, table.node.dtype)
    return Traced(node, table.weak, table.whole)


def take(table: Traced, ids: Traced, axis: Any) -> Traced:
    """As `numpy.take`. The indices are int32 or int64."""
    if table.ndim == 0:
        raise ValueError("cannot index an array without axes")
    axis = normalize_axis(axis, table.ndim)
    table.dims[axis].require_even("an index")
    if Tracer.current().is_in_pair:
        return pairs.read(table, ids, axis)
    if ids.node.changes_with_step:
        return _search(table, ids, axis)
    if ids.ndim == 0:
        return take(table, ids[None], axis)[_at(axis, 0)]
    rows = gather(graph_of(ids, table.dims[axis]), table, axis)
    if ids.ndim == 1:
        return rows
    return shaping.emit("gnn.regroup {0}", rows, shaping.replaced(rows.dims, axis, *ids.dims))


def _first_alike(ids: Traced) -> Node:
    """Each layer of a model may take its own `edge_index[0]`, and these are all one."""
    tracer, reading = Tracer.current(), ids.facts.get("reading")
    if reading is None or ids.node.changes_with_step or tracer.is_in_pair:
        return ids.node
    tracer.place_before_scans(ids.node)
    return tracer.indices.setdefault((reading, ids.node.dtype), ids.node)


def refuse_negative(ids: Traced, error: str) -> None:
    """For the calls in which a negative index does not count from the end."""
    tracer = Tracer.current()
    # Each check costs every call a launch. One inside a scan may never run.
    key = _first_alike(ids), *tracer.scopes
    if key not in tracer.not_negative:
        tracer.not_negative.add(key)
        reductions.require(ids >= 0, error)


def graph_of(ids: Traced, rows: Dim) -> Node:
    """It has an edge for each index, in row-major order."""
    if ids.node.changes_with_step or Tracer.current().is_in_pair:
        raise ValueError("these indices must be the same at each step; use index_add instead")
    tracer, count = Tracer.current(), ids.dims[0]
    # Another number of indices must not compile anew, wherever their longest axis ends up.
    max(ids.dims, key=lambda dim: (dim.is_dynamic, dim.root.hint or 0)).root.is_batch = True
    if ids.ndim > 1:
        count = Dim.late("the number of indices")
    node = _first_alike(ids)
    key = node, rows.root
    if key not in tracer.lookups:
        name = f"lookup{len(tracer.lookups)}"
        tracer.place_before_scans(node)
        recipe = Lookup(node, rows, in_traced_function())
        tracer.lookups[key] = declare(name, rows, count, ids.node.dtype, recipe)
    return tracer.lookups[key]


def _search(table: Traced, ids: Traced, axis: int) -> Traced:
    """A graph is made before the program runs. So each index that a step of a scan computes is
    compared with the number of every row instead."""
    rows = table.dims[axis]
    if rows.is_dynamic or rows.root.is_time or rows.observe() > _MOST_SEARCHED:
        raise ValueError(
            "indices that change with the step of a scan need an axis of fixed width, at most "
            f"{_MOST_SEARCHED}, but {rows.describe()}{' and may change' * rows.is_dynamic}; "
            "look the rows up before the scan, and pass them in xs"
        )
    size = rows.width("a lookup inside a scan")
    reductions.require(
        (ids >= -size) & (ids < size), f"an index is out of bounds for an axis of size {size}"
    )
    spread = shaping.expand_dims(table, list(range(axis, axis + ids.ndim)))
    # Under JAX's tracing nothing is checked, and an index is clamped, as JAX's own are.
    row = elementwise.clip(elementwise.where(ids < 0, ids + size, ids), 0, max(size - 1, 0))
    wanted = shaping.padded(row, after=table.ndim - axis)
    at = axis + ids.ndim
    return reductions.pick(spread, wanted == creation.positions(spread, at), at)


def _at(axis: int, index: int | None) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)
