"""`periodic_radius_graph`, against ASE's list of neighbours."""

import gnnc
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.neighborlist import neighbor_list
from search_support import on

TRICLINIC = np.array([[6.0, 0.3, -0.4], [2.5, 5.0, 0.7], [-1.5, 2.0, 7.0]])


def edges_of(graph, shifts):
    """A row of destination, source and shift for each edge."""
    sources, destinations = graph.edge_index.tolist()
    return [(i, j, *by) for i, j, by in zip(destinations, sources, shifts.tolist(), strict=True)]


def by_ase(x, r, cell, pbc, numbers=None):
    first, second, shifts = neighbor_list("ijS", Atoms(positions=x, cell=cell, pbc=pbc), r)
    numbers = np.arange(len(x)) if numbers is None else numbers
    return sorted(map(tuple, np.column_stack([numbers[first], numbers[second], shifts]).tolist()))


def scattered(count, cell, dtype="float64"):
    """Most of them outside the cell."""
    return (np.random.default_rng(count).uniform(-2, 3, (count, 3)) @ cell).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("count", "cell", "r"),
    [
        (1, TRICLINIC / 4, 4.0),
        (5, TRICLINIC / 3, 5.0),
        (70, TRICLINIC[[1, 0, 2]], 3.5),
        (40, np.array([[4.0, 0, 0], [15, 4, 0], [-9, 11, 4]]), 3.0),
        (40, np.diag([0.7, 30, 9]), 4.0),
        (1200, TRICLINIC * 4, 3.0),
    ],
    ids=["one atom", "small", "left-handed", "sheared", "thin", "large"],
)
def test_a_crystal_has_the_edges_of_ase_in_order(device, count, cell, r, dtype):
    x, cell = scattered(count, cell, dtype), cell.astype(dtype)
    graph, shifts = gnnc.periodic_radius_graph(on(device, x), r, on(device, cell))
    assert graph.device.startswith(device)
    assert graph.num_edges > 0
    assert edges_of(graph, shifts) == by_ase(x, r, cell, True)


@pytest.mark.parametrize("pbc", [False, *([a, b, c] for a, b, c in np.ndindex(2, 2, 2))])
def test_slabs_and_wires_ignore_the_rows_of_their_open_axes(device, pbc):
    x = scattered(60, TRICLINIC / 3)
    expected = by_ase(x, 3.0, TRICLINIC, pbc)
    for cell in (TRICLINIC, TRICLINIC * np.reshape(pbc, (-1, 1))):
        assert edges_of(*gnnc.periodic_radius_graph(on(device, x), 3.0, cell, pbc)) == expected


@pytest.mark.parametrize("kind", ["one cell", "a cell each", "pbc each"])
def test_members_of_a_batch_have_their_own_cells(device, kind):
    batch = np.random.default_rng(0).choice([0, 1, 3], 150, p=[0.7, 0.02, 0.28])
    x = scattered(150, TRICLINIC / 2)
    cells = TRICLINIC * np.reshape([1] * 4 if kind == "one cell" else [1.5, 0.4, 1, 1], (4, 1, 1))
    pbc = np.array([[1, 1, 0], [1, 1, 1], [1, 1, 1], [0, 0, 0]], bool) | (kind != "pbc each")
    found = gnnc.periodic_radius_graph(
        on(device, x),
        3.0,
        on(device, cells[0] if kind == "one cell" else cells),
        on(device, pbc) if kind == "pbc each" else True,
        on(device, batch),
    )
    expected = []
    for member in (0, 1, 3):
        own = np.flatnonzero(batch == member)
        expected += by_ase(x[own], 3.0, cells[member], pbc[member], own)
    assert edges_of(*found) == sorted(expected)


def test_an_atom_too_far_for_a_grid_changes_no_other_edge(device):
    x, pbc = scattered(60, TRICLINIC), [True, True, False]
    with_outlier = np.concatenate([x, [np.cross(*TRICLINIC[:2]) * 1e9]])
    found = gnnc.periodic_radius_graph(on(device, with_outlier), 5.0, TRICLINIC, pbc)
    assert edges_of(*found) == by_ase(x, 5.0, TRICLINIC, pbc)


def test_atoms_on_the_faces_and_at_the_radius_itself(device):
    x = np.float32([*np.ndindex(3, 3, 3)]) - 1
    cell = [[3, 0, 0], [0, 3, 0], [0, 0, 3]]
    for r, degree in ((0, 0), (1, 0), (1.001, 6), (3, 92), (3.001, 122)):
        graph, _ = gnnc.periodic_radius_graph(on(device, x), r, cell)
        assert graph.offsets.tolist() == [degree * atom for atom in range(28)]


def test_shifts_give_the_edges_vectors_and_the_stress(device):
    atoms = Atoms(positions=scattered(20, TRICLINIC), cell=TRICLINIC, pbc=True)
    x = torch.tensor(atoms.positions, device=device, requires_grad=True)
    cell = torch.tensor(TRICLINIC, device=device, requires_grad=True)
    graph, shifts = gnnc.periodic_radius_graph(x, 4.0, cell, atoms.pbc)
    assert shifts.dtype == torch.int32
    energy = (graph.src(x) - graph.dst(x) + shifts.double() @ cell).square().sum()
    vectors, images = neighbor_list("DS", atoms, 4.0)
    np.testing.assert_allclose(energy.item(), np.square(vectors).sum())
    np.testing.assert_allclose(torch.autograd.grad(energy, cell)[0].cpu(), 2 * images.T @ vectors)
    of_ase = gnnc.periodic_radius_graph(atoms.positions, 4.0, atoms.cell, atoms.pbc)
    assert edges_of(*of_ase) == edges_of(graph, shifts)
    byte_swapped = gnnc.periodic_radius_graph(x, 4.0, TRICLINIC.astype(">f8"))
    assert edges_of(*byte_swapped) == edges_of(graph, shifts)


def test_no_atoms(device):
    graph, shifts = gnnc.periodic_radius_graph(on(device, np.zeros((0, 3))), 1.0, TRICLINIC)
    assert (graph.num_dst_nodes, graph.num_edges, tuple(shifts.shape)) == (0, 0, (0, 3))


def test_bad_arguments_are_named(device):
    x, two, batch = scattered(6, TRICLINIC), np.stack([TRICLINIC] * 2), np.arange(6) % 2

    def changed(array, at, value):
        array = array.copy()
        array[at] = value
        return array

    flat = changed(TRICLINIC, 2, TRICLINIC[0] - TRICLINIC[1])
    for message, change in {
        "^cell is singular": {"cell": flat},
        r"cell\[1\] is singular": {"cell": changed(two, 1, 0), "batch": batch},
        "cell is (nearly )?singular": {"cell": flat.astype("float32")},
        "too small for r = 3.0": {"cell": TRICLINIC / 1000},
        "too small for r = inf": {"r": np.inf},
        "cell holds NaN": {"cell": changed(TRICLINIC, (1, 1), np.nan)},
        "row 4 of x holds NaN": {"x": changed(x, (4, 1), np.nan)},
        "row 2 of x holds NaN or infinity": {"x": changed(x, 2, np.inf), "pbc": False},
        r"row 5 of x is more than 10\^9 cells": {"x": changed(x, 5, 1e30)},
        r"batch\[3\] is 2, but cell has": {"cell": two, "batch": changed(batch, 3, 2)},
        r"batch\[3\] is -1": {"cell": two, "batch": changed(batch, 3, -1)},
        "2 cells, but no batch": {"cell": two},
        r"cell must have shape .* \(3,\)": {"cell": TRICLINIC[0]},
        r"cell must have shape .* \(0, 3, 3\)": {"cell": two[:0]},
        r"x must have shape \[points, 3\]": {"x": x[:, :2]},
        r"pbc has shape \(2,\)": {"pbc": [True, False]},
        "r is -1": {"r": -1},
    }.items():
        arguments = {"x": x, "r": 3.0, "cell": TRICLINIC} | change
        with pytest.raises(ValueError, match=message):
            gnnc.periodic_radius_graph(
                **{k: on(device, v) if hasattr(v, "shape") else v for k, v in arguments.items()}
            )
    with pytest.raises(TypeError, match="pbc must hold bools"):
        gnnc.periodic_radius_graph(x, 3.0, TRICLINIC, "xy")
    assert gnnc.periodic_radius_graph(on(device, x), 9.0, TRICLINIC)[0].num_edges > 0
