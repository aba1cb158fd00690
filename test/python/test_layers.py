"""Twenty of PyG's layers inside `jit`, against the same in PyG, and against finite differences."""

import copy

import gnnc
import numpy as np
import pytest
import torch
from layer_cases import (
    LAYERS,
    VARIANTS,
    WIDTH,
    Config,
    in_jit,
    inputs_of,
    module_of,
    with_edge_products,
)
from support import assert_close, awkward_edges, device_of, tf32_allowed, values
from torch_geometric import nn as pyg

# PyG runs in float64 throughout. TF32 keeps 11 bits of each factor.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, "tf32": 4e-3}
CONFIGS = LAYERS | VARIANTS


def awkward_graph(config, hub=1200, nodes=37, num_edges=150):
    """No node has two loops, since PyG keeps one's weight but gives both a gradient."""
    counts = (nodes, nodes - 2) if isinstance(config.widths, tuple) else (nodes, nodes)
    edges = awkward_edges(np.random.default_rng(0), *counts, num_edges, hub)
    is_loop = edges[0] == edges[1]
    edges = torch.cat([edges[:, ~is_loop], edges[:, is_loop].unique(dim=1)], 1)
    return edges[:, np.random.default_rng(1).permutation(edges.shape[1])], counts


def placed(arrays, device, dtype):
    return [
        x.detach().to(device, dtype).requires_grad_() if x.is_floating_point() else x.to(device)
        for x in arrays
    ]


def one_or_pair(features):
    return features[0] if len(features) == 1 else tuple(features)


def outcome(run, module, features, edge_inputs, device, dtype):
    """The results, all gradients, and the module's buffers afterwards, by name."""
    module = copy.deepcopy(module).to(device, dtype)
    features, edge_inputs = placed(features, device, dtype), placed(edge_inputs, device, dtype)
    y = run(module, one_or_pair(features), *edge_inputs)
    found = {"y": y}
    if isinstance(y, tuple):
        found = {"y": y[0], "edges": y[1][0], "attention": y[1][1]}

    inputs = {f"input {i}": x for i, x in enumerate(features + edge_inputs) if x.requires_grad}
    inputs |= {name: p for name, p in module.named_parameters() if p.requires_grad}
    rng = np.random.default_rng(0)
    outputs = [y for y in found.values() if y.is_floating_point()]
    seeds = [values(rng, *y.shape, dtype=dtype, grad=False).to(device) for y in outputs]
    gradients = torch.autograd.grad(outputs, list(inputs.values()), seeds, materialize_grads=True)
    found |= {f"gradient of {name}": grad for name, grad in zip(inputs, gradients, strict=True)}
    found |= dict(module.named_buffers())
    return {name: array.detach().cpu() for name, array in found.items()}


def assert_matches_pyg(module, edges, counts, inputs, target, dtype, options=None, tolerance=None):
    device = device_of(target)
    g, options = gnnc.CscGraph.from_edges(edges.to(device), counts), options or {}
    actual = outcome(
        lambda m, x, *rest: in_jit(m, g, x, *rest, target=target, **options),
        module,
        *inputs,
        device,
        dtype,
    )
    expected = outcome(
        lambda m, x, *rest: m(x, edges, *rest, **options), module, *inputs, "cpu", torch.float64
    )
    assert list(actual) == list(expected)
    assert actual["y"].dtype == dtype
    for name in expected:
        try:
            assert_close(actual[name], expected[name], tolerance or TOLERANCE[dtype])
        except AssertionError as error:
            error.add_note(f"in {name}")
            raise


@pytest.mark.parametrize("name", CONFIGS)
def test_matches_pyg_with_hubs_and_isolated_nodes(target, name):
    config = CONFIGS[name]
    edges, counts = awkward_graph(config)
    inputs = inputs_of(config, *counts, edges.shape[1])
    assert_matches_pyg(
        module_of(config), edges, counts, inputs, target, torch.float32, config.options
    )


@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_without_edges_runs_the_same_program(device, name):
    config = LAYERS[name]

    def compilations_after(edges, counts):
        inputs = inputs_of(config, *counts, edges.shape[1])
        assert_matches_pyg(module_of(config), edges, counts, inputs, device, torch.float32)
        return gnnc.stats().compilations

    before = compilations_after(*awkward_graph(config, hub=0))
    assert compilations_after(torch.zeros(2, 0, dtype=torch.long), (5, 5)) == before


def read_cora(path):
    with np.load(path) as archive:
        x = torch.zeros(archive["x_shape"].tolist())
        rows = np.repeat(np.arange(len(x)), np.diff(archive["x_indptr"]))
        x[rows, archive["x_indices"]] = torch.tensor(archive["x_data"]).float()
        return torch.tensor(archive["edge_index"]).long(), x


@pytest.mark.parametrize("name", LAYERS)
def test_matches_pyg_on_cora(cora, device, name):
    """In float64, since among so many edges float32 puts some value on the wrong side of a kink.

    The features are projected, or most maxima would be 0, where PyG's gradient is wrong.
    """
    edges, words = read_cora(cora)
    counts, config = (len(words), len(words)), LAYERS[name]
    projection = torch.randn(words.shape[1], WIDTH, generator=torch.Generator().manual_seed(0))
    inputs = [words @ projection / 4], inputs_of(config, *counts, edges.shape[1])[1]
    assert_matches_pyg(module_of(config), edges, counts, inputs, device, torch.float64)


@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.TransformerConv])
def test_matches_pyg_on_the_words_of_cora(cora, device, kind):
    edges, words = read_cora(cora)
    module = module_of(Config(lambda: kind(words.shape[1], 16)))
    assert_matches_pyg(module, edges, len(words), ([words], []), device, torch.float32)


@pytest.mark.parametrize("name", LAYERS)
def test_first_and_second_derivatives_match_finite_differences(name):
    config = LAYERS[name]
    edges, counts = awkward_graph(config, hub=0, nodes=9, num_edges=24)
    g, module = gnnc.CscGraph.from_edges(edges, counts), module_of(config).double()
    features, edge_inputs = (
        placed(arrays, "cpu", torch.float64)
        for arrays in inputs_of(config, *counts, edges.shape[1])
    )
    inputs = [x for x in (*features, *edge_inputs, *module.parameters()) if x.requires_grad]

    def layer(*_perturbed_in_place):
        return in_jit(module, g, one_or_pair(features), *edge_inputs)

    assert torch.autograd.gradcheck(layer, inputs, fast_mode=True)
    # Leaving each gradient undefined in turn would compile a program for each.
    assert torch.autograd.gradgradcheck(layer, inputs, fast_mode=True, check_undefined_grad=False)


@pytest.mark.parametrize("target", ["simt", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("widths", [(32, 16, 64), (13, 5, 19)], ids=str)
@pytest.mark.parametrize("name", with_edge_products(1, 1, 1))
def test_matches_pyg_under_tf32(target, name, widths):
    """Inputs are multiples of 1/4, so that rounding to TF32 moves no kink and breaks no tie."""
    config = with_edge_products(*widths)[name]
    edges, counts = awkward_graph(config)
    module, inputs = module_of(config), inputs_of(config, *counts, edges.shape[1])
    with torch.no_grad():
        for array in (*module.parameters(), *inputs[0], *inputs[1]):
            array.mul_(4).round_().div_(4)
        if name == "edge-conv":
            # PyG's gradient is wrong where a maximum is 0.
            module.nn[-1].bias += 1 / 256
    with tf32_allowed():
        assert_matches_pyg(
            module, edges, counts, inputs, target, torch.float32, tolerance=TOLERANCE["tf32"]
        )


def test_the_last_of_several_loops_keeps_its_weight():
    edges = torch.tensor([[0, 1, 0, 2, 0], [0, 0, 0, 1, 2]])
    module, x = module_of(LAYERS["gcn"]), torch.randn(3, WIDTH)
    weight = torch.tensor([3.0, 1.5, 5.0, 0.5, 2.0])
    actual = in_jit(module, gnnc.CscGraph.from_edges(edges, 3), x, weight)
    assert_close(actual.detach(), module(x, edges, weight).detach())


def test_cheb_takes_an_eigenvalue_for_each_graph_of_a_batch():
    edges, batch = torch.tensor([[0, 1, 2, 3, 4], [1, 0, 3, 4, 3]]), torch.tensor([0, 0, 1, 1, 1])
    module, x = module_of(LAYERS["cheb"]), torch.randn(5, WIDTH)
    options = {"batch": batch, "lambda_max": torch.tensor([1.5, 1.9])}
    actual = in_jit(module, gnnc.CscGraph.from_edges(edges, 5), x, **options)
    assert_close(actual.detach(), module(x, edges, **options).detach())


def attention_with_and_without_dropout(kind, device):
    config = Config(lambda: kind(WIDTH, 4, heads=2, dropout=0.25, bias=False))
    edges, counts = awkward_graph(config)
    g, module = gnnc.CscGraph.from_edges(edges.to(device), counts), module_of(config).to(device)
    x = inputs_of(config, *counts, 0)[0][0].to(device)

    def run(training, seed):
        torch.manual_seed(seed)
        with torch.no_grad():
            y, (edges, alpha) = in_jit(module.train(training), g, x, return_attention_weights=True)
        return y, edges, alpha

    assert torch.equal(run(True, 1)[0], run(True, 1)[0])
    assert not torch.equal(run(True, 1)[0], run(True, 2)[0])
    return module, x, run(True, 1), run(False, 1)


@pytest.mark.parametrize(("kind", "projection"), [(pyg.GATConv, "lin"), (pyg.GATv2Conv, "lin_l")])
def test_gat_returns_the_weights_that_dropout_left(device, kind, projection):
    module, x, (y, edges, alpha), (_, _, whole) = attention_with_and_without_dropout(kind, device)
    kept = alpha != 0
    assert 0.7 < kept.float().mean() < 0.8
    assert_close(alpha, kept * whole / 0.75)
    messages = alpha[..., None] * getattr(module, projection)(x).view(-1, 2, 4)[edges[0]]
    assert_close(y, torch.zeros_like(y).index_add(0, edges[1], messages.flatten(1)).detach())


def test_transformer_returns_its_weights_from_before_dropout(device):
    _, _, dropped, whole = attention_with_and_without_dropout(pyg.TransformerConv, device)
    assert_close(dropped[2], whole[2])
    assert (dropped[0] - whole[0]).abs().max() > 0.1


def test_appnp_drops_from_the_edges_that_the_last_hop_left(device):
    g = gnnc.CscGraph.from_edges(torch.zeros(2, 0, dtype=torch.long, device=device), 4000)
    torch.manual_seed(0)
    y = in_jit(pyg.APPNP(2, 0.0, dropout=0.5), g, torch.ones(4000, 1, device=device))
    # A loop that survives both hops weighs 2 and then 4.
    assert y.round().unique().tolist() == [0, 8]
    assert 0.22 < (y != 0).float().mean() < 0.28
