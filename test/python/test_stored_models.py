"""Models that an earlier gnnc pickled."""

import pickle
import runpy
from pathlib import Path

import dense_cells
import gnnc
import pytest
import torch
from cell_support import NODES, dense_loop, graph_of, random_array, random_edges, random_weights
from pyg_support import Twins
from support import assert_close

STORED = runpy.run_path(str(Path(__file__).parents[1] / "formats" / "pickled_models.py"))
EDGES = random_edges()


def stored_and_new(kind, name):
    stored = pickle.loads((STORED["FOLDER"] / f"{name}.pickle").read_bytes())
    return stored, STORED["filled"](STORED[kind][name]())


@pytest.mark.parametrize("name", STORED["CELLS"])
@torch.no_grad()
def test_a_version_1_cell_opens(name):
    stored, new = stored_and_new("CELLS", name)
    xs, weight = random_array(3, NODES, 2), random_weights(EDGES.shape[1])
    if isinstance(new, gnnc.nn.GNNRecurrence):
        x, (expected, _) = xs, dense_loop(new.cell, EDGES, xs, None, weight)
    else:
        x, (expected, _) = xs[0], dense_cells.step(new, EDGES, xs[0], None, weight)
    assert_close(stored(graph_of(EDGES), x, None, weight)[0], expected, 1e-10)
    assert repr(stored) == repr(new)


@pytest.mark.parametrize("name", STORED["PYG_MODELS"])
def test_a_version_1_accelerated_model_opens(name):
    stored, new = stored_and_new("PYG_MODELS", name)
    both = Twins(new)
    both.fast = stored
    both.agree(random_array(NODES, 2), EDGES)
    assert stored._gnnc_is_strict == (name == "GIN")
