"""Updates touch only what they must, and equal rows are one place in the graph."""

import gnnc
import numpy as np
import pytest
import torch
from gnnc import cagra
from gnnc._search import inserting
from search_support import all_distances, build, clustered, on, reached, recall, search_on
from support import device_of

L2, EXTEND = "sqeuclidean", cagra.ExtendParams()


def grown(device="cpu"):
    """With room for more rows."""
    rows, queries = clustered(1500, 24)
    index = build(rows[:1400], device=device, graph_degree=16, intermediate_graph_degree=32)
    return cagra.extend(EXTEND, index, on(device, rows[1400:1401])), rows, queries


def test_one_more_row_copies_no_others_and_edits_only_its_neighbours():
    index, rows, _ = grown()
    before, edges = index._contents, index._contents.graph.copy()
    cagra.extend(EXTEND, index, rows[:2].mean(0, keepdims=True))
    after = index._contents
    assert np.shares_memory(before.space.rows, after.space.rows)
    assert np.shares_memory(before.space.narrow.codes, after.space.narrow.codes)
    assert np.shares_memory(before.graph, after.graph)
    assert 0 < (after.graph[:-1] != edges).any(1).sum() <= 17


def test_rows_added_one_by_one_are_found(device):
    index, rows, queries = grown(device)
    for at in range(1401, 1500):
        cagra.extend(EXTEND, index, on(device, rows[at : at + 1]))
    assert search_on(device, index, rows, 1)[1].ravel().tolist() == list(range(1500))
    assert recall(L2, queries, rows, search_on(device, index, queries, 10)) >= 0.99


def test_small_updates_leave_no_row_out_of_reach(device):
    """Rows near the middle are the nearest of all others, and are offered more edges than fit."""
    rows = np.random.default_rng(0).normal(size=(1500, 24)).astype("float32")
    rows[::5] *= 1e-3
    index = build(rows[:1300], device=device, graph_degree=16, intermediate_graph_degree=32)
    cagra.extend(cagra.ExtendParams(max_chunk_size=5), index, on(device, rows[1300:]))
    assert reached(index) == 1500


def test_arrays_that_an_index_has_lent_stay_as_they_are():
    rows, _ = map(torch.tensor, clustered(1500, 24))
    index = cagra.build(cagra.IndexParams(graph_degree=16), rows[:1400])
    cagra.extend(EXTEND, index, rows[1400:1401])
    graph, weights = index.graph, torch.ones(24, requires_grad=True)
    edges, loss = graph.clone(), (index.dataset @ weights).sum()
    cagra.extend(EXTEND, index, rows[1401:1402])
    assert torch.equal(graph, edges)
    loss.backward()
    torch.testing.assert_close(weights.grad, rows[:1401].sum(0))


def test_an_update_that_fails_leaves_the_graph_as_it_was(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    index, rows, _ = grown()
    edges = index._contents.graph.copy()
    with monkeypatch.context() as patch:
        patch.setattr(inserting, "with_entries_for", interrupt)
        with pytest.raises(KeyboardInterrupt):
            cagra.extend(EXTEND, index, rows[1401:1402])
    np.testing.assert_array_equal(index._contents.graph, edges)
    cagra.extend(EXTEND, index, rows[1402:1403])
    assert search_on("cpu", index, rows[1402:1403], 1)[1] == 1401


@pytest.mark.parametrize("step", [300, 7])
def test_every_one_of_many_equal_rows_can_be_found(device, step):
    rows, queries = clustered(1500, 24)
    rows[1200:] = rows[3]
    index = build(rows[:1200], device=device, graph_degree=16, intermediate_graph_degree=32)
    cagra.extend(cagra.ExtendParams(max_chunk_size=step), index, on(device, rows[1200:]))
    assert index._contents.space.hidden.sum() >= 200
    assert set(search_on(device, index, rows[3:4], 301)[1][0]) == {3, *range(1200, 1500)}

    queries[0], allowed = rows[3], np.arange(1500) >= 1490
    allowed[10:1200] = True
    assert recall(L2, queries, rows, search_on(device, index, queries, 10, allowed), allowed) == 1
    cagra.compact(cagra.remove(index, [3]))
    found = search_on(device, index, queries, 10)
    assert recall(L2, queries, rows, found, np.arange(1500) != 3) == 1


def test_an_approximate_graph_of_points_is_not_misled_by_equal_ones(device, monkeypatch):
    for module in (gnnc._search.knn, gnnc._search.point_graphs):
        monkeypatch.setattr(module, "MOST_FOR_EXACT", 1000)
    points = np.random.default_rng(0).normal(size=(2000, 24)).astype("float32")
    points[::5] = 0
    graph = gnnc.knn_graph(on(device, points), 10, exact=False)
    found = np.array(graph.indices.tolist()).reshape(2000, 10)
    true = all_distances(L2, points, points) + np.diag(np.full(2000, np.inf))
    assert np.mean(np.take_along_axis(true, found, 1) <= np.sort(true)[:, 9:10]) >= 0.98


@pytest.mark.parametrize(("algo", "count"), [("single_cta", 30), ("multi_cta", 90)])
@pytest.mark.parametrize("filtered", [False, True])
def test_a_walk_notices_rows_that_its_copy_does_not_separate(target, algo, count, filtered):
    """Ranking the whole list again serves the first query, and the second has to walk again."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 24)).astype("float32")
    rows[:count] = rows[0] + 1e-4 * rng.normal(size=(count, 24))
    rows[200:] = rows[200] + 1e-4 * rng.normal(size=(200, 24))
    queries, allowed = rows[[count - 1, 399, 150]], np.arange(400) % 4 > 0 if filtered else None
    index = build(rows, device=device_of(target), graph_degree=32, traversal="int8")
    result = search_on(target, index, queries, 5, allowed, algo=algo)
    assert recall(L2, queries, rows, result, allowed) == 1
    if target == "cpu":
        expected = search_on("reference", index, queries, 5, allowed)
        np.testing.assert_array_equal(result[1], expected[1])
