"""Graphs that are prepared in one launch, against stable sorts."""

import gnnc
import pytest
import torch
from gnnc._graph.csc import from_edge_lists

# Sources, destinations and edges. Keys have one to three digits, and teams one to many blocks.
SHAPES = [
    (1, 1, 0),
    (0, 0, 0),
    (5, 3, 1),
    (255, 256, 1025),
    (300, 70_000, 31),
    (70_000, 300, 40_000),
    (150_000, 100_000, 300_001),
]


def random_list(sources, destinations, count, dtype, is_sorted):
    """With a hub."""
    edges = (torch.rand(2, count).double() * torch.tensor([[sources], [destinations]])).to(dtype)
    edges[1, ::7] = destinations // 2
    return edges[:, edges[1].argsort(stable=True)] if is_sorted else edges


def assert_is_csc(graph, edges, order):
    """`order` lists the edges' ids before a stable sort by destination."""
    ids = order[edges[1, order].argsort(stable=True)]
    counts = edges[1].bincount(minlength=graph.num_dst_nodes)
    assert torch.equal(
        graph.offsets.cpu().long(), torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    )
    assert torch.equal(graph.map_csc_to_coo.cpu().long(), ids)
    assert torch.equal(graph.indices.cpu(), edges[0, ids])
    return ids


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_more_graphs_than_one_launch_takes(device, dtype):
    torch.manual_seed(0)
    shapes = [*SHAPES, *SHAPES, *((40 + n, 90 - n, 100 * n) for n in range(20))]
    lists = [random_list(*shape, dtype, at % 2) for at, shape in enumerate(shapes)]
    graphs = from_edge_lists([each.to(device) for each in lists], [shape[:2] for shape in shapes])
    x = [torch.randint(9, (n, 2), device=device).float().requires_grad_() for n, _, _ in shapes]
    sums = gnnc.jit(
        lambda graphs, x: [g.sum(g.src(rows)) for g, rows in zip(graphs, x, strict=True)]
    )(graphs, x)
    sum(each.sum() for each in sums).backward()
    for graph, edges, rows, total in zip(graphs, lists, x, sums, strict=True):
        ids = assert_is_csc(graph, edges, torch.arange(edges.shape[1]))
        assert_is_csc(graph.reverse(), edges.flip(0), ids)
        src, dst = edges.long().to(device)
        assert torch.equal(total, torch.zeros_like(total).index_add(0, dst, rows[src]))
        assert torch.equal(rows.grad[:, 0], src.bincount(minlength=len(rows)).float())


def test_the_first_bad_list_is_reported(device):
    lists = [random_list(9, 9, 5000, torch.int64, False).to(device) for _ in range(3)]
    lists[1][0, 4321], lists[2][1, 0] = -2, 9
    with pytest.raises(IndexError, match=r"edge_index\[0, 4321\] is -2"):
        from_edge_lists(lists, [(9, 9)] * 3)
