"""Random convolutions with sparse tables and radial filters, against eager torch."""

import contextlib
import os

import gnnc
import numpy as np
import pytest
import torch
from eager_scan import TorchGraph
from support import assert_close, awkward_edges, device_of

NODES = 13
WIDTHS = [1, 5, 8, 16, 48, 70]
SEEDS = range(*map(int, os.environ.get("GNNC_TEST_SEEDS", "20").split(":")))


class Convolution:
    """Each path couples a block of the nodes' features with a block of the edges' directions."""

    def __init__(self, seed, most_paths=3):
        rng = self.rng = np.random.default_rng(seed)
        self.is_channel_last = self.flip()
        self.blocks = [(self.pick(WIDTHS), self.pick([1, 3, 5])) for _ in range(self.pick([1, 2]))]
        self.depth = self.pick([1, 3, 8, 20, 33])
        self.basis = self.pick(["given", "waves", "clamped", "masked"])
        self.is_one_product = self.flip()
        self.joins = self.pick(["never", "before", "after"])
        self.reducer = self.pick(["sum", "sum", "mean", "by source", "total", "none"])
        self.ending = self.pick(
            [None] * 4 + ["tanh", "masked", "channel sum", "shifted sum", "cut"]
        )
        self.paths = [self.path() for _ in range(rng.integers(most_paths) + 1)]
        self.tables = [self.table(path) for path in self.paths]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def flip(self):
        return self.pick([False, True])

    def path(self):
        block = self.pick(range(len(self.blocks)))
        form = self.pick(["einsum", "outer", "rows first", "no table", "scalar"])
        end = self.pick(["src", "src", "dst", "both"])
        return block, self.pick([(0, 1), (1, 4), (4, 9)]), form, end, self.pick([True, True, False])

    def table(self, path):
        shape = self.blocks[path[0]][1], path[1][1] - path[1][0], self.pick([1, 3, 5])
        table, size = np.zeros(shape), np.prod(shape)
        chosen = self.rng.permutation(size)[: max(size // 3, 1)]
        table.flat[chosen] = self.rng.choice([1, -1, 0.5, -0.75], len(chosen))
        return torch.tensor(table)

    def inputs(self, edges):
        features = sum(channels * parts for channels, parts in self.blocks)
        filters = sum(self.blocks[path[0]][0] for path in self.paths)
        shapes = (NODES, features), (edges, 9), (edges, self.depth), (self.depth, filters)
        return [torch.tensor(self.rng.integers(-16, 17, shape) / 16) for shape in shapes]

    def radial(self, h):
        if self.basis == "given":
            return h
        distance = (h.square().mean(-1, keepdim=True) + 0.3).sqrt()
        waves = torch.arange(1, self.depth + 1, dtype=h.dtype, device=h.device)
        if self.basis == "clamped":
            return torch.exp(-(distance.clamp(max=0.81) - waves / 4).square())
        basis = torch.sin(distance * waves / 4) / distance
        return basis if self.basis == "waves" else torch.where(distance < 0.81, basis, 0)

    def rows(self, g, x, block, end):
        """As [edges, channels, components]."""
        channels, parts = self.blocks[block]
        start = sum(a * b for a, b in self.blocks[:block])
        rows = g.src(x) * g.dst(x) if end == "both" else getattr(g, end)(x)
        rows = rows[:, start : start + channels * parts]
        if self.is_channel_last:
            return rows.reshape(-1, parts, channels).transpose(1, 2)
        return rows.reshape(-1, channels, parts)

    def coupled(self, form, rows, y, table):
        if form == "einsum":
            return torch.einsum("ijk,eui,ej->euk", table * 0.5, rows, y)
        if form == "outer":
            return torch.tensordot(rows[..., None] * y[:, None, None], table)
        if form == "rows first":
            return (torch.tensordot(rows, table, 1) * y[:, None, :, None]).sum(2)
        return rows * y[:, :1, None] if form == "scalar" else rows[..., :1] * y[:, None] + 1

    def ended(self, m, y):
        if self.ending == "masked":
            return torch.where(y[:, :1, None] > 0, m, 0)
        if self.ending in ("channel sum", "shifted sum"):
            total = m.sum(1, keepdim=True) / 4
            return (
                total if self.ending == "channel sum" else (1 - total) * y[:, :1, None] - m[:, :1]
            )
        return {"tanh": m.tanh(), "cut": m[:, -7::2], None: m}[self.ending]

    def reduced(self, g, m):
        if self.reducer in ("total", "none"):
            return m.sum(0) / 8 if self.reducer == "total" else m
        return g.reverse().sum(m) if self.reducer == "by source" else getattr(g, self.reducer)(m)

    def __call__(self, g, x, y, h, w):
        basis, messages, start = self.radial(h), [], 0
        w = w / 4
        filters = basis @ w
        for path, table in zip(self.paths, self.tables, strict=True):
            block, (a, b), form, end, is_filtered = path
            m = self.coupled(form, self.rows(g, x, block, end), y[:, a:b], table)
            own = slice(start, start := start + self.blocks[block][0])
            if is_filtered:
                m = m * (filters[:, own] if self.is_one_product else basis @ w[:, own])[..., None]
            m = self.ended(m, y)
            messages.append(m.transpose(1, 2) if self.is_channel_last else m)
        if self.joins == "before":
            return [self.reduced(g, torch.cat([m.flatten(1) for m in messages], 1))]
        if self.joins == "after":
            return [torch.cat([self.reduced(g, m.flatten(1)) for m in messages], -1)]
        return [self.reduced(g, m) for m in messages]


def derivatives(function, g, inputs, varying, order, autocast=None):
    """The results, their gradients by backward, and those of a loss on the gradients."""
    inputs = [x.detach().requires_grad_(at in varying) for at, x in enumerate(inputs)]
    leaves = [inputs[at] for at in varying]
    with torch.autocast(inputs[0].device.type, autocast) if autocast else contextlib.nullcontext():
        found = list(function(g, *inputs))
    for step in range(order):
        terms = found if step == 0 else found[-len(leaves) :]
        seeds = [
            torch.arange(y.numel(), device=y.device).view(y.shape) % 7 / 4 - 0.75 for y in terms
        ]
        loss = sum((y * (seed + y / 64)).sum() for y, seed in zip(terms, seeds, strict=True))
        loss = loss + sum(0 * leaf.square().sum() for leaf in leaves)  # in case one is not used
        found += torch.autograd.grad(loss, leaves, create_graph=step < order - 1)
    return [each.detach().cpu() for each in found]


def check(seed, target, most_paths=3):
    model, device = Convolution(seed, most_paths), device_of(target)
    dtype, autocast = model.pick(
        [(torch.float64, None)] * 2
        + [(torch.float32, None)] * 3
        + [(torch.float32, torch.bfloat16)]
    )
    hub = model.pick([0, 70] if target == "simt" else [0, 300])
    edges = awkward_edges(model.rng, NODES, NODES, 30, hub)
    edges = edges[:, : model.pick([None] * 9 + [0])]
    inputs, order = model.inputs(edges.shape[1]), model.pick([0, 1, 1, 2, 2])
    varying = model.pick([(0, 1, 2, 3), (0, 1, 2), (0, 3), (1, 2)])
    expected = derivatives(model, TorchGraph(edges, NODES), inputs, varying, order)

    model.tables = [table.to(device, dtype) for table in model.tables]
    g, given = (
        gnnc.CscGraph.from_edges(edges.to(device), NODES),
        [x.to(device, dtype) for x in inputs],
    )
    actual = derivatives(gnnc.jit(model, target=target), g, given, varying, order, autocast)
    for got, wanted in zip(actual, expected, strict=True):
        # Under autocast, several steps round to 8 bits.
        assert_close(got, wanted, 5e-2 if autocast else None)


@pytest.mark.parametrize("seed", SEEDS)
def test_on_the_cpu(seed):
    check(seed, "cpu")


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_emulated(seed):
    check(1000 + seed, "simt", most_paths=2)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(SEEDS.start, SEEDS.stop + 16))
def test_on_a_gpu(seed):
    check(seed, "cuda")


def check_filters(function, target, *shapes, varying):
    """`function` takes a graph, and arrays of these shapes for its 13 nodes and 30 edges."""
    rng = np.random.default_rng(0)
    edges = torch.tensor(rng.integers(NODES, size=(2, 30)))
    inputs = [torch.tensor(rng.uniform(-1, 1, shape)) for shape in shapes]
    expected = derivatives(function, TorchGraph(edges, NODES), inputs, varying, 1)
    g = gnnc.CscGraph.from_edges(edges, NODES)
    actual = derivatives(gnnc.jit(function, target=target), g, inputs, varying, 1)
    for got, wanted in zip(actual, expected, strict=True):
        assert wanted.isfinite().all()
        assert_close(got, wanted)


@pytest.mark.parametrize("target", ["cpu", "simt"])
def test_gathered_rows_may_end_within_a_channel(target):
    def convolve(g, x, h, w):
        rows = torch.cat([g.src(x), h[:, :1]], 1).reshape(-1, 9, 3)
        return [g.sum(rows * (h @ w)[..., None])]

    check_filters(convolve, target, (NODES, 26), (30, 6), (6, 9), varying=(0, 1, 2))


def test_a_mask_on_radial_functions_stops_a_cotangent_that_is_not_finite():
    def convolve(g, d, x, w):
        basis = torch.where(d < 0.3, torch.sin(d * torch.arange(1, 7, dtype=d.dtype)), 0)
        return [g.sum(g.src(x) * (basis @ w).square().sum(1, keepdim=True) ** 0.5)]

    check_filters(convolve, "cpu", (30, 1), (NODES, 16), (6, 16), varying=(0,))


def test_a_table_as_wide_as_the_channels_does_not_become_thousands_of_scalars():
    table = torch.eye(64, dtype=torch.float64).flip(0)

    def convolve(g, x, y):
        return [g.sum((g.src(x) @ table) * y[:, None])]

    check_filters(convolve, "cpu", (NODES, 64, 64), (30, 64), varying=(0,))
