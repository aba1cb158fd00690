"""torch's functions and modules, called on traced values."""

import gnnc
import pytest
import torch
import torch.nn.functional as F
from eager import assert_matches_eager, normal
from torch import nn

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
        torch.std(y, 1),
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


def test_an_unknown_label_gives_nan():
    assert gnnc.jit(lambda x, y: F.cross_entropy(x, y))(normal(2, 3), torch.tensor([0, 3])).isnan()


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


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: torch.sort(x), TypeError, "torch's sort cannot be traced; use max or argmax"),
        (lambda x: torch.cumprod(x, 0), TypeError, "or call it outside the function"),
        (lambda x: torch.index_add(x, 0, x.long(), x), TypeError, "such as g.sum"),
        (lambda x: torch.where(x > 0), TypeError, "would depend on the data"),
        (lambda x: torch.exp(x, out=x), TypeError, "use its result"),
        (lambda x: torch.round(x, decimals=1), TypeError, "with the option 'decimals'"),
        (lambda x: torch.linalg.norm(x, 2), ValueError, "matrix norm"),
        (lambda x: F.softmax(x), ValueError, "pass dim="),
        (lambda x: F.one_hot(x.long()), ValueError, "needs num_classes"),
        (lambda x: F.layer_norm(x, (5,)), ValueError, r"ends in \[5\]"),
        (lambda x: F.batch_norm(x, x[0], x[1], training=True), ValueError, "running statistics"),
    ],
)
def test_mistakes_are_explained(function, error, message):
    with pytest.raises(error, match=message):
        gnnc.jit(function)(normal(6, 4))
