"""A backward leaves out the gradients that autograd would drop."""

import gnnc
import pytest

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("asked", ["data", "weights", "one weight", "all"])
def test_the_gradients_that_are_asked_for_are_torchs(asked):
    torch.manual_seed(0)
    edges = torch.randint(300, (2, 20_000))
    g = gnnc.CscGraph.from_edges(edges, 300)
    x, w, bias = (
        torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ((300, 4), (4, 5), (5,))
    )
    ours = gnnc.jit(lambda g, x: g.sum(torch.tanh(g.src(x) @ w + bias)))
    plain = x.new_zeros(300, 5).index_add(0, edges[1], torch.tanh(x[edges[0]] @ w + bias))
    leaves = {"data": [x], "weights": [w, bias], "one weight": [bias], "all": [x, w, bias]}[asked]

    loss = ours(g, x).square().sum()
    torch.testing.assert_close(
        torch.autograd.grad(loss, leaves, retain_graph=True),
        torch.autograd.grad(plain.square().sum(), leaves, retain_graph=True),
    )
    loss.backward()
    torch.testing.assert_close(
        (x.grad, w.grad, bias.grad), torch.autograd.grad(plain.square().sum(), [x, w, bias])
    )
