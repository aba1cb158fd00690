"""What `gnnc.pyg.accelerate` does with a user's own layers."""

import collections
import random
import types

import numpy as np
import pytest
import torch
from gnnc._pyg import compiled
from gnnc.pyg import accelerate, explain
from pyg_support import (
    EDGES,
    NODES,
    PARTLY,
    WIDTH,
    X,
    features,
    small_graph,
    states,
    traces,
    twins,
)
from support import Reversal
from torch import nn
from torch.testing import assert_close
from torch_geometric import EdgeIndex, utils
from torch_geometric import nn as pyg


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
    twins(lambda: pyg.HypergraphConv(WIDTH, 2)).agree(X, more)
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


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (
            lambda _, x, y: y if x.sum() > 0 else -y,
            "a tensor's values (test_pyg_custom.py:",
        ),
        (lambda _, x, y: y.sort(1).values, "torch's sort cannot be traced"),
        (lambda _, x, y: y[x[:, 0] > 0][0], "not known until the function runs"),
        (lambda _, x, y: y if x.requires_grad else -y, "reads a tensor's requires_grad"),
        (lambda _, x, y: (y, "name"), "returns a str"),
        (lambda _, x, y: Reversal.apply(y), "cannot be traced"),
        (lambda _, x, y: y * (random.random() < 2), "draws random numbers"),
        (_logs, "changes the contents of log"),
        (_catches, "a tensor's values (test_pyg_custom.py:"),
        (_catches_for_a_parameter, "torch's cumsum cannot be traced"),
        (_resets_a_counter, "changes its attribute steps"),
        (lambda _, x, y: (y[None] * 2).squeeze_(0), "changes a tensor's shape in place"),
        (lambda _, x, y: collections.OrderedDict(y=y), "of type OrderedDict"),
    ],
)
def test_only_what_cannot_be_traced_is_left_to_pyg(forward, reason):
    both = twins(custom(forward))
    for x in X, -X:
        both.agree(x, EDGES, how=reason)
        assert states(both.fast)[0].startswith(PARTLY)


@pytest.mark.parametrize(
    "forward", [_edits_a_view, _edits_a_buffer, _edits_under_no_grad, _edits_through_einsum]
)
def test_edits_reach_views_and_buffers(forward):
    both = twins(custom(forward)).agree(X, EDGES).agree(-X, EDGES)
    assert_close(both.fast.average, both.plain.average)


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


@pytest.mark.parametrize("turned_on", [torch.enable_grad, lambda: torch.set_grad_enabled(True)])
def test_a_layer_that_turns_gradients_on_has_them_under_no_grad(turned_on):
    def forward(_layer, x, y):
        with turned_on():
            return x * y

    x = X.double().requires_grad_()
    with torch.no_grad():
        plain, fast = (layer(x, EDGES) for layer in twins(custom(forward)))
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (fast, plain)))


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


def test_a_number_in_an_object_is_assigned_at_each_call():
    both = twins(custom(lambda layer, _x, y: y * _counts_in_an_object(layer.held)))
    for model in both:
        model.held = types.SimpleNamespace(calls=0)
    for _ in range(3):
        both.agree(X, EDGES)
    assert both.fast.held.calls == 3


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
