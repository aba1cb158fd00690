"""Edits in place between a layer's call and its backward, and gradients of returned tensors."""

import pytest
import torch
from layer_cases import LAYERS as CONFIGS
from layer_cases import inputs_of, module_of
from pyg_support import EDGES, NODES, WIDTH, Twins, X, features, placed, states, twins
from test_layers import one_or_pair
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg

ATTRIBUTES = features(EDGES.shape[1], WIDTH)


def network(inputs=WIDTH):
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.Tanh())


class Copying(pyg.MessagePassing):
    def __init__(self):
        super().__init__()
        self.lin = network()

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=self.lin(x.clone()))


LAYERS = {
    "GINConv": lambda: pyg.GINConv(network()),
    "GINEConv": lambda: pyg.GINEConv(network()),
    "EdgeConv": lambda: pyg.EdgeConv(network(2 * WIDTH)),
    "CGConv": lambda: pyg.CGConv(WIDTH, WIDTH),
    "GraphConv": lambda: pyg.GraphConv(WIDTH, WIDTH, "max").requires_grad_(False),
    "GIN": lambda: pyg.GIN(WIDTH, WIDTH, 2, act="tanh"),
    "Copying": Copying,
}


def step(model, edited=(), order=1, run=lambda f, *args: f(*args)):
    """The gradients of a residual block that edits some of "x", "e" and "y" in place."""
    on = next(model.parameters()).device
    leaves = [each.to(on).double().requires_grad_() for each in (X, ATTRIBUTES)]

    def block(x, e):
        x, e = x * 2, e * 2
        y = model(x, EDGES.to(on), *[e] * isinstance(model, (pyg.GINEConv, pyg.CGConv)))
        y = y.mul_(3) if "y" in edited else y * 3
        x = x.add_(y) if "x" in edited else x + y
        e = e.mul_(3) if "e" in edited else e * 3
        return x.sin().sum() + e.sin().sum()

    loss = run(block, *leaves)
    if order == 2:
        loss = torch.autograd.grad(loss, leaves[0], create_graph=True)[0].square().sum()
    inputs = [*leaves, *(p for p in model.parameters() if p.requires_grad)]
    return [each.cpu() for each in torch.autograd.grad(loss, inputs, materialize_grads=True)]


def agree(both, *args, **options):
    assert_close(step(both.fast, *args, **options), step(both.plain, *args, **options))
    assert set(states(both.fast)) == {"compiled"}


@pytest.mark.parametrize("name", LAYERS)
def test_inputs_may_be_edited_at_every_step(name, device):
    both = twins(LAYERS[name], device)
    for _ in range(3):
        agree(both, "xe")


@pytest.mark.parametrize("name", CONFIGS)
def test_each_of_pygs_layers_allows_the_edits_that_it_does_in_pyg(name):
    config = CONFIGS[name]
    nodes, others = inputs_of(config, NODES, NODES, EDGES.shape[1])
    given = placed([*nodes, *others], "cpu", torch.float64)

    def gradients(model, edited):
        inputs = [each * 1 for each in given]
        arguments = one_or_pair(inputs[: len(nodes)]), EDGES, *inputs[len(nodes) :]
        y = model(*arguments, **config.options or {})
        [*inputs, y][edited].mul_(2)
        wanted = [each for each in (*given, *model.parameters()) if each.requires_grad]
        return torch.autograd.grad(y.sin().sum(), wanted, materialize_grads=True)

    for edited in range(len(given) + 1):
        both = Twins(module_of(config))
        try:
            expected = gradients(both.plain, edited)
        except RuntimeError:
            continue
        for _ in range(2):
            assert_close(gradients(both.fast, edited), expected)


@pytest.mark.parametrize("name", LAYERS)
def test_a_residual_in_place_may_begin_at_any_step(name):
    both = twins(LAYERS[name])
    for edited in "", "", "x", "x":
        agree(both, edited)


@pytest.mark.parametrize("name", ["GINConv", "EdgeConv", "CGConv"])
def test_second_derivatives(name):
    both = twins(LAYERS[name])
    for edited in "", "", "xe":
        agree(both, edited, order=2)


def test_a_result_that_backward_reads():
    both = twins(lambda: pyg.GATConv(WIDTH, WIDTH, bias=False))
    for edited in "", "y", "y":
        agree(both, edited)


@pytest.mark.parametrize(
    "run",
    [
        lambda f, *args: checkpoint(f, *args, use_reentrant=False),
        lambda f, *args: checkpoint(f, *args, use_reentrant=False, early_stop=False),
    ],
)
def test_under_checkpointing_which_checks_no_versions(run):
    both = twins(LAYERS["CGConv"])
    agree(both)
    agree(both, "xe", run=run)


def test_an_edit_that_was_not_foreseen_is_refused_once():
    both = twins(LAYERS["CGConv"])
    agree(both)
    with pytest.raises(RuntimeError, match=r"(?s)modified by an inplace.*run the step again"):
        step(both.fast, "e")
    agree(both, "e")


def test_an_edit_that_pyg_refuses_is_refused():
    for model in twins(lambda: pyg.SAGEConv(WIDTH, WIDTH)):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            step(model, "x")


def test_under_autocast_pyg_saves_a_converted_copy():
    def gradient(model):
        x = (leaf := X.clone().requires_grad_()) * 2
        with torch.autocast("cpu", torch.bfloat16):
            x += model.float()(x, EDGES)
        return torch.autograd.grad(x.sum(), leaf)

    assert_close(*map(gradient, twins(lambda: pyg.SAGEConv(WIDTH, WIDTH))), rtol=0.05, atol=0.05)


def test_statistics_may_be_updated_after_a_call_in_eval(device):
    both = twins(lambda: pyg.GIN(WIDTH, WIDTH, 2, norm="batch_norm").eval(), device)
    agree(both)

    def then_train(block, *args):
        loss = block(*args)
        both.fast.train()(X.to(device).double() * 5, EDGES.to(device))
        return loss

    assert_close(step(both.fast, run=then_train), step(both.plain))


@pytest.mark.parametrize("name", ["GINConv", "GINEConv", "CGConv"])
def test_a_step_without_edits_soon_copies_nothing(name):
    layer = twins(LAYERS[name]).fast
    x, e = (each.double().requires_grad_() for each in (X, ATTRIBUTES))
    for _ in range(2):
        given = x.relu(), e * 2
        y = layer(given[0], EDGES, *given[1:] * (name != "GINConv"))
        makers = {type(maker).__name__ for maker, _ in _program_of(y).next_functions}
        y.sum().backward()
    assert "ReluBackward0" in makers
    assert "CloneBackward0" not in makers


def _program_of(y):
    return y.grad_fn if hasattr(y.grad_fn, "call") else y.grad_fn.next_functions[0][0]


class Keeping(pyg.MessagePassing):
    """Each of its tensors is computed from the one before."""

    def __init__(self):
        super().__init__()
        self.lin = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, edge_index):
        self.hidden = self.lin(x)
        self.total = self.propagate(edge_index, x=self.hidden).tanh()
        return self.total * self.hidden, self.total, self.total.clone(), x


@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv])
def test_returned_attention_weights_get_the_outputs_gradient(kind, device):
    def gradients(model):
        on = next(model.parameters()).device
        x = X.to(on).double().requires_grad_()
        y, (_, alpha) = model(x, EDGES.to(on), return_attention_weights=True)
        alpha.retain_grad()
        alpha.register_hook(lambda gradient: gradient.clamp(-0.5, 0.5))
        (y.sin().sum() + alpha.square().sum()).backward()
        return alpha.grad, x.grad, [p.grad for p in model.parameters()]

    both = twins(lambda: kind(WIDTH, 3, heads=2), device)
    assert_close(gradients(both.fast), gradients(both.plain), check_device=False)
    assert states(both.fast) == ["compiled"]


def test_kept_tensors_get_the_gradients_of_those_computed_from_them():
    def gradients(model):
        results = model(X.double().requires_grad_() * 2, EDGES)
        loss = sum((y * number).sin().sum() for number, y in enumerate(results, 1))
        return torch.autograd.grad(loss, [*results, model.hidden, model.total, model.lin.weight])

    both = twins(Keeping)
    for _ in range(2):
        assert_close(*map(gradients, both))
    assert states(both.fast) == ["compiled"]
