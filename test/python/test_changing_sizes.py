"""Axes whose size the function makes: by a mask, a reshape, a stride or an array of indices."""

import gnnc
import numpy as np
import pytest
import torch
from support import assert_close, device_of, values


def _inputs(nodes, edges, device="cpu"):
    rng = np.random.default_rng(nodes)
    listed = torch.from_numpy(rng.integers(nodes, size=(2, edges))).to(device)
    x = values(rng, nodes, 6, dtype=torch.float64, grad=False).to(device)
    return gnnc.CscGraph.from_edges(listed, nodes), x


def _outcome(function, *arguments):
    *others, x = arguments
    x = x.clone().requires_grad_()
    results = function(*others, x)
    loss = sum(y.sin().sum() for y in results if y.requires_grad)
    return *results, *torch.autograd.grad(loss, x)


def _agree(function, compiled, *arguments):
    pairs = zip(_outcome(compiled, *arguments), _outcome(function, *arguments), strict=True)
    for actual, expected in pairs:
        assert actual.shape == expected.shape
        assert_close(actual, expected, 1e-10)


def by_masks(g, x):
    e = g.src(x)
    rows, elements = e[:, 0] > 0, e > 0.5
    edited = e.clone()
    edited[rows] = e[rows].tanh() * 2
    edited[elements] += e.masked_select(elements)
    return (
        e[rows].sum(0) / (e[rows].shape[0] + 1),
        e[rows][e[rows][:, 1] > 0],
        x[:, x.sum(0) > 0],
        edited,
        elements.nonzero(),
        g.edge_index[:, rows],
    )


def by_reshapes(g, x):
    e = g.src(x)
    pairs = e.view(-1, 2)
    edited = e.clone()
    edited[1::3] = e[1::3] * e[1::3]
    return (
        g.sum((pairs @ x[:2, :4]).reshape(g.num_edges, -1)),
        e.flatten().view(-1, 3).mean(1),
        e.view(-1, 4),
        e[::4],
        edited,
    )


@pytest.mark.parametrize("function", [by_masks, by_reshapes])
def test_one_program_serves_all_sizes(target, function):
    compiled, device = gnnc.jit(function, target=target), device_of(target)
    _agree(function, compiled, *_inputs(9, 30, device))
    for nodes, edges in (12, 26), (5, 2):
        arguments = _inputs(nodes, edges, device)
        compilations = gnnc.stats().compilations
        _outcome(compiled, *arguments)
        assert gnnc.stats().compilations == compilations
        _agree(function, compiled, *arguments)


def test_a_mask_of_numpy_that_is_edited_or_chooses_nothing():
    choose = gnnc.jit(lambda x, mask: (x[mask], *np.nonzero(mask)))
    x, mask = np.arange(10.0).reshape(5, 2), np.zeros(5, bool)
    for place in None, 3, 0:
        mask[place or 0] = place is not None
        np.testing.assert_equal(choose(x, mask), (x[mask], *np.nonzero(mask)))


def _assigning(g, x):
    e = g.src(x)
    e[e[:, 0] > -9] = x
    return e


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (_assigning, ValueError, "has 30 entries and meets one of 9"),
        (lambda g, x: g.src(x).view(-1, 7), ValueError, "cannot reshape 180 elements to rows of 7"),
        (lambda g, x: g.src(x)[::4] + g.src(x)[3::4], ValueError, "7 entries and meets one of 8"),
        (lambda g, x: x * len(x[x[:, 0] > 0]), ValueError, "not known until the function runs"),
        (lambda g, x: x[x[:, 0] > 0][0], ValueError, "not known until the function runs"),
        (
            lambda g, x: gnnc.scan(lambda h, _: (h + h[h > 0].sum(), None), x[0], length=2)[0],
            TypeError,
            "changes from step to step",
        ),
    ],
)
def test_sizes_that_cannot_be(function, error, message):
    with pytest.raises(error, match=message):
        gnnc.jit(function)(*_inputs(9, 30))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda g, x: x[x > 0], "selects by a mask"), (lambda g, x: g.src(x)[::2], "cannot compute")],
)
def test_an_export_refuses_them(function, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        gnnc.jit(function).export(tmp_path / "f.gnnc", *_inputs(9, 30))


def scores(negatives, table):
    return ((table[negatives] * table[negatives[:, :1] - 1]).sum(-1),)


def test_indices_with_two_long_axes_are_one_lookup(target):
    compiled, device = gnnc.jit(scores, target=target), device_of(target)
    _, table = _inputs(40, 0, device)
    for count in 300, 70, 0:
        negatives = torch.from_numpy(np.random.default_rng(0).integers(40, size=(count, 256)))
        compilations = gnnc.stats().compilations
        _agree(scores, compiled, negatives.to(device), table)
        assert count == 300 or gnnc.stats().compilations == compilations
    with pytest.raises(IndexError, match="out of bounds"):
        compiled(torch.full((70, 256), 40, device=device), table)


def test_a_count_that_is_read_from_indices():
    def pool(batch, x):
        return (x.new_zeros(int(batch.max()) + 1, 6).index_add(0, batch, x),)

    compiled, (_, x), batch = gnnc.jit(pool), _inputs(4, 0), torch.tensor([0, 0, 1, 2])
    for last in 2, 4, 1:
        batch[-1] = last
        _agree(pool, compiled, batch, x)
