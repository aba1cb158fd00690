"""Training on sizes that change at every call, as mini-batches do. cuBLASLt then picks other
kernels, and a CUDA graph that is updated for them must give the bits of plain launches."""

import contextlib
import random

import gnnc
import pytest
import torch
from gnnc import dag
from support import tf32_allowed
from torch_geometric import nn as pyg

pytestmark = pytest.mark.gpu

PRECISIONS = ("float32", "tf32", "bfloat16", "float16", "float64")
WIDTHS = (7, 20, 33, 47, 64, 70, 100, 128, 172, 192, 256, 300, 512)


@contextlib.contextmanager
def launching(mode):
    dag.set_launch_mode(mode)
    try:
        yield
    finally:
        dag.set_launch_mode("auto")


def row_counts(rng, steps):
    """From hundreds to 100,000. Every other one is near the last, so it may keep its kernels."""
    for _ in range(steps // 2):
        rows = int(300 * (100_000 / 300) ** rng.random())
        yield from (rows, rows - rng.randrange(1, rows // 20))


def assert_bits_of_plain_launches(step, mode):
    with launching(mode):
        actual = step()
    with launching("plain"):
        expected = step()
    for got, wanted in zip(actual, expected, strict=True):
        assert got.isfinite().all()
        assert got.equal(wanted)


def random_model(rng):
    inputs, hidden, outputs = rng.choices(WIDTHS, k=3)
    kind = rng.choice([pyg.GraphSAGE, pyg.GraphSAGE, pyg.GCN, pyg.GIN, pyg.GAT])
    return inputs, kind(inputs, hidden, rng.choice([2, 3]), outputs)


@pytest.mark.parametrize("seed", range(40))
def test_random_models_on_changing_graphs(seed):
    rng, precision = random.Random(seed), PRECISIONS[seed % len(PRECISIONS)]
    dtype = getattr(torch, precision, torch.float32)
    torch.manual_seed(seed)
    width, model = random_model(rng)
    model = gnnc.pyg.accelerate(model.to("cuda", dtype), strict=True)

    def step():
        y = model(x, edges)
        return y.detach(), *torch.autograd.grad(y, parameters, seeds[: len(y), : y.shape[1]])

    parameters = list(model.parameters())
    seeds = torch.randn(100_000, max(WIDTHS), device="cuda", dtype=dtype) / 1024
    before = dag.stats()
    with tf32_allowed(precision == "tf32"):
        for rows in row_counts(rng, 40):
            x = torch.randn(rows, width, device="cuda", dtype=dtype)
            edges = torch.randint(rows, (2, rng.randrange(rows, 6 * rows)), device="cuda")
            assert_bits_of_plain_launches(step, "graph" if seed % 4 else "auto")
    assert dag.stats().graph_launches > before.graph_launches


@pytest.mark.parametrize("mode", ["auto", "graph"])
def test_products_whose_row_counts_change(mode):
    torch.manual_seed(0)
    shapes = (100, 256), (256, 256), (256, 47)
    ws = [torch.randn(shape, device="cuda").requires_grad_() for shape in shapes]
    f = gnnc.jit(lambda x, ws: ((x @ ws[0]).relu() @ ws[1]).relu() @ ws[2])

    def step():
        y = f(x, ws)
        return y.detach(), *torch.autograd.grad(y.sum(), ws)

    before = dag.stats()
    with tf32_allowed():
        for rows in row_counts(random.Random(0), 200):
            x = torch.randn(2 * rows, 100, device="cuda")
            assert_bits_of_plain_launches(step, mode)
    assert dag.stats().node_updates > before.node_updates


def test_a_dag_whose_compiled_child_changes_its_sizes():
    torch.manual_seed(0)
    ws = [torch.randn(shape, device="cuda") for shape in ((100, 256), (256, 256), (256, 47))]
    f = gnnc.jit(lambda x, ws: ((x @ ws[0]).relu() @ ws[1]).relu() @ ws[2])
    work = dag.Dag("cuda")
    with tf32_allowed(), launching("graph"):
        node = work.add(dag.Call(f, torch.randn(1000, 100, device="cuda"), ws))
        executable = work.instantiate()
        for rows in row_counts(random.Random(1), 60):
            x = torch.randn(rows, 100, device="cuda")
            executable[node] = call = dag.Call(f, x, ws)
            executable.launch()
            with launching("plain"):
                assert call.result.equal(f(x, ws))


CLUSTERED = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry size(.param .u64 out) {cluster} {{
  .reg .u64 address;
  .reg .u32 blocks;
  ld.param.u64 address, [out];
  mov.u32 blocks, %cluster_nctarank;
  st.u32 [address], blocks;
  ret;
}}
"""


def test_a_node_takes_a_kernel_of_another_cluster_size():
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("clusters need sm_90")
    out = torch.zeros(1, dtype=torch.int32, device="cuda")

    def launch(blocks):
        cluster = f".explicitcluster .reqnctapercluster {blocks}, 1, 1" * (blocks > 1)
        return dag.Launch(dag.Kernel.load(CLUSTERED.format(cluster=cluster), "size"), out, grid=8)

    work = dag.Dag("cuda")
    node = work.add(launch(1))
    with launching("graph"):
        executable = work.instantiate()
        for blocks in (2, 4, 1, 8, 2):
            executable[node] = launch(blocks)
            executable.launch()
            assert out.item() == blocks
