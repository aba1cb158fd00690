"""torch's functions and modules, called on traced values."""

import gnnc
import pytest
import torch
import torch.nn.functional as F
from eager import assert_matches_eager, normal
from support import Reversal
from torch import nn
from torch.utils.checkpoint import checkpoint

LABELS = torch.tensor([2, 0, -100, 3, 3, 1])


def activations(x, y):
    x = torch.cat([x * 4, x.new_zeros(6, 1), x.new_full((6, 1), 6.0), 30 * y], 1)
    functions = [F.relu, F.relu6, F.leaky_relu, F.elu, F.celu, F.selu, F.gelu, F.silu, F.mish]
    functions += [F.softplus, F.softsign, F.logsigmoid, F.hardtanh, F.hardswish]
    return [function(x) for function in (*functions, F.sigmoid, F.tanh)]


# Each takes two arrays of shape [6, 4].
CASES = {
    "activations": activations,
    "elementwise": lambda x, y: (
        torch.add(x, y, alpha=2),
        torch.div(torch.exp(x), torch.sqrt(torch.abs(y))),
        torch.pow(2, x) * torch.pow(y, 2),
        torch.where(torch.logical_and(x > 0, y < 0), x, 0.5),
        torch.clamp(x, min=y).masked_fill(y > 1, -2),
        torch.max(x, y) - x.min(y),
        torch.lerp(x, y, 0.25) + torch.zeros_like(x) + torch.full_like(y, 3),
        torch.log2(x.square()) + torch.tan(y),
        torch.nan_to_num(x / (y > 0), posinf=9, neginf=-9).detach() + y,
        x.to(torch.float32).type_as(y).isfinite(),
    ),
    "shapes": lambda x, y: (
        torch.cat((x, y), dim=-1),
        torch.stack([x, y], 1).view(-1, 8),
        torch.transpose(x, 0, 1),
        torch.flatten(torch.unsqueeze(x, 1), 1),
        *torch.split(x, [1, 3], dim=1),
        torch.narrow(y, 1, -3, 3),
        torch.linalg.cross(x[:, :3], y[:, 1:]),
    ),
    "reductions": lambda x, y: (
        torch.sum(x * y, dim=1),
        *torch.max(x, 1, True),
        torch.std(y, 1) + torch.var(x, axis=1, keepdims=True)[:, 0],
        torch.logsumexp(x, 1),
        F.softmax(x, dim=1) + F.log_softmax(y, -1) + torch.softmax(x, 0),
        torch.linalg.norm(x, dim=1) + torch.linalg.vector_norm(y, 1, 1) + torch.norm(x),
        torch.bmm(x[:, None], y[:, :, None]),
    ),
    "layers": lambda x, y: (
        F.linear(x, y, y[:, 0]),
        F.normalize(x) + F.layer_norm(x, (4,), y[0], y[1]) + F.rms_norm(x, (4,), y[2]),
        F.group_norm(x, 2, y[0], y[1]) + F.batch_norm(x, None, None, y[0], training=True),
        F.cosine_similarity(x, y) + F.pairwise_distance(x, y),
        F.glu(x),
        F.pad(x[:, None], (1, 2, 0, 1, 0, 0), value=3),
        torch.gru_cell(x, y[:, :2], y, x[:, 2:], y[:, 0], x[:, 0]),
        F.prelu(x, y[3]),
    ),
    "losses": lambda x, y: (
        F.mse_loss(x, y) + F.l1_loss(x, y, reduction="sum"),
        F.huber_loss(x, y, delta=0.5) + F.smooth_l1_loss(x, y, beta=2.0),
        F.binary_cross_entropy_with_logits(x, y.sigmoid(), reduction="none"),
        F.cross_entropy(x, y.softmax(1), label_smoothing=0.1),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_functions(target, name):
    assert_matches_eager(CASES[name], target, normal(6, 4), normal(6, 4, seed=1))


def test_hardsigmoid():
    # torch's own gradient has 1/6 in float32, even for float64.
    assert_matches_eager(
        lambda x: F.hardsigmoid(x * 4), "cpu", normal(20), eager=lambda x: F.relu6(x * 4 + 3) / 6
    )


def test_losses_with_labels(target):
    def function(x, labels, weight):
        return (
            F.cross_entropy(x, labels),
            F.cross_entropy(x, labels, weight, label_smoothing=0.2),
            F.nll_loss(x, labels, reduction="none"),
            F.one_hot(labels.clamp(min=0), 4),
        )

    assert_matches_eager(function, target, normal(6, 4), LABELS, normal(4).detach().abs())


@pytest.mark.parametrize("label", [-1, 3])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, labels: F.cross_entropy(x, labels),
        lambda x, labels: F.nll_loss(x, labels + 0),
        lambda x, labels: F.one_hot(labels, 3),
        lambda x, labels: F.embedding(labels, x),
        lambda x, labels: F.embedding(labels + 0, x),
    ],
)
def test_an_unknown_label_is_an_error(device, function, label):
    compiled, x = gnnc.jit(function), normal(3, 3).to(device)
    labels = torch.tensor([0, 2, 1], device=device)
    torch.testing.assert_close(compiled(x, labels), function(x, labels))
    labels[1] = label
    with pytest.raises(ValueError, match=r"(?s)(label|class|index).*\nat .*: lambda x, labels"):
        compiled(x, labels)


def test_constructors_take_a_traced_type_device_and_size(device):
    def function(x):
        like = {"dtype": x.dtype, "device": x.device}
        rows = torch.zeros(x.size(0), 4, **like) + torch.ones((x.shape[0], 1), device=x.device)
        rows = rows + torch.full(x.shape, 2, **like) + torch.tensor([1, 2, 3, 4], **like)
        return (x * rows).masked_fill(x > 0, torch.finfo(x.dtype).min), x + x.is_cuda

    compiled, inputs = gnnc.jit(function), [normal(rows, 4).to(device) for rows in (6, 7)]
    actual, before = [compiled(inputs[0])], gnnc.stats().compilations
    actual.append(compiled(inputs[1]))
    assert gnnc.stats().compilations == before
    torch.testing.assert_close(actual, [function(x) for x in inputs])


def test_a_module_makes_a_numpy_call_one_of_torch():
    cell, x = nn.GRUCell(4, 2).double(), normal(6, 4).detach()

    def function(x):
        y = F.linear(x, cell.weight_ih)[:, :4]
        return cell(y).max(1)[0]

    torch.testing.assert_close(gnnc.jit(function)(x.numpy()), function(x))


class Rounding(Reversal):
    @staticmethod
    def forward(ctx, x):
        return x.round()


def test_a_custom_backward_is_never_left_out():
    x, layer = normal(6, 4), nn.Linear(4, 4).double()
    for function in (
        lambda x: Reversal.apply(x),
        lambda x: x + Rounding.apply(layer.bias),
        lambda x: checkpoint(layer, x, use_reentrant=True),
    ):
        with pytest.raises(TypeError, match=r"autograd\.Function cannot be traced"):
            gnnc.jit(function)(x)
    assert_matches_eager(lambda x: checkpoint(torch.sin, x, use_reentrant=False), "cpu", x)

    compiled = gnnc.jit(lambda x: layer(x))
    compiled(x)
    layer.register_full_backward_hook(lambda *_: None)
    with pytest.raises(TypeError, match="backward hooks of a Linear"):
        compiled(x)


def test_modules(device):
    torch.manual_seed(0)
    embedding = nn.Embedding(4, 6, padding_idx=1)
    network = nn.Sequential(
        nn.Linear(6, 8),
        nn.BatchNorm1d(8),
        nn.ReLU(inplace=True),
        nn.Dropout(0.5),
        nn.Linear(8, 5, bias=False),
        nn.LayerNorm(5),
        nn.PReLU(),
        nn.Flatten(),
        nn.LogSoftmax(dim=1),
    )
    model = nn.ModuleList([embedding, network]).to(device, torch.float64)
    network(normal(9, 6).to(device))
    model.eval()
    edges = torch.tensor([[0, 1, 2, 3, 3], [1, 1, 0, 2, 0]], device=device)
    ids = torch.tensor([1, 3, 0, 3], device=device)

    actual = gnnc.jit(lambda g, ids: g.sum(network(g.src(embedding(ids)))))(
        gnnc.CscGraph.from_edges(edges, 4), ids
    )
    messages = network(embedding(ids)[edges[0]])
    expected = messages.new_zeros(4, 5).index_add(0, edges[1], messages)
    torch.testing.assert_close(
        *(
            [y, *torch.autograd.grad(y.square().sum(), model.parameters())]
            for y in (actual, expected)
        )
    )


def test_a_real_tensor_may_come_first():
    w = normal(4, 4, seed=1)

    def function(x):
        return w * x, w - x, w / x, w @ x, w.abs() ** x, w > x, w.maximum(x), w.where(x > 0, x)

    assert_matches_eager(function, "cpu", normal(4, 4))


def test_an_in_place_activation_changes_its_input():
    def function(x):
        y = x * 2
        kept = y.clone()
        F.relu(y, inplace=True)
        return y, kept

    assert_matches_eager(function, "cpu", normal(5))


def test_autocast_keeps_a_linear_layer_narrow():
    torch.manual_seed(0)
    layer, x = nn.Linear(4, 3), normal(6, 4, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(gnnc.jit(lambda x: layer(x))(x), layer(x), rtol=0, atol=2**-6)


@pytest.mark.parametrize("is_outside", [False, True])
def test_autocast_may_change_inside_the_function(is_outside):
    layer, x = nn.Linear(4, 4), normal(6, 4, dtype=torch.float32)

    def function(x):
        with torch.autocast("cpu", torch.bfloat16, enabled=not is_outside):
            inside = layer(x)
        return inside, layer(x), F.cross_entropy(layer(x), LABELS)

    with torch.autocast("cpu", torch.bfloat16, enabled=is_outside):
        torch.testing.assert_close(gnnc.jit(function)(x), function(x), rtol=0, atol=2**-6)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: torch.sort(x), TypeError, "torch's sort cannot be traced; use max or argmax"),
        (lambda x: torch.cumprod(x, 0), TypeError, "or call it outside the function"),
        (lambda x: torch.index_add(x, 0, x.long(), x), ValueError, "must have one axis"),
        (lambda x: torch.unique(x), TypeError, "would depend on the data"),
        (lambda x: torch.round(x, decimals=1), TypeError, "with the option 'decimals'"),
        (lambda x: torch.linalg.norm(x, 2), ValueError, "matrix norm"),
        (lambda x: torch.arange(x.size(0)), TypeError, r"write int\(size\)"),
        (lambda x: F.softmax(x), ValueError, "pass dim="),
        (lambda x: F.one_hot(x.long()), ValueError, "needs num_classes"),
        (lambda x: F.layer_norm(x, (5,)), ValueError, r"ends in \[5\]"),
    ],
)
def test_mistakes_are_explained(function, error, message):
    with pytest.raises(error, match=message):
        gnnc.jit(function)(normal(6, 4))


@pytest.mark.parametrize("number", [3, 0.1])
def test_a_number_that_is_passed_becomes_a_tensor_of_torchs_type(number):
    def function(x, number):
        made = torch.tensor(number), torch.as_tensor(number), torch.tensor(number, dtype=x.dtype)
        return *made, x * made[0]

    x = torch.randn(6, 4, dtype=torch.float64)
    torch.testing.assert_close(gnnc.jit(function)(x, number), function(x, number), rtol=0, atol=0)
