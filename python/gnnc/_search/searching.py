"""Checks the arguments of a search, and runs it."""

from typing import Any

from .._arrays.exchange import export_like, import_array, is_jax, is_torch, required_array
from .._arrays.library import Array
from .._base.current_trace import state as _tracing
from .._runtime.backend import backend_of
from .._trace.arrays.search import Plan
from .._trace.arrays.value import Traced, as_array
from .arrays import as_real_array, as_signed, as_vectors, dtype_of, moved, with_dlpack
from .filter import Filter
from .index import Contents, Index
from .metrics import Metric, check_type_for
from .params import MOST_LISTED, SearchParams, checked_int, plan_for
from .space import Condition, Labels, Space, nearest


def _in_mask(query: Traced, row: Traced, mask: Traced) -> Traced:
    return mask[row] if mask.ndim == 1 else mask[query, row]


def _check_covers_ids(what: str, bits: int, contents: Contents) -> None:
    span = contents.labels.span
    if bits < (contents.space.count if span is None else len(span)):
        highest = contents.host_ids()[-1]
        raise ValueError(f"{what} has bits for {bits} ids, but the index has ids up to {highest}")


def _condition_of(filter: Any, queries: Any, contents: Contents) -> Condition | None:
    if isinstance(filter, Filter):
        condition = filter._condition
        if condition and filter._ids_in_a_row and not isinstance(condition.arrays[0], Traced):
            bits = len(condition.arrays[0]) * filter._ids_in_a_row
            _check_covers_ids("the bitset", bits, contents)
        return condition
    if filter is None or callable(filter):
        return None if filter is None else Condition(filter)
    filter = with_dlpack(filter, "filter")
    mask = filter if isinstance(filter, Traced) else import_array(filter, "filter")
    if mask is None or dtype_of(mask) != "bool" or mask.ndim not in (1, 2):
        given = type(filter).__name__ if mask is None else f"{dtype_of(mask)}{list(mask.shape)}"
        raise TypeError(
            "filter must be a bool array [ids] or [queries, ids], a function of a query and an "
            f"id, or one of gnnc.filters, not {given}"
        )
    if _tracing.tracer is None:
        _check_covers_ids("the mask", int(mask.shape[-1]), contents)
        if mask.ndim == 2 and len(mask) < len(queries):
            raise ValueError(f"the mask has {len(mask)} rows, but there are {len(queries)} queries")
    return Condition(_in_mask, (mask,))


def _checked_output(given: Any, name: str, shape: tuple[int, int], *dtypes: str) -> Any:
    if given is None:
        return None
    array = None if _tracing.tracer else import_array(with_dlpack(given, name), name)
    if array is None:
        raise TypeError(f"{name} must be an array to write into, and None inside jit")
    if tuple(array.shape) != shape or dtype_of(array) not in dtypes:
        wanted = " or ".join(f"{dtype}{list(shape)}" for dtype in dtypes)
        raise ValueError(f"{name} must be {wanted}, but is {dtype_of(array)}{list(array.shape)}")
    return array


def _checked_neighbors(given: Any, shape: tuple[int, int], index: Index) -> Any:
    """In uint32, all ones stands for -1."""
    array = _checked_output(given, "neighbors", shape, "int64", "uint32")
    if array is None:
        return None
    if dtype_of(array) == "uint32" and (highest := index._state[1].next_id - 1) >= 2**32 - 1:
        raise ValueError(f"neighbors is uint32, but the index has had the id {highest}; use int64")
    return as_signed(array)


def _found(
    plan: Plan, contents: Contents, queries: Any, condition: Condition | None
) -> tuple[Any, Any]:
    space, graph, entries, labels = contents
    if plan.lists and space.hidden is not None:
        # One walk finds the nearest places. From those, a second can afford to meet equal rows.
        size = plan.lists[0]
        size = size if condition or labels.live is not None else min(2 * (plan.rerank or 0), size)
        first = plan._replace(k=size, lists=plan.lists[:1], rerank=0, quorum=0, id_dtype="int32")
        _, entries = nearest(first, space, queries, (graph, entries))
        space = space._replace(hidden=None)
        plan = plan._replace(lists=(size, *plan.lists[1:]), rounds=None)
    walk = (graph, entries) if plan.lists else None
    results: tuple[Any, Any] = nearest(plan, space, queries, walk, labels, condition, None, True)
    return results


def _like_queries(results: tuple[Any, Any], queries: Any, array: Array) -> tuple[Any, Any]:
    distances, found = (export_like(queries, moved(each, backend_of(array))) for each in results)
    return distances, found


def search(
    params: SearchParams | None,
    index: Index,
    queries: Any,
    k: int,
    outputs: tuple[Any, Any],
    filter: Any,
) -> tuple[Any, Any]:
    """Exact without `params`."""
    k, contents = checked_int(k, "k", 1, MOST_LISTED), index._filled()
    queries = with_dlpack(queries, "queries")
    if _tracing.tracer is None:
        array = required_array(queries, "queries")
        contents = index._contents_on(backend_of(array))
    targets = None
    if outputs[0] is not None or outputs[1] is not None:
        shape = (len(queries), k)
        targets = (
            _checked_output(outputs[0], "distances", shape, "float32"),
            _checked_neighbors(outputs[1], shape, index),
        )

    condition = _condition_of(filter, queries, contents)
    is_filtered = condition is not None or contents.labels.live is not None
    plan = plan_for(params, k, contents.space.traversal, is_filtered) if params else Plan(k)
    # JAX lends its queries, since a call through XLA would need a copy of the index.
    lent = array if _tracing.tracer is None and is_jax(queries) else queries
    results = _found(plan, contents, lent, condition)
    if _tracing.tracer is None and (
        is_jax(queries) or (is_torch(results[0]) and not is_torch(queries))
    ):
        # A filter's tensors have no say in the kind of the results.
        results = _like_queries(results, queries, array)
    if targets is None:
        return results[0], results[1]
    for target, result in zip(targets, results, strict=True):
        if target is not None:
            target[...] = moved(import_array(result, "the result"), backend_of(target))
    distances, neighbors = (r if o is None else o for o, r in zip(outputs, results, strict=True))
    return distances, neighbors


def _checked_candidates(candidates: Any, rows: Any, queries: Any) -> Any:
    is_traced = _tracing.tracer is not None
    table = as_array(candidates) if is_traced else as_real_array(candidates, "candidates")
    if dtype_of(table) not in ("int32", "int64"):
        raise TypeError(f"candidates has dtype {dtype_of(table)}; use int32 or int64")
    if table.ndim != 2 or not (is_traced or len(table) == len(queries)):
        raise ValueError(f"candidates needs a row for each query, but has {tuple(table.shape)}")
    if is_traced:
        return table
    for wrong in (int(table.min()), int(table.max())) if min(table.shape) else ():
        if not -1 <= wrong < len(rows):
            raise ValueError(f"candidates has {wrong}, but dataset has {len(rows)} rows")
    return moved(table, backend_of(rows))


def among_rows(
    dataset: Any, metric: Metric, queries: Any, k: int | None, candidates: Any, filter: Any
) -> tuple[Any, Any]:
    """An exact search of all rows, or of each query's `candidates`. It runs where the rows are."""
    if is_traced := _tracing.tracer is not None:
        rows, lent = as_array(dataset), queries
    else:
        rows, array = as_vectors(dataset, "dataset"), as_real_array(queries, "queries")
        lent = moved(array, backend_of(rows))
    check_type_for(metric, dtype_of(rows), "dataset")
    contents = Contents(Space(metric, rows), None, None, Labels())
    if candidates is None:
        plan = Plan(checked_int(k, "k", 1, MOST_LISTED))
    else:
        table = _checked_candidates(candidates, rows, lent)
        k = checked_int(int(table.shape[1]) if k is None else k, "k", 1, MOST_LISTED)
        # A walk of no rounds never reads its graph.
        graph = (
            rows[:, :1].astype("int32")
            if is_traced
            else backend_of(rows).empty((len(rows), 1), "int32")
        )
        plan, contents = Plan(k, (k,), rounds=0), contents._replace(graph=graph, entries=table)
    results = _found(plan, contents, lent, _condition_of(filter, lent, contents))
    return results if is_traced else _like_queries(results, queries, array)
