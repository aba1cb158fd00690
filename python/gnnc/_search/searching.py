"""Checks the arguments of a search, and runs it."""

from typing import Any

from .._arrays.exchange import export_like, import_array, is_jax, is_torch, required_array
from .._base.current_trace import state as _tracing
from .._runtime.backend import backend_of
from .._trace.arrays.value import Traced
from .arrays import dtype_of, moved
from .filter import Filter
from .index import Contents, Index
from .params import MOST_LISTED, SearchParams, checked_int, plan_for
from .space import Condition, nearest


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


def _checked_output(given: Any, name: str, shape: tuple[int, int], dtype: str) -> Any:
    if given is None:
        return None
    array = None if _tracing.tracer else import_array(given, name)
    if array is None:
        raise TypeError(f"{name} must be an array to write into, and None inside jit")
    if tuple(array.shape) != shape or dtype_of(array) != dtype:
        raise ValueError(
            f"{name} must be {dtype}{list(shape)}, but is {dtype_of(array)}{list(array.shape)}"
        )
    return array


def search(
    params: SearchParams, index: Index, queries: Any, k: int, outputs: tuple[Any, Any], filter: Any
) -> tuple[Any, Any]:
    k, contents = checked_int(k, "k", 1, MOST_LISTED), index._contents
    if _tracing.tracer is None:
        array = required_array(queries, "queries")
        contents = index._contents_on(backend_of(array))
    targets = None
    if outputs[0] is not None or outputs[1] is not None:
        shape = (len(queries), k)
        targets = (
            _checked_output(outputs[0], "distances", shape, "float32"),
            _checked_output(outputs[1], "neighbors", shape, "int64"),
        )

    space, graph, entries, labels = contents
    condition = _condition_of(filter, queries, contents)
    is_filtered = condition is not None or labels.live is not None
    plan = plan_for(params, k, space.traversal, is_filtered)
    # JAX lends its queries, since a call through XLA would need a copy of the index.
    lent = array if _tracing.tracer is None and is_jax(queries) else queries
    results = nearest(plan, space, lent, (graph, entries), labels, condition, None, True)
    if _tracing.tracer is None and (
        is_jax(queries) or (is_torch(results[0]) and not is_torch(queries))
    ):
        # A filter's tensors have no say in the kind of the results.
        results = [export_like(queries, moved(each, backend_of(array))) for each in results]
    if targets is None:
        return results[0], results[1]
    for target, result in zip(targets, results, strict=True):
        if target is not None:
            target[...] = moved(import_array(result, "the result"), backend_of(target))
    distances, neighbors = (r if o is None else o for o, r in zip(outputs, results, strict=True))
    return distances, neighbors
