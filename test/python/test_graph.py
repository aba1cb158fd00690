import copy
import pickle
from pathlib import Path

import gnnc
import numpy as np
import pytest
import torch
from support import awkward_edges, sorted_graph


@pytest.fixture(params=[torch.int32, torch.int64])
def edges(request, device):
    rng = np.random.default_rng(0)
    return awkward_edges(rng, 300, 200, 70_000, hub=2000).to(device, request.param)


def test_from_edges_sorts_stably(edges):
    g = gnnc.CscGraph.from_edges(edges, (300, 200))
    order = edges[1].argsort(stable=True)
    assert g.map_csc_to_coo.equal(order.to(edges.dtype))
    assert g.indices.equal(edges[0, order])
    assert g.edge_index.equal(edges)
    assert (g.num_src_nodes, g.num_dst_nodes, g.num_edges) == (300, 200, edges.shape[1])


@pytest.mark.parametrize("swapped", [None, 0, -1])
def test_edges_that_are_sorted_or_nearly_so(edges, swapped):
    edges = edges[:, edges[1].argsort(stable=True)]
    if swapped is not None:
        edges[1, swapped] = 100
    g, order = gnnc.CscGraph.from_edges(edges, (300, 200)), edges[1].argsort(stable=True)
    assert g.offsets.diff().equal(edges[1].bincount(minlength=200).to(edges.dtype))
    assert g.map_csc_to_coo.equal(order.to(edges.dtype))
    assert g.indices.equal(edges[0, order])


@pytest.mark.parametrize("destinations", [[0, 1, 3], [1, 0, 3]])
def test_an_invalid_edge_is_named_whatever_the_order(device, destinations):
    edges = torch.tensor([[0, 1, 2], destinations], device=device)
    with pytest.raises(ValueError, match=r"edge_index\[1, 2\] is 3, but there are 3 destination"):
        gnnc.CscGraph.from_edges(edges, 3)


def test_degrees(edges):
    g = gnnc.CscGraph.from_edges(edges, (300, 200))
    weight = torch.arange(edges.shape[1], device=edges.device).double()
    for degree, ends, count in ((g.in_degree, edges[1], 200), (g.out_degree, edges[0], 300)):
        assert degree().equal(ends.bincount(minlength=count).to(edges.dtype))
        assert degree(weight).equal(ends.bincount(weight, count))


@pytest.mark.parametrize("mapped", [True, False])
def test_derived_graphs_keep_the_order_of_edges(edges, mapped):
    g = gnnc.CscGraph.from_edges(edges, (300, 200))
    if not mapped:
        g = sorted_graph(edges.cpu(), 300, 200).to(edges.device)
    edges = g.edge_index
    kept = edges[0] != edges[1]
    loops = torch.arange(200).to(edges).expand(2, -1)
    e = torch.randn(edges.shape[1], 2, device=edges.device)
    new = torch.full((200, 2), 7.0, device=edges.device)

    for derived, expected_edges, expected_data in [
        (g.reverse(), edges.flip(0), e),
        (g.reverse().reverse(), edges, e),
        (g.remove_self_loops(), edges[:, kept], e[kept]),
        (g.add_self_loops(), torch.cat([edges, loops], 1), torch.cat([e, new])),
        (
            g.add_self_loops(replace=True),
            torch.cat([edges[:, kept], loops], 1),
            torch.cat([e[kept], new]),
        ),
    ]:
        assert derived.edge_index.equal(expected_edges)
        assert derived.edge_data(e, fill=7.0).equal(expected_data)
    step = g.remove_self_loops().edge_data(e)
    assert g.add_self_loops(replace=True).edge_data(step, 7.0).equal(torch.cat([e[kept], new]))
    assert g.reverse() is g.reverse()
    assert g.add_self_loops(replace=True) is g.add_self_loops(replace=True)


def test_derived_graphs_of_a_graph_without_edges(device):
    g = gnnc.CscGraph.from_edges(torch.zeros(2, 0, dtype=torch.int64, device=device), 2)
    looped = g.add_self_loops(replace=True)
    assert looped.edge_index.tolist() == [[0, 1], [0, 1]]
    assert looped.edge_data(torch.zeros(0, device=device)).tolist() == [1, 1]
    assert looped.remove_self_loops().reverse().num_edges == 0


def test_later_edits_do_not_reach_a_graph():
    offsets, indices = np.array([0, 1, 2]), np.array([1, 0])
    g = gnnc.CscGraph(offsets, indices, 2)
    indices[:] = 99
    g.in_degree()[:] = 99
    assert g.edge_index.tolist() == [[1, 0], [0, 1]]
    assert g.in_degree().tolist() == [1, 1]
    assert gnnc.CscGraph(offsets, indices, 100, validate=False).indices is indices


def test_strided_indices(device):
    table = torch.tensor([[0, 1], [1, 0], [3, 1]], device=device)
    for validate in (True, False):
        g = gnnc.CscGraph(table[:, 0], table[:, 1], 2, validate=validate)
        assert g.edge_index.tolist() == [[1, 0, 1], [0, 1, 1]]


def test_pickles_and_copies(edges):
    g = gnnc.CscGraph.from_edges(edges, (300, 200)).prepare().add_self_loops(replace=True)
    e = torch.randn(edges.shape[1], device=edges.device)
    for twin in (pickle.loads(pickle.dumps(g)), copy.deepcopy(g), g.to("cpu").to(edges.device)):
        assert twin.edge_index.equal(g.edge_index)
        assert twin.edge_data(e).equal(g.edge_data(e))


def test_a_version_1_pickle_opens():
    g = pickle.loads((Path(__file__).parents[1] / "formats" / "graph-v1.pickle").read_bytes())
    assert g.edge_index.tolist() == [[2, 0, 0, 1, 2], [0, 1, 0, 1, 2]]
    assert g.edge_data(np.array([5.0, 6.0, 7.0])).tolist() == [5, 7, 1, 1, 1]


@pytest.mark.parametrize(
    ("offsets", "indices", "ids", "message"),
    [
        ([1, 2, 3], [0, 1, 2], None, r"offsets\[0\] is 1, but offsets must start at 0"),
        ([0, 3, 2, 3], [0, 1, 2], None, r"offsets\[2\] is 2, less than the entry before it"),
        ([0, -5, 3], [0, 1, 2], None, r"offsets\[1\] is -5"),
        (
            [0, 1, 2],
            [0, 1, 2],
            None,
            r"offsets\[2\] is 2, but offsets must end at the number of edges, 3",
        ),
        ([0, 1, 2**30], [0, 1, 2], None, r"offsets\[2\] is 1073741824"),
        ([0], [0], None, r"offsets\[0\] is 0, but offsets must end at the number of edges, 1"),
        ([0, 1, 3], [0, 3, 7], None, r"indices\[1\] is 3, but there are 3 source nodes"),
        ([0, 1, 3], [0, 1, -1], None, r"indices\[2\] is -1"),
        ([0, 1, 3], [0, 1, 2], [0, 3, 1], r"map_csc_to_coo\[1\] is 3, but there are 3 edges"),
        ([0, 1, 3], [0, 1, 2], [1, 0, 1], r"map_csc_to_coo\[2\] is 1, as is an earlier entry"),
        ([0, 1, 3], [0, 1, 2], [1, 0], "map_csc_to_coo has 2 entries, but indices has 3"),
        ([], [], None, "offsets is empty"),
        ([[0, 1]], [0], None, r"offsets must have rank 1, but has shape \(1, 2\)"),
    ],
)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_invalid_arrays_are_named(device, dtype, offsets, indices, ids, message):
    def tensor(entries):
        return None if entries is None else torch.tensor(entries, dtype=dtype, device=device)

    with pytest.raises(ValueError, match=message):
        gnnc.CscGraph(tensor(offsets), tensor(indices), 3, tensor(ids))
    assert gnnc.CscGraph(tensor([0, 2]), tensor([0, 1]), 3).in_degree().tolist() == [2]


@pytest.mark.parametrize(
    ("edge_index", "num_nodes", "message"),
    [
        ([[0, 4], [1, 1]], 3, r"edge_index\[0, 1\] is 4, but there are 3 source nodes"),
        ([[0, 1], [1, 2]], (3, 2), r"edge_index\[1, 1\] is 2, but there are 2 destination nodes"),
        ([[0, 1], [-(2**40), 1]], 3, r"edge_index\[1, 0\] is -1099511627776"),
        ([[0, 1], [1, 2], [2, 0]], 3, r"must have shape \[2, E\], but has \(3, 2\)"),
        ([[0], [0]], -1, "num_nodes is -1"),
        ([[0], [0]], (1, 1, 1), "num_nodes must be an int or"),
    ],
)
def test_invalid_edge_lists_are_named(device, edge_index, num_nodes, message):
    with pytest.raises(ValueError, match=message):
        gnnc.CscGraph.from_edges(torch.tensor(edge_index, device=device), num_nodes)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([0, 1], np.array([0]), 1), TypeError, "offsets must be an array, not list"),
        ((np.array([0.0, 1.0]), np.array([0]), 1), TypeError, "offsets has dtype float64"),
        (
            (np.array([0, 1]), np.array([0], np.int32), 1),
            TypeError,
            "indices has dtype int32, but offsets has int64",
        ),
        ((np.array([0, 1]), torch.tensor([0]), 1), TypeError, "indices is a .*Tensor"),
        (
            (np.array([0, 1]), np.array([0]), 1.0),
            TypeError,
            "num_src_nodes must be an int, not float",
        ),
        (
            (np.int32([0, 1]), np.int32([0]), 2**31),
            ValueError,
            "int32 indices can count from 0 to 2147483647",
        ),
        (
            (torch.tensor([0, 1]), torch.tensor([0], device="meta"), 1),
            ValueError,
            "indices is on meta",
        ),
    ],
)
def test_wrong_kinds_of_argument_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        gnnc.CscGraph(*arguments)


@pytest.mark.parametrize("nodes", [1, 255, 256, 70_001])
def test_many_edges_are_sorted_stably(device, nodes):
    edges = torch.randint(nodes, (2, 300_000), generator=torch.Generator().manual_seed(0))
    g = gnnc.CscGraph.from_edges(edges.to(device), nodes)
    assert torch.equal(g.map_csc_to_coo.cpu(), edges[1].argsort(stable=True))
    assert torch.equal(g.offsets.diff().cpu(), edges[1].bincount(minlength=nodes))
    assert torch.equal(g.reverse().edge_index.cpu(), edges.flip(0))
