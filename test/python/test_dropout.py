import math

import gnnc
import numpy as np
import pytest
import torch
from support import awkward_edges, device_of
from torch.utils.checkpoint import checkpoint

ONES = np.ones((400, 10, 25), np.float32)


def assert_rate(events, probability):
    """Within five standard deviations."""
    deviation = math.sqrt(probability * (1 - probability) / events.size)
    assert abs(events.mean() - probability) <= 5 * deviation


@pytest.mark.parametrize("p", [0, 0.01, 0.3, 0.9, 1])
def test_rate_and_scale(p):
    y = gnnc.dropout(ONES, p, key=1)
    assert_rate(y == 0, p)
    np.testing.assert_allclose(y[y != 0] * (1 - p), 1, rtol=1e-6)
    np.testing.assert_array_equal(gnnc.jit(lambda x: gnnc.dropout(x, p, key=1))(ONES), y)


def test_sites_keys_and_neighbours_are_independent():
    twice = gnnc.jit(lambda x, key: [gnnc.dropout(x, 0.5, key=key) > 0 for _ in range(2)])
    (mask, next_site), (next_key, _) = twice(ONES, 0), twice(ONES, 1)
    pairs = [(mask, next_site), (mask, next_key), (next_site, next_key)]
    for axis in range(3):
        lines = np.moveaxis(mask, axis, 0)
        pairs.append((lines[1:], lines[:-1]))
    pairs.append((mask[:, 1, :10], mask[:, :, 1]))
    for a, b in pairs:
        assert_rate((a == b)[:, 2:] if a.ndim == 2 else a == b, 0.5)


def test_an_int_and_an_array_are_the_same_key():
    expected = gnnc.dropout(ONES, 0.5, key=-7)
    for key in (np.array(-7), np.array([-7], np.int32)):
        np.testing.assert_array_equal(gnnc.dropout(ONES, 0.5, key=key), expected)
    assert_rate(gnnc.dropout(ONES, 0.5, key=np.array([-7, 1])) == expected, 0.5)


def test_one_mask_on_every_target_and_in_backward(target):
    edges = awkward_edges(np.random.default_rng(0), hub=300)
    keep = gnnc.jit(lambda e, key: gnnc.dropout(e, 0.5, key=key), target="reference")(
        torch.ones(edges.shape[1], 5), 11
    )
    device = device_of(target)
    g = gnnc.CscGraph.from_edges(edges, 37).to(device)
    x = torch.ones(37, 5, device=device, requires_grad=True)
    y = gnnc.jit(lambda g, x, key: g.sum(gnnc.dropout(g.src(x), 0.5, key=key)), target=target)(
        g, x, 11
    )
    y.sum().backward()
    assert y.cpu().equal(torch.zeros(37, 5).index_add(0, edges[1], keep))
    assert x.grad.cpu().equal(torch.zeros(37, 5).index_add(0, edges[0], keep))


def test_dropped_elements_are_zero_whatever_they_held():
    x = torch.tensor([math.nan, math.inf, 1.0], requires_grad=True)
    y = gnnc.dropout(x, 1.0)
    assert y.tolist() == torch.autograd.grad(y.sum(), x)[0].tolist() == [0, 0, 0]


@gnnc.jit
def thinned(x):
    return torch.nn.functional.dropout(x * x, 0.5)


def test_masks_are_fresh_and_repeat_under_a_seed(device):
    def two_masks():
        torch.manual_seed(5)
        return [thinned(torch.ones(4000, device=device)).cpu().numpy() for _ in range(2)]

    first, second = two_masks()
    assert_rate(first == second, 0.5)
    np.testing.assert_array_equal(two_masks(), [first, second])


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_repeats_the_mask(device, use_reentrant):
    x = torch.ones(500, device=device, requires_grad=True)
    y = checkpoint(thinned, x, use_reentrant=use_reentrant)
    y.sum().backward()
    assert x.grad.equal(2 * y)


@pytest.mark.gpu
def test_each_replay_has_a_fresh_mask():
    x = torch.ones(4000, device="cuda")
    thinned(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = thinned(x)

    def two_masks():
        torch.manual_seed(5)
        masks = []
        for _ in range(2):
            graph.replay()
            masks.append(y.cpu().numpy())
        return masks

    first, second = two_masks()
    assert_rate(first == second, 0.5)
    np.testing.assert_array_equal(two_masks(), [first, second])


def test_evaluation_needs_no_key():
    np.testing.assert_array_equal(gnnc.dropout(ONES, 0.5, training=False), ONES)


@pytest.mark.parametrize("p", [-0.1, 1.5, math.nan])
def test_a_bad_probability(p):
    with pytest.raises(ValueError, match="must be from 0 to 1"):
        gnnc.dropout(ONES, p, key=0)
    with pytest.raises(ValueError, match="must be from 0 to 1"):
        gnnc.jit(lambda x: gnnc.dropout(x, p, key=0))(ONES)
    with pytest.raises(ValueError, match="must be from 0 to 1"):
        gnnc.jit(lambda x, p: gnnc.dropout(x, p, key=0))(ONES, p)
    computed = gnnc.jit(lambda x, p: gnnc.dropout(x, p * 1, key=0))
    assert computed(ONES, 0.5).max() == 2
    with pytest.raises(ValueError, match="must be from 0 to 1"):
        computed(ONES, p)
    with pytest.raises(ValueError, match="must be from 0 to 1"):
        gnnc.dropout(ONES, np.array(p), key=0)


@pytest.mark.parametrize("key", [0.5, np.float32([1]), np.arange(9), None])
def test_a_bad_key(key):
    with pytest.raises((TypeError, ValueError), match="key"):
        gnnc.dropout(ONES, 0.5, key=key)


def test_a_missing_key_names_its_line():
    with pytest.raises(ValueError, match=r"pass key=.*\nat .*: gnnc.jit\(lambda x"):
        gnnc.jit(lambda x: gnnc.dropout(x, 0.5))(ONES)
