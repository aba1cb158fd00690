"""What `gnnc.pyg.accelerate` keeps of a model, its hooks and its explainers."""

import copy
import gc
import inspect
import io
import pickle
import queue
import threading
import weakref

import pytest
import torch
from gnnc._pyg import compiled, graphs
from gnnc.pyg import accelerate, explain
from pyg_support import (
    EDGES,
    NODES,
    PARTLY,
    WIDTH,
    X,
    features,
    gin,
    pair,
    sage,
    small_graph,
    states,
    twins,
)
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks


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
        (lambda: pyg.GraphSAGE(WIDTH, 4, 2, norm="graph_norm"), True),
        (lambda: pyg.GraphSAGE(WIDTH, 4, 2, norm="instance_norm"), False),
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
    held = [model[0].convs[0], model[1], *graphs.graphs_of([edges], [(NODES, NODES)])]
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
def test_torchscript_and_samples_with_their_own_edges_run_pygs_code():
    plain, fast = pair(lambda: pyg.SAGEConv(WIDTH, 4))
    assert_close(torch.jit.script(fast)(X, EDGES), plain(X, EDGES))
    accelerate(fast)
    samples = torch.stack([EDGES, EDGES.flip(0)])
    assert_close(*(torch.func.vmap(lambda e, m=m: m(X, e))(samples) for m in (plain, fast)))
    assert "vmap maps over its edge_index" in explain(fast)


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
