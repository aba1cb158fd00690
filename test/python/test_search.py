import threading

import gnnc
import numpy as np
import pytest
import torch
from conftest import DATA
from gnnc import cagra, filters
from search_support import METRICS, all_distances, build, clustered, on, recall, search_on
from support import device_of

L2 = "sqeuclidean"
PARAMS, EXTEND = cagra.SearchParams(), cagra.ExtendParams()


@pytest.fixture(scope="module")
def sift():
    path = DATA / "siftsmall.npz"
    if not path.exists():
        pytest.skip(f"{path} is absent; GNNC_TEST_DATA names another folder")
    with np.load(path) as data:
        return dict(data)


@pytest.fixture(scope="module")
def small():
    rows, queries = clustered(1500, 24)
    return build(rows, graph_degree=16, intermediate_graph_degree=32), rows, queries


@pytest.mark.parametrize("metric", METRICS)
def test_recall_on_sift(device, sift, metric):
    dtype = {"hamming": "uint8", "l1": "float16", "inner_product": "uint8"}.get(metric, "float32")
    rows, queries = sift["base"].astype(dtype), sift["queries"].astype(dtype)
    result = search_on(device, build(rows, device=device, metric=metric), queries, 10)
    assert recall(metric, queries, rows, result) >= 0.99


def test_filters_on_sift(device, sift):
    rows, queries = sift["base"].astype("float32"), sift["queries"].astype("float32")
    index, rng = build(rows, device=device, build_algo="nn_descent"), np.random.default_rng(0)
    distances, _ = search_on(device, index, queries, 10)
    assert np.mean(distances == sift["sqdist"][:, :10]) >= 0.99
    cluster = all_distances(L2, rows[:1], rows)[0].argsort().argsort() < 10
    for mask in (*(rng.random(len(rows)) < share for share in (0.5, 0.1, 0.01)), cluster):
        result = search_on(device, index, queries, 10, mask)
        assert recall(L2, queries, rows, result, mask) >= 0.99


def test_recall_survives_ten_rounds_of_replacing_a_fifth(device, sift):
    base, queries = sift["base"], sift["queries"]
    rng, ids = np.random.default_rng(0), np.arange(len(base))
    index = build(base, device=device)
    for number in range(10):
        gone = rng.choice(len(base), len(base) // 5, replace=False)
        cagra.remove(index, ids[gone])
        ids[gone] = (number + 1) * len(base) + np.arange(len(gone))
        cagra.extend(EXTEND, index, on(device, base[gone]), ids[gone])
    for _ in range(2):
        assert len(index) == len(base)
        assert recall(L2, queries, base, search_on(device, index, queries, 10), ids=ids) >= 0.99
        cagra.compact(index)
    assert len(index.dataset) == len(base)


@pytest.mark.parametrize("metric", METRICS[:4])
def test_a_narrow_copy_loses_no_recall_beside_outlying_dimensions(device, metric):
    rows, queries = clustered(1500, 50, queries=100)
    for x in (rows, queries):
        x[:, 7] = x[:, 7] * 8 + 30 * (metric in (L2, "l1"))
    exact = build(rows, device=device, metric=metric, graph_degree=24, traversal="exact")
    best = recall(metric, queries, rows, search_on(device, exact, queries, 10))
    for traversal in ("float16", "int8"):
        index = cagra.from_graph(exact.graph, exact.dataset, metric, traversal=traversal)
        assert index.traversal == traversal
        assert recall(metric, queries, rows, search_on(device, index, queries, 10)) >= best - 0.005


@pytest.mark.parametrize("metric", METRICS[:3])
def test_sign_bits_guide_a_walk(target, metric, tmp_path):
    rows, queries = clustered(1200, 300, queries=4 if target == "simt" else 20)
    rows[5] = 0
    index = build(rows[:1000], device=device_of(target), metric=metric, traversal="bits")
    cagra.extend(EXTEND, index, on(device_of(target), rows[1000:]))
    cagra.save(tmp_path / "index", index)
    index = cagra.load(tmp_path / "index", device=device_of(target))
    assert index.traversal == "bits"
    result = search_on(target, index, queries, 10)
    assert recall(metric, queries, rows, result) >= 0.99
    one = search_on(target, index, queries[3:4], 10)
    np.testing.assert_array_equal(one, [each[3:4] for each in result])
    odd = np.stack([rows.mean(0), 0 * rows[0], np.nan * rows[0]])
    assert (search_on(target, index, odd, 10)[1] >= 0).sum(1).tolist() == [10, 10, 0]


def test_sign_bits_need_a_metric_of_products():
    with pytest.raises(ValueError, match="needs one of the metrics"):
        build(clustered(100, 8)[0], metric="l1", traversal="bits")


def test_a_row_beyond_float16_rules_that_copy_out(device):
    rows, _ = clustered(3000, 16)
    rows[:, 0] *= 1 + 3000 * (np.arange(3000) % 1000 == 7)
    index = build(rows, device=device, graph_degree=16)
    assert index.traversal == "float16"
    far = rows[:3] + np.float32(1e5)
    cagra.extend(EXTEND, index, on(device, far))
    assert index.traversal == "exact"
    assert search_on(device, index, far, 1)[1].ravel().tolist() == [3000, 3001, 3002]


def test_a_longer_list_tells_rows_apart_that_share_their_codes(device):
    centres, _ = clustered(30, 16)
    noise = 1e-4 * np.random.default_rng(0).normal(size=(1200, 16)).astype("float32")
    rows = np.repeat(centres, 40, 0) + noise
    index = build(rows, device=device, traversal="int8")
    result = search_on(device, index, rows[::7], 3, itopk_size=256)
    assert recall(L2, rows[::7], rows, result) == 1


def test_results_repeat_whatever_the_batch(device):
    rows, queries = clustered(3000, 40, queries=700)
    first, second = (
        build(rows, device=device, graph_degree=8, build_algo="nn_descent") for _ in range(2)
    )
    assert (first.graph == second.graph).all()
    whole = search_on(device, first, queries, 10, itopk_size=16)
    for part in (slice(None, None, -1), slice(5, 6), slice(100, 140), slice(0, 0)):
        found = search_on(device, second, queries[part].copy(), 10, itopk_size=16)
        np.testing.assert_array_equal(found, [each[part] for each in whole])


def test_new_sizes_and_new_contents_of_a_filter_compile_nothing(small):
    index, rows, queries = small
    labels, wanted = np.arange(len(rows)) % 3, np.zeros(len(queries), "int64")

    def search(count):
        def allows(query, row):
            return labels[row] == wanted[query]

        return cagra.search(PARAMS, index, queries[:count], 5, filter=allows)[1]

    assert (search(7) % 3 == 0).all()
    before = gnnc.stats().compilations
    wanted += 2
    for count in (1, 20):
        assert (search(count) % 3 == 2).all()
    assert gnnc.stats().compilations == before


def test_a_bitset_is_read_at_each_search(device, small):
    index, rows, queries = small
    mask = np.random.default_rng(0).random(1504) < 0.4
    words = on(device, np.packbits(mask, bitorder="little").view("uint32"))
    bitset = filters.from_bitset(words)
    result = search_on(device, index, queries, 10, bitset)
    assert recall(L2, queries, rows, result, mask[:1500]) >= 0.99
    words.view(torch.int32 if device == "cuda" else "int32")[...] = 0
    assert (search_on(device, index, queries, 10, bitset)[1] == -1).all()


def test_own_ids_are_reported_filtered_and_break_ties(device):
    rows, queries = clustered(150, 8)
    rows, ids = np.tile(rows, (2, 1)), np.random.default_rng(0).permutation(900)[:300]
    index = build(rows, ids, device)
    assert recall(L2, queries, rows, search_on(device, index, queries, 9), ids=ids) == 1
    result = search_on(device, index, queries, 9, np.arange(900) % 2 == 0)
    assert recall(L2, queries, rows, result, ids % 2 == 0, ids) == 1

    cagra.extend(EXTEND, index, on(device, queries[:1]), [2**62])
    cagra.extend(EXTEND, index, on(device, queries[1:2]))
    assert search_on(device, index, queries[:2], 1)[1].ravel().tolist() == [2**62, 2**62 + 1]
    cagra.remove(index, 2**62)
    cagra.extend(EXTEND, index, on(device, queries[2:3]), [2**62])
    assert search_on(device, index, queries[2:3], 1)[1] == 2**62
    assert search_on(device, index, queries[:1], 1)[0] > 0


def test_an_index_can_start_empty_and_be_emptied(device):
    rows, queries = clustered(200, 6)
    index = build(rows[:0], device=device, metric="inner_product")
    distances, found = search_on(device, index, queries, 3)
    assert (found == -1).all()
    assert (distances == -np.inf).all()
    for count, params in ((1, EXTEND), (2, EXTEND), (200, cagra.ExtendParams(max_chunk_size=90))):
        cagra.extend(params, index, on(device, rows[len(index) : count]))
        result = search_on(device, index, queries, 3)
        assert recall("inner_product", queries, rows[:count], result) == 1
    cagra.compact(cagra.remove(index, np.arange(200)))
    assert len(index) == 0
    assert (search_on(device, index, queries, 3)[1] == -1).all()
    assert cagra.extend(EXTEND, index, on(device, rows[:1])).ids.tolist() == [200]


@pytest.mark.parametrize("traversal", ["exact", "float16", "int8"])
def test_bad_queries_disturb_no_others(device, small, traversal):
    built, rows, queries = small
    index = cagra.from_graph(built.graph, rows, traversal=traversal)
    bad = queries.copy()
    bad[1, 3], bad[2], bad[3, 0], bad[4] = np.nan, np.inf, -np.inf, 3e38
    distances, found = search_on(device, index, bad, 5)
    assert (found[1] == -1).all()
    assert (found[2:5] >= 0).all()
    assert (distances[1:5] == np.inf).all()
    others = [0, *range(5, len(bad))]
    np.testing.assert_array_equal(found[others], search_on(device, index, queries, 5)[1][others])


@pytest.mark.parametrize("metric", [L2, "cosine"])
def test_zero_vectors_and_duplicates(device, metric):
    distinct, _ = clustered(40, 10)
    distinct[0] = 0
    rows = np.repeat(distinct, 50, 0)
    index = build(rows, device=device, metric=metric, graph_degree=8, intermediate_graph_degree=16)
    assert recall(metric, distinct, rows, search_on(device, index, distinct, 5)) == 1


@pytest.mark.parametrize("algorithm", ["brute_force", "nn_descent"])
def test_far_apart_clusters_keep_their_neighbours(device, algorithm):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(150, 16)) * 1e4
    rows = (np.repeat(centres, 30, 0) + rng.normal(size=(4500, 16))).astype("float32")
    queries = (centres + rng.normal(size=centres.shape)).astype("float32")
    degrees = {"graph_degree": 12, "intermediate_graph_degree": 24}
    index = build(rows[:3000], device=device, build_algo=algorithm, **degrees)
    cagra.extend(EXTEND, index, on(device, rows[3000:]))
    assert index.traversal == "exact"
    assert recall(L2, queries, rows, search_on(device, index, queries, 10)) >= 0.99


def test_compression_finds_most_neighbours_and_can_be_updated(device):
    rows, queries = clustered(2000, 32, queries=50)
    compression = cagra.CompressionParams(pq_dim=16, kmeans_n_iters=8)
    index = build(rows[:1800], device=device, graph_degree=16, compression=compression)
    cagra.extend(EXTEND, index, on(device, rows[1800:]))
    cagra.compact(cagra.remove(index, np.arange(100)))
    assert (index.traversal, index.dataset, len(index)) == ("vpq", None, 1900)
    true = all_distances(L2, queries, rows[100:]).argsort(1)[:, :10] + 100
    found = search_on(device, index, queries, 20)[1]
    assert np.mean([np.isin(a, b) for a, b in zip(true, found, strict=True)]) >= 0.99


def test_refining_ranks_candidates_by_their_exact_distances(device):
    rows, queries = clustered(300, 8)
    candidates = np.random.default_rng(0).integers(-1, 300, (len(queries), 12))
    allowed = (candidates[:, :, None] == np.arange(300)).any(1)
    for dataset in (rows, on(device, rows)):
        result = cagra.refine(dataset, on(device, queries), on(device, candidates), 5)
        assert torch.as_tensor(result[1]).device.type == device
        assert recall(L2, queries, rows, result, allowed) == 1
    traced = gnnc.jit(lambda *arrays: cagra.refine(*arrays, metric="inner_product"))
    result = traced(*(on(device, each) for each in (rows, queries, candidates)))
    assert recall("inner_product", queries, rows, result, allowed) == 1


def test_an_exact_search_takes_an_index_or_rows(device):
    rows, queries = clustered(300, 8)
    ids, allowed = np.arange(300) * 2, np.arange(600) % 3 > 0
    index = cagra.from_graph(np.zeros((300, 1), "int32"), on(device, rows), ids=ids)
    cagra.remove(index, ids[:100])
    result = cagra.exact_search(index, on(device, queries), 10, filter=on(device, allowed))
    assert recall(L2, queries, rows, result, allowed[ids] & (ids >= 200), ids) == 1
    result = cagra.exact_search(on(device, rows), queries, 10, metric="inner_product")
    assert recall("inner_product", queries, rows, result) == 1


@pytest.mark.parametrize("traversal", ["exact", "float16", "int8", "bits"])
def test_a_cosine_does_not_depend_on_lengths(device, traversal):
    rows, queries = clustered(60, 10)
    scales = np.float32([[1e30], [1e-30], [1]] * 20)
    index = build(rows * scales, device=device, metric="cosine", traversal=traversal)
    assert (
        recall("cosine", queries, rows, search_on(device, index, queries * scales[:20], 5)) > 0.99
    )


def test_a_search_during_updates_sees_one_index_or_the_other():
    rows, queries = clustered(400, 8)
    index, seen, is_over = build(rows, graph_degree=8), [], threading.Event()

    def search():
        while not is_over.is_set():
            seen.append(cagra.search(PARAMS, index, queries, 1)[0] == 0)

    reader = threading.Thread(target=search)
    reader.start()
    try:
        for _ in range(5):
            cagra.extend(EXTEND, index, queries, 1000 + np.arange(len(queries)))
            cagra.compact(cagra.remove(index, 1000 + np.arange(len(queries))))
    finally:
        is_over.set()
        reader.join()
    assert seen
    assert all(each.all() or not each.any() for each in seen)


def test_inside_jit_a_search_sees_updates_and_feeds_gradients(device):
    rows, queries = (torch.tensor(x, device=device) for x in clustered(300, 8))
    index = cagra.build(cagra.IndexParams(graph_degree=8), rows[:200])

    @gnnc.jit
    def loss(queries):
        distances, found = cagra.search(PARAMS, index, queries * 1.0, 3)
        return gnnc.square(queries[:, None] - rows[found]).sum(), distances

    for added in (rows[200:200], rows[200:]):
        cagra.extend(EXTEND, index, added)
        x = queries.clone().requires_grad_()
        total, distances = loss(x)
        assert not distances.requires_grad
        total.backward()
        nearest = torch.cdist(queries, rows[: len(index)]).topk(3, largest=False).indices
        torch.testing.assert_close(total, distances.sum())
        torch.testing.assert_close(x.grad, 2 * (queries[:, None] - rows[nearest]).sum(1))


def test_a_search_can_be_a_step_of_a_scan(device):
    rows, queries = clustered(300, 8)
    index = build(rows, device=device, graph_degree=8)

    @gnnc.jit
    def drift(start):
        def step(points, _):
            distances, found = cagra.search(PARAMS, index, points, 2)
            return points + distances[:, :1], found

        return gnnc.scan(step, start, length=3)[1]

    for found in drift(on(device, queries)):
        distances, expected = search_on(device, index, queries, 2)
        assert found.tolist() == expected.tolist()
        queries = queries + distances[:, :1]


def test_an_exported_search_holds_its_index(small, tmp_path):
    index, _, queries = small
    search = gnnc.jit(lambda queries: cagra.search(PARAMS, index, queries, 4))
    search.export(tmp_path / "search.gnnc", queries, targets=["cpu", "sm_90"])
    loaded = gnnc.load(tmp_path / "search.gnnc")
    np.testing.assert_array_equal(loaded(queries[:7]), cagra.search(PARAMS, index, queries[:7], 4))


def test_results_follow_the_queries_and_fill_given_arrays(device, small):
    index, _, queries = small
    expected = cagra.search(PARAMS, index, queries, 4)[1]
    found = torch.empty(len(queries), 4, dtype=torch.int64, device=device)
    strided = torch.tensor(queries.T.copy(), device=device).T
    distances, same = cagra.search(PARAMS, index, strided, 4, found)
    assert same is found
    assert distances.device == found.device
    assert found.tolist() == expected.tolist()


def test_numpy_queries_give_numpy_results_beside_tensors(small):
    index, rows, queries = small
    mask, found = np.arange(len(rows)) % 2 == 0, torch.empty(len(queries), 4, dtype=torch.int64)
    expected = cagra.search(PARAMS, index, queries, 4, filter=mask)
    results = cagra.search(PARAMS, index, queries, 4, filter=torch.tensor(mask))
    assert [type(each) for each in results] == [np.ndarray] * 2
    np.testing.assert_array_equal(results, expected)
    cagra.search(PARAMS, index, queries, 4, found, filter=mask)
    assert found.tolist() == expected[1].tolist()


def test_an_index_from_inference_mode_serves_training(device):
    rows, queries = (torch.tensor(x, device=device) for x in clustered(100, 8))
    with torch.inference_mode():
        index = cagra.build(cagra.IndexParams(graph_degree=8), rows[:90] * 1)
        cagra.extend(EXTEND, index, rows[90:] * 1)

    @gnnc.jit
    def score(queries):
        return (index.dataset[cagra.search(PARAMS, index, queries, 1)[1][:, 0]] * queries).sum()

    score(queries.requires_grad_()).backward()
    torch.testing.assert_close(queries.grad, rows[torch.cdist(queries, rows).argmin(1)])


TAGS = np.arange(1500) % 8


def test_a_filter_reaches_arrays_from_generators_and_through_take(small):
    index, rows, queries = small
    held = {"kinds": np.int8(np.arange(1500) % 3), "wanted": np.array([True, False, True])}

    def allows(_, row):
        is_wanted = gnnc.take(held["wanted"], gnnc.take(held["kinds"], row))
        return is_wanted & (sum((TAGS[row] >> bit) & 1 for bit in range(3)) == 2)

    allowed = np.isin(TAGS, [3, 5, 6]) & (held["kinds"] != 1)
    assert recall(L2, queries, rows, search_on("cpu", index, queries, 5, allows), allowed) >= 0.99


def test_the_index_keeps_its_own_copy_and_reports_progress(capsys):
    rows, queries = clustered(100, 4)
    stages = []
    index = cagra.build(cagra.IndexParams(), rows, progress=lambda *each: stages.append(each))
    assert stages[-1] == ("done", 1.0)
    kept = rows.copy()
    rows[:] = 0
    assert recall(L2, queries, kept, cagra.search(PARAMS, index, queries, 3)) == 1
    cagra.build(cagra.IndexParams(), kept, progress=True)
    assert "pruning edges" in capsys.readouterr().err


ROWS = np.ones((5, 24), "float32")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda i, q: build(ROWS * [[1], [1], [np.nan], [1], [1]]), TypeError, "float64"),
        (lambda i, q: build(np.float32([[1], [np.inf]])), ValueError, "row 1 of dataset"),
        (lambda i, q: build(ROWS[0]), ValueError, r"\[rows, dimensions\]"),
        (lambda i, q: build(ROWS, metric="l3"), ValueError, "'l3'"),
        (lambda i, q: build(ROWS, metric="hamming"), TypeError, "uint8"),
        (lambda i, q: build(ROWS * 1e6, traversal="float16"), ValueError, "beyond float16"),
        (lambda i, q: build(ROWS, [0, 1, 2, 1, 4]), ValueError, "1 more than once"),
        (lambda i, q: build(ROWS, [0, 1, -2, 3, 4]), ValueError, "has -2"),
        (lambda i, q: build(ROWS, [0, 1]), ValueError, "there are 5 rows"),
        (lambda i, q: build(ROWS, metric=lambda a, b: a - b), ValueError, "one value"),
        (
            lambda i, q: build(ROWS, metric=lambda a, b: a[:4].sum() + b[1:3].sum()),
            ValueError,
            "slice",
        ),
        (
            lambda i, q: build(ROWS, compression=cagra.CompressionParams(pq_dim=5)),
            ValueError,
            "2, 4 or 8",
        ),
        (lambda i, q: cagra.from_graph(np.full((5, 2), 5), ROWS), ValueError, r"\[0, 0\] is 5"),
        (lambda i, q: cagra.SearchParams(itopk_size=2000), ValueError, "1 to 1024"),
        (lambda i, q: cagra.search(PARAMS, i, q, 0), ValueError, "k is 0"),
        (lambda i, q: cagra.search(i, PARAMS, q, 1), TypeError, "search_params"),
        (lambda i, q: cagra.search(PARAMS, i, q[:, :5], 1), ValueError, r"\[queries, 24\]"),
        (lambda i, q: cagra.search(PARAMS, i, q[0], 1), ValueError, r"\[queries, 24\]"),
        (lambda i, q: cagra.search(PARAMS, i, q, 1, np.zeros((20, 1))), ValueError, "int64"),
        (lambda i, q: search_on("cpu", i, q, 1, np.ones(9, bool)), ValueError, "9 ids.* 1499"),
        (
            lambda i, q: search_on("cpu", i, q, 1, lambda a, b: ROWS[b, 0] > 0),
            ValueError,
            "1500 and 5",
        ),
        (lambda i, q: search_on("cpu", i, q, 1, np.ones((2, 1500), bool)), ValueError, "2 rows"),
        (
            lambda i, q: build(
                ROWS, metric=lambda a, b: a @ b + (a[0] * np.ones(5, "float32")).sum()
            ),
            ValueError,
            "24 and of 5",
        ),
        (lambda i, q: search_on("cpu", i, q, 1, np.ones(1500)), TypeError, "bool array"),
        (lambda i, q: search_on("cpu", i, q, 1, lambda a, b: a + b), TypeError, "return a bool"),
        (
            lambda i, q: search_on("cpu", i, q, 1, filters.from_bitset(np.ones(9, "uint32"))),
            ValueError,
            "288 ids",
        ),
        (lambda i, q: cagra.extend(EXTEND, i, ROWS[:, :3]), ValueError, "3 dimensions"),
        (lambda i, q: cagra.extend(EXTEND, i, ROWS[:1], [7]), ValueError, "id 7 already"),
        (lambda i, q: cagra.refine(ROWS, q, np.full((20, 2), 5)), ValueError, "has 5, but"),
        (lambda i, q: cagra.refine(ROWS, q, np.zeros((3, 2), int)), ValueError, "each query"),
        (lambda i, q: cagra.refine(ROWS, q, np.zeros((20, 2))), TypeError, "int32 or int64"),
        (lambda i, q: cagra.exact_search(i, q, 1, metric="l1"), ValueError, "the index has"),
        (lambda i, q: cagra.remove(i, [3, 1500]), ValueError, "no id 1500"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(small, call, error, message):
    index, _, queries = small
    before = index._contents
    with pytest.raises(error, match=message):
        call(index, queries)
    assert index._contents is before


@pytest.mark.gpu
def test_cupy_arrays_are_indexed_and_searched():
    cupy = pytest.importorskip("cupy")
    rows, queries = clustered(3000, 24)
    allowed = np.arange(len(rows)) % 3 > 0
    rows[::50] = 0
    index = cagra.build(cagra.IndexParams(graph_degree=16), cupy.asarray(rows[:2500]))
    for part in (rows[2500:2503], rows[2503:]):
        cagra.extend(EXTEND, index, cupy.asarray(part))
    cagra.compact(cagra.remove(index, [3, 6]))
    with cupy.cuda.Stream():
        given, mask = cupy.asarray(queries), cupy.asarray(allowed)
        result = cagra.search(cagra.SearchParams(), index, given, 5, filter=mask)
        found = [each.get() for each in result]
    assert recall("sqeuclidean", queries, rows, found, allowed) >= 0.99
