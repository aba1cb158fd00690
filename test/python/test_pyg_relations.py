"""Heterogeneous layers and models, each of which is one program, against plain PyG."""

import copy
import pickle

import gnnc
import pytest
import torch
from gnnc._pyg import compiled
from gnnc.pyg import accelerate
from pyg_support import PARTLY, WIDTH, features, perturbed, states, twins
from torch import nn
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

TYPES = ["user", "item", "shop"]
RELATIONS = [
    ("user", "buys", "item"),
    ("shop", "sells", "item"),
    ("item", "resembles", "item"),
    ("item", "bought", "user"),
    ("user", "knows", "user"),
    ("item", "sold", "shop"),
]
METADATA = TYPES, RELATIONS


def batch(sizes=(7, 11, 4), seed=0, empty=()):
    counts, generator = dict(zip(TYPES, sizes, strict=True)), torch.Generator().manual_seed(seed)
    edges = {}
    for number, (src, name, dst) in enumerate(RELATIONS):
        length = (12 + number + seed) * bool(counts[src] and counts[dst] and name not in empty)
        ends = [torch.rand(length, generator=generator) * counts[end] for end in (src, dst)]
        edges[src, name, dst] = torch.stack(ends).long()
    return {name: features(n, WIDTH, seed=at) for at, (name, n) in enumerate(counts.items())}, edges


def hetero_conv(make, aggr="sum"):
    return pyg.HeteroConv({relation: make() for relation in RELATIONS}, aggr)


def sage_conv():
    return pyg.SAGEConv(WIDTH, WIDTH)


class Normed(nn.Module):
    def __init__(self, p=0.0):
        super().__init__()
        self.first = pyg.GATConv((WIDTH, WIDTH), 3, heads=2, add_self_loops=False)
        self.norm, self.dropout = nn.LayerNorm(WIDTH), nn.Dropout(p)
        self.second, self.skip = sage_conv(), pyg.Linear(WIDTH, WIDTH)

    def forward(self, x, edge_index):
        x = self.dropout(self.norm(self.first(x, edge_index)).relu())
        return self.second(x, edge_index) + self.skip(x)


MODELS = {
    "sum": lambda: hetero_conv(sage_conv),
    "mean": lambda: hetero_conv(lambda: pyg.GraphConv(WIDTH, 5), "mean"),
    "cat": lambda: hetero_conv(sage_conv, "cat"),
    "max": lambda: hetero_conv(sage_conv, "max"),
    "to_hetero": lambda: pyg.to_hetero(Normed(), METADATA),
    "hgt": lambda: pyg.HGTConv(WIDTH, WIDTH, METADATA, heads=2),
    "hgt-wider": lambda: pyg.HGTConv(WIDTH, 8, METADATA, heads=2),
    "han": lambda: pyg.HANConv(WIDTH, WIDTH, METADATA, heads=2),
}


def programs_of(monkeypatch, model, *args):
    calls, function = [], compiled.function
    with monkeypatch.context() as patch:
        patch.setattr(compiled, "function", lambda *given: calls.append(1) or function(*given))
        model(*args)
    return len(calls)


def on(device, x, edges):
    x = {name: rows.to(device, torch.float64) for name, rows in x.items()}
    return x, {name: each.to(device) for name, each in edges.items()}


@pytest.mark.parametrize("name", MODELS)
def test_all_relations_are_one_program_for_batches_of_any_size(device, name, monkeypatch):
    both = twins(MODELS[name], device).agree(*batch())
    assert programs_of(monkeypatch, both.fast, *on(device, *batch())) == 1
    before = gnnc.stats().compilations
    both.agree(*batch((9, 5, 6), 1)).agree(*batch((3, 3, 1), 2))
    both.agree(*batch(empty=("sells", "sold"))).agree(*batch((5, 8, 0)))
    # HAN's own code asks whether a type has nodes.
    assert gnnc.stats().compilations == before + (name == "han")


@pytest.mark.parametrize("name", ["sum", "hgt"])
def test_relations_may_be_left_out_or_reordered(device, name):
    both, (x, edges) = twins(MODELS[name], device, torch.float32), batch()
    both.agree(x, dict([*edges.items()][:-1]))
    both.agree(x, dict(reversed(edges.items())), how=PARTLY if name == "hgt" else "compiled")


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", ["sum", "to_hetero", "han"])
def test_relations_that_the_loss_does_not_depend_on_get_no_gradient(name, create_graph):
    found = []
    for model in twins(MODELS[name]):
        loss = model(*on("cpu", *batch()))["shop"].square().sum()
        weights = list(model.parameters())
        found.append(
            torch.autograd.grad(loss, weights, create_graph=create_graph, allow_unused=True)
        )
    assert any(gradient is None for gradient in found[0])
    torch.testing.assert_close(*found)


def test_float16_weights_of_one_input_are_not_added_up():
    x, weights = torch.full((5, 4), 1e-3).half(), torch.full((3, 4, 8), 3e4).half().unbind()
    total = gnnc.jit(lambda x, a, b, c: x @ a + x @ b + x @ c)(x, *weights)
    torch.testing.assert_close(total, sum(x @ weight for weight in weights))


def test_hgt_has_one_softmax_over_relations_whose_scores_are_far_apart(device):
    both = twins(MODELS["hgt"], device)
    for model in both:
        for number, prior in enumerate(model.p_rel.values()):
            prior.data.fill_((-3000.0) ** (number % 2))
    both.agree(*batch())


def test_a_subclass_of_hgt_keeps_its_own_messages():
    class Doubled(pyg.HGTConv):
        def message(self, k_j, q_i, v_j, edge_attr, index, ptr, size_i):
            return 2 * super().message(k_j, q_i, v_j, edge_attr, index, ptr, size_i)

    twins(lambda: Doubled(WIDTH, WIDTH, METADATA, heads=2)).agree(*batch(), how=PARTLY)


@pytest.mark.parametrize("name", ["sum", "to_hetero", "hgt"])
def test_a_bad_index_is_reported_and_the_next_batch_works(device, name):
    both, (x, edges) = twins(MODELS[name], device).agree(*batch()), on(device, *batch())
    edges[RELATIONS[3]][1, 5] = 7
    with pytest.raises(IndexError, match=r"edge_index\[1, 5\] is 7, but there are 7"):
        both.fast(x, edges)
    both.agree(*batch())


def test_an_edit_of_one_relation_is_seen(device):
    both, (x, edges) = twins(MODELS["sum"], device), on(device, *batch())
    both.fast(x, edges)
    edges[RELATIONS[1]][1] = 2
    torch.testing.assert_close(both.fast(x, edges), both.plain.to(device)(x, edges))


def test_what_the_whole_cannot_take_is_left_to_its_layers(monkeypatch):
    both, (x, edges) = twins(MODELS["sum"]), on("cpu", *batch())
    both.agree(x, edges | {RELATIONS[0]: EdgeIndex(edges[RELATIONS[0]])})
    seen = []
    both.fast.convs[RELATIONS[0]].register_forward_hook(lambda *given: seen.append(given[2].shape))
    both.agree(x, edges).agree(x, edges)
    assert seen == [(11, WIDTH)] * 2
    assert programs_of(monkeypatch, both.fast, x, edges) == len(RELATIONS)


def test_lazy_relations_become_one_program_once_they_have_weights(monkeypatch):
    model = accelerate(hetero_conv(lambda: pyg.SAGEConv((-1, -1), 4)))
    torch.testing.assert_close(model(*batch()), model(*batch()))
    assert programs_of(monkeypatch, model, *batch()) == 1


@pytest.mark.parametrize("name", ["sum", "to_hetero"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_one_program_too(name, duplicate, monkeypatch):
    plain = perturbed(MODELS[name])
    model = accelerate(copy.deepcopy(plain))
    assert b"gnnc._" not in pickle.dumps(model)
    for each in (duplicate(model), model):
        torch.testing.assert_close(each(*batch()), plain(*batch()))
        assert programs_of(monkeypatch, each, *batch()) == 1
        assert set(states(each)) == {"compiled"}


def test_an_edited_fx_graph_runs_as_edited(monkeypatch):
    both = twins(MODELS["to_hetero"]).agree(*batch())
    for model in both:
        for node in model.graph.nodes:
            if node.target == "relu":
                node.target = "tanh"
        model.recompile()
    assert programs_of(monkeypatch, both.agree(*batch()).fast, *on("cpu", *batch())) == 1


def test_changes_inside_a_generated_model_are_seen():
    both = twins(MODELS["to_hetero"]).agree(*batch())
    for model in both:
        model.first.user__buys__item.negative_slope = 0.7
    both.agree(*batch())
    for model in both:
        model.skip.item.weight = nn.Parameter(features(WIDTH, WIDTH).double())
    both.agree(*batch())
    traces = compiled._history(both.fast, "forward").traces
    pickle.dumps(both.fast)
    assert compiled._history(both.agree(*batch()).fast, "forward").traces == traces


def test_jit_sees_changes_inside_a_generated_model():
    model = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.1)))
    run, x = gnnc.jit(lambda model, x: model(x)), features(20, 3)
    run(model, x)
    model.get_submodule("1").negative_slope = 0.5
    torch.testing.assert_close(run(model, x), model(x))
    model.get_submodule("0").weight = nn.Parameter(features(3, 3))
    torch.testing.assert_close(run(model, x), model(x))


def test_dropout_between_generated_layers_follows_the_mode():
    both = twins(lambda: pyg.to_hetero(Normed(0.5), METADATA))
    first, second = (both.fast(*on("cpu", *batch()))["item"] for _ in range(2))
    assert not torch.equal(first, second)
    for model in both:
        model.eval()
    both.agree(*batch())


@pytest.mark.parametrize("backend", ["gnnc", "eager"])
@pytest.mark.parametrize("name", ["sum", "to_hetero", "hgt"])
def test_under_torch_compile(name, backend):
    torch._dynamo.reset()
    both, given = twins(MODELS[name]), on("cpu", *batch())
    torch.testing.assert_close(
        torch.compile(both.fast, backend=backend)(*given), both.plain(*given)
    )


@pytest.mark.parametrize("name", ["sum", "hgt"])
def test_under_autocast(device, name):
    both, (x, edges) = twins(MODELS[name], device, torch.float32), on(device, *batch())
    x = {name: rows.float() for name, rows in x.items()}
    with torch.autocast(device, torch.bfloat16):
        actual = both.fast(x, edges)
    assert set(states(both.fast)) == {"compiled"}
    expected = both.plain(*on("cpu", *batch()))
    for key, rows in expected.items():
        assert (actual[key].cpu() - rows).norm() < 0.02 * rows.norm()
