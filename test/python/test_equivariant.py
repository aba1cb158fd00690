"""e3nn's modules inside `jit`, and the force field of examples/dynamics.py."""

import contextlib
import copy
import importlib
import re
from pathlib import Path

import e3nn
import gnnc
import numpy as np
import pytest
import torch
from ase.calculators.fd import calculate_numerical_stress
from e3nn import o3
from e3nn.nn import FullyConnectedNet, Gate
from eager import assert_matches_eager, normal
from eager_scan import TorchGraph
from support import assert_close, awkward_edges, device_of
from torch.nn.functional import silu

FEATURES, HARMONICS = o3.Irreps("4x0e + 3x1o + 2x2e"), o3.Irreps.spherical_harmonics(2)


def channelwise(features=FEATURES):
    paths = [
        (i, j, (count, ir))
        for i, (count, a) in enumerate(features)
        for j, (_, b) in enumerate(HARMONICS)
        for ir in a * b
        if ir.l <= 2
    ]
    instructions = [(i, j, k, "uvu", True) for k, (i, j, _) in enumerate(paths)]
    outputs = [path[2] for path in paths]
    return o3.TensorProduct(features, HARMONICS, outputs, instructions, shared_weights=False)


# A module, and the widths of its inputs.
MODULES = {
    "connected": lambda: (
        o3.FullyConnectedTensorProduct(FEATURES, "2x0e + 1o", "3x0e + 2x1o + 1e"),
        (23, 5),
    ),
    "elementwise": lambda: (o3.ElementwiseTensorProduct("2x1o + 2e", "3x1o"), (11, 9)),
    "square": lambda: (o3.TensorSquare("2x1o + 0e"), (7,)),
    "linear": lambda: (o3.Linear(FEATURES, "2x0e + 5x1o + 2e + 3o", biases=True), (23,)),
    "net": lambda: (FullyConnectedNet([8, 16, 5], silu), (8,)),
    "gate": lambda: (Gate("4x0e", [silu], "5x0e", [torch.sigmoid], "3x1o + 2x2e"), (28,)),
    "harmonics": lambda: (o3.SphericalHarmonics([0, 2, 3], True, "norm"), (3,)),
}


@pytest.fixture(params=["eager", "script"])
def mode(request):
    """With older versions of torch or e3nn, the generated code is TorchScript."""
    before = e3nn.get_optimization_defaults()["jit_mode"]
    e3nn.set_optimization_defaults(jit_mode=request.param)
    torch.manual_seed(0)
    yield
    e3nn.set_optimization_defaults(jit_mode=before)


@pytest.mark.parametrize("name", MODULES)
def test_modules_trace_unchanged(name, mode):
    module, widths = MODULES[name]()
    inputs = [normal(7, width) for width in widths]
    assert_matches_eager(module.double(), "reference", *inputs)


def test_one_trace_serves_any_number_of_edges(mode):
    product = channelwise().double()
    jitted, before = gnnc.jit(product, target="reference"), gnnc.stats().compilations
    for edges in (7, 3, 9):
        inputs = [normal(edges, width).detach() for width in (23, 9, product.weight_numel)]
        assert_close(jitted(*inputs), product(*inputs))
    assert gnnc.stats().compilations <= before + 1
    assert "gnn.contents" in jitted.mlir(*inputs, stage="traced")


def test_a_convolution_through_its_second_derivative(target):
    device, rng = device_of(target), np.random.default_rng(0)
    product = channelwise(o3.Irreps("8x0e + 4x1o")).to(device)
    g = gnnc.CscGraph.from_edges(awkward_edges(rng).to(device), 37)
    shapes = (37, 20), (150, 9), (150, 4), (4, product.weight_numel)
    inputs = [normal(*shape).detach().float().to(device).requires_grad_() for shape in shapes]

    def convolve(g, x, y, hidden, radial):
        return g.sum(product(g.src(x), y, hidden @ radial))

    def derivatives(result):
        first = torch.autograd.grad(result.square().sum(), inputs, create_graph=True)
        return result, *first, *torch.autograd.grad(first[1].square().sum(), inputs)

    actual = derivatives(gnnc.jit(convolve, target=target)(g, *inputs))
    for got, wanted in zip(
        actual, derivatives(convolve(TorchGraph(g.edge_index.long(), 37), *inputs)), strict=True
    ):
        assert_close(got, wanted)


@pytest.fixture(scope="module")
def dynamics():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "examples")
        return importlib.import_module("dynamics")


@contextlib.contextmanager
def e3nn_in(dtype):
    """It rounds its tables to the default type."""
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def in_torch(model):
    return lambda g, *arrays: model(TorchGraph(g.edge_index.long(), g.num_dst_nodes), *arrays)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_a_force_field_matches_torch_and_rotates(dynamics, dtype, device):
    torch.manual_seed(0)
    with e3nn_in(dtype):
        model = dynamics.Potential().to(device)
    jitted, atoms = gnnc.jit(model), dynamics.labelled(np.random.default_rng(0))

    def results(energy_of, model, atoms):
        energy, forces, stress = dynamics.predict(energy_of, atoms, model.offset, trains=True)
        loss = energy + forces.square().sum() + stress.square().sum()
        return energy, forces, stress, *torch.autograd.grad(loss, used(model))

    def used(model):
        return [each for each in model.parameters() if each.numel()]

    exact = copy.deepcopy(model).double()
    actual = results(jitted, model, atoms)
    for got, wanted in zip(actual, results(in_torch(exact), exact, atoms), strict=True):
        assert_close(got, wanted)

    turn = -o3.rand_matrix(dtype=torch.float64)  # with a reflection
    atoms.set_cell(atoms.cell @ turn.numpy(), scale_atoms=True)
    energy, forces, stress, *gradients = (each.double() for each in actual)
    turn = turn.to(device)
    expected = energy, forces @ turn, turn.T @ stress @ turn, *gradients
    for got, wanted in zip(results(jitted, model, atoms), expected, strict=True):
        assert_close(got, wanted)


def test_the_example_learns_and_conserves_energy(dynamics, device, capsys, tmp_path):
    torch.manual_seed(0)
    model = dynamics.Potential().to(device)
    jitted = gnnc.jit(model)
    dynamics.fit(model, jitted, 100, np.random.default_rng(0))
    first, *_, last = re.findall(r"force error ([\d.]+)%", capsys.readouterr().out)
    assert float(last) < min(float(first) / 3, 25)

    runs = []
    for energy_of in (jitted, in_torch(model)):
        atoms = dynamics.copper(2)
        atoms.calc = dynamics.Learned(energy_of, model.offset)
        runs.append(dynamics.simulate(atoms, 40, np.random.default_rng(0)))
    ours, theirs = (np.ptp(energies.sum(1)) for energies in runs)
    assert ours < min(1.05 * theirs, np.ptp(runs[0][:, 1]) / 100)
    np.testing.assert_allclose(*runs, atol=1e-5)

    atoms.calc = dynamics.Learned(jitted, model.offset)
    by_differences = calculate_numerical_stress(atoms, eps=2e-3)
    np.testing.assert_allclose(atoms.get_stress(), by_differences, atol=1e-4)
    dynamics.plot(tmp_path / "energy.png", runs[0])
    assert (tmp_path / "energy.png").read_bytes().startswith(b"\x89PNG")
