"""Training on a partition, against one process and PyG."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import gnnc
import numpy as np
import pytest
import torch
import torch.distributed as dist
from distributed_support import (
    FOUR,
    LOOPBACK,
    NODES,
    ON_ONE_GPU,
    SMALL_INDEX,
    TWO,
    assert_equal,
    assert_same_on_all_ranks,
    for_each,
    gat,
    gcn,
    leaf,
    on_each_rank,
    own_block,
    run_on,
    small_edges,
    small_graphs,
)
from gnnc import cagra
from gnnc.distributed import Partition, ShardedIndex, all_sum, sum_gradients
from search_support import clustered
from support import assert_close, values
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("lasting_ranks")
ROOT = Path(__file__).parents[2]


# Cora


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
    g, layer, half = g.to(device), {"gcn": gcn, "gat": gat}[kind], len(parameters) // 2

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
