"""Nearest-neighbour search. A peer takes its fastest setting that reaches a recall of 0.97, and
gnnc its fastest whose recall is no lower than that."""

import functools
import itertools
import statistics
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import gnnc
import torch
import workloads
from floors import Work
from gnnc import cagra, filters
from timing import Call, median_ms, once_ms
from torch import Tensor

from .base import Case, Cases

K, DEGREE, LEAST_RECALL = 10, 32, 0.97
_ROWS = {"cuda": 1_000_000, "cpu": 100_000}
_LISTS = (16, 24, 32, 40, 48, 56, 64, 72, 80, 96, 128, 192, 256)
_ELEMENT_BYTES = {"exact": 4, "float16": 2, "int8": 1, "bits": 1 / 8}

Search = Callable[..., Any]  # from queries and a setting's keywords to ids


class Problem(NamedTuple):
    rows: Tensor
    queries: Tensor
    truth: Tensor
    device: str


class Point(NamedTuple):
    ms: float
    recall: float
    setting: dict[str, Any]


@functools.lru_cache(maxsize=1)
def _problem(dim: int, device: str) -> Problem:
    rows, queries = workloads.vectors(_ROWS[device], dim, device=device)
    halves = rows.square().sum(1) / 2
    truth = [torch.addmm(-halves, part, rows.T).topk(K).indices for part in queries.split(500)]
    return Problem(rows, queries, torch.cat(truth), device)


def _recall(found: Any, problem: Problem) -> float:
    ids = torch.as_tensor(found, device=problem.device).long()
    return (ids[:, :, None] == problem.truth[:, None]).any(2).float().mean().item()


def _frontier(
    search: Search, settings: Iterable[dict[str, Any]], problem: Problem, batch: int | None
) -> list[Point]:
    """The recall is that of all the queries, and the time that of the first `batch`."""
    points, timed = [], problem.queries[:batch]
    for setting in settings:
        recall = _recall(search(problem.queries, **setting), problem)
        ms = median_ms(functools.partial(search, timed, **setting), problem.device, 20)
        points.append(Point(ms, recall, setting))
    return points


def _best(points: list[Point], least_recall: float) -> Point:
    good = [point for point in points if point.recall >= least_recall]
    if not good:
        raise RuntimeError(f"no setting reaches a recall of {least_recall:.4f}")
    return min(good, key=lambda point: point.ms)


def _fastest(
    search: Search, points: list[Point], least_recall: float, problem: Problem, batch: int | None
) -> Point:
    """Adds to `points`, by bisection, the shortest list that the best of them could do with."""
    setting = _best(points, least_recall).setting
    name = next(iter(setting))
    enough = setting[name]
    too_short = max((p.setting[name] for p in points if p.setting[name] < enough), default=K)
    while enough - too_short > 1:
        size = (enough + too_short) // 2
        points += _frontier(search, [setting | {name: size}], problem, batch)
        too_short, enough = (
            (too_short, size) if points[-1].recall >= least_recall else (size, enough)
        )
    return _best(points, least_recall)


def _build_ours(rows: Tensor, traversal: str = "auto") -> cagra.Index:
    degrees = {"graph_degree": DEGREE, "intermediate_graph_degree": 2 * DEGREE}
    return cagra.build(cagra.IndexParams(traversal=traversal, **degrees), rows, progress=False)


def _build_peer(rows: Tensor) -> Any:
    if rows.is_cuda:
        from flashlib.primitives.cagra import flash_cagra_build

        return flash_cagra_build(rows, graph_degree=DEGREE)
    import hnswlib

    index = hnswlib.Index("l2", rows.shape[1])
    index.init_index(len(rows), M=DEGREE // 2, ef_construction=200)
    index.set_num_threads(gnnc.get_num_threads())
    index.add_items(rows.numpy())
    return index


def _peer_name(device: str) -> str:
    return "flashlib" if device == "cuda" else "hnswlib"


@functools.lru_cache(maxsize=1)
def _peer(dim: int, device: str) -> tuple[Search, list[dict[str, Any]]]:
    index = _build_peer(_problem(dim, device).rows)
    if device == "cpu":

        def by_hnswlib(queries: Tensor, ef: int) -> Any:
            index.set_ef(ef)
            return index.knn_query(queries.numpy(), K)[0].view("int64")

        return by_hnswlib, [{"ef": size} for size in _LISTS]
    from flashlib.primitives.cagra import flash_cagra_search

    grid = itertools.product((32, 48, 56, 64, 80, 128), (1, 2, 4), ("routed", "random"))
    names = ("itopk_size", "search_width", "seed_mode")
    return (
        lambda queries, **setting: flash_cagra_search(index, queries, K, **setting)[1],
        [dict(zip(names, each, strict=True)) for each in grid],
    )


@functools.lru_cache(maxsize=1)
def _peer_frontier(dim: int, batch: int | None, device: str) -> list[Point]:
    (search, settings), problem = _peer(dim, device), _problem(dim, device)
    points = _frontier(search, settings, problem, batch)
    _fastest(search, points, LEAST_RECALL, problem, batch)
    return points


def _unchecked(function: Callable[..., Any], *args: Any, **options: Any) -> Call:
    """Two approximate searches do not agree; their recall is what is compared."""

    def call() -> dict[str, Any]:
        function(*args, **options)
        return {}

    return call


def _work(index: cagra.Index, queries: Tensor, size: int) -> Work:
    """Every row that ends in a walk's list was expanded, so all its neighbours were measured."""
    listed = cagra.search(cagra.SearchParams(itopk_size=size), index, queries[:100], size)[1]
    graph = torch.as_tensor(index.graph, device=queries.device)
    measured = statistics.mean(len(graph[ids].unique()) for ids in listed)
    row_bytes = queries.shape[1] * _ELEMENT_BYTES[index.traversal]
    read = len(queries) * (measured * row_bytes + size * graph[0].nbytes)
    return Work(memory=min(read, len(graph) * row_bytes + graph.nbytes), gathers=read)


def _search(dim: int, traversal: str, batch: int | None, device: str) -> Case:
    problem = _problem(dim, device)
    index, queries = _build_ours(problem.rows, traversal), problem.queries[:batch]
    params = functools.cache(cagra.SearchParams)

    def ours(queries: Tensor, **setting: int) -> Tensor:
        return cagra.search(params(**setting), index, queries, K)[1]

    widths = (1,) if device == "cpu" else (4, 8, 16) if batch else (1, 2)
    settings = [{"itopk_size": size, "search_width": w} for w in widths for size in _LISTS]
    frontiers, name = {"gnnc": _frontier(ours, settings, problem, batch)}, _peer_name(device)
    notes: dict[str, Any] = {"traversal": index.traversal, "queries": len(queries)}

    def peer() -> Call:
        search, _ = _peer(dim, device)
        return _unchecked(search, queries, **_best(frontiers[name], LEAST_RECALL).setting)

    try:
        frontiers[name] = _peer_frontier(dim, batch, device)
        notes["peer_recall"] = _best(frontiers[name], LEAST_RECALL).recall
    except ImportError:
        pass  # `peer` fails in the same way, and is listed as failed
    best = _fastest(ours, frontiers["gnnc"], notes.get("peer_recall", LEAST_RECALL), problem, batch)
    notes |= {"recall": best.recall, "setting": best.setting, "frontiers": frontiers}
    work = _work(index, queries, best.setting["itopk_size"])
    return Case(_unchecked(ours, queries, **best.setting), {name: peer}, work, notes)


def _build(dim: int, device: str) -> Case:
    rows = _problem(dim, device).rows
    peers = {_peer_name(device): lambda: _unchecked(_build_peer, rows)}
    return Case(_unchecked(_build_ours, rows), peers, Work(2 * rows.nbytes), {}, timer=once_ms)


_FILTER = """
__device__ bool differs(long query, long id, const int *labels, const int *unwanted) {
  return labels[id] != unwanted[query];
}
"""


def _filter(dim: int, device: str) -> Case:
    """A filter in CUDA C++ that passes three rows in four, against the same filter traced."""
    problem = _problem(dim, device)
    index, params = _build_ours(problem.rows), cagra.SearchParams(itopk_size=64)
    labels, unwanted = (
        torch.randint(4, (len(each),), dtype=torch.int32, device=device)
        for each in (problem.rows, problem.queries)
    )

    def search_with(allows: Any) -> Call:
        return lambda: cagra.search(params, index, problem.queries, K, filter=allows)[0]

    traced = search_with(lambda query, row: labels[row] != unwanted[query])
    linked = search_with(filters.from_cuda(_FILTER, labels, unwanted))
    return Case(linked, {"traced": lambda: traced}, _work(index, problem.queries, 64), {})


def cases(device: str) -> Cases:
    yield "search/128", functools.partial(_search, 128, "auto", None, device)
    yield "search-fp16/128", functools.partial(_search, 128, "float16", None, device)
    yield "search-one/128", functools.partial(_search, 128, "auto", 1, device)
    yield "search-build/128", functools.partial(_build, 128, device)
    if device == "cuda":
        yield "search-filter/128", functools.partial(_filter, 128, device)
        yield "search/768", functools.partial(_search, 768, "auto", None, device)
        yield "search-bits/768", functools.partial(_search, 768, "bits", None, device)
