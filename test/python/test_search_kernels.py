"""The generated searches against the reference interpreter, on small whole numbers, for which every
order of summing gives the same distances and ties are common."""

import gnnc
import numpy as np
import pytest
from gnnc import cagra
from search_support import METRICS, all_distances, on, recall, search_on
from support import device_of


def problem(dim, rows=200, degree=6, dtype="float32", queries=3, metric="sqeuclidean", **options):
    """A random graph, with repeats, loops and gaps, so that each step of a walk matters."""
    rng = np.random.default_rng(dim)
    x = rng.integers(0 if dtype == "uint8" else -4, 5, (rows + queries, dim)).astype(dtype)
    graph = rng.integers(-1, rows, (rows, degree))
    return cagra.from_graph(graph, x[:rows], metric, **{"traversal": "exact", **options}), x[rows:]


def assert_as_reference(target, index, queries, k, filter=None, **params):
    found = search_on(target, index, queries, k, filter, **params)
    expected = search_on("reference", index, queries, k, filter, **params)
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-6, atol=1e-6)
    return found


@pytest.mark.parametrize(
    ("dim", "dtype"),
    [
        (1, "float32"),
        (3, "float32"),
        (33, "float32"),
        (100, "float32"),
        (2500, "float32"),
        (24, "float16"),
        (7, "int8"),
        (144, "uint8"),
    ],
)
def test_any_dimension_and_type(target, dim, dtype):
    index, queries = problem(dim, 90 if dim > 1000 else 200, dtype=dtype, queries=2)
    assert_as_reference(target, index, queries, 5, itopk_size=8, algo="single_cta")


@pytest.mark.parametrize("metric", ["inner_product", "l1", "hamming"])
@pytest.mark.parametrize("dim", [6, 48])
def test_metrics(target, metric, dim):
    index, queries = problem(dim, dtype="uint8", metric=metric)
    assert_as_reference(target, index, queries, 4, itopk_size=10, algo="single_cta")


@pytest.mark.parametrize(
    ("k", "degree", "params"),
    [
        (1, 1, {"itopk_size": 1}),
        (10, 40, {"itopk_size": 33, "max_iterations": 3}),
        (20, 5, {"itopk_size": 20, "search_width": 3, "team_size": 2}),
        (7, 12, {"itopk_size": 64, "search_width": 32, "max_iterations": 1, "team_size": 32}),
        (100, 8, {"itopk_size": 100, "max_iterations": 4}),
        (10, 70, {"itopk_size": 150, "search_width": 8, "max_iterations": 3}),
    ],
)
@pytest.mark.parametrize("algo", ["single_cta", "multi_cta"])
def test_every_schedule_walks_as_the_reference_does(target, k, degree, params, algo):
    index, queries = problem(20, 300, degree, queries=2)
    assert_as_reference(target, index, queries, k, algo=algo, **params)


def test_a_metric_whose_line_needs_a_sum_over_the_row(target):
    def from_the_largest(query, row):
        return abs(query - (row - gnnc.max(row))).sum() + gnnc.min(row)

    index, queries = problem(40, metric=from_the_largest)
    assert_as_reference(target, index, queries, 5, itopk_size=16, algo="single_cta")


@pytest.mark.parametrize(("algo", "degree", "width"), [("single_cta", 3, 1), ("multi_cta", 5, 32)])
def test_the_longest_list(target, algo, degree, width):
    index, queries = problem(2, 1100, degree, queries=1)
    params = {"itopk_size": 1024, "search_width": width, "algo": algo}
    assert_as_reference(target, index, queries, 1024, **params)


@pytest.mark.parametrize(("dim", "dtype"), [(40, "uint8"), (16, "int8"), (2100, "int8")])
@pytest.mark.parametrize("metric", ["sqeuclidean", "inner_product"])
def test_products_of_bytes_guide_a_walk(target, dim, dtype, metric):
    """A list as long as the data leaves the guide only to choose what is ranked again."""
    index, queries = problem(dim, 60, dtype=dtype, metric=metric, traversal="int8", queries=2)
    assert index.traversal == "int8"
    result = search_on(target, index, queries, 3, algo="single_cta")
    assert recall(metric, queries, index.dataset, result) == 1


@pytest.mark.parametrize("share", [0.7, 0.15, 0.01, 0])
def test_a_filter_sends_queries_to_a_longer_walk_and_then_to_a_scan(target, share):
    index, queries = problem(12, 700, queries=3)
    mask = np.random.default_rng(0).random((3, 700)) < np.array([[share], [1], [share / 2]])
    _, found = assert_as_reference(target, index, queries, 4, mask, itopk_size=8)
    assert ((found >= 0).sum(1) == np.minimum(mask.sum(1), 4)).all()


@pytest.mark.parametrize("metric", METRICS)
def test_few_rows_are_searched_exactly(target, metric):
    index, queries = problem(20, 50, dtype="uint8", metric=metric)
    result = search_on(target, index, queries, 60, algo="single_cta")
    assert recall(metric, queries, index.dataset, result) == 1


def test_a_traced_metric_may_combine_in_stages_and_capture_arrays(target):
    device = device_of(target)
    weights = np.linspace(0.5, 2, 20, dtype="float32")
    held = on(device, weights)

    def metric(q, x):
        apart = (q - x) * (held * 2)
        return gnnc.max(abs(apart - apart.mean())) + gnnc.exp(apart[3] / 8) + q @ x / 100

    rng = np.random.default_rng(0)
    x, queries = (rng.normal(size=(count, 20)).astype("float32") for count in (50, 3))
    index = cagra.from_graph(np.zeros((50, 1), "int32"), on(device, x), metric)
    distances, found = search_on(target, index, queries, 5, algo="single_cta")
    apart = (queries[:, None] - x) * weights * 2
    true = abs(apart - apart.mean(2, keepdims=True)).max(2) + np.exp(apart[..., 3] / 8)
    true += all_distances("inner_product", queries, x) / 100
    np.testing.assert_array_equal(found, true.argsort(1)[:, :5])
    np.testing.assert_allclose(distances, np.sort(true)[:, :5], rtol=1e-5)


def test_a_traced_filter_may_look_up_rows_columns_and_lookups(target):
    index, queries = problem(4, 60)
    rng, device = np.random.default_rng(1), device_of(target)
    kinds, wanted = rng.integers(-1, 3, 60), rng.random((3, 3)) < 0.7
    boxes, places = rng.normal(size=(60, 2)).astype("float32"), rng.normal(size=(3, 2))
    k, w, b, p = (on(device, each) for each in (kinds, wanted, boxes, places.astype("float32")))

    def allows(query, row):
        is_near = gnnc.square(b[row] - p[query]).sum() < 4
        return w[query, k[row]] & is_near & (b[row, 1] > -1) & (row % 5 != query)

    allowed = wanted[:, kinds] & (((boxes - places[:, None]) ** 2).sum(2) < 4) & (boxes[:, 1] > -1)
    allowed &= np.arange(60) % 5 != np.arange(3)[:, None]
    result = search_on(target, index, queries, 40, allows, algo="single_cta")
    assert recall("sqeuclidean", queries, index.dataset, result, allowed) == 1


def test_a_traced_filter_may_look_up_views_of_arrays(target):
    index, queries = problem(4, 60)
    table = np.random.default_rng(2).normal(size=(60, 3, 2)).astype("float32")
    held, columns = (on(device_of(target), each) for each in (table, table[:, :, 1].T.copy()))

    def allows(_, row):
        return held[:, :, 0][row].sum() + columns.T[row].sum() + held[:, 1, 1][row] > 0

    allowed = np.tile(table.sum((1, 2)) + table[:, 1, 1] > 0, (3, 1))
    result = search_on(target, index, queries, 60, allows, algo="single_cta")
    assert recall("sqeuclidean", queries, index.dataset, result, allowed) == 1


def test_a_metric_that_cannot_be_a_body_is_refused_at_its_line():
    def metric(q, x):
        mixed = x @ np.eye(4, dtype="float32")
        return (q * mixed).sum()

    with pytest.raises(ValueError, match="a metric computes a matrix for one row") as caught:
        problem(4, metric=metric)
    assert "mixed = x @ np.eye" in caught.value.__notes__[0]


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_traced_filter_may_use_any_number_of_elements_and_every_other_one(target, count):
    index, queries = problem(8, 60)
    rows, device = index.dataset, device_of(target)
    held, blocked, nothing = (on(device, x) for x in (rows, np.arange(count), rows[:, :0]))

    def allows(_, row):
        return (blocked != row).all() & (held[row, ::2].sum() >= gnnc.max(nothing[row]))

    allowed = (np.arange(60) >= count) & (rows[:, ::2].sum(1) >= 0)
    result = search_on(target, index, queries, 60, allows, algo="single_cta")
    assert recall("sqeuclidean", queries, rows, result, allowed) == 1


@pytest.mark.parametrize("length", [2, 4, 8])
def test_compressed_rows_are_measured_as_they_decode(target, length):
    rng = np.random.default_rng(0)
    x, queries = (rng.normal(size=(count, 32)).astype("float32") for count in (60, 2))
    compression = cagra.CompressionParams(pq_dim=32 // length, kmeans_n_iters=2)
    index = cagra.build(cagra.IndexParams(graph_degree=4, compression=compression), x)
    labels, codes, coarse, fine = index._contents.space.compressed
    rows = np.stack(coarse, 2).astype("float64")[labels] + fine[codes]
    result = search_on(target, index, queries, 5, algo="single_cta")
    assert recall("sqeuclidean", queries, rows.reshape(60, 32), result) == 1
