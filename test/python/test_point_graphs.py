from itertools import pairwise

import gnnc
import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from search_support import all_distances, clustered, on


def host(array):
    return array.numpy(force=True) if isinstance(array, torch.Tensor) else array


def sources_of(graph):
    offsets, indices = graph.offsets.tolist(), graph.indices.tolist()
    assert graph.num_src_nodes == graph.num_dst_nodes
    return [indices[begin:end] for begin, end in pairwise(offsets)]


def lattice_points(count=120):
    """With duplicates and ties, in members of very different sizes, which are not sorted."""
    rng = np.random.default_rng(0)
    batch = rng.choice([0, 1, 4], count, p=[0.7, 0.27, 0.03])
    return rng.integers(0, 5, (count, 3)).astype("float32"), batch


def apart(x, batch, loop, metric="sqeuclidean"):
    distances = all_distances(metric, x, x).round(6)
    if batch is not None:
        distances[batch[:, None] != batch] = np.inf
    np.fill_diagonal(distances, -np.inf if loop else np.inf)
    return distances


def nearest(distances, k):
    return [[at for at in row.argsort(kind="stable")[:k] if row[at] < np.inf] for row in distances]


@pytest.mark.parametrize(("has_batch", "loop"), [(True, False), (True, True), (False, False)])
def test_knn_graph_matches_brute_force(device, has_batch, loop):
    x, batch = lattice_points()
    batch = batch if has_batch else None
    graph = gnnc.knn_graph(on(device, x), 6, on(device, batch) if has_batch else None, loop)
    assert graph.device.startswith(device)
    assert sources_of(graph) == nearest(apart(x, batch, loop), 6)


@pytest.mark.parametrize(("r", "most"), [(0, None), (1, None), (2.5, None), (9, None), (2.5, 4)])
def test_radius_graph_matches_brute_force(device, r, most):
    x, batch = lattice_points(300)
    distances = apart(x, batch, loop=False)
    distances[distances >= r * r] = np.inf
    within = [np.flatnonzero(row < np.inf).tolist() for row in distances]
    graph = gnnc.radius_graph(on(device, x), r, on(device, batch), max_num_neighbors=most)
    assert sources_of(graph) == (nearest(distances, most) if most else within)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("origin", [-3, 1e6])
def test_lists_of_every_length_with_neighbours_just_inside_the_radius(device, origin, dtype):
    """Quarters add up exactly, even far from the origin. The densest point has hundreds."""
    steps = np.random.default_rng(0).normal(size=(900, 3)) * 3
    x, r = (steps.round() / 4 + origin).astype(dtype), 1.500001
    squares = np.square(x[:, None] - x).sum(-1) + np.diag(np.full(len(x), np.inf))
    within = [np.flatnonzero(row <= 2.25).tolist() for row in squares]
    assert min(map(len, within)) < 16 < 512 < max(map(len, within))
    assert sources_of(gnnc.radius_graph(on(device, x), r)) == within


def awkward_points(kind, width, count):
    """Whole numbers, so that float32 computes their distances exactly, and many are tied."""
    rng = np.random.default_rng(width)
    side = round((4 * count) ** (1 / width)) + 1
    x = rng.integers(-side // 2, side // 2 + 1, (count, width)).astype("float64")
    if kind == "clumps":
        x += rng.choice([-(2**20), 0, 0, 2**22], (count, 1))
    if kind == "duplicates":
        x[rng.random(count) < 0.4] = x[0]
    if kind == "holes":
        x[rng.random(count) < 0.3, width // 2] = np.nan
    return x


@pytest.mark.parametrize(
    ("kind", "width", "dtype", "members", "loop"),
    [
        ("even", 3, "float32", None, False),
        ("even", 1, "float64", "sorted", True),
        ("even", 2, "float16", "shuffled", False),
        ("clumps", 3, "float32", "shuffled", True),
        ("clumps", 2, "float64", None, False),
        ("duplicates", 3, "float32", None, True),
        ("holes", 3, "float64", "sorted", False),
        ("even", 4, "int8", "sorted", False),
        ("duplicates", 37, "float32", "shuffled", True),
        ("holes", 18, "float64", "sorted", False),
        ("even", 131, "float32", None, False),
    ],
)
def test_trees_and_tiles_match_brute_force(device, kind, width, dtype, members, loop):
    """The lengths of the lists are on both sides of each at which the search changes its ways."""
    x = awkward_points(kind, width, 1301)
    batch = None
    if members:
        batch = np.random.default_rng(1).choice([0, 2, 3, 9], len(x), p=[0.1, 0.85, 0.048, 0.002])
        batch = np.sort(batch) if members == "sorted" else batch.astype("int32")
    distances = np.nan_to_num(apart(x, batch, loop), nan=np.inf, posinf=np.inf, neginf=-np.inf)
    order = distances.argsort(1, kind="stable")
    ranked = np.take_along_axis(distances, order, 1)
    points, batch = on(device, x.astype(dtype)), None if batch is None else on(device, batch)

    def assert_lists(graph, lists, kept):
        np.testing.assert_array_equal(np.diff(host(graph.offsets), prepend=0), [0, *kept.sum(1)])
        np.testing.assert_array_equal(host(graph.indices), lists[kept])

    for k in (1, 20, 33, 70) if kind == "clumps" else (1, 20, 33, 70, 300):
        graph = gnnc.knn_graph(points, k, batch, loop)
        # float32 rounds the distances between clumps, which only the smallest member's lists hold.
        if kind != "clumps" or batch is None:
            assert_lists(graph, order[:, :k], ranked[:, :k] < np.inf)
    numbers = np.broadcast_to(np.arange(len(x)), order.shape)
    typical = ranked[np.isfinite(ranked[:, 280])]
    for degree in (5, 50, 280):
        r = np.sqrt(np.median(typical[:, degree]).round().clip(max=2**20) + 0.5)
        assert_lists(gnnc.radius_graph(points, r, batch, loop), numbers, distances < r * r)
        for most in (1, 32, 100, 10**12):
            graph = gnnc.radius_graph(points, r, batch, loop, most)
            assert_lists(graph, order[:, :most], ranked[:, :most] < r * r)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_points_in_clumps_of_every_scale_match_scipy(device, dtype):
    """Comparing all pairs, even of one clump or of the duplicates, would take minutes."""
    rng = np.random.default_rng(0)
    clumps = [scale * (3 + rng.normal(size=(20_000, 3))) for scale in (1e-12, -1e-3, 1, 1e9)]
    spread = np.concatenate(clumps).astype(dtype)
    x = np.concatenate([spread, np.full((200_000, 3), -1e12, dtype)])
    found = host(gnnc.knn_graph(on(device, x), 4).indices).reshape(-1, 4)
    lengths = np.linalg.norm(spread[found[: len(spread)]] - spread[:, None].astype(float), axis=2)
    np.testing.assert_allclose(lengths, KDTree(spread).query(spread, 5)[0][:, 1:], rtol=1e-6)
    assert (found[len(spread) + 4 :] == len(spread) + np.arange(4)).all()
    # The duplicates are too far from the origin for a grid of one radius, and crowd another's cube.
    for r in (1e-3, 1e5):
        capped = gnnc.radius_graph(on(device, x), r, max_num_neighbors=4)
        is_near = np.concatenate([lengths < r, np.ones((200_000, 4), bool)])
        np.testing.assert_array_equal(host(capped.indices), found[is_near])


def test_many_small_members_in_one_place_stay_apart(device):
    x = np.random.default_rng(0).integers(-4, 4, (3000, 7, 3)).astype("float32")
    is_near = (np.square(x[:, :, None] - x[:, None]).sum(3) < 16) & ~np.eye(7, dtype=bool)
    member, target, source = np.nonzero(is_near)
    graph = gnnc.radius_graph(on(device, x.reshape(-1, 3)), 4, on(device, np.arange(21_000) // 7))
    np.testing.assert_array_equal(host(graph.edge_index), 7 * member + np.stack([source, target]))


def test_an_approximate_graph_has_nearly_all_the_edges(device):
    x, _ = clustered(20_000, 12)
    found = sources_of(gnnc.knn_graph(on(device, x), 5, exact=False))
    true = all_distances("sqeuclidean", x[:200], x).argsort(1)[:, 1:6]
    assert {len(each) for each in found} == {5}
    assert np.mean([np.isin(a, b) for a, b in zip(true, found, strict=False)]) >= 0.99


def test_an_approximate_graph_keeps_loops_among_duplicates(device):
    x = np.repeat(clustered(1700, 4)[0], 10, 0)
    found = np.array(sources_of(gnnc.knn_graph(on(device, x), 3, loop=True, exact=False)))
    assert (found[:, 0] == np.arange(len(x))).all()
    assert (found[:, 1:] != found[:, :1]).all()
    assert np.mean(found // 10 == found[:, :1] // 10) >= 0.99


def test_a_capped_radius_graph_keeps_loops_among_duplicates(device):
    graph = gnnc.radius_graph(on(device, np.zeros(4, "float32")), 1, None, True, 2)
    assert sources_of(graph) == [[0, 1], [1, 0], [2, 0], [3, 0]]


@pytest.mark.parametrize("metric", ["sqeuclidean", "l1"])
@pytest.mark.parametrize(("count", "exact"), [(200, True), (200, False), (17_000, False)])
def test_float64_points_far_from_the_origin(device, metric, count, exact):
    x = 1e9 + np.random.default_rng(0).normal(size=(count, 3))
    found = sources_of(gnnc.knn_graph(on(device, x), 4, metric=metric, exact=exact))
    true = all_distances(metric, x[:200], x).argsort(1)[:, 1:5]
    assert np.mean(true == found[:200]) >= (0.99 if count > 200 else 1)


def test_members_of_a_batch_may_have_any_numbers(device):
    x, batch = lattice_points()
    graph = gnnc.knn_graph(on(device, x), 3, on(device, batch << 59))
    assert sources_of(graph) == nearest(apart(x, batch, False), 3)


def test_the_graph_feeds_aggregation_and_its_gradient(device):
    x = torch.tensor(clustered(50, 4)[0], device=device, dtype=torch.float64).requires_grad_()
    graph = gnnc.knn_graph(x, 3, metric="cosine")
    expected = x[torch.tensor(nearest(apart(x.numpy(force=True), None, False, "cosine"), 3))].mean(
        1
    )
    result = graph.mean(graph.src(x))
    torch.testing.assert_close(result, expected)
    gradients = (torch.autograd.grad(y.square().sum(), x) for y in (result, expected))
    torch.testing.assert_close(*gradients)


def test_no_points_one_point_and_points_that_are_not_finite(device):
    for count in (0, 1):
        x, batch = on(device, np.ones((count, 3), "float32")), on(device, np.zeros(count, "int64"))
        for graph in (gnnc.knn_graph(x, 2, batch), gnnc.radius_graph(x, 1.0, batch)):
            assert sources_of(graph) == [[]] * count
    x = on(device, np.float32([0, np.nan, 1, 3]))
    assert sources_of(gnnc.knn_graph(x, 3)) == [[2, 3], [], [0, 3], [2, 0]]


@pytest.mark.parametrize("width", [1, 5])
def test_an_infinite_distance_is_last_and_beyond_any_radius(device, width):
    x = on(device, np.float32([[0], [np.inf], [1], [np.inf], [np.nan]]).repeat(width, 1))
    nearest_first = [[0, 2, 1, 3], [1, 0, 2], [2, 0, 1, 3], [3, 0, 2], [4]]
    assert sources_of(gnnc.knn_graph(x, 5, loop=True)) == nearest_first
    assert sources_of(gnnc.radius_graph(x, np.inf, loop=True)) == [[0, 2], [], [0, 2], [], []]
    assert sources_of(gnnc.radius_graph(x, np.inf, None, True, 3)) == [[0, 2], [], [2, 0], [], []]
    assert gnnc.radius_graph(x, 0, None, True, 3).num_edges == 0


def test_strided_points_and_another_metric_with_a_batch(device):
    x, batch = lattice_points()
    points, members = on(device, x.T.copy()).T, on(device, batch.repeat(2))[::2]
    for metric in ("sqeuclidean", "l1"):
        graph = gnnc.knn_graph(points, 6, members, metric=metric)
        assert sources_of(graph) == nearest(apart(x, batch, False, metric), 6)


def test_an_exported_program_and_a_subclass_of_tensors_search_too(device):
    class Edges(torch.nn.Module):
        def forward(self, x, cell):
            return gnnc.knn_graph(x, 3).indices, gnnc.periodic_radius_graph(x, 0.4, cell)[1]

    class Marked(torch.Tensor):
        pass

    torch.manual_seed(0)
    first, second = torch.rand(2, 30, 3, device=device)
    cell = torch.eye(3, device=device)
    expected = [each.tolist() for each in Edges()(second, cell)]
    exported = torch.export.export(Edges(), (first, cell)).module()
    for found in (exported(second, cell), Edges()(second.as_subclass(Marked), cell)):
        assert [each.tolist() for each in found] == expected


def test_torch_compile_leaves_the_search_to_run_by_itself(device):
    def smooth(x):
        graph = gnnc.radius_graph(2 * x, 3.0)
        return graph.sum(graph.src(x))

    x = lattice_points()[0]
    result = torch.compile(smooth, backend="aot_eager")(torch.tensor(x, device=device))
    np.testing.assert_array_equal(host(result), (apart(x, None, False) < 1.5**2) @ x)


@pytest.mark.gpu
def test_a_search_uses_the_current_stream_and_refuses_a_capture():
    x = lattice_points()[0]
    with torch.cuda.stream(torch.cuda.Stream()):
        points = torch.zeros(x.shape, device="cuda")
        ready = torch.tensor(x, device="cuda")
        torch.cuda._sleep(10**7)
        points.copy_(ready)
        assert sources_of(gnnc.knn_graph(points, 3)) == nearest(apart(x, None, False), 3)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        points += 1
        with pytest.raises(ValueError, match="while a CUDA graph is captured"):
            gnnc.radius_graph(points, 1.0)


def test_bad_arguments_are_named():
    x, batch = lattice_points()
    with pytest.raises(ValueError, match=r"\(119,\), but there are 120 points"):
        gnnc.knn_graph(x, 2, batch[1:])
    with pytest.raises(ValueError, match=r"batch\[\d+\] is -1"):
        gnnc.knn_graph(x, 2, batch - 1)
    with pytest.raises(ValueError, match=r"batch\[\d+\] is -1"):
        gnnc.knn_graph(x, 2, (batch << 59) - 1)
    with pytest.raises(ValueError, match="row 1 of x holds NaN"):
        gnnc.knn_graph(np.float32([0, np.nan]), 2, exact=False)
    with pytest.raises(ValueError, match="r is nan"):
        gnnc.radius_graph(x, np.nan)
    with pytest.raises(TypeError, match="inside a jit function"):
        gnnc.jit(lambda x: gnnc.knn_graph(x, 2).in_degree())(x)
