"""Rows with a metric, and the one compiled function that searches them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._arrays.exchange import has_dlpack
from .._arrays.library import Array
from .._base import pytrees
from .._jit.function import jit
from .._ops import functions as fn
from .._trace.arrays import search as traced
from .._trace.arrays.search import Pair, Plan
from .._trace.arrays.value import Traced, as_array
from .arrays import VECTOR_TYPES, HostArray, like
from .closures import with_traced_arrays
from .metrics import Metric, check_type_for, measure
from .narrow import Narrow
from .signs import Signs


class Compressed(NamedTuple):
    """Part `j` of a row is `coarse[i][label, j] + fine[codes[j], i]`, for each `i` in the part."""

    labels: Array
    codes: Array
    coarse: tuple[Array, ...]
    fine: Array

    @property
    def by_row(self) -> tuple[str, ...]:
        return ("labels", "codes")


class Space(NamedTuple):
    """It has either `rows` or `compressed`. No walk meets the rows that are `hidden`, which are
    equal to one that it can meet."""

    metric: Metric
    rows: Array = None
    narrow: Narrow | Signs | None = None
    compressed: Compressed | None = None
    hidden: Array = None

    @property
    def by_row(self) -> tuple[str, ...]:
        return ("rows", "hidden")

    @property
    def leading(self) -> Array:
        """An array with a row for each row."""
        return self.compressed.codes if self.compressed else self.rows

    @property
    def count(self) -> int:  # type: ignore[override]
        return int(self.leading.shape[0])

    @property
    def traversal(self) -> str:
        return "vpq" if self.compressed else self.narrow.traversal if self.narrow else "exact"

    @property
    def dim(self) -> int:
        return int(self.leading.shape[1]) * (len(self.compressed.coarse) if self.compressed else 1)


def by_rows(change: Callable[..., Array], *spaces: Space) -> Space:
    """The first space, with `change(array, *those of the others)` for each array that has a row for
    each row. Each part names those in its `by_row`."""

    def changed(first: Any, *others: Any) -> Any:
        names = [name for name in first.by_row if getattr(first, name) is not None]
        parts = (first, *others)
        return first._replace(**{n: change(*(getattr(each, n) for each in parts)) for n in names})

    space: Space = changed(*spaces)
    return space._replace(
        narrow=space.narrow and changed(*(each.narrow for each in spaces)),
        compressed=space.compressed and changed(*(each.compressed for each in spaces)),
    )


def selected(space: Space, positions: HostArray) -> Space:
    at = like(positions, "int64", space.leading)
    return by_rows(lambda array: array[at], space)


class Labels(NamedTuple):
    """The user's ids, in rising order, and which rows have not been removed; None for the rows'
    own numbers, and for all. `span` has no elements, and a row for each id up to the highest."""

    ids: Array = None
    live: Array = None
    span: Array = None


class Condition(NamedTuple):
    """A filter: `allows(query, id, *arrays)`."""

    allows: Callable[..., Any]
    arrays: tuple[Any, ...] = ()


def _distance_to_compressed(rows: Compressed, queries: Traced) -> Pair:
    length = len(rows.coarse)
    parts = [queries[:, at::length] for at in range(length)]

    def distance(query: Traced, row: Traced) -> Any:
        label, codes = rows.labels[row], rows.codes[row].astype("int32")
        errors = [
            part[query].astype("float32") - coarse[label] - rows.fine[codes, at]
            for at, (part, coarse) in enumerate(zip(parts, rows.coarse, strict=True))
        ]
        return sum(map(fn.square, errors[1:]), fn.square(errors[0])).sum()

    return distance


def _distance_in(space: Space, queries: Traced) -> Pair:
    if space.compressed:
        return _distance_to_compressed(space.compressed, queries)
    queries.dims[1].join(space.rows.dims[1], "the search")
    return lambda query, row: measure(space.metric, queries[query], space.rows[row])


def _without_nan(estimate: Pair) -> Pair:
    """An estimate may be NaN where the distance is not, and must not rule the row out."""

    def guide(query: Traced, row: Traced) -> Any:
        key = estimate(query, row)
        return fn.where(key != key, math.inf, key)

    return guide


def _hiding(hidden: Traced, measured: Pair) -> Pair:
    return lambda query, row: fn.where(hidden[row], math.nan, measured(query, row))


def _allowed_by(labels: Labels, condition: Condition | None) -> Pair | None:
    def allows(query: Traced, row: Traced) -> Any:
        if condition is None:
            return labels.live[row]
        name = row if labels.ids is None else traced.bounded(labels.ids[row], labels.span.dims[0])
        passes = as_array(with_traced_arrays(condition.allows)(query, name, *condition.arrays))
        is_decided = labels.live is None or passes.node.dtype != "bool"
        return passes if is_decided else passes & labels.live[row]

    return allows if condition or labels.live is not None else None


def _check_queries(queries: Traced, space: Space) -> None:
    if queries.node.dtype not in (*VECTOR_TYPES, "float64"):
        raise TypeError(f"queries has dtype {queries.node.dtype}; use floats, int8 or uint8")
    check_type_for(space.metric, queries.node.dtype, "queries")
    if queries.ndim != 2 or queries.dims[1].width("a search") != space.dim:
        raise ValueError(f"queries must have shape [queries, {space.dim}], but has {queries.shape}")


def _traced(tree: Any) -> Any:
    """Inside another jit function, an index's arrays come as they are."""
    return pytrees.map_leaves(lambda x: as_array(x) if has_dlpack(x) else x, tree)


@jit(static_argnames="plan")
def nearest(
    plan: Plan,
    space: Space,
    queries: Any,
    walk: tuple[Array, Array] | None = None,
    labels: Labels = Labels(),  # noqa: B008
    condition: Condition | None = None,
    ranges: Array = None,
    as_reported: bool = False,
) -> tuple[Traced, Traced]:
    """`walk` is a graph and its entries. Distances rise, unless they are `as_reported`."""
    queries = as_array(queries)
    space, walk, labels, condition, ranges = _traced((space, walk, labels, condition, ranges))
    _check_queries(queries, space)
    space.leading.dims[1].width("a search")
    rows, narrow = space.leading.dims[0], space.narrow
    by_rows(lambda array: array.dims[0].join(rows, "the search"), space)
    for array in (labels.ids, labels.live):
        if array is not None:
            array.dims[0].join(rows, "the search")

    distance = _distance_in(space, queries)
    guide = _without_nan(narrow.guide(space.metric, queries)) if narrow and walk else None
    if guide and plan.rerank == 0:
        distance, guide = guide, None
    if walk and space.hidden is not None:
        distance, guide = _hiding(space.hidden, distance), guide and _hiding(space.hidden, guide)
    distances, found = traced.search(
        plan,
        queries.dims[0],
        rows,
        distance,
        guide=guide,
        allows=_allowed_by(labels, condition),
        neighbours=walk[0] if walk else None,
        entries=walk[1] if walk else None,
        ranges=ranges,
        ids=labels.ids,
    )
    return (0 - distances if as_reported and space.metric == "inner_product" else distances), found
