"""Block kernels: matrix products, and the work around them, on tiles of rows."""

import re

import gnnc
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from gnnc import _native
from gnnc._runtime import programs as _program
from support import (
    LAYOUTS,
    assert_close,
    assert_matches_reference,
    awkward_edges,
    block_summaries,
    device_of,
    results_and_gradients,
    sorted_graph,
    tf32_allowed,
    values,
)
from torch import nn

DTYPES = [torch.bfloat16, torch.float16, torch.float32]
NODES = 37


@pytest.fixture(params=["simt", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    with tf32_allowed():
        yield request.param


def graph_of(rng, edges):
    return gnnc.CscGraph.from_edges(awkward_edges(rng, NODES, NODES, edges), NODES)


def sparse_weight(rng, rows, columns, dtype):
    """About two signs in each row and column, so that tensor cores round nothing."""
    weight = np.zeros((rows, columns))
    length = max(rows, columns)
    for _ in range(2):
        places = rng.permutation(length) % rows, rng.permutation(length) % columns
        weight[places] = rng.choice([-1, 1], length)
    return torch.tensor(weight, dtype=dtype, requires_grad=True)


def blocks_in(function, target, *arguments):
    placed = [argument.to(device_of(target)) for argument in arguments]
    return gnnc.jit(function, target=target).mlir(*placed, stage="simplified").count("gnn.block ")


def edge_network(g, x, e, w1, b1, w2, b2):
    hidden = F.linear(torch.cat([e, g.src(x), g.dst(x)], -1), w1, b1).relu()
    message = hidden @ w2 + b2
    return g.sum(message), message


def edge_network_inputs(dtype, widths, edges=300, seed=0):
    rng = np.random.default_rng(seed)
    features, hidden, out = widths
    return (
        graph_of(rng, edges),
        values(rng, NODES, features, dtype=dtype),
        values(rng, edges, features, dtype=dtype),
        sparse_weight(rng, hidden, 3 * features, dtype),
        values(rng, hidden, dtype=dtype),
        sparse_weight(rng, hidden, out, dtype),
        values(rng, out, dtype=dtype),
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("widths", [(32, 32, 32), (7, 50, 3), (64, 40, 72)], ids=str)
def test_an_edge_network_of_any_width(target, dtype, widths):
    arguments = edge_network_inputs(dtype, widths)
    assert blocks_in(edge_network, target, *arguments) > 0
    assert_matches_reference(edge_network, target, *arguments)


@pytest.mark.parametrize("precision", ["bfloat16", "tf32", "split"])
def test_sizes_that_change_at_every_call(target, precision):
    def network(g, x, e, w1, w2):
        return g.sum(((e @ w1).relu() @ w2 + g.src(x)).abs())

    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    rng, compiled = np.random.default_rng(0), gnnc.jit(network, target=target)
    weights = sparse_weight(rng, 136, 40, dtype), sparse_weight(rng, 40, 70, dtype)
    sizes = [(37, 300), (5, 129), (90, 0), (20, 128), (37, 300)]
    for nodes, edges in sizes + ([(3000, 40_000), (700, 17_001)] if target == "cuda" else []):
        g = gnnc.CscGraph.from_edges(rng.integers(0, nodes, (2, edges)), nodes)
        arrays = (
            *(values(rng, *shape, dtype=dtype) for shape in [(nodes, 70), (edges, 136)]),
            *weights,
        )
        expected = results_and_gradients(network, "reference", (g, *arrays), torch.float64)
        placed = [each.to(device_of(target)) for each in arrays]
        with tf32_allowed(precision != "split"):
            with torch.no_grad():
                assert "reductions: 1" in block_summaries(network, g, *arrays)[-1]
                inferred = compiled(g.to(device_of(target)), *placed)
            result = compiled(g.to(device_of(target)), *placed)
            seed = values(np.random.default_rng(0), *result.shape, dtype=dtype, grad=False)
            actual = result, *torch.autograd.grad(result, placed, seed.to(result.device))
        for got, wanted in zip((inferred, *actual), (expected[0], *expected), strict=True):
            assert_close(got.detach().cpu(), wanted)


@pytest.mark.parametrize("edges", [0, 1, 127, 128, 129, 1100])
def test_any_number_of_tiles(target, edges):
    rng = np.random.default_rng(edges)
    _, *arguments = edge_network_inputs(torch.bfloat16, (8, 40, 16), max(edges, 20))
    arguments[1] = values(rng, edges, 8, dtype=torch.bfloat16)
    g = gnnc.CscGraph.from_edges(torch.tensor(rng.integers(0, NODES, (2, edges))), NODES)
    assert_matches_reference(edge_network, target, g, *arguments)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_rows_anywhere_in_memory(target, dtype, layout):
    arguments = edge_network_inputs(dtype, (16, 24, 20), edges=150)
    assert_matches_reference(edge_network, target, *arguments, layout=layout)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_row_that_is_not_finite_spoils_only_itself(target, dtype):
    def network(g, e, w1, w2):
        return (e @ w1).tanh() @ w2 + g.src(g.in_degree())[:, None]

    rng = np.random.default_rng(0)
    g, e = graph_of(rng, 130), values(rng, 130, 10, dtype=dtype, grad=False)
    e[5, 9], e[-1, 0] = torch.nan, torch.inf
    weights = [values(rng, *shape, dtype=dtype, grad=False) for shape in [(10, 19), (19, 5)]]
    weights[0][0] = 1
    assert blocks_in(network, target, g, e, *weights) == 1
    (result,) = results_and_gradients(network, target, (g, e, *weights))
    assert (~result.isfinite()).any(1).nonzero().flatten().tolist() == [5]


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize(
    ("dtype", "width"), [(torch.bfloat16, 128), (torch.float16, 21), (torch.float32, 70)], ids=str
)
def test_reductions_by_destination_store_no_messages(target, dtype, width, is_sorted):
    def reductions(g, x, e, w1, w2):
        message = (e @ w1).relu() @ w2 + g.src(x)
        return g.sum(message), g.mean(message), g.max(message), g.min(-message)

    # Segments end at, before and after the ends of tiles and of teams' runs, and some span tiles.
    degrees = [0, 8, 1, 118, 1, 128, 0, 0, 127, 300, 7, 9, 16, 53, 3, 1, 1, 0]
    rng, nodes = np.random.default_rng(0), len(degrees)
    edges = np.stack([rng.integers(0, nodes, sum(degrees)), np.repeat(range(nodes), degrees)])
    edges = torch.tensor(rng.permutation(edges, axis=1))
    g = sorted_graph(edges, nodes, nodes) if is_sorted else gnnc.CscGraph.from_edges(edges, nodes)
    x, e = values(rng, nodes, width, dtype=dtype), values(rng, sum(degrees), 136, dtype=dtype)
    weights = sparse_weight(rng, 136, 32, dtype), sparse_weight(rng, 32, width, dtype)
    arguments = [g, *(each.detach() for each in (x, e, *weights))]
    arguments[2][200, 0] = torch.nan
    (kernel,) = block_summaries(reductions, *arguments)
    # In float32, the mean shares the sum.
    assert f"reductions: {3 if dtype == torch.float32 else 4}" in kernel
    assert_matches_reference(reductions, target, *arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [16, 70, 128])
def test_reductions_of_hubs_and_of_many_tiles_repeat_and_match_the_cpu(width):
    def reductions(g, e, w1, w2):
        message = (e @ w1).relu() @ w2
        return g.sum(message), g.max(message)

    rng, dtype = np.random.default_rng(0), torch.bfloat16
    edges = awkward_edges(rng, 30_000, 30_000, 70_000, hub=20_000)
    weights = sparse_weight(rng, 136, 136, dtype), sparse_weight(rng, 136, width, dtype)
    arrays = (each.detach() for each in (values(rng, 110_000, 136, dtype=dtype), *weights))
    arguments = gnnc.CscGraph.from_edges(edges, 30_000), *arrays
    assert "reductions: 2" in block_summaries(reductions, *arguments)[0]
    first, second = (results_and_gradients(reductions, "cuda", arguments) for _ in range(2))
    expected = results_and_gradients(reductions, "cpu", arguments)
    for got, again, wanted in zip(first, second, expected, strict=True):
        assert torch.equal(got, again)
        assert torch.equal(got, wanted)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_an_edge_network_in_a_scan(target, dtype):
    def rollout(g, x, e, inputs, w1, w2):
        def step(h, given):
            h = (g.sum(((e + g.src(h)) @ w1).tanh() @ w2) + given).tanh()
            return h, h

        return gnnc.scan(step, x, inputs)

    rng = np.random.default_rng(0)
    shapes = [(NODES, 40), (150, 40), (3, NODES, 40), (40, 48), (48, 40)]
    arrays = [(values(rng, *shape, dtype=dtype) / 16).detach().requires_grad_() for shape in shapes]
    arguments = graph_of(rng, 150), *arrays
    assert len(block_summaries(rollout, *arguments)) >= 2
    actual = results_and_gradients(rollout, target, arguments)
    expected = results_and_gradients(rollout, "reference", arguments, torch.float64)
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, rounding_of_products(dtype, 12))


@pytest.mark.parametrize(
    "function", [torch.div, lambda x, y: (x * y * y).sqrt()], ids=["quotient", "root"]
)
def test_divisions_and_roots_are_exact_where_they_can_be(target, function):
    def between_products(g, e, weight, others):
        return function(e @ weight @ weight, others)

    rng = np.random.default_rng(0)
    e = torch.tensor(rng.integers(-32, 32, (140, 64)) ** 2).float()
    others = torch.arange(64.0)
    others[-4:] = torch.tensor([torch.inf, torch.nan, 2.0**-140, -(2.0**127)])
    arguments = graph_of(rng, 140), e, torch.eye(64), others
    text = gnnc.jit(between_products, target="simt").mlir(*arguments, stage="fused")
    assert "gnn.block" in text
    assert "gnn.aggregate" not in text
    (got,) = results_and_gradients(between_products, target, arguments)
    wanted = between_products(*arguments)
    is_whole = ~wanted.isfinite() | (wanted == wanted.round())
    torch.testing.assert_close(got[is_whole], wanted[is_whole], rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(got, wanted, rtol=2e-7, atol=1e-44, equal_nan=True)


def rounding_of_products(dtype, count):
    """Each product rounds its factors, to 8 bits or 11. Such errors add up like a random walk."""
    return 4 * 2.0 ** (-8 if dtype == torch.bfloat16 else -11) * count**0.5


ACTIVATIONS = [F.silu, F.gelu, torch.tanh, F.softplus, torch.sigmoid, F.elu]


class RandomNetwork:
    """Layers on edges and then on nodes. Each has a kind, a width and an activation by chance."""

    def __init__(self, seed, widest):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype = DTYPES[seed % len(DTYPES)]
        self.choices = [w for w in (3, 8, 17, 32, 48, 64, 70, 96, 128, 192, 256) if w <= widest]
        self.weights = []
        self.widths = rng.choice(self.choices, 2)
        self.on_edges, width = self.layers(self.widths[1] + 2 * self.widths[0])
        self.on_nodes, _ = self.layers(self.widths[0] + width)

    def add_weight(self, *shape):
        scale = shape[0] ** -0.5 if len(shape) == 2 else 0.5
        weight = torch.tensor(self.rng.normal(0, scale, shape), dtype=self.dtype)
        self.weights.append(weight.requires_grad_(bool(self.rng.random() < 0.9)))
        return len(self.weights) - 1

    def layers(self, width):
        layers = []
        for _ in range(self.rng.integers(1, 5)):
            layer, width = self.layer(int(width))
            layers.append(layer)
        return layers, width

    def layer(self, width):
        kind = self.rng.choice(["plain", "plain", "norm", "rms", "gate", "residual", "softmax"])
        out = width if kind == "residual" else int(self.rng.choice(self.choices[kind == "norm" :]))
        activation = ACTIVATIONS[self.rng.integers(len(ACTIVATIONS))]
        columns = 2 * out if kind == "gate" else out
        matrix, bias, gain = (self.add_weight(*s) for s in [(width, columns), (columns,), (out,)])

        def apply(h, weights):
            y = h @ weights[matrix] + weights[bias]
            if kind == "norm":
                y = F.layer_norm(y, (out,))
            elif kind == "rms":
                y = y * ((y * y).mean(-1, keepdim=True) + 1).rsqrt()
            elif kind == "softmax":
                y = y.softmax(-1) * out**0.5
            elif kind == "gate":
                y = y[:, :out] * activation(y[:, out:])
            else:
                y = activation(y)
            y = y * (1 + weights[gain])
            return h + y if kind == "residual" else y

        return apply, out

    def arguments(self, edges):
        sizes = zip((NODES, edges), self.widths, strict=True)
        states = [values(self.rng, *shape, dtype=self.dtype) for shape in sizes]
        return graph_of(self.rng, edges), *states, *self.weights

    def run(self, g, x, e, *weights):
        e = torch.cat([e, g.src(x), g.dst(x)], -1)
        for layer in self.on_edges:
            e = layer(e, weights)
        x = torch.cat([x, g.mean(e)], -1)
        for layer in self.on_nodes:
            x = layer(x, weights)
        return x, e


def check_random_network(seed, target, widest, edges):
    network = RandomNetwork(seed, widest)
    arguments = network.arguments(edges)
    actual = results_and_gradients(network.run, target, arguments)
    expected = results_and_gradients(network.run, "reference", arguments, torch.float64)
    products = 2 * (len(network.on_edges) + len(network.on_nodes))
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, rounding_of_products(network.dtype, products))


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(target, seed):
    check_random_network(seed, target, widest=70, edges=270)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(100, 112))
def test_wide_random_networks_on_many_tiles(seed):
    with tf32_allowed():
        check_random_network(seed, "cuda", widest=256, edges=2000)


def processor(blocks, width, dtype, device="cpu"):
    """MeshGraphNet's, and its arguments."""

    def network(inputs):
        linears = [nn.Linear(each * width, width) for each in (inputs, 1, 1)]
        layers = linears[0], nn.SiLU(), linears[1], nn.SiLU(), linears[2], nn.LayerNorm(width)
        return nn.Sequential(*layers).to(device, dtype)

    torch.manual_seed(0)
    networks = [(network(3), network(2)) for _ in range(blocks)]

    def process(g, x, e):
        for on_edges, on_nodes in networks:
            e = e + on_edges(torch.cat([e, g.src(x), g.dst(x)], -1))
            x = x + on_nodes(torch.cat([x, g.sum(e)], -1))
        return x, e

    rng = np.random.default_rng(0)
    states = [values(rng, rows, width, dtype=dtype) for rows in (NODES, 50)]
    return process, [graph_of(rng, 50), *states]


def traced(function, arguments):
    with tf32_allowed():
        return gnnc.jit(function, target="simt").mlir(*arguments, stage="traced")


def test_inference_stores_only_the_state_on_edges():
    process, arguments = processor(1, 128, torch.bfloat16)
    with torch.no_grad():
        text = _program.text_after("gpugraph", traced(process, arguments), "sm_90a")
    # The other products are the nodes' own network, and that of the rows which the edges gather.
    assert re.findall(r"tiles of \\22e0\\22, products: (\d)", text) == ["3"]
    assert len(re.findall(r"over \[\\22e0\\22", text)) == 1


def test_a_deep_model_has_no_more_block_kernels_than_a_shallow_one():
    def kernels(blocks):
        source = traced(*processor(blocks, 32, torch.bfloat16))
        return _program.text_after("gpugraph", source, "sm_90a").count("_block(")

    assert 0 < kernels(8) <= kernels(4)


SHARED_KIB = {"80": 99, "80a": 163, "86a": 99, "90": 99, "90a": 227, "100a": 227, "120a": 99}


@pytest.mark.parametrize("architecture", SHARED_KIB)
def test_every_architecture_links_them_within_its_shared_memory(architecture):
    dtype = DTYPES[list(SHARED_KIB).index(architecture) % len(DTYPES)]
    source, name = traced(*processor(1, 96, dtype)), f"sm_{architecture}"
    sizes = re.findall(r"(\d+) KiB shared", _program.text_after("gpugraph", source, name))
    assert 0 < max(map(int, sizes)) <= SHARED_KIB[architecture]
    artifact = _native.Artifact(_program._request(source, name).compile())
    assert artifact.link(int(architecture.rstrip("a")))


@pytest.mark.parametrize("architecture", SHARED_KIB)
def test_every_architecture_links_split_and_grouped_products_and_reductions(architecture):
    def network(g, x, by_head, by_type, types, weight):
        x = gnnc.einsum("nhk,hkm->nhm", x, by_head).reshape(-1, 64)
        return g.sum(((g.src(x) @ by_type[types]).tanh() @ weight).sin())

    rng = np.random.default_rng(0)
    x, *matrices = (values(rng, *shape) for shape in [(NODES, 2, 16), (2, 16, 32), (3, 64, 48)])
    arguments = graph_of(rng, 50), x, *matrices, torch.zeros(50, dtype=int), values(rng, 48, 40)
    source = gnnc.jit(network, target="simt").mlir(*arguments, stage="traced")
    name = f"sm_{architecture}"
    steps = _program.text_after("gpugraph", source, name)
    assert all(kind in steps for kind in ("by head", "by type", "split float32", "reductions: 1"))
    artifact = _native.Artifact(_program._request(source, name).compile())
    assert artifact.link(int(architecture.rstrip("a")))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_many_tiles_on_each_multiprocessor_repeat_and_match_torch(dtype):
    rng, count = np.random.default_rng(0), 100_003
    _, x, e, *weights = edge_network_inputs(dtype, (64, 128, 96), count)
    edges = torch.tensor(rng.integers(0, 20_000, (2, count)))
    arguments = gnnc.CscGraph.from_edges(edges, 20_000), values(rng, 20_000, 64, dtype=dtype), e
    with tf32_allowed():
        first, second = (
            results_and_gradients(edge_network, "cuda", (*arguments, *weights)) for _ in range(2)
        )

    inputs = [each.detach().double().requires_grad_() for each in (*arguments[1:], *weights)]
    x, e, w1, b1, w2, b2 = inputs
    message = F.linear(torch.cat([e, *x[edges]], -1), w1, b1).relu() @ w2 + b2
    outputs = [message.new_zeros(len(x), 96).index_add(0, edges[1], message), message]
    rng = np.random.default_rng(0)
    seeds = [values(rng, *y.shape, dtype=y.dtype, grad=False) for y in outputs]
    expected = [*outputs, *torch.autograd.grad(outputs, inputs, seeds)]
    for got, again, wanted in zip(first, second, expected, strict=True):
        assert torch.equal(got, again)
        assert_close(got, wanted.detach())


@pytest.mark.gpu
def test_an_exported_network_also_suits_later_gpus(tmp_path):
    g, *arrays = (each.to("cuda") for each in edge_network_inputs(torch.float16, (32, 64, 32)))
    function = gnnc.jit(edge_network)
    with torch.no_grad():
        function.export(tmp_path / "network.gnnc", g, *arrays)
        loaded = gnnc.load(tmp_path / "network.gnnc")
        assert loaded.targets[0] == "sm_{}{}".format(*torch.cuda.get_device_capability())
        for got, wanted in zip(loaded(g, *arrays), function(g, *arrays), strict=True):
            assert_close(got, wanted)


def test_beside_a_function_in_cuda_source():
    twice = gnnc.cuda_function("__device__ float twice(float x) { return 2 * x; }")

    def network(*arguments):
        return twice(edge_network(*arguments)[1].float())

    with torch.no_grad():
        source = traced(network, edge_network_inputs(torch.float16, (32, 32, 32)))
    assembly = _program.text_after("assembly", source, "sm_90a")
    assert "wgmma" in assembly
    assert "__global__" in assembly


def test_a_maximum_finds_its_winners_behind_a_block(target):
    def edge_conv(g, x, w1, w2, bias):
        return g.max(((g.src(x) - g.dst(x)) @ w1).relu() @ w2 + bias)

    for dtype in DTYPES:
        rng = np.random.default_rng(0)
        weights = [sparse_weight(rng, 72, 72, dtype) for _ in range(2)]
        arrays = values(rng, NODES, 72, dtype=dtype), *weights, values(rng, 72, dtype=dtype)
        arguments = graph_of(rng, 200), *arrays
        assert blocks_in(edge_conv, target, *arguments) > 0
        assert_matches_reference(edge_conv, target, *arguments)
