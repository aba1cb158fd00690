"""PyG's layers, accelerated, against themselves: in each configuration and with each kind of input.

The kinds are those that PyG's own tests give these layers.
"""

import gnnc
import pytest
import torch
from gnnc._pyg import calls, compiled, graphs
from layer_cases import LAYERS, PAIR, RELATIONS, VARIANTS, WIDTH, inputs_of, mlp, module_of
from pyg_support import Twins, features, outcome, small_graph, twins
from test_layers import awkward_graph, one_or_pair
from torch import nn
from torch_geometric import EdgeIndex, utils
from torch_geometric import nn as pyg

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")

CONFIGS = LAYERS | VARIANTS
NODES = 9
EDGES = small_graph(NODES)
X = features(NODES, WIDTH)
WEIGHTS = 0.5 + features(EDGES.shape[1]).abs()


def arguments(config, edges, counts):
    nodes, edge_inputs = inputs_of(config, *counts, edges.shape[1])
    return one_or_pair(nodes), edges, *edge_inputs


def adjacency(edges, weights, counts, layout=torch.sparse_csr):
    matrix = torch.sparse_coo_tensor(edges.flip(0), weights, (*counts[::-1], *weights.shape[1:]))
    return matrix.coalesce().to_sparse(layout=layout)


@pytest.mark.parametrize("name", CONFIGS)
def test_each_layer_compiles_whole_and_once_for_all_graphs(device, name):
    config = CONFIGS[name]
    both = Twins(module_of(config), device, torch.float32)
    both.agree(*arguments(config, *awkward_graph(config)), **config.options or {})

    compilations, traces = gnnc.stats().compilations, set()
    for nodes in 23, 11:
        smaller = awkward_graph(config, hub=0, nodes=nodes, num_edges=3 * nodes)
        both.agree(*arguments(config, *smaller), **config.options or {})
        traces.add(compiled._history(both.fast, "forward").traces)
    assert (gnnc.stats().compilations, len(traces)) == (compilations, 1)


@pytest.mark.parametrize("name", LAYERS)
def test_a_relation_without_edges(device, name):
    config = LAYERS[name]
    both = Twins(module_of(config), device, torch.float32)
    both.agree(*arguments(config, EDGES[:, :0], (NODES, NODES)))


@pytest.mark.parametrize("name", ["gcn", "sage", "gat"])
def test_a_graph_without_nodes_or_with_one(device, name):
    both = Twins(module_of(LAYERS[name]), device, torch.float32)
    both.agree(X[:0], EDGES[:, :0])
    both.agree(X[:1], torch.zeros(2, 1, dtype=torch.long))
    both.agree(X, EDGES)


@pytest.mark.parametrize(
    "name", ["gcn", "sage", "gat", "gatv2", "transformer", "gin", "pna", "gen"]
)
def test_no_tensor_is_stored_for_the_edges(name):
    layer = gnnc.pyg.accelerate(module_of(LAYERS[name]))
    call = calls.sort(layer, layer._gnnc_original.forward, "forward", (X, EDGES), {})
    g = graphs.graphs_of([call.edges], [call.counts])[0]
    kernels = compiled.function.explain(layer, g, call.tensors, tuple(call.form))
    assert kernels.count("no per-edge tensor is stored") == 2


@pytest.mark.parametrize(
    "name",
    [
        *("gcn", "gcn-improved", "sage", "graph-conv", "gat", "gatv2", "transformer", "gin"),
        *("edge-conv", "pna", "gen", "res-gated", "appnp", "sgconv", "lgconv"),
    ],
)
def test_a_sparse_matrix(device, name):
    both = Twins(module_of(CONFIGS[name]), device)
    both.agree(X, adjacency(EDGES, WEIGHTS, (NODES, NODES)))


@pytest.mark.parametrize("name", ["gine", "nnconv", "cgconv"])
def test_a_sparse_matrix_of_edge_features(device, name):
    _, _, attributes = arguments(LAYERS[name], EDGES, (NODES, NODES))
    matrix = adjacency(EDGES, attributes, (NODES, NODES), torch.sparse_coo)
    Twins(module_of(LAYERS[name]), device).agree(X, matrix)


def test_each_sparse_layout(device):
    both, edges = twins(lambda: pyg.SAGEConv(PAIR, 4), device), small_graph(NODES, 5)
    x = X, features(5, PAIR[1])
    for layout in (torch.sparse_coo, torch.sparse_csr):
        both.agree(x, adjacency(edges, WEIGHTS, (NODES, 5), layout))
    both.agree(x, utils.to_torch_csc_tensor(edges, size=(NODES, 5)).t())
    both.agree(x, utils.to_torch_coo_tensor(edges, size=(NODES, 5)).t())
    both.agree((X, None), adjacency(edges, WEIGHTS, (NODES, 5)))
    summing = twins(lambda: pyg.GraphConv(PAIR, 4), device)
    summing.agree(x, adjacency(edges, WEIGHTS, (NODES, 5), torch.sparse_csc))


def test_repeated_entries_of_a_sparse_matrix_are_left_to_pyg():
    matrix = torch.sparse_coo_tensor([[0, 0, 1], [1, 1, 0]], [1.0, 2.0, 3.0], (2, 2))
    twins(lambda: pyg.SAGEConv(WIDTH, 4)).agree(X[:2], matrix, how="repeated entries")


def test_the_values_of_a_sparse_matrix_get_their_gradient():
    def gradient(model):
        weights = WEIGHTS.double().requires_grad_()
        matrix = adjacency(EDGES, weights, (NODES, NODES))
        return torch.autograd.grad(model(X.double(), matrix).square().sum(), weights)

    torch.testing.assert_close(*map(gradient, twins(lambda: pyg.GraphConv(WIDTH, 4))))


@pytest.mark.parametrize("name", ["gcn", "graph-conv", "gat"])
def test_edge_index_objects_and_int32(device, name):
    both = Twins(module_of(LAYERS[name]), device, torch.float32)
    both.agree(X, EdgeIndex(EDGES), WEIGHTS)
    both.agree(X, EdgeIndex(EDGES, sparse_size=(NODES, NODES)).sort_by("col")[0], WEIGHTS)

    # torch's own gradient of a scatter is wrong for int32 indices.
    narrow, wide = (
        outcome(both.fast, (X, edges), {}, device, torch.float32) for edges in (EDGES.int(), EDGES)
    )
    torch.testing.assert_close(narrow, wide, rtol=0, atol=0)


@pytest.mark.parametrize("kind", [pyg.SAGEConv, pyg.GraphConv, pyg.GATConv, pyg.GENConv])
def test_bipartite_input(device, kind):
    both = twins(lambda: kind(PAIR, 4), device)
    for counts in (NODES, 5), (6, 14):
        edges = small_graph(*counts)
        sources, destinations = map(features, counts, PAIR)
        both.agree((sources, destinations), edges)
        both.agree((sources, None), edges, size=counts)
    if kind is pyg.SAGEConv:
        both.agree((sources, None), EdgeIndex(edges, sparse_size=counts))


@pytest.mark.parametrize("name", ["gcn", "sage", "cheb"])
def test_a_batch_of_features_on_one_graph(device, name):
    Twins(module_of(LAYERS[name]), device).agree(features(3, NODES, WIDTH), EDGES)


@pytest.mark.parametrize(
    "make",
    [
        lambda **flow: pyg.GCNConv(WIDTH, 4, **flow),
        lambda **flow: pyg.GATConv(WIDTH, 4, edge_dim=1, **flow),
        lambda **flow: pyg.ChebConv(WIDTH, 4, 2, **flow),
    ],
    ids=["gcn", "gat", "cheb"],
)
def test_flow_from_target_to_source(device, make):
    twins(lambda: make(flow="target_to_source"), device).agree(X, EDGES, WEIGHTS)


@pytest.mark.parametrize(
    "make", [lambda: pyg.GCNConv(WIDTH, 4, cached=True), lambda: pyg.APPNP(2, 0.1, cached=True)]
)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_cached_graph_is_kept_until_it_is_reset(device, make, is_sparse):
    def graph(seed):
        edges = small_graph(NODES, seed=seed)
        return adjacency(edges, WEIGHTS, (NODES, NODES)) if is_sparse else edges

    both = twins(make, device)
    first = "compiled in part" if is_sparse else "compiled"
    both.agree(X, graph(0), how=first)
    assert both.fast._cached_edge_index is not None
    both.agree(X, graph(1))
    for model in both:
        model._cached_edge_index = None
    both.agree(X, graph(1), how=first)


def test_sgconv_keeps_its_first_features(device):
    both = twins(lambda: pyg.SGConv(WIDTH, 4, K=2, cached=True), device)
    both.agree(X, EDGES).agree(X + 1, small_graph(NODES, seed=1))
    torch.testing.assert_close(both.fast._cached_x.cpu(), both.plain._cached_x)


def test_attention_weights_of_a_sparse_matrix(device):
    matrix = adjacency(EDGES, WEIGHTS, (NODES, NODES))
    both = twins(lambda: pyg.GATConv(WIDTH, 4, heads=2), device)
    both.agree(X, matrix, return_attention_weights=True, how="(edge_updater and propagate)")


@pytest.mark.parametrize("kind", [pyg.RGCNConv, pyg.FastRGCNConv])
def test_relational_layers(device, kind):
    types = torch.arange(EDGES.shape[1]) % RELATIONS
    for options in {"num_bases": 2}, {"num_blocks": 2}:
        twins(lambda o=options: kind(WIDTH, 4, RELATIONS, **o), device).agree(X, EDGES, types)
    without_features = twins(lambda: kind(NODES, 4, RELATIONS, aggr="sum"), device)
    without_features.agree(None, EDGES, types, how="compiled in part (propagate)")


def test_a_relational_layer_that_passes_messages_in_its_own_way():
    class Doubling(pyg.RGCNConv):
        def propagate(self, *args, **kwargs):
            return 2 * pyg.MessagePassing.propagate(self, *args, **kwargs)

    types = torch.arange(EDGES.shape[1]) % RELATIONS
    twins(lambda: Doubling(WIDTH, 4, RELATIONS)).agree(X, EDGES, types, how="in part")
    for change in (
        lambda layer: layer.aggr_module.register_forward_hook(lambda _m, _inputs, y: 2 * y),
        lambda layer: setattr(layer, "message", lambda x_j, edge_type_ptr: 2 * x_j),
    ):
        both = twins(lambda: pyg.RGCNConv(WIDTH, 4, RELATIONS)).agree(X, EDGES, types)
        for model in both:
            change(model)
        both.agree(X, EDGES, types, how="runs in PyG")


def test_pyg_ignores_the_flow_where_it_multiplies_by_an_edge_index():
    edges = EdgeIndex(EDGES, sparse_size=(NODES, NODES)).sort_by("col")[0]
    both = twins(lambda: pyg.GraphConv(WIDTH, 4, flow="target_to_source"))
    both.agree(X, edges, WEIGHTS, how="PyG ignores its flow")


def test_cheb_takes_an_eigenvalue_for_each_graph(device):
    edges, batch = torch.tensor([[0, 1, 2, 3, 4], [1, 0, 3, 4, 3]]), torch.tensor([0, 0, 1, 1, 1])
    both = Twins(module_of(LAYERS["cheb"]), device)
    both.agree(X[:5], edges, batch=batch, lambda_max=torch.tensor([1.5, 1.9]))


def test_sparse_features_leave_only_the_product_to_torch():
    both = twins(lambda: pyg.GCNConv(WIDTH, 4))
    both.agree(X.relu().to_sparse(), EDGES, how="compiled in part (propagate)")


def test_decomposed_layers(device):
    twins(lambda: pyg.GCNConv(WIDTH, 4, decomposed_layers=2), device).agree(X, EDGES)


def test_a_lazy_layer_is_compiled_whole_once_it_has_its_weights():
    layer = gnnc.pyg.accelerate(pyg.SAGEConv(-1, 4), strict=True)
    first = layer(X, EDGES)
    assert "a Linear in it is not initialised yet" in gnnc.pyg.explain(layer)
    torch.testing.assert_close(layer(X, EDGES), first)
    assert gnnc.pyg.explain(layer).endswith("compiled")


@pytest.mark.parametrize(
    ("make", "how"),
    [
        (lambda: pyg.SAGEConv(WIDTH, 4, ["mean", "std", "softmax"]), "compiled"),
        (
            lambda: pyg.SAGEConv(WIDTH, 4, pyg.AttentionalAggregation(nn.Linear(WIDTH, 1))),
            "compiled",
        ),
        (lambda: pyg.SAGEConv(WIDTH, 4, "mul"), "runs in PyG, since gnnc has no reduction 'mul'"),
        (lambda: pyg.SAGEConv(WIDTH, 4, "median"), "runs in PyG, since torch's bincount"),
        (lambda: pyg.SAGEConv(WIDTH, 4, "lstm"), "runs in PyG"),
        (lambda: pyg.GENConv(WIDTH, 4, norm="instance"), "(propagate); the rest runs in PyG"),
        (lambda: pyg.TAGConv(WIDTH, 4), "compiled"),
        (lambda: pyg.GatedGraphConv(WIDTH, 2), "compiled"),
        (lambda: pyg.FeaStConv(WIDTH, 4, 2), "compiled"),
        (lambda: pyg.GPSConv(WIDTH, pyg.GINConv(mlp(WIDTH, 5, WIDTH))), "compiled"),
    ],
)
@pytest.mark.filterwarnings("ignore:input's size at dim=0")
def test_other_aggregations_and_layers(make, how):
    twins(make).agree(X, utils.sort_edge_index(EDGES, sort_by_row=False), how=how)
