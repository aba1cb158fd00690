"""Small sparse factors are compiled in, and never go stale."""

import re

import gnnc
import numpy as np
import pytest
import torch
from gnnc._jit import tables
from gnnc._runtime import programs
from support import assert_close


def levi_civita(device="cpu"):
    eye = torch.eye(3)
    return torch.linalg.cross(eye[:, None], eye[None]).to(device)


def couple(table, x, y, einsum=torch.einsum):
    return einsum("ijk,ei,ej->ek", 0.5 * table, x, y)


class Coupling(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", levi_civita())

    def forward(self, x, y):
        return couple(self.table, x, y)


def vectors(device="cpu"):
    return torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0)).to(device)


def known_tables(function, *arguments):
    found = re.findall(r'gnn.contents = dense<"0x(\w+)"', function.mlir(*arguments, stage="traced"))
    return [np.frombuffer(bytes.fromhex(each), np.float32).tolist() for each in found]


@pytest.fixture
def sources(monkeypatch):
    """The text of each program that is asked for."""
    seen, request = [], programs._request
    monkeypatch.setattr(programs, "_request", lambda s, *more: seen.append(s) or request(s, *more))
    return seen


def test_which_factors_are_tables():
    table, (x, y) = levi_civita(), vectors()
    flat, in_numpy = [table.flatten().tolist()], 2 * table.numpy()
    assert known_tables(gnnc.jit(Coupling()), x, y) == flat
    assert known_tables(gnnc.jit(couple), table, x, y) == flat
    by_numpy = gnnc.jit(lambda x, y: couple(in_numpy, x, y, gnnc.einsum))
    assert known_tables(by_numpy, x.numpy(), y.numpy()) == flat
    assert known_tables(gnnc.jit(lambda x: x @ torch.eye(3)), x) == [
        torch.eye(3).flatten().tolist()
    ]

    for other in (table + 2, table * 0, table / 0, table.clone().requires_grad_()):
        assert not known_tables(gnnc.jit(lambda x, y, t=other: couple(t, x, y)), x, y)
    large = torch.eye(65)
    assert not known_tables(gnnc.jit(lambda x: x @ large), torch.ones(2, 65))
    assert not known_tables(gnnc.jit(lambda x: x[:, None, None] + table), x)
    assert not known_tables(gnnc.jit(lambda x, cell: x @ cell), x, torch.eye(3))


def test_derivatives_and_artifacts_know_the_table(sources, tmp_path):
    module, (x, y) = Coupling(), vectors()
    jitted, x = gnnc.jit(module), x.requires_grad_()

    def second(function):
        (slope,) = torch.autograd.grad(function(x, y).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    assert_close(second(jitted), second(module))
    assert any("gnn.gradient" in each for each in sources)
    jitted.export(tmp_path / "captured", x.detach(), y)
    assert all("gnn.contents" in each for each in sources)
    assert_close(gnnc.load(tmp_path / "captured")(x.detach(), y), module(x, y).detach())

    gnnc.jit(couple).export(tmp_path / "passed", module.table, x.detach(), y)
    given = module.table + 1, x.detach(), y
    assert_close(gnnc.load(tmp_path / "passed")(*given), couple(*given))


EDITS = {
    "replaced": lambda m: setattr(m, "table", m.table.roll(1, 0)),
    "in place": lambda m: m.table.mul_(2),
    "loaded": lambda m: m.load_state_dict({"table": m.table.roll(1, 0)}),
    "other data": lambda m: setattr(m.table, "data", m.table.roll(1, 0)),
    "transposed": lambda m: setattr(m.table, "data", m.table.transpose(0, 1)),
    "dense": lambda m: m.table.add_(1),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_changed_table_is_noticed(edit, device, sources):
    module, (x, y) = Coupling().to(device), vectors(device)
    jitted = gnnc.jit(module)
    for _ in range(8):
        for _ in range(3):
            assert_close(jitted(x, y), module(x, y))
        EDITS[edit](module)
    assert len(set(sources)) <= 4


def test_edits_that_torch_does_not_count():
    module, (x, y) = Coupling(), vectors()
    jitted = gnnc.jit(module)
    for edit in (
        lambda: None,
        lambda: module.table.data.neg_(),
        lambda: module.table.numpy().fill(1),
    ):
        edit()
        for _ in range(3):
            assert_close(jitted(x, y), module(x, y))


def test_a_table_that_comes_to_need_a_gradient(device):
    module, (x, y) = Coupling().to(device), vectors(device)
    jitted = gnnc.jit(module)
    for _ in range(3):
        jitted(x, y)
    table = module.table.requires_grad_()
    assert_close(*(torch.autograd.grad(f(x, y).sum(), table)[0] for f in (jitted, module)))


def test_indices_follow_a_table():
    table, (x, _) = torch.eye(3), vectors()

    def function(x):
        return x.T[(x @ table).argmax(1)] + (x @ table).sum()

    jitted = gnnc.jit(function)
    for _ in range(2):
        assert_close(jitted(x[:4]), function(x[:4]))
        table.copy_(table.roll(1, 0))


def test_tables_under_torch_compile():
    module, (x, y) = Coupling(), vectors()

    def function(x, y):
        return module(x @ torch.eye(3), y @ torch.eye(3).roll(1, 0).T)

    jitted = gnnc.jit(function)
    compiled = torch.compile(lambda x, y: jitted(x, y), backend="aot_eager", fullgraph=True)
    for _ in range(2):
        assert_close(compiled(x, y), function(x, y))
        module.table.neg_()


def test_a_table_of_jax(sources):
    jax = pytest.importorskip("jax")
    table, x, y = (jax.numpy.asarray(each.numpy()) for each in (levi_civita(), *vectors()))
    captured = gnnc.jit(lambda x, y: gnnc.einsum("ijk,ei,ej->ek", table, x, y) / 2)
    np.testing.assert_allclose(jax.jit(captured)(x, y), np.cross(x, y) / 2, atol=1e-6)
    assert all("gnn.contents" in each for each in sources)
    passed = jax.jit(gnnc.jit(lambda table, x, y: couple(table, x, y, gnnc.einsum)))
    np.testing.assert_allclose(passed(-table, x, y), np.cross(y, x) / 2, atol=1e-6)


def test_tables_on_a_device_are_seldom_read(device, monkeypatch):
    """The CPU stands in for a GPU, whose host would wait at each read."""
    reads, bytes_of = [], tables._bytes_of
    monkeypatch.setattr(tables, "_is_on_host", lambda _: False)
    monkeypatch.setattr(tables, "_bytes_of", lambda x: reads.append(0) or bytes_of(x))
    table, (x, y), jitted = levi_civita(device), vectors(device), gnnc.jit(couple)
    for _ in range(5):
        assert_close(jitted(table, x, y), couple(table, x, y))
    assert len(reads) == 1
    for _ in range(100):
        assert_close(jitted(table.clone(), x, y), couple(table, x, y))
    assert len(reads) <= 33


@pytest.mark.gpu
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_gpu_notices_an_edit_through_data(is_captured):
    module, (x, y) = Coupling().cuda(), vectors("cuda")
    jitted, graph = gnnc.jit(module), torch.cuda.CUDAGraph()
    for _ in range(3):
        result = jitted(x, y)
    if is_captured:
        with torch.cuda.graph(graph):
            result = jitted(x, y)
        graph.replay()
    assert_close(result, module(x, y))
    module.table.data.neg_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = (graph.replay() or result) if is_captured else jitted(x, y)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result.isnan().all()
    with pytest.raises(ValueError, match="sparse table"):
        gnnc.check()
    assert_close(jitted(x, y), module(x, y))
