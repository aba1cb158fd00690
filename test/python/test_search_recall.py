"""Recall against brute force on the kinds of data that people have, beside hnswlib's at the same
degree and list size."""

import numpy as np
import pytest
from gnnc import cagra
from search_support import build, on, reached, search_on

ROWS, QUERIES, DIM, DEGREE, LIST = 3000, 300, 48, 24, 32
SPACES = {"sqeuclidean": "l2", "inner_product": "ip", "cosine": "cosine"}


class Draw:
    """Each public method gives rows, queries, and perhaps a metric and which rows are allowed."""

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)

    def _normal(self, count, dim=DIM):
        return self._rng.normal(size=(count, dim))

    def _split(self, x, *others):
        return x[:ROWS], x[ROWS:], *others

    def _low_rank(self, rank):
        return self._normal(ROWS + QUERIES, rank) @ self._normal(rank) / rank**0.5

    def _clusters(self, size):
        centres = self._normal(ROWS // size)
        labels = self._rng.integers(len(centres), size=ROWS + QUERIES)
        return centres[labels] + 0.3 * self._normal(len(labels)), labels

    def _lengths(self, spread):
        return np.exp(spread * self._normal(ROWS, 1))

    def normal(self):
        return self._split(self._normal(ROWS + QUERIES))

    def zero_rows(self):
        rows, queries = self.normal()
        rows[::10] = 0
        return rows, queries

    def nearly_imputed_rows(self):
        rows, queries = self.normal()
        rows[::10] *= 1e-4
        return rows, queries

    def repeated_rows(self):
        rows, queries = self._split(self._low_rank(12))
        return rows[self._rng.zipf(1.2, ROWS) % ROWS], queries

    def offset_by_cosine(self):
        return self._split(self._low_rank(16) + 5, "cosine")

    def heavy_tails(self):
        return self._split(self._rng.standard_t(2, (ROWS + QUERIES, DIM)))

    def low_rank(self):
        return self._split(self._low_rank(3))

    def shifted_queries(self):
        rows, queries = self._split(self._low_rank(16))
        return rows, queries + 1 + self._normal(QUERIES)

    def clusters(self):
        return self._split(self._clusters(60)[0])

    def between_small_clusters(self):
        return self._clusters(30)[0][:ROWS], self._normal(QUERIES) + 1

    def between_large_clusters(self):
        return self._clusters(150)[0][:ROWS], self._normal(QUERIES) + 1

    def own_cluster_filtered_out(self):
        x, labels = self._clusters(60)
        return x[:ROWS], x[labels % 2 == 1][:QUERIES], "sqeuclidean", labels[:ROWS] % 2 == 0

    def products(self):
        return *self.normal(), "inner_product"

    def products_with_an_offset(self):
        rows, queries = self.normal()
        return (rows + 3) * self._lengths(0.3), queries, "inner_product"

    def products_of_varied_lengths(self):
        rows, queries = self.normal()
        return rows * self._lengths(0.5), queries, "inner_product"

    def products_of_clusters(self):
        rows, queries = self.between_large_clusters()
        return rows * self._lengths(0.3), queries, "inner_product"


KINDS = [name for name in vars(Draw) if not name.startswith("_")]


def drawn(kind, seed):
    rows, queries, *rest = getattr(Draw(seed), kind)()
    metric, allowed = rest + ["sqeuclidean", None][len(rest) :]
    return rows.astype("float32"), queries.astype("float32"), metric, allowed


def share_found(found, rows, queries, metric, allowed):
    """A row as near as the tenth nearest counts."""
    x, q = rows.astype("float64"), queries.astype("float64")
    x = x / np.linalg.norm(x, axis=1, keepdims=True) if metric == "cosine" else x
    true = (x * x).sum(1) / 2 * (metric == "sqeuclidean") - q @ x.T
    true = true if allowed is None else np.where(allowed, true, np.inf)
    limit, found = np.partition(true, 9)[:, 9:10], found.astype("int64")
    return np.mean(
        (np.take_along_axis(true, found, 1) <= limit + 1e-12 * abs(limit)) & (found >= 0)
    )


def found_by_hnswlib(rows, queries, metric, allowed):
    peer = pytest.importorskip("hnswlib").Index(SPACES[metric], DIM)
    peer.init_index(len(rows), M=DEGREE // 2, ef_construction=200)
    peer.add_items(rows, num_threads=1)
    peer.set_ef(LIST)
    return peer.knn_query(queries, 10, 1, None if allowed is None else allowed.__getitem__)[0]


def built(rows, metric, device, **params):
    degrees = {"graph_degree": DEGREE, "intermediate_graph_degree": 2 * DEGREE}
    return build(rows, device=device, metric=metric, **degrees, **params)


def recalls(index, device, *problem):
    _, queries, _, allowed = problem
    ours = search_on(device, index, queries, 10, allowed, itopk_size=LIST)[1]
    return share_found(ours, *problem), share_found(found_by_hnswlib(*problem), *problem)


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS)))
def test_recall_keeps_up_with_hnswlibs(device, kind, seed):
    rows, _, metric, _ = problem = drawn(kind, seed)
    index = built(rows, metric, device, build_algo=("nn_descent", "brute_force")[seed % 2])
    ours, theirs = recalls(index, device, *problem)
    assert ours >= theirs - 0.01
    assert reached(index) == ROWS


def churned(rows, metric, device, step):
    """Grown from a third of the rows, with rows that are removed again in between."""
    rng, start = np.random.default_rng(0), ROWS // 3
    index, extend = built(rows[:start], metric, device), cagra.ExtendParams()
    for at in range(start, ROWS, step):
        ids = np.arange(at, min(at + step, ROWS))
        cagra.extend(extend, index, on(device, rows[ids]), ids)
        again = rng.choice(at, 30, replace=False)
        cagra.compact(cagra.remove(index, again))
        cagra.extend(extend, index, on(device, rows[again]), again)
    return index


@pytest.mark.parametrize(
    "kind", ["nearly_imputed_rows", "between_large_clusters", "products_with_an_offset"]
)
def test_recall_keeps_up_under_churn(device, kind):
    rows, _, metric, _ = problem = drawn(kind, 0)
    ours, theirs = recalls(index := churned(rows, metric, device, 400), device, *problem)
    assert ours >= theirs - 0.01
    assert reached(index) == ROWS
