"""Fits an equivariant potential to copper, and runs molecular dynamics with it through ASE.

The model is a small NequIP (Batzner et al., 2022), made of e3nn's modules. It learns the energies,
forces and stresses of ASE's effective medium theory. The graph changes as the atoms move, but that
compiles nothing.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gnnc
import numpy as np
import torch
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.calculator import Calculator, all_changes
from ase.calculators.emt import EMT
from ase.md.verlet import VelocityVerlet
from ase.stress import full_3x3_to_voigt_6_stress
from e3nn import o3
from e3nn.nn import FullyConnectedNet, Gate
from plotting import parse_with_plot
from torch import Tensor, nn
from torch.nn import functional

CUTOFF = 4.8  # in ångströms
NEIGHBOURS = 42  # within the cutoff, in the crystal
WAVES = 6
HARMONICS = o3.Irreps.spherical_harmonics(2)
TIME_STEP = 2  # in femtoseconds

Energy = Callable[..., Tensor]


class Convolution(nn.Module):
    """Couples each neighbour's features with its direction, with weights from its distance."""

    def __init__(self, inputs: o3.Irreps, outputs: o3.Irreps) -> None:
        super().__init__()
        paths = [
            (i, j, (count, coupled))
            for i, (count, feature) in enumerate(inputs)
            for j, (_, harmonic) in enumerate(HARMONICS)
            for coupled in feature * harmonic
            if coupled in outputs
        ]
        messages = o3.Irreps([irreps for *_, irreps in paths])
        instructions = [(i, j, k, "uvu", True) for k, (i, j, _) in enumerate(paths)]
        self.product = o3.TensorProduct(
            inputs, HARMONICS, messages, instructions, shared_weights=False
        )
        self.radial = FullyConnectedNet([WAVES, 16, self.product.weight_numel], functional.silu)
        self.mix = o3.Linear(messages, outputs)

    def forward(self, g: Any, h: Tensor, directions: Tensor, basis: Tensor) -> Tensor:
        return self.mix(g.sum(self.product(g.src(h), directions, self.radial(basis))) / NEIGHBOURS)


class Potential(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.ones(8))
        self.register_buffer("waves", torch.arange(1.0, WAVES + 1))
        self.gate = Gate("8x0e", [functional.silu], "6x0e", [torch.sigmoid], "4x1o + 2x2e")
        self.first = Convolution(o3.Irreps("8x0e"), self.gate.irreps_in)
        self.second = Convolution(self.gate.irreps_out, o3.Irreps("8x0e"))
        self.readout = FullyConnectedNet([16, 16, 1], functional.silu)
        self.offset = nn.Parameter(torch.zeros(()))

    def forward(self, g: Any, positions: Tensor, shifts: Tensor, cell: Tensor) -> Tensor:
        """The total energy, in electronvolts."""
        vectors = g.src(positions) - g.dst(positions) + shifts.to(cell.dtype) @ cell
        reach = vectors.norm(dim=-1, keepdim=True) / CUTOFF
        # The basis fades out with its slope, so that no force jumps at the cutoff.
        basis = 3 * self.waves * torch.sinc(self.waves * reach) * torch.cos(reach * math.pi / 2)
        directions = o3.spherical_harmonics(HARMONICS, vectors, True, "component")
        h = self.embedding.expand(positions.shape[0], -1)
        h = self.gate(self.first(g, h, directions, basis))
        scalars = torch.cat([h[:, :8], self.second(g, h, directions, basis)], -1)
        return (self.readout(scalars) + self.offset).sum()


def predict(energy_of: Energy, atoms: Atoms, like: Tensor, trains: bool = False) -> list[Tensor]:
    """The energy, the forces and the stress, which is the slope by a strain of the whole box."""
    positions, cell = like.new_tensor(atoms.positions), like.new_tensor(atoms.cell.array)
    g, shifts = gnnc.periodic_radius_graph(positions, CUTOFF, cell, atoms.pbc.tolist())
    positions, strain = positions.requires_grad_(), torch.zeros_like(cell, requires_grad=True)
    energy = energy_of(g, positions + positions @ strain, shifts, cell + cell @ strain)
    slopes, virial = torch.autograd.grad(energy, [positions, strain], create_graph=trains)
    return [energy, -slopes, virial / atoms.get_volume()]


class Learned(Calculator):
    implemented_properties = ("energy", "free_energy", "forces", "stress")

    def __init__(self, energy_of: Energy, like: Tensor) -> None:
        """`like` has the model's type and device."""
        super().__init__()
        self.energy_of, self.like = energy_of, like

    def calculate(
        self, atoms: Any = None, properties: Any = (), changes: Any = all_changes
    ) -> None:
        super().calculate(atoms, properties, changes)
        results = predict(self.energy_of, self.atoms, self.like)
        energy, forces, stress = (each.double().numpy(force=True) for each in results)
        self.results = dict.fromkeys(("energy", "free_energy"), float(energy))
        self.results |= {"forces": forces, "stress": full_3x3_to_voigt_6_stress(stress)}


def copper(repeats: int) -> Atoms:
    return bulk("Cu", cubic=True).repeat(repeats)


def labelled(rng: np.random.Generator) -> Atoms:
    """A strained and shaken crystal. Its calculator keeps what it has computed."""
    atoms = copper(2)
    atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.015, (3, 3))), scale_atoms=True)
    atoms.rattle(rng.uniform(0.03, 0.15), rng=rng)
    atoms.calc = EMT()
    return atoms


def errors(energy_of: Energy, atoms: Atoms, like: Tensor, trains: bool = False) -> list[Tensor]:
    """The mean squared errors in the energy per atom, the forces and the stress."""
    known = atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress(voigt=False)
    pairs = zip(predict(energy_of, atoms, like, trains), known, strict=True)
    energy, *others = (functional.mse_loss(ours, like.new_tensor(true)) for ours, true in pairs)
    return [energy / len(atoms) ** 2, *others]


def fit(model: Potential, energy_of: Energy, steps: int, rng: np.random.Generator) -> None:
    unseen, *crystals = (labelled(rng) for _ in range(17))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        energy, forces, stress = errors(energy_of, crystals[step % 16], model.offset, trains=True)
        optimizer.zero_grad()
        (energy + 10 * forces + 100 * stress).backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0 or step == steps - 1:
            squared = errors(energy_of, unseen, model.offset)[1].item()
            error = math.sqrt(squared / np.square(unseen.get_forces()).mean())
            print(f"step {step}: force error {error:.1%} on an unseen crystal")


def simulate(atoms: Atoms, steps: int, rng: np.random.Generator) -> np.ndarray:
    """At constant energy, from 600 K. Gives each step's potential and kinetic energy per atom."""
    spread = np.sqrt(600 * units.kB * atoms.get_masses())
    atoms.set_momenta(spread[:, None] * rng.normal(size=(len(atoms), 3)))
    run = VelocityVerlet(atoms, TIME_STEP * units.fs).irun(steps)
    energies = [(atoms.get_potential_energy(), atoms.get_kinetic_energy()) for _ in run]
    return np.array(energies) / len(atoms)


def plot(path: Path, energies: np.ndarray) -> None:
    from matplotlib.figure import Figure

    changes, times = 1000 * (energies - energies[0]), TIME_STEP * np.arange(len(energies))
    figure = Figure(figsize=(8, 5), layout="constrained")
    parts, total = figure.subplots(2, sharex=True)
    parts.plot(times, np.c_[changes, changes.sum(1)], label=["potential", "kinetic", "total"])
    parts.legend(loc="right")
    total.plot(times, changes.sum(1), color="C2")
    total.set(xlabel="time (fs)", title="The total, magnified")
    figure.supylabel("change in energy (meV per atom)")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=600, help="of training")
    parser.add_argument("--moves", type=int, default=500, help="steps of the dynamics")
    options = parse_with_plot(parser, "dynamics.png")
    if min(options.steps, options.moves) < 1:
        parser.error("--steps and --moves must be at least 1")

    torch.manual_seed(0)
    model, rng = Potential().to(options.device), np.random.default_rng(0)
    energy_of = gnnc.jit(model)
    fit(model, energy_of, options.steps, rng)

    atoms = copper(3)
    atoms.calc = Learned(energy_of, model.requires_grad_(False).offset)
    energies = simulate(atoms, options.moves, rng)
    drift, exchanged = 1000 * np.ptp(energies.sum(1)), 1000 * np.ptp(energies[:, 1])
    print(f"the total energy varies by {drift:.3f} meV per atom, the kinetic by {exchanged:.1f}")
    print(f"pressure: {-atoms.get_stress(include_ideal_gas=True)[:3].mean() / units.GPa:.2f} GPa")
    if options.plot:
        plot(options.plot, energies)
        print(f"plotted in {options.plot}")


if __name__ == "__main__":
    main()
