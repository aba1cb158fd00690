"""What `gnnc.pyg.accelerate` keeps of a model, and what it does with a user's own layers."""

import collections
import copy
import gc
import inspect
import io
import itertools
import pickle
import queue
import random
import threading
import types
import weakref

import gnnc
import numpy as np
import pytest
import torch
from gnnc._pyg import compiled, graphs
from gnnc.pyg import accelerate, explain
from pyg_support import features, perturbed, small_graph, states, twins
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex, utils
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

NODES, WIDTH = 9, 6
EDGES, X = small_graph(NODES), features(NODES, WIDTH)
PARTLY = "compiled in part (propagate)"


def sage():
    return pyg.GraphSAGE(WIDTH, WIDTH, 2)


def gin():
    return pyg.GIN(WIDTH, WIDTH, 2, norm="batch_norm")


def pair(make, device="cpu"):
    plain = perturbed(make).to(device)
    return plain, accelerate(copy.deepcopy(plain), strict=True)


def traces(layer):
    return sum(history.traces for history in compiled._histories[layer].values())


@pytest.fixture
def graphs_made(monkeypatch):
    made, make = [], graphs._make
    monkeypatch.setattr(graphs, "_make", lambda *given: made.append(None) or make(*given))
    return made


# The model stays what it was


def test_it_keeps_its_parameters_state_and_signature():
    model = gin()
    before = list(model.parameters()), model.state_dict(), repr(model)
    signature = inspect.signature(model.convs[0].forward)
    assert accelerate(model) is model
    model.eval()(X, EDGES)
    assert list(map(id, model.parameters())) == list(map(id, before[0]))
    assert_close(model.state_dict(), before[1])
    assert (repr(model), inspect.signature(model.convs[0].forward)) == (before[2], signature)
    assert isinstance(model.convs[0], pyg.GINConv)
    assert type(accelerate(model).convs[0]).__bases__ == (pyg.GINConv,)


def test_explain_names_each_layer():
    model = nn.ModuleDict({"a": pyg.SAGEConv(WIDTH, 2), "b": pyg.SAGEConv(WIDTH, 2, "mul")})
    assert states(model) == ["not accelerated"] * 2
    assert states(accelerate(model)) == ["not called yet"] * 2
    for layer in model.values():
        layer(X, EDGES)
    first, second = explain(model).splitlines()
    assert first == "a (SAGEConv): compiled"
    assert second.startswith("b (SAGEConv): runs in PyG, since gnnc has no reduction 'mul' (")
    assert explain(accelerate(nn.Linear(2, 2))) == "the model has no MessagePassing layer"
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module, not function"):
        accelerate(sage)


def test_strict_raises_where_messages_would_pass_in_pyg():
    layer = accelerate(pyg.SAGEConv(WIDTH, 2, "mul"), strict=True)
    for _ in range(2):
        with pytest.raises(NotImplementedError, match="this SAGEConv, since gnnc has no reduction"):
            layer(X, EDGES)
    assert accelerate(layer)(X, EDGES).shape == (NODES, 2)


def test_training_gives_the_same_weights_and_statistics(device):
    both = twins(gin, device)
    for model in both:
        optimizer, on = torch.optim.SGD(model.parameters(), 0.05), next(model.parameters()).device
        for step in range(4):
            model.train(step != 2).zero_grad()
            x, edges = features(NODES + step, WIDTH).double(), small_graph(NODES + step)
            model(x.to(on), edges.to(on)).square().mean().backward()
            optimizer.step()
    assert_close(both.fast.state_dict(), both.plain.state_dict(), check_device=False)
    assert states(both.fast) == ["compiled"] * 2


@pytest.mark.parametrize(
    ("make", "is_whole"),
    [
        (lambda: pyg.GAT(WIDTH, 4, 2, heads=2, jk="max", flow="target_to_source"), True),
        (lambda: pyg.GCN(WIDTH, 4, 2, 3, norm="layer_norm"), True),
        (lambda: pyg.GCN(WIDTH, 4, 2, cached=True), False),
        (lambda: pyg.GraphSAGE(WIDTH, 4, 2, norm="graph_norm"), False),
    ],
)
def test_a_ready_made_model_is_one_program_or_else_one_for_each_layer(device, make, is_whole):
    both = twins(make, device).agree(X, EDGES).agree(X, small_graph(NODES, seed=1))
    assert (both.fast.convs[0] not in compiled._histories) == is_whole


def test_what_lies_between_a_models_layers_is_honoured():
    both = twins(sage).agree(X, EDGES)
    for model in both:
        model.convs[0].register_forward_hook(lambda _layer, _inputs, y: y * y.sum().item())
    both.agree(X, EDGES)

    def dropped(model):
        torch.manual_seed(0)
        return model(X, EDGES)

    assert_close(*map(dropped, pair(lambda: pyg.GraphSAGE(WIDTH, WIDTH, 2, dropout=0.5))))


def test_a_batch_norm_that_is_called_twice(device):
    both = twins(lambda: pyg.GINConv(nn.Sequential(*[nn.BatchNorm1d(WIDTH)] * 2)), device)
    assert both.agree(X, EDGES).fast.nn[0].num_batches_tracked == 2


def test_a_batch_norm_with_a_cumulative_average_or_one_row():
    both = twins(lambda: pyg.GINConv(nn.BatchNorm1d(WIDTH, momentum=None)))
    both.agree(X, EDGES, how=PARTLY).agree(X + 1, EDGES, how=PARTLY)
    for model in pair(lambda: pyg.GINConv(nn.BatchNorm1d(WIDTH))):
        model(X, EDGES)
        with pytest.raises(ValueError, match="more than 1 value per channel"):
            model(X[:1], EDGES[:, :0])


def test_dropout_follows_train_and_eval(device):
    plain, fast = pair(lambda: pyg.GATConv(WIDTH, 4, heads=8, dropout=0.5), device)
    x, edges = X.to(device), EDGES.to(device)

    def attention(model):
        return model(x, edges, return_attention_weights=True)[1][1]

    whole = attention(plain.eval())
    first, second = attention(fast), attention(fast)
    assert 0.35 < (first == 0).float().mean() < 0.65
    assert not torch.equal(first, second)
    assert_close(first, 2 * whole * (first != 0))
    assert_close(attention(fast.eval()), whole)


def test_changed_attributes_are_honoured():
    both = twins(lambda: pyg.GATConv(WIDTH, 4)).agree(X, EDGES)
    changes = {
        "negative_slope": 0.7,
        "add_self_loops": False,
        "flow": "target_to_source",
        "aggr_module": pyg.MeanAggregation(),
        "bias": None,
    }
    for name, value in changes.items():
        for model in both:
            setattr(model, name, value)
        both.agree(X, EDGES)


def test_frozen_and_unused_parameters_and_inputs_get_no_gradient():
    layer = accelerate(pyg.TransformerConv(WIDTH, 4, root_weight=False))
    layer.lin_key.requires_grad_(False)
    layer(X, EDGES).sum().backward()
    missing = {name.split(".")[0] for name, p in layer.named_parameters() if p.grad is None}
    assert missing == {"lin_key", "lin_skip"}

    unused = X.clone().requires_grad_()
    accelerate(pyg.SAGEConv(WIDTH, 4, root_weight=False))((X, unused), EDGES).sum().backward()
    assert unused.grad is None


def test_a_result_may_be_edited_in_place():
    def make():
        layer = pyg.GATConv(WIDTH, 4, bias=False)
        return pyg.Sequential("x, e", [(layer, "x, e -> x"), nn.ReLU(inplace=True)])

    twins(make).agree(X, EDGES)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(is_reentrant):
    def gradient(model):
        x = X.clone().requires_grad_()
        checkpoint(model, x, EDGES, use_reentrant=is_reentrant).sum().backward()
        return x.grad

    assert_close(*map(gradient, pair(sage)))


def test_second_derivatives():
    def curvature(model):
        x = X.double().requires_grad_()
        (slope,) = torch.autograd.grad(model(x, EDGES).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, model.lin.weight])

    assert_close(*map(curvature, twins(lambda: pyg.GATConv(WIDTH, 4))))


def test_it_pickles_and_copies():
    plain, fast = pair(sage)
    expected = plain(X, EDGES)
    fast(X, EDGES)
    torch.save(fast, file := io.BytesIO())
    file.seek(0)
    copies = pickle.loads(pickle.dumps(fast)), torch.load(file, weights_only=False)
    copies += (copy.deepcopy(fast),)
    fast.reset_parameters()
    for each in copies:
        assert_close(each(X, EDGES), expected)
        assert states(each) == ["compiled"] * 2
        assert each.convs[0]._gnnc_is_strict


@pytest.mark.parametrize("accelerates_first", [False, True])
def test_a_parametrization_of_the_layer_itself(accelerates_first):
    both = twins(lambda: pyg.GCNConv(WIDTH, 4))
    if not accelerates_first:
        both.fast = copy.deepcopy(both.plain)
    for model in both:
        parametrize.register_parametrization(model, "bias", nn.Tanh())
    accelerate(both.fast)
    both.agree(X, EDGES)
    for model in both:
        parametrize.remove_parametrizations(model, "bias")
    both.agree(X, EDGES)


def test_cached_parametrizations():
    both = twins(lambda: pyg.GCNConv(WIDTH, 4))
    for model in both:
        parametrize.register_parametrization(model.lin, "weight", nn.Tanh())
    with parametrize.cached():
        both.agree(X, EDGES, how="parametrizations are being cached")


def test_a_layer_that_was_given_a_subclass_is_accelerated_again():
    plain, fast = pair(lambda: pyg.GCNConv(WIDTH, 4))
    fast.__class__ = wrapper = type("Wrapped", (type(fast),), {})
    for is_strict in True, False:
        assert_close(accelerate(fast, strict=is_strict)(X, EDGES), plain(X, EDGES))
        assert isinstance(fast, wrapper)
        assert (states(fast), fast._gnnc_is_strict) == (["compiled"], is_strict)


def test_it_moves_between_types_and_devices(device):
    plain, fast = pair(sage)
    for target in "cpu", torch.float64, device, torch.float32, "cpu":
        like = next(fast.to(target).parameters())
        inputs = X.to(like), EDGES.to(like.device)
        assert_close(fast(*inputs), plain.to(target)(*inputs))
        assert states(fast) == ["compiled"] * 2
    accelerate(fast.to("meta"))
    assert fast(X.to("meta"), EDGES.to("meta")).shape == X.shape
    assert "a meta tensor" in explain(fast)


def test_a_model_and_its_graph_are_freed_without_a_collection():
    model, edges = accelerate(nn.ModuleList([gin(), pyg.SAGEConv(WIDTH, 2, "mul")])), EDGES.clone()
    for each in model:
        each(X, edges)
    gc.collect()
    held = [model[0].convs[0], model[1], graphs.graph_of(edges, (NODES, NODES))]
    held = list(map(weakref.ref, held))
    del model, each, edges
    assert [reference() for reference in held] == [None] * 3


@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.SAGEConv, pyg.GATConv, pyg.TransformerConv])
def test_autocast(device, kind):
    def run(model):
        with torch.autocast(device, torch.bfloat16):
            y = model(X.to(device), EDGES.to(device))
        return y, torch.autograd.grad(y.float().sum(), next(model.parameters()))

    assert_close(*map(run, pair(lambda: kind(WIDTH, 4), device)), rtol=0.05, atol=0.05)


def test_ddp(device, tmp_path):
    plain, fast = pair(gin, device)
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        for model in plain, nn.parallel.DistributedDataParallel(fast):
            for _ in range(2):
                model(X.to(device), EDGES.to(device)).square().mean().backward()
    finally:
        torch.distributed.destroy_process_group()
    gradients = [[p.grad for p in model.parameters()] for model in (plain, fast)]
    assert_close(*gradients, rtol=1e-3, atol=1e-4)
    assert states(fast) == ["compiled"] * 2


@pytest.mark.parametrize("is_whole", [False, True])
def test_torch_compile(device, is_whole):
    torch._dynamo.reset()
    both = twins(lambda: pyg.Sequential("x, e", [(sage(), "x, e -> x"), nn.Tanh()]), device)
    both.fast.compile(backend="aot_eager", fullgraph=is_whole)
    for nodes in NODES, NODES + 2:
        how = "needs one whole graph" if is_whole else "compiled"
        both.agree(features(nodes, WIDTH), small_graph(nodes), how=how)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_and_torch_func_run_pygs_code():
    plain, fast = pair(lambda: pyg.SAGEConv(WIDTH, 4))
    assert_close(torch.jit.script(fast)(X, EDGES), plain(X, EDGES))
    accelerate(fast)
    assert_close(*(torch.func.grad(lambda x, m=m: m(x, EDGES).sum())(X) for m in (plain, fast)))
    assert "torch.func" in explain(fast)


@pytest.mark.gpu
def test_a_cuda_graph_sees_new_edges():
    plain, fast = pair(sage, "cuda")
    x, edges = X.cuda(), EDGES.cuda()
    with torch.no_grad():
        fast(x, edges)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = fast(x, edges)
        edges.copy_(small_graph(NODES, seed=1))
        graph.replay()
        assert_close(y, plain(x, edges))


def test_pyg_is_itself_on_other_threads_while_a_layer_is_traced():
    plain, found = pyg.GCNConv(WIDTH, 2), queue.SimpleQueue()

    class Waiting(pyg.SimpleConv):
        def message(self, x_j):
            thread = threading.Thread(target=lambda: found.put(plain(X, EDGES)))
            thread.start()
            thread.join()
            return x_j

    code = utils.scatter.__code__
    accelerate(Waiting(), strict=True)(X, EDGES)
    assert_close(found.get_nowait(), plain(X, EDGES))
    assert utils.scatter.__code__ is code


# Graphs


def test_layers_share_one_graph_until_its_edges_are_edited(device, graphs_made):
    plain, fast = pair(sage, device)
    x, edges = X.to(device), EDGES.to(device, copy=True)
    for given in edges, EdgeIndex(edges.clone()):
        graphs_made.clear()
        for _ in range(2):
            fast(x, given)
        assert len(graphs_made) == 1
        given[0, 3] = (given[0, 3] + 1) % NODES
        assert_close(fast(x, given), plain(x, given))
        assert len(graphs_made) == 2
    for _ in range(2):
        assert_close(fast(x, edges[:, :20]), plain(x, edges[:, :20]))
    assert len(graphs_made) == 3


def test_an_edit_through_numpy_is_noticed():
    plain, fast = pair(sage)
    fast(X, edges := EDGES.clone())
    edges.numpy()[1, :5] = 8
    assert_close(fast(X, edges), plain(X, edges))


def test_inference_mode(device, graphs_made):
    plain, fast = pair(sage, device)
    x, ordinary = X.to(device), EDGES.to(device, copy=True)
    with torch.inference_mode():
        edges = ordinary.clone()
        assert_close(fast(x, edges), plain(x, edges))
        edges[1, :5] = 8
        assert_close(fast(x, edges), plain(x, edges))
        fast(x, ordinary)
    assert len(graphs_made) == 3
    gradients = [
        torch.autograd.grad(m(x, ordinary).sum(), list(m.parameters())) for m in (plain, fast)
    ]
    assert_close(*gradients)


@pytest.mark.parametrize("wrong", [-1, NODES, 2**32 + 1])
def test_an_edge_to_no_node_is_an_error(device, wrong):
    edges = EDGES.to(device, copy=True)
    edges[0, 4] = wrong
    with pytest.raises(IndexError, match=rf"edge_index\[0, 4\] is {wrong}, but there are 9 source"):
        accelerate(pyg.GCNConv(WIDTH, 2).to(device))(X.to(device), edges)


def test_wrong_arguments_get_pygs_error_and_are_not_held_against_the_layer():
    layer, weights = accelerate(pyg.GraphConv(WIDTH, 2)), torch.ones(EDGES.shape[1])
    with pytest.raises(RuntimeError, match="must match the size"):
        layer(X, EDGES, weights[:-1])
    with pytest.raises(ValueError, match="to be of integer type"):
        layer(X, EDGES.float())
    layer(X, EDGES, weights)
    assert states(layer) == ["compiled"]


def test_batches_of_small_graphs_compile_only_once(device):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.gin = gin()

        def forward(self, x, edge_index, batch):
            return pyg.global_add_pool(self.gin(x, edge_index), batch)

    both, counts = twins(Classifier, device), set()
    for sizes in (5, 7), (4, 9, 6), (8,):
        batch = Batch.from_data_list(
            [Data(features(n, WIDTH), small_graph(n, n, 8)) for n in sizes]
        )
        both.agree(batch.x, batch.edge_index, batch.batch)
        counts.add((gnnc.stats().compilations, traces(both.fast.gin)))
    assert len(counts) == 1


def sampled(*hops):
    """The features, the edges and the counts of a batch whose hops have these numbers of nodes."""
    starts = [0, *itertools.accumulate(hops)]
    edges = [
        small_graph(starts[hop + 2], hops[hop], 3 * hops[hop]) + torch.tensor([[0], [starts[hop]]])
        for hop in range(len(hops) - 1)
    ]
    counts = {
        "num_sampled_nodes_per_hop": list(hops),
        "num_sampled_edges_per_hop": [each.shape[1] for each in edges],
    }
    return features(sum(hops), WIDTH), torch.cat(edges, 1), counts


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize("kind", [pyg.GraphSAGE, pyg.GCN])
def test_sampled_batches_compile_only_once(device, kind, is_whole):
    both, seen = twins(lambda: kind(WIDTH, WIDTH, 3), device), set()
    if not is_whole:
        both.fast.act.register_forward_hook(lambda *_: None)
    for hops in (2, 5, 9, 11), (3, 4, 12, 20), (4, 7, 8, 6):
        x, edges, counts = sampled(*hops)
        weights = [features(edges.shape[1]).abs()] * (kind is pyg.GCN)
        both.agree(x, edges, *weights, **counts)
        seen.add((gnnc.stats().compilations, traces(both.fast if is_whole else both.fast.convs[1])))
    assert len(seen) == 1
    assert (both.fast.convs[0] not in compiled._histories) == is_whole


def test_a_warm_call_follows_a_native_plan(monkeypatch):
    model, (x, edges, counts) = accelerate(sage()), sampled(2, 5, 9)
    expected = [model(x, edges, **counts) for _ in range(2)][-1]
    monkeypatch.delattr(gnnc.JitFunction, "_call")
    assert model(x, edges.clone(), **counts).equal(expected)


def test_hops_that_cut_off_a_needed_node_are_an_error():
    x, edges, counts = sampled(2, 5, 9)
    counts["num_sampled_nodes_per_hop"][-1] = 14
    with pytest.raises(IndexError, match="but there are 2 source nodes"):
        accelerate(sage())(x, edges, **counts)


@pytest.mark.parametrize("accelerates_first", [False, True])
def test_heterogeneous_models(device, accelerates_first):
    x = {"author": X, "paper": features(5, WIDTH)}
    edges = {
        ("author", "writes", "paper"): small_graph(NODES, 5),
        ("paper", "by", "author"): small_graph(5, NODES),
        ("paper", "cites", "paper"): EDGES[:, :0],
    }
    both = twins(lambda: pyg.to_hetero(sage(), (list(x), list(edges))), device)
    if accelerates_first:
        both.fast = pyg.to_hetero(accelerate(sage()), (list(x), list(edges))).double().to(device)
        both.fast.load_state_dict(both.plain.state_dict())
    assert len(states(both.agree(x, edges).fast)) == 6


# Hooks and explainers


def test_hooks_run_at_every_call_and_see_values():
    both = twins(lambda: pyg.SAGEConv(WIDTH, 4)).agree(X, EDGES)
    for register, how in [
        (lambda m: m.register_forward_hook, "compiled"),
        (
            lambda m: m.lin_l.register_forward_hook,
            f"{PARTLY}; the rest runs in PyG, since a Linear",
        ),
        (lambda m: m.aggr_module.register_forward_hook, "runs in PyG, since a MeanAggregation"),
        (lambda m: m.register_message_forward_hook, "its message passing has a hook"),
        (lambda m: m.register_propagate_forward_hook, "its message passing has a hook"),
    ]:
        seen = []

        def hook(_module, _inputs, output, seen=seen):
            seen.append(output.sum().item())
            return 2 * output

        handles = [register(model)(hook) for model in both]
        both.agree(X, EDGES, how=how).agree(X, EDGES, how=how)
        assert seen == pytest.approx([seen[1]] * 4)
        for handle in handles:
            handle.remove()
        both.agree(X, EDGES)


def test_a_hook_on_an_inner_layer_whose_forward_is_called_directly():
    class Outer(pyg.MessagePassing):
        def __init__(self):
            super().__init__()
            self.inner = pyg.SAGEConv(WIDTH, 4)

        def forward(self, x, edge_index):
            return self.inner.forward(x, edge_index)

    layer, seen = accelerate(Outer()), queue.SimpleQueue()
    layer.inner.register_message_forward_hook(lambda *_: seen.put(None))
    for _ in range(3):
        layer(X, EDGES)
    assert seen.qsize() == 3


def test_a_hook_on_all_modules():
    layer, seen = accelerate(pyg.SAGEConv(WIDTH, 4)), []
    layer(X, EDGES)
    with nn.modules.module.register_module_forward_hook(lambda m, *_: seen.append(m)):
        layer(X, EDGES)
    assert seen == [layer.aggr_module, layer.lin_l, layer.lin_r, layer]


def test_an_explainers_masks():
    both = twins(sage).agree(X, EDGES)
    for model in both:
        set_masks(model, features(EDGES.shape[1]).double(), EDGES)
    both.agree(X, EDGES, how="an explainer masks its messages")
    for model in both:
        clear_masks(model)
    both.agree(X, EDGES)

    def edge_mask(model):
        torch.manual_seed(0)
        task = {"mode": "regression", "task_level": "node"}
        explainer = Explainer(model, GNNExplainer(epochs=3), "model", task, edge_mask_type="object")
        return explainer(X.double(), EDGES, index=1).edge_mask

    assert_close(*map(edge_mask, both))


# A user's own layers


class Tutorial(pyg.MessagePassing):
    """GCN, as its users write it."""

    def __init__(self):
        super().__init__(aggr="add")
        self.lin, self.bias = nn.Linear(WIDTH, 4), nn.Parameter(torch.zeros(4))

    def forward(self, x, edge_index):
        edge_index, _ = utils.add_self_loops(edge_index, num_nodes=x.size(0))
        row, col = edge_index
        scale = utils.degree(col, x.size(0), dtype=x.dtype).pow(-0.5)
        scale[scale == float("inf")] = 0
        out = self.propagate(edge_index, x=self.lin(x), norm=scale[row] * scale[col])
        out += self.bias
        return out

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


class EveryStage(pyg.MessagePassing):
    def __init__(self):
        super().__init__(aggr=None)
        self.score = nn.Sequential(nn.Linear(2 * WIDTH, 5), nn.ReLU(inplace=True), nn.Linear(5, 1))

    def forward(self, h, edges, scale=2.0):
        self.attention = self.edge_updater(edges, h=h)
        return self.propagate(edges, h=h, alpha=self.attention) * scale, self.attention

    def edge_update(self, h_i, h_j, index, size_i):
        return utils.softmax(self.score(torch.cat([h_i, h_j], -1)), index, num_nodes=size_i)

    def message(self, h_i, h_j, alpha):
        return alpha * (h_j - h_i).tanh()

    def aggregate(self, inputs, index, dim_size):
        total = torch.zeros(dim_size, inputs.size(1), dtype=inputs.dtype, device=inputs.device)
        total.index_add_(0, index, inputs)
        squares = inputs.new_zeros(dim_size, WIDTH)
        squares.scatter_add_(0, index.view(-1, 1).expand_as(inputs), inputs**2)
        return total + squares * utils.scatter(inputs, index, 0, dim_size, "max")

    def update(self, inputs, h):
        return inputs + h / h.size(0)


class TwoSided(pyg.MessagePassing):
    def forward(self, destinations, sources, edge_index):
        return self.propagate(edge_index, x=(sources, destinations))

    def message(self, x_i, x_j):
        return x_i * x_j


def custom(forward=None, message=None):
    class Custom(pyg.MessagePassing):
        def __init__(self):
            super().__init__(aggr="mean")
            self.weight, self.calls, self.log = nn.Parameter(torch.ones(WIDTH)), 0, []
            self.register_buffer("average", torch.zeros(WIDTH))
            self.register_buffer("steps", torch.tensor(0))

        def forward(self, x, edge_index):
            y = self.propagate(edge_index, x=x)
            return forward(self, x, y) if forward else y

        def message(self, x_j):
            return (message(x_j) if message else x_j) * self.weight

    return Custom


@pytest.mark.parametrize("kind", [Tutorial, EveryStage])
def test_a_users_layer_is_traced_once_for_all_graphs(device, kind):
    both = twins(kind, device).agree(X, EDGES).agree(X, EDGES)  # the first adds an attribute
    before = traces(both.fast)
    both.agree(features(14, WIDTH), small_graph(14, count=50))
    assert traces(both.fast) == before
    if kind is EveryStage:
        assert_close(both.fast.attention.cpu(), both.plain.attention)
        both.agree(X, EDGES, scale=3.0)


def test_a_layer_whose_first_argument_is_not_its_sources(device):
    both = twins(TwoSided, device)
    for counts in (NODES, 5), (5, NODES), (NODES, NODES):
        sources, destinations = (features(n, WIDTH, seed=i) for i, n in enumerate(counts))
        both.agree(destinations, sources, small_graph(*counts), how="compil")


def test_layers_that_count_their_nodes_in_other_ways():
    more = small_graph(NODES, 14, 60)
    twins(lambda: pyg.HypergraphConv(WIDTH, 2)).agree(X, more, how=PARTLY)
    upsampling = twins(lambda: pyg.PointNetConv(nn.Linear(WIDTH + 3, 2), add_self_loops=False))
    upsampling.agree((X, None), (features(NODES, 3), features(14, 3)), more)


def _edits_a_view(_layer, _x, y):
    y[:, :2].mul_(2)
    return y


def _edits_a_buffer(layer, _x, y):
    layer.average.add_(y.detach().mean(0))
    return y


def _logs(layer, _x, y):
    layer.log.append(y.detach())
    return y + len(layer.log)


def _catches(_layer, x, y):
    try:
        return y * float(x.detach().sum())
    except Exception:
        return y


def _catches_for_a_parameter(layer, _x, y):
    try:
        return y * layer.weight.cumsum(0)
    except TypeError:
        return y


def _edits_under_no_grad(_layer, x, y):
    y = y + x
    with torch.no_grad():
        y.clamp_(-0.5, 0.5)
    return y + x


def _edits_through_einsum(_layer, x, y):
    y = y + x
    torch.einsum("ij->ji", y).mul_(2)
    return y


def _resets_a_counter(layer, _x, y):
    layer.steps += 1
    layer.steps = torch.zeros((), dtype=torch.long)
    return y


class _Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_ctx, x):
        return x

    @staticmethod
    def backward(_ctx, gradient):
        return -gradient


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda _, x, y: y if x.sum() > 0 else -y, "depends on a tensor's values (test_pyg.py:"),
        (lambda _, x, y: y.sort(1).values, "torch's sort cannot be traced"),
        (lambda _, x, y: y[x[:, 0] > 0], "selects by a mask"),
        (lambda _, x, y: y if x.requires_grad else -y, "reads a tensor's requires_grad"),
        (lambda _, x, y: (y, "name"), "returns a str"),
        (lambda _, x, y: _Reversed.apply(y), "cannot be traced"),
        (lambda _, x, y: y * (random.random() < 2), "draws random numbers"),
        (_edits_a_view, "after editing another view"),
        (_edits_a_buffer, "edits a parameter, a buffer or a constant"),
        (_logs, "changes the contents of log"),
        (_catches, "depends on a tensor's values (test_pyg.py:"),
        (_catches_for_a_parameter, "torch's cumsum cannot be traced"),
        (_edits_under_no_grad, "under no_grad"),
        (_edits_through_einsum, "after editing another view"),
        (_resets_a_counter, "both updates and replaces its buffer steps"),
        (lambda _, x, y: (y[None] * 2).squeeze_(0), "changes a tensor's shape in place"),
        (lambda _, x, y: collections.OrderedDict(y=y), "of type OrderedDict"),
    ],
)
def test_only_what_cannot_be_traced_is_left_to_pyg(forward, reason):
    both = twins(custom(forward))
    for x in X, -X:
        both.agree(x, EDGES, how=reason)
        assert states(both.fast)[0].startswith(PARTLY)


def _takes_roots(_layer, x, y):
    y = y + x
    y[y > 0] **= 0.5
    return y


def _copies_without_gradient(_layer, x, y):
    y, mask = y + x, x > 0
    with torch.no_grad():
        chosen = x[mask]
    y[mask] = chosen
    return y


def _joins_without_gradient(_layer, x, y):
    with torch.no_grad():
        joined = torch.cat([x[:, None], y[:, None]], 2)
    return joined[:, 0].sum(1, keepdim=True) * y


def _edits_its_own_under_no_grad(_layer, x, y):
    with torch.no_grad():
        gate = (x + y).relu_()
    return gate * y


@pytest.mark.parametrize(
    "forward",
    [_takes_roots, _copies_without_gradient, _joins_without_gradient, _edits_its_own_under_no_grad],
)
def test_gradients_go_only_where_torchs_do(forward):
    twins(custom(forward)).agree(X, EDGES)


def _counts_in_an_object(held):
    held.calls += 1
    return held.calls


def _counts_in_a_closure():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return count


@pytest.mark.parametrize(
    ("make", "advance"),
    [
        (lambda: types.SimpleNamespace(calls=0), _counts_in_an_object),
        (_counts_in_a_closure, lambda held: held()),
        (lambda: {"log": []}, lambda held: held["log"].append(0) or len(held["log"])),
        (collections.deque, lambda held: held.append(0) or len(held)),
        (lambda: collections.Counter(a=1), lambda held: held.update("a") or held["a"]),
        (lambda: [1, 2, 3], lambda held: held.append(held.pop(0)) or held[0]),
        (lambda: np.ones(1), lambda held: float(np.add(held, 1, out=held)[0])),
        (lambda: np.random.default_rng(0), lambda held: held.random()),
        (lambda: np.random.RandomState(0), lambda held: held.rand()),
        (lambda: random.Random(0), lambda held: held.random()),
        (lambda: iter(range(1, 9)), next),
    ],
)
def test_python_state_advances_once_at_each_call(make, advance):
    both = twins(custom(lambda layer, _x, y: y * advance(layer.held)))
    for model in both:
        model.held = make()
    for _ in range(3):
        both.agree(X, EDGES, how="runs in PyG")


def test_lists_outside_the_layer_get_real_tensors():
    seen, given = [], []

    class Recording(pyg.SimpleConv):
        def forward(self, x, edge_index, into=None):
            y = self.propagate(edge_index, x=(x, x), edge_weight=None)
            (seen if into is None else into).append(y)
            return y

    layer = accelerate(Recording(), strict=True)
    expected = [layer(x, EDGES) for x in (X, -X)]
    assert_close(seen, expected)
    layer(X, EDGES, given)
    assert_close(given, expected[:1])


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
def test_a_layer_may_ask_what_kind_of_graph_it_has():
    def asking(question):
        class Asking(pyg.SimpleConv):
            def forward(self, x, edge_index):
                y = self.propagate(edge_index, x=(x, x), edge_weight=None)
                return y if question(edge_index) else -y

        return twins(Asking)

    index = EdgeIndex(utils.to_undirected(EDGES), is_undirected=True)
    asking(lambda e: isinstance(e, EdgeIndex)).agree(X, index).agree(X, EDGES)
    asking(lambda e: getattr(e, "is_undirected", False)).agree(X, index, how=PARTLY)
    matrix = utils.to_torch_csr_tensor(EDGES, size=(NODES, NODES))
    asking(lambda e: e.layout == torch.sparse_csr).agree(X, matrix, how=PARTLY)
    asking(lambda e: e.is_sparse).agree(X, matrix, how=PARTLY)


def test_a_new_default_dtype_is_honoured():
    layer = accelerate(custom(lambda _, x, y: torch.ones(x.size(0)))())
    assert layer(X, EDGES).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert layer(X, EDGES).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_edit_of_an_argument_reaches_the_caller():
    layer, x = accelerate(custom(lambda _, x, y: x.add_(y))()), X.clone()
    with torch.no_grad():
        assert layer(x, EDGES) is x
    assert_close(x, X + utils.scatter(X[EDGES[0]], EDGES[1], 0, NODES, "mean"))


def test_a_tensor_that_is_kept_elsewhere_makes_later_calls_real():
    kept = {}
    layer = accelerate(custom(lambda _, x, y: kept.update(y=y) or y)())
    for x in X, -X:
        assert layer(x, EDGES) is kept["y"]


def test_a_message_that_cannot_be_traced_is_tried_only_once():
    both = twins(custom(message=lambda x: x.cumsum(1)))
    both.agree(X, EDGES, how="runs in PyG, since torch's cumsum cannot be traced")
    before = traces(both.fast)
    both.agree(features(14, WIDTH), small_graph(14), how="runs in PyG")
    assert traces(both.fast) == before


@pytest.mark.parametrize(
    "forward",
    [
        lambda _, x, y: y if x.size(0) > 10 else -y,
        lambda _, x, y: y * len(x),
        lambda _, x, y: y * sum(range(x.size(0))),
        lambda _, x, y: y * (x.size(0) // 4),
        lambda _, x, y: y if isinstance(x.size(0), int) else -y,
        lambda _, x, y: y * len(f"{x.size(0)}"),
    ],
)
def test_python_may_depend_on_the_number_of_nodes(forward):
    both = twins(custom(forward))
    for nodes in NODES, 14, NODES:
        both.agree(features(nodes, WIDTH), small_graph(nodes))


def test_a_layer_that_changes_at_every_call_is_given_up(monkeypatch):
    def counts(layer, _x, y):
        layer.calls += 1
        return y

    monkeypatch.setattr(compiled, "_MOST_TRACES", 2)
    both = twins(custom(counts))
    for _ in range(8):
        both.agree(X, EDGES, how="")
    assert both.fast.calls == 8
    assert "a new trace at most calls" in explain(both.fast)
