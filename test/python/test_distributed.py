"""`gnnc.distributed` against one process: PyG, the reference interpreter and brute force."""

import copy
import datetime
import functools
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import gnnc
import numpy as np
import pytest
import torch
import torch.distributed as dist
from distributed_support import (
    FOUR,
    LOOPBACK,
    ON_ONE_GPU,
    TWO,
    Ranks,
    Setup,
    close_all,
    for_each,
    on_each_rank,
    run_on,
)
from gnnc import cagra
from gnnc.distributed import Partition, ShardedIndex, all_sum, explain, sum_gradients
from search_support import clustered, recall
from support import assert_close, awkward_edges, values
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

ROOT = Path(__file__).parents[2]
NODES = 37


@pytest.fixture(scope="module", autouse=True)
def _ranks_end_with_the_module():
    yield
    close_all()


def small_edges():
    return awkward_edges(np.random.default_rng(0), NODES, NODES, 150, hub=20)


def awkward_owners():
    """Of four ranks, one has no node and one a single node."""
    owners = torch.tensor(np.random.default_rng(1).integers(2, size=NODES)) * 3
    owners[5] = 2
    return owners % dist.get_world_size()


def small_graphs(device="cpu"):
    edges = small_edges().to(device)
    whole = gnnc.CscGraph.from_edges(edges, NODES)
    return whole, Partition.from_edges(edges, NODES, owners=awkward_owners())


def own_block(table, axis=0):
    """Blocks of unequal sizes, of which the second is empty."""
    size, length = dist.get_world_size(), table.shape[axis]
    cuts = [length // 3, length // 3, length - 1][: size - 1]
    return table.tensor_split(cuts, axis)[dist.get_rank()]


def leaf(tensor):
    return tensor.detach().clone().requires_grad_()


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_same_on_all_ranks(tensor):
    everyones = [None] * dist.get_world_size()
    dist.all_gather_object(everyones, tensor.detach().cpu())
    for other in everyones:
        assert_equal(other, everyones[0])


# Cora


@gnnc.jit
def gcn(g, x, weight):
    g = g.add_self_loops(replace=True)
    norm = g.in_degree()[:, None] ** -0.5
    return norm * g.sum(g.src(norm * (x @ weight.T)))


@gnnc.jit
def gat(g, x, weight, a_src, a_dst):
    g, z = g.add_self_loops(replace=True), (x @ weight.T).reshape(-1, 2, 4)
    score = g.src((z * a_src).sum(-1)) + g.dst((z * a_dst).sum(-1))
    alpha = g.softmax(gnnc.leaky_relu(score, 0.2))
    return g.sum(alpha[..., None] * g.src(z)).reshape(-1, 8)


def load_cora(path):
    with np.load(path) as archive:
        edges, y, train = (
            torch.tensor(archive[n]).long() for n in ("edge_index", "y", "train_idx")
        )
        rows = np.repeat(np.arange(len(y)), np.diff(archive["x_indptr"]))
        x = np.zeros(archive["x_shape"], np.float32)
        x[rows, archive["x_indices"]] = archive["x_data"]
    return edges, torch.tensor(x), y, torch.isin(torch.arange(len(y)), train)


@functools.cache
def cora_in_pyg(path, kind):
    """Two layers' parameters, and the loss and the gradients that PyG computes in float64."""
    from torch_geometric import nn as pyg

    torch.manual_seed(0)
    edges, x, y, train = load_cora(path)
    layers = [
        pyg.GCNConv(width, 8, bias=False) if kind == "gcn" else pyg.GATConv(width, 4, 2, bias=False)
        for width in (x.shape[1], 8)
    ]
    names = ["lin.weight", "att_src", "att_dst"][: 1 if kind == "gcn" else 3]
    parameters = [layer.double().get_parameter(name) for layer in layers for name in names]
    x = x.double().requires_grad_()
    loss = functional.cross_entropy(layers[1](layers[0](x, edges).tanh(), edges)[train], y[train])
    *gradients, of_x = torch.autograd.grad(loss, [*parameters, x])
    return [p.detach().float().squeeze(0).numpy() for p in parameters], loss.item(), gradients, of_x


def cora_step(device, path, kind, parameters, is_assigned):
    edges, x, y, train = load_cora(path)
    if is_assigned:
        owners = np.random.default_rng(0).integers(dist.get_world_size(), size=len(y))
        g = Partition.from_edge_blocks(own_block(edges, 1), len(y), owners=owners)
    else:
        g = Partition.from_edges(edges, len(y))
    x, y, train = (each[g.nodes].to(device) for each in (x, y, train))
    g, layer, half = g.to(device), globals()[kind], len(parameters) // 2

    def step():
        own, *weights = (leaf(torch.as_tensor(each, device=device)) for each in (x, *parameters))
        logits = layer(g, layer(g, own, *weights[:half]).tanh(), *weights[half:])
        loss = functional.cross_entropy(logits[train], y[train], reduction="sum")
        loss = loss / all_sum(train.sum())
        loss.backward()
        sum_gradients(weights)
        return [all_sum(loss.detach()), *(w.grad for w in weights), g.gather_nodes(own.grad)]

    results = step()
    compilations = gnnc.stats().compilations
    assert_equal(step(), results)
    assert gnnc.stats().compilations == compilations
    return [each.cpu().numpy() for each in results]


@for_each(TWO, FOUR, *ON_ONE_GPU)
@pytest.mark.parametrize("is_assigned", [False, True], ids=["by-edge-count", "assigned"])
@pytest.mark.parametrize("kind", ["gcn", "gat"])
def test_cora_has_the_loss_and_gradients_of_one_process(setup, cora, kind, is_assigned):
    parameters, loss, gradients, of_x = cora_in_pyg(cora, kind)
    options = {"path": cora, "kind": kind, "parameters": parameters, "is_assigned": is_assigned}
    first, *others = run_on(setup, cora_step, device=setup.device, **options)
    assert first[0] == pytest.approx(loss, rel=1e-6)
    for actual, expected in zip(first[1:], [*gradients, of_x], strict=True):
        expected = expected.numpy().reshape(actual.shape)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * abs(expected).max())
    for other in others:
        np.testing.assert_equal(other[:-1], first[:-1])


@for_each(TWO, ON_ONE_GPU[1])
def test_the_example_learns_under_torchrun(setup, cora):
    launch = f"--nproc-per-node {setup.size} --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    launch += " --local-addr 127.0.0.1"
    example = ROOT / "examples" / "partitioned.py"
    options = cora, "--device", setup.device, "--epochs", "60"
    finished = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch.split(), example, *options],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | LOOPBACK,
    )
    assert finished.returncode == 0, finished.stderr
    assert len(re.findall(rf"Partition\(rank \d of {setup.size}", finished.stdout)) == setup.size
    assert float(re.search(r"test accuracy: ([\d.]+)%", finished.stdout)[1]) > 75


@on_each_rank(TWO)
def test_the_examples_in_the_docs_run(setup):
    page = (ROOT / "docs" / "distributed.md").read_text()
    source = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    names = {}
    exec(source.replace('dist.init_process_group("gloo")', ""), names)
    whole = gnnc.CscGraph.from_edges(names["edge_index"], 1000)
    loss = names["gcn"](whole, names["features"], names["weight"]).square().sum() / 1000
    assert_close(names["loss"], loss.detach())
    assert names["neighbors"][:, 0].tolist() == [500 * dist.get_rank() + at for at in range(5)]


# Partitions


@on_each_rank(FOUR, *ON_ONE_GPU)
def test_a_rank_has_the_edges_into_its_nodes(setup):
    edges, rank = small_edges().to(setup.device), dist.get_rank()
    owners = awkward_owners().to(setup.device)
    for g in (
        Partition.from_edges(edges, NODES, owners=owners),
        Partition.from_edge_blocks(own_block(edges, 1).int(), NODES, owners=owners.cpu().numpy()),
    ):
        assert (g.num_nodes, g.num_edges) == (NODES, edges.shape[1])
        assert_equal(g.nodes, (owners == rank).nonzero()[:, 0])
        assert_equal(g.edges, (owners[edges[1]] == rank).nonzero()[:, 0])
        sources = edges[0, g.edges].unique()
        assert_equal(g.boundary.sort().values, sources[owners[sources] != rank])


@on_each_rank(FOUR)
def test_ranges_of_nodes_have_about_as_many_edges(setup):
    rng = np.random.default_rng(0)
    edges = np.stack([rng.integers(1000, size=8000), (1000 * rng.random(8000) ** 2).astype(int)])
    g = Partition.from_edges(edges, 1000)
    assert abs(len(g.edges) - 2000) <= np.bincount(edges[1])[g.nodes[[0, -1]]].max() + 10
    assert_equal(g.nodes, g.nodes[0] + torch.arange(len(g.nodes)))
    assert_equal(Partition.from_edge_blocks(own_block(torch.tensor(edges), 1), 1000).nodes, g.nodes)

    assert len(Partition.from_edges(edges[:, :0], 8).nodes) == 2
    nothing = Partition.from_edges(edges[:, :0], 0)
    assert gcn(nothing, torch.ones(0, 8), torch.ones(8, 8)).shape == (0, 8)


@on_each_rank(FOUR, *ON_ONE_GPU)
def test_rows_go_to_their_owners_and_back(setup):
    _, g = small_graphs(setup.device)
    rng = np.random.default_rng(0)
    for scatter, gather, ids, total in [
        (g.scatter_nodes, g.gather_nodes, g.nodes, g.num_nodes),
        (g.scatter_edges, g.gather_edges, g.edges, g.num_edges),
    ]:
        table = values(rng, total, 2, 3, grad=False).to(setup.device)
        for each in (table.mT, table.bfloat16(), table[:, 0, 0] > 0, table.long(), table[:, :0]):
            block = own_block(each)
            assert_equal(scatter(block), each[ids])
            assert_equal(gather(each[ids], len(block)), block)
            assert_equal(gather(each[ids]), each[: total * (dist.get_rank() == 0)])
        block = leaf(own_block(table))
        scatter(block).square().sum().backward()
        assert_equal(block.grad, 2 * block.detach())
        assert_equal(scatter(own_block(table).cpu().numpy()), table[ids].cpu())


# Functions


def weighted_gcn(g, x, e, w):
    looped = g.add_self_loops(replace=True)
    weight = looped.edge_data(g.edge(e * e + 1), fill=2.0)
    scale = looped.in_degree(weight) ** -0.5
    return looped.sum((looped.src(scale) * weight * looped.dst(scale))[:, None] * looped.src(x @ w))


def attention_over_three_hops(g, x, e, w):
    alpha = g.softmax((g.src(x @ w) * g.dst(x)).sum(-1) / 8 + e)
    h = x
    for _ in range(3):
        h = gnnc.tanh(g.sum(alpha[:, None] * g.src(h))) + x
    return h, alpha


def every_reduction(g, x, e, w):
    m, mask = g.src(x) @ w * e[:, None], g.src(x[:, 0] > 0)
    extremes = [g.max(m), g.min(m, ties="share"), g.mean(m, where=mask), g.var(m)]
    return gnnc.concat(extremes, 1) + x[: g.num_dst_nodes, :1]


def out_degrees(g, x, e, w):
    return g.sum(g.src(x @ w / g.out_degree(e * e + 1)[:, None].clip(1))), g.out_degree()


def both_ways(g, x, e, w):
    back = g.reverse().add_self_loops()
    fill = x[:, 0]
    return back.sum(back.edge_data(e, fill)[:, None] * back.src(g.sum(g.src(x @ w))) * back.dst(x))


def dropouts(g, x, e, w):
    looped = g.add_self_loops(replace=True)
    messages = gnnc.dropout(looped.src(gnnc.dropout(x @ w, 0.3, key=1)), 0.3, key=2)
    return looped.sum(messages), gnnc.dropout(g.edge(e), 0.5, key=3)


def numbers_and_counts(g, x, e, w):
    ends = g.edge_index
    mean_degree = g.num_edges / g.num_dst_nodes
    return g.sum((ends[0] - 2 * ends[1]) * e)[:, None] * (x @ w) / mean_degree


def nodes_on_another_axis(g, x, e, w):
    pair = gnnc.stack([x, x @ w])
    return g.sum(g.src(pair, axis=1) * e[:, None], axis=1).sum(0)


def a_scan_between_exchanges(g, x, e, w):
    h, _ = gnnc.scan(lambda h, _: (gnnc.tanh(h @ w), None), g.mean(g.src(x)), length=3)
    return g.sum(g.src(h) * e[:, None]), x


FUNCTIONS = [
    weighted_gcn,
    attention_over_three_hops,
    every_reduction,
    out_degrees,
    both_ways,
    dropouts,
    numbers_and_counts,
    nodes_on_another_axis,
    a_scan_between_exchanges,
]


def derivatives(function, g, inputs, order, total=lambda x: x):
    """The results, and the gradients of a loss and then of the size of its gradient."""
    results = function(g, *inputs)
    results = list(results) if isinstance(results, tuple) else [results]
    loss = sum((y / 2).sin().sum() for y in results if y.is_floating_point())
    for remaining in reversed(range(order)):
        *own, shared = torch.autograd.grad(loss, inputs, create_graph=remaining > 0)
        results += [*own, total(shared)]
        loss = sum(each.square().sum() for each in own)
    return results


def assert_matches_one_process(function, device, target, order):
    whole, g = small_graphs(device)
    rng = np.random.default_rng(0)
    shapes = [(NODES, 4), (whole.num_edges,), (4, 4)]
    x, e, w = (values(rng, *shape, dtype=torch.float64) for shape in shapes)
    reference = gnnc.jit(function, target="reference")
    expected = derivatives(reference, whole.to("cpu"), [x, e, w], order)

    x, e, w = (each.to(device) for each in (x, e, w))
    inputs = [leaf(x[g.nodes]), leaf(e[g.edges]), leaf(w)]
    actual = derivatives(gnnc.jit(function, target=target), g, inputs, order, all_sum)
    for own, wanted in zip(actual, expected, strict=True):
        rows = {NODES: g.nodes.cpu(), g.num_edges: g.edges.cpu()}.get(len(wanted), slice(None))
        assert_close(own.detach().cpu(), wanted.detach()[rows], 1e-11)


@pytest.mark.parametrize("function", FUNCTIONS)
@on_each_rank(FOUR)
def test_a_split_program_has_the_first_two_derivatives_of_the_whole(setup, function):
    assert_matches_one_process(function, "cpu", "reference", order=2)


@pytest.mark.parametrize("function", FUNCTIONS)
@on_each_rank(ON_ONE_GPU[0], ON_ONE_GPU[2])
def test_split_programs_on_a_gpu(setup, function):
    assert_matches_one_process(function, "cuda", "cuda", order=2 if function is weighted_gcn else 1)


@on_each_rank(FOUR)
def test_compiled_second_derivatives_with_an_empty_rank(setup):
    assert_matches_one_process(weighted_gcn, "cpu", "cpu", order=2)


@on_each_rank(TWO)
def test_the_twenty_layers_run_unchanged(setup):
    import layers
    from layer_cases import LAYERS, inputs_of, module_of
    from layers import from_pyg

    edges = small_edges()
    g = Partition.from_edges(edges, NODES, owners=awkward_owners())
    with pytest.MonkeyPatch.context() as patch:
        for name, layer in vars(layers).items():
            if isinstance(layer, gnnc.JitFunction):
                patch.setattr(layers, name, gnnc.jit(layer, target="reference"))
        for config in LAYERS.values():
            module = module_of(config).double().eval()
            (x,), data = inputs_of(config, NODES, NODES, g.num_edges)
            x, data = leaf(x.double()), [e.double() if e.is_floating_point() else e for e in data]
            expected = module(x, edges, *data)
            of_x, *wanted = torch.autograd.grad(expected.sin().sum(), [x, *module.parameters()])

            own = leaf(x[g.nodes])
            actual = from_pyg.call(module, g, own, *(e[g.edges] for e in data))
            actual.sin().sum().backward()
            sum_gradients(module.parameters())
            assert_close(actual.detach(), expected.detach()[g.nodes], 1e-10)
            assert_close(own.grad, of_x[g.nodes], 1e-10)
            for parameter, gradient in zip(module.parameters(), wanted, strict=True):
                assert_close(parameter.grad, gradient, 1e-10)


@on_each_rank(TWO)
def test_attention_exchanges_once_and_stores_nothing_on_edges(setup):
    _, g = small_graphs()
    weights = [torch.ones(shape, requires_grad=True) for shape in [(8, 8), (2, 4), (2, 4)]]
    text = explain(gat, g, torch.ones(len(g.nodes), 8, requires_grad=True), *weights)
    assert [line.partition(",")[0] for line in text.splitlines() if line[0] != " "] == [
        *["gat_stage0"] * 2,
        *["exchange float32[nodes"] * 2,
        *["gat_stage1"] * 2,
    ]
    assert "exchange float32[nodes, 2, 4]" in text
    assert text.count("no per-edge tensor is stored") == 4


@on_each_rank(FOUR)
def test_methods_and_derived_graphs_outside_jit(setup):
    whole, g = small_graphs()
    x = values(np.random.default_rng(0), NODES, 3, grad=False)
    assert_equal(g.src(x[g.nodes]), x[small_edges()[0, g.edges]])
    assert_equal(g.out_degree(), small_edges()[0].bincount(minlength=NODES)[g.nodes])
    summed = gnnc.agg_simple(g, node_features=x[g.nodes].numpy())
    np.testing.assert_equal(summed, gnnc.agg_simple(whole, node_features=x)[g.nodes].numpy())

    ends = gnnc.jit(lambda g: g.edge_index, target="reference")
    carried = gnnc.jit(lambda g, e: g.edge_data(e, -1), target="reference")
    e = torch.arange(g.num_edges)
    for derive in (
        lambda g: g.remove_self_loops(),
        lambda g: g.add_self_loops(replace=True),
        lambda g: g.reverse().add_self_loops(),
    ):
        part, full = derive(g), derive(whole)
        assert part.num_edges == full.num_edges
        assert_equal(ends(part), full.edge_index[:, part.edges])
        assert_equal(part.edge_index, ends(part))
        assert_equal(carried(part, e[g.edges]), carried(full, e)[part.edges])
    part, full = (each.add_self_loops().add_self_loops(replace=True) for each in (g, whole))
    assert_equal(
        part.gather_edges(ends(part).T),
        full.edge_index.T[: full.num_edges * (dist.get_rank() == 0)],
    )
    assert copy.deepcopy(g) is g
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(g)


def mixed(g, half, brain, double, kinds, table):
    rows = table[kinds]
    return (
        g.sum(g.src(half)),
        g.sum(g.src(brain)),
        g.sum(g.src(double * rows) * g.src(kinds > 0)[:, None]),
    )


@on_each_rank(TWO, *ON_ONE_GPU)
def test_types_mix_in_one_call(setup):
    _, g = small_graphs(setup.device)
    rng = np.random.default_rng(0)
    x, table = values(rng, NODES, 2, grad=False), values(rng, 3, 2, grad=False)
    kinds, (sources, destinations) = torch.tensor(rng.integers(3, size=NODES)), small_edges()
    own = g.nodes.cpu()
    types = torch.float16, torch.bfloat16, torch.float64
    inputs = [leaf(x[own].to(setup.device, dtype)) for dtype in types]
    results = gnnc.jit(mixed)(g, *inputs, kinds[own].to(setup.device), table.to(setup.device))
    sum(y.sum() for y in results).backward()

    degrees = sources.bincount(minlength=NODES)[:, None]
    factors = torch.ones_like(x), torch.ones_like(x), table[kinds] * (kinds > 0)[:, None]
    for y, given, factor in zip(results, inputs, factors, strict=True):
        expected = torch.zeros_like(x).index_add(0, destinations, (x * factor)[sources])
        assert_equal(y.detach().cpu(), expected[own].to(given.dtype))
        assert_equal(given.grad.cpu(), (degrees * factor)[own].to(given.dtype))


@on_each_rank(FOUR)
def test_returned_gradients_are_added_in_the_order_of_the_ranks(setup):
    g = Partition.from_edges(torch.tensor([[0, 0, 0], [3, 2, 1]]), 4, owners=torch.arange(4))
    term = torch.tensor([0, 1, 1e8, 8 - 1e8])[g.nodes]
    x = torch.zeros(1, requires_grad=True)
    time.sleep(0.1 * (dist.get_rank() == 1))
    g.sum(g.src(x)).backward(term)
    # Had the last two met first, the 1 would have survived.
    assert (x.grad.item(), all_sum(term).item()) == (8 * (dist.get_rank() == 0), 8)


# Training


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = (torch.nn.Linear(8, 8, bias=False) for _ in range(2))

    def forward(self, g, x):
        return gcn(g, gcn(g, x, self.first.weight).tanh(), self.second.weight)


def network_gradients(device):
    """Features, and one process's gradients for them."""
    x, model = (
        values(np.random.default_rng(0), NODES, 8, grad=False).to(device),
        Network().to(device),
    )
    model(
        gnnc.CscGraph.from_edges(small_edges().to(device), NODES), leaf(x)
    ).square().sum().backward()
    return x, [each.grad for each in model.parameters()]


@on_each_rank(FOUR, *ON_ONE_GPU)
def test_distributed_data_parallel(setup):
    (x, expected), (_, g) = network_gradients(setup.device), small_graphs(setup.device)
    # Each parameter has a bucket, which is sent while the exchanges of backward go on.
    model = torch.nn.parallel.DistributedDataParallel(
        Network().to(setup.device), bucket_cap_mb=1e-4
    )
    for _ in range(3):
        model.zero_grad()
        (model(g, leaf(x[g.nodes])).square().sum() * setup.size).backward()
        for parameter, gradient in zip(model.parameters(), expected, strict=True):
            assert_close(parameter.grad, gradient)


@on_each_rank(TWO, ON_ONE_GPU[2])
def test_torchs_modes(setup):
    (x, expected), (whole, g) = network_gradients(setup.device), small_graphs(setup.device)
    model = Network().to(setup.device)
    for run in (
        functools.partial(checkpoint, model, use_reentrant=False),
        functools.partial(checkpoint, model, use_reentrant=True),
        torch.compile(model, backend="eager"),
    ):
        model.zero_grad()
        run(g, leaf(x[g.nodes])).square().sum().backward()
        sum_gradients(model.parameters())
        for parameter, gradient in zip(model.parameters(), expected, strict=True):
            assert_close(parameter.grad, gradient)
    with torch.inference_mode():
        _, made_here = small_graphs(setup.device)
        assert_close(model(made_here, x[g.nodes]), model(whole, x)[g.nodes])
    assert model(made_here, leaf(x[g.nodes])).requires_grad


@on_each_rank(FOUR)
def test_groups_work_side_by_side(setup):
    (x, expected), rank = network_gradients("cpu"), dist.get_rank()
    groups = [dist.new_group([0, 2, 3]), dist.new_group([1])]
    group, other = groups[::-1] if rank == 1 else groups
    with pytest.raises(ValueError, match="not a member"):
        Partition.from_edges(small_edges(), NODES, group=other)

    g, model = Partition.from_edges(small_edges(), NODES, group=group), Network()
    model(g, leaf(x[g.nodes])).square().sum().backward()
    sum_gradients(model.parameters(), group=group)
    for parameter, gradient in zip(model.parameters(), expected, strict=True):
        assert_close(parameter.grad, gradient)
    assert all_sum(torch.tensor(rank), group=group) == (1 if rank == 1 else 5)

    rows, _ = clustered(120, 16)
    index = ShardedIndex.build(SMALL_INDEX, rows[30 * rank : 30 * rank + 30], group=group)
    _, ids = index.search(cagra.SearchParams(), rows[30 * rank :][:2], 10)
    assert ids[:, 0].tolist() == [30 * dist.get_rank(group) + at for at in range(2)]


@on_each_rank(FOUR, *ON_ONE_GPU)
def test_sums_over_ranks(setup):
    rank, size = dist.get_rank(), setup.size
    x = torch.full((3, 3), rank + 1.0, device=setup.device, requires_grad=True)
    total = all_sum(x.T)
    assert_equal(total.detach(), torch.full_like(x, size * (size + 1) / 2))
    (total * (rank + 1)).sum().backward()
    assert_equal(x.grad, total.detach())
    assert_same_on_all_ranks(all_sum(torch.randn(101, generator=torch.manual_seed(rank))))
    assert all_sum(x[:0]).shape == (0, 3)

    types = torch.float32, torch.bfloat16, torch.float32, torch.float64
    parameters = [
        torch.ones(2, 3, dtype=each, device=setup.device).T.requires_grad_() for each in types
    ]
    everywhere, halves, on_one, unused = parameters
    (everywhere.sum() + 2 * halves.sum() + (3 * on_one.sum() if rank == 0 else 0)).backward()
    sum_gradients(iter(parameters))
    assert [each.grad.unique().item() for each in parameters[:3]] == [size, 2 * size, 3]
    assert unused.grad is None
    sum_gradients([])


@on_each_rank(TWO)
def test_a_checkpoint_may_hold_more_on_one_rank(setup):
    (x, expected), (_, g), model = network_gradients("cpu"), small_graphs(), Network()
    is_first = dist.get_rank() == 0

    def checkpointed(own):
        y = model(g, own)
        return y.square() if is_first else y

    y = checkpoint(checkpointed, leaf(x[g.nodes]), use_reentrant=False)
    (y if is_first else y.square()).sum().backward()
    sum_gradients(model.parameters())
    for parameter, gradient in zip(model.parameters(), expected, strict=True):
        assert_close(parameter.grad, gradient)


@on_each_rank(TWO)
def test_collectives_inside_torch_compile(setup):
    _, g = small_graphs()
    table = leaf(torch.arange(float(NODES)))

    @torch.compile(backend="aot_eager")
    def total(block):
        return all_sum(g.gather_nodes(2 * g.scatter_nodes(block)).sum())

    result = total(own_block(table))
    result.backward()
    sum_gradients(table)
    assert result == NODES * (NODES - 1)
    assert_equal(table.grad, torch.full((NODES,), 4.0))


# Errors


@on_each_rank(TWO)
def test_the_gradients_of_two_collectives_are_not_mixed(setup):
    _, g = small_graphs()
    for collective in (all_sum, g.gather_nodes, g.scatter_nodes):
        rows = 3 if collective is all_sum else len(g.nodes)
        results = [collective(leaf(torch.ones(rows))) for _ in range(2)]
        with pytest.raises(ValueError, match="the ranks disagree"):
            results[dist.get_rank()].sum().backward()
        assert_fit_for_use(g)


@on_each_rank(TWO)
def test_tangents_are_refused(setup):
    _, g = small_graphs()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(len(g.nodes)), torch.ones(len(g.nodes)))
        for collective in (lambda x: all_sum(x.sum()), g.gather_nodes, g.scatter_nodes):
            with pytest.raises(NotImplementedError, match="forward-mode"):
                collective(dual)
    assert_fit_for_use(g)


def assert_fit_for_use(g):
    assert_equal(g.src(g.nodes), small_edges()[0, g.edges])


@on_each_rank(FOUR)
def test_bad_input_on_one_rank_is_an_error_on_all(setup):
    _, g = small_graphs()
    edges, owners, x, w = (
        small_edges(),
        awkward_owners(),
        torch.ones(len(g.nodes), 8),
        torch.ones(8, 8),
    )
    other = Partition.from_edges(edges.flip(0), NODES, owners=owners)
    unlike = Partition.from_edges(edges, NODES)
    look_up = gnnc.jit(lambda g, table, ids: g.sum(g.src(table[ids])), target="reference")
    ids, beyond = torch.zeros_like(g.nodes), edges.clone()
    beyond[1, 7] = NODES

    def pick(bad, good):
        return bad if dist.get_rank() == 3 else good

    for error, message, call in [
        (
            ValueError,
            r"edge_index\[1, 7\] is 37",
            lambda: Partition.from_edge_blocks(pick(beyond, edges), NODES),
        ),
        (
            TypeError,
            "use int32 or int64",
            lambda: Partition.from_edges(pick(edges.float(), edges), NODES),
        ),
        (ValueError, r"shape \[2, E\]", lambda: Partition.from_edges(pick(edges.T, edges), NODES)),
        (ValueError, "partitions 38 nodes", lambda: Partition.from_edges(edges, pick(38, NODES))),
        (
            ValueError,
            "disagree.*edges with digest",
            lambda: Partition.from_edges(pick(edges.flip(1), edges), NODES),
        ),
        (
            ValueError,
            "disagree.*int32",
            lambda: Partition.from_edge_blocks(pick(edges.int(), edges), NODES),
        ),
        (
            ValueError,
            "there are 4 ranks",
            lambda: Partition.from_edges(edges, NODES, owners=owners + pick(1, 0)),
        ),
        (
            ValueError,
            "owners has 36",
            lambda: Partition.from_edges(edges, NODES, owners=owners[pick(1, 0) :]),
        ),
        (
            ValueError,
            "disagree.*by owners",
            lambda: Partition.from_edges(edges, NODES, owners=owners // pick(2, 1)),
        ),
        (ValueError, "needs equal sizes", lambda: gcn(g, pick(x[1:], x), w)),
        (ValueError, r"disagree.*float64\[rows, 8\]", lambda: g.src(pick(x.double(), x))),
        (ValueError, r"disagree.*float32\[rows, 7\]", lambda: g.src(pick(x[:, 1:], x))),
        (ValueError, "disagree.*with a gradient", lambda: g.src(pick(leaf(x), x))),
        (ValueError, "disagree.*of partition", lambda: pick(other, g).src(x)),
        (
            ValueError,
            "same group and owners",
            lambda: gnnc.jit(lambda g, h: h.in_degree())(g, pick(unlike, g)),
        ),
        (ValueError, "disagree.*sums a tensor", lambda: pick(all_sum, g.src)(x)),
        (ValueError, "out of bounds", lambda: look_up(g, w, ids + pick(8, 0))),
        (ValueError, "blocks have", lambda: g.scatter_nodes(x[pick(1, 0) :])),
        (ValueError, "but this rank has", lambda: g.gather_nodes(x[pick(1, 0) :])),
        (TypeError, "must be an array", lambda: g.scatter_edges(pick(None, g.edges))),
        (ValueError, r"disagree.*shape \[7, 8\]", lambda: all_sum(w[pick(1, 0) :])),
        (TypeError, "not float", lambda: all_sum(pick(1.0, w))),
        (ValueError, "disagree.*2 parameters", lambda: sum_gradients([w] * pick(2, 1))),
        (TypeError, "parameter 0 is a str", lambda: sum_gradients([pick("w", w)])),
    ]:
        with pytest.raises(error, match=message):
            call()
        assert_fit_for_use(g)

    y = g.src(leaf(x))
    with pytest.raises(ValueError, match=r"disagree.*returns the gradient"):
        pick(all_sum, torch.Tensor.backward)(y.sum().detach() if pick(True, False) else y.sum())
    assert_fit_for_use(g)


@on_each_rank(TWO)
def test_what_needs_other_ranks_rows_is_refused(setup):
    _, g = small_graphs()
    x, rows = torch.ones(len(g.nodes), 4), torch.arange(len(g.nodes))
    pool, whole = gnnc.CscGraph.from_batch(rows % 2, 2), torch.ones(NODES, 4)

    def hop(g, x):
        return g.sum(g.src(x))

    across = "would see only this rank's"
    for message, function in [
        (across, lambda g, x: hop(g, x) - x.mean(0)),
        (across, lambda g, x: g.src(x).max()),
        (across, lambda g, x: hop(g, x).T @ x),
        (across, lambda g, x: hop(g, x) @ x.T),
        (across, lambda g, x: hop(g, x)[:3]),
        (across, lambda g, x: hop(g, x)[rows] + x),
        (across, lambda g, x: hop(g, x) + whole[: g.num_dst_nodes]),
        (across, lambda g, x: pool.sum(pool.src(hop(g, x)))),
        (across, lambda g, x: gnnc.scan(lambda h, row: (h + row, h), 0.0 * x.sum(0), hop(g, x))[1]),
        ("as in len", lambda g, x: hop(g, x) / len(x)),
        ("use torch's autograd", gnnc.grad(lambda g, x: hop(g, x).sum(), 1)),
        (
            "write a Python loop",
            lambda g, x: gnnc.scan(lambda h, _: (hop(g, h), None), x, length=2),
        ),
        ("in an earlier call", lambda g, x: gnnc.take(torch.ones(99), g.in_degree())),
        ("it has only sum", lambda g, x: g.reverse().max(g.dst(x))),
    ]:
        with pytest.raises(ValueError, match=message):
            gnnc.jit(function)(g, x)
    with pytest.raises(ValueError, match=across) as caught:
        gnnc.jit(lambda g, x: hop(g, x).sum())(g, x)
    assert "hop(g, x).sum()" in caught.value.__notes__[0]
    with pytest.raises(TypeError, match="must be an argument"):
        gnnc.jit(lambda x: hop(g, x))(x)
    with pytest.raises(TypeError, match=r"gnnc\.distributed\.explain"):
        gnnc.jit(hop).explain(g, x)
    assert_fit_for_use(g)


def lose_a_rank(how, seconds):
    """How long this rank waited for its error."""
    group = dist.new_group(timeout=datetime.timedelta(seconds=60))
    g = Partition.from_edges(small_edges(), NODES, group=group)
    x = torch.ones(len(g.nodes), 8, requires_grad=True)
    gcn(g, x, leaf(torch.ones(8, 8))).sum().backward()
    loss = gcn(g, x, leaf(torch.ones(8, 8))).sum()
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=seconds), group)
    if dist.get_rank() == 1:
        os.kill(os.getpid(), how)
    start = time.monotonic()
    with pytest.raises(RuntimeError):
        loss.backward() if how == signal.SIGKILL else gcn(g, x, leaf(torch.ones(8, 8)))
    return time.monotonic() - start


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "stalls"])
def test_a_lost_rank_is_an_error_within_the_time_out(how):
    ranks = Ranks(Setup(3))
    try:
        ranks.start(lose_a_rank, how=how, seconds=3)
        # A second wait, such as one to report the error, would take twice the time-out.
        assert max(ranks.results([0, 2])) < 6
    finally:
        ranks.close()


def test_a_process_group_is_needed():
    with pytest.raises(RuntimeError, match="init_process_group"):
        Partition.from_edges(small_edges(), NODES)


# Search

SMALL_INDEX = cagra.IndexParams(graph_degree=16, intermediate_graph_degree=32, traversal="exact")


def sharded_search(device, rows, queries):
    own_rows, own_queries = (
        own_block(torch.tensor(each, device=device)) for each in (rows, queries)
    )
    index = ShardedIndex.build(SMALL_INDEX, own_rows)
    results = index.search(cagra.SearchParams(), own_queries, 10)
    assert_equal(index.search(cagra.SearchParams(), own_queries, 10), results)
    assert results[0].device == own_queries.device
    return [each.cpu().numpy() for each in results]


@for_each(TWO, FOUR, *ON_ONE_GPU)
def test_sharded_search_has_the_recall_of_one_index(setup):
    rows, queries = clustered(3000, 16, queries=100)
    single = cagra.search(cagra.SearchParams(), cagra.build(SMALL_INDEX, rows), queries, 10)
    pieces = run_on(setup, sharded_search, device=setup.device, rows=rows, queries=queries)
    merged = [np.concatenate(each) for each in zip(*pieces, strict=True)]
    assert (
        recall("sqeuclidean", queries, rows, merged)
        >= recall("sqeuclidean", queries, rows, single)
        > 0.95
    )


@on_each_rank(TWO, ON_ONE_GPU[2])
def test_shards_merge_ties_filters_and_unfilled_places(setup):
    rng, rank = np.random.default_rng(0), dist.get_rank()
    rows, queries = (rng.integers(-1, 2, (n, 4)).astype("float32") for n in (60, 6))
    ids, allowed = rng.permutation(60) * 3, rng.random((6, 180)) < 0.15
    params = cagra.IndexParams(metric="inner_product", graph_degree=16, traversal="exact")
    own = torch.tensor(rows[rank::2], device=setup.device)
    index = ShardedIndex(cagra.build(params, own, ids[rank::2]))
    mask = torch.tensor(allowed, device=setup.device)
    distances, found = index.search(cagra.SearchParams(), queries[3 * rank :][:3], 10, filter=mask)

    assert isinstance(found, np.ndarray)
    for at, query in enumerate(range(3 * rank, 3 * rank + 3)):
        pairs = [
            (-(row @ queries[query]), i)
            for row, i in zip(rows, ids, strict=True)
            if allowed[query, i]
        ]
        expected = [*sorted(pairs), *[(np.inf, -1)] * 10][:10]
        assert list(zip(-distances[at], found[at], strict=True)) == expected
    assert all_sum(torch.tensor((found == -1).sum())) > 0


@on_each_rank(TWO)
def test_shards_are_checked_and_may_be_updated(setup):
    rank, search = dist.get_rank(), cagra.SearchParams()
    rows, queries = clustered(100, 16)
    own, params = rows[50 * rank :][:40], SMALL_INDEX
    with pytest.raises(ValueError, match=r"id \d is in several shards"):
        ShardedIndex(cagra.build(params, own))
    with pytest.raises(ValueError, match=r"disagree.*15 dimensions"):
        ShardedIndex.build(params, own[:, rank:])
    with pytest.raises(ValueError, match="row 0 of dataset holds NaN"):
        ShardedIndex.build(params, own * np.float32(np.nan if rank else 1))
    with pytest.raises(TypeError, match=r"must be a cagra\.Index"):
        ShardedIndex(None if rank else cagra.build(params, own))

    index = ShardedIndex.build(params, own)
    with pytest.raises(ValueError, match=r"disagree.*11 neighbours"):
        index.search(search, queries, 10 + rank)
    with pytest.raises(ValueError, match=r"shape \[queries, 16\]"):
        index.search(search, queries[:, rank:], 10)
    with pytest.raises(TypeError, match="filter must be"):
        index.search(search, queries, 10, filter="all" if rank else None)
    assert index.search(search, queries[:0], 10)[1].shape == (0, 10)

    if rank == 0:
        cagra.extend(cagra.ExtendParams(), index.local, rows[40:41])
    with pytest.raises(ValueError, match="id 40 is in several shards"):
        index.search(search, queries, 10)
    if rank == 1:
        cagra.remove(index.local, [40])
    assert index.search(search, rows[40:41], 10)[1][0, 0] == 40
