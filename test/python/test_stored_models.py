"""Models that an earlier gnnc pickled, and the names that new pickles hold."""

import io
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import dense_cells
import gnnc
import numpy as np
import pytest
import torch
from cell_support import NODES, dense_loop, graph_of, random_array, random_edges, random_weights
from pyg_support import Twins
from support import assert_close

FORMATS = Path(__file__).parents[1] / "formats"
STORED = runpy.run_path(str(FORMATS / "pickled_models.py"))
FUNCTIONS = runpy.run_path(str(FORMATS / "pickled_functions.py"))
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


@pytest.mark.parametrize("is_new", [False, True])
def test_pickled_functions_open(is_new):
    made = FUNCTIONS["VALUES"]
    stored = pickle.loads(pickle.dumps(made) if is_new else FUNCTIONS["PATH"].read_bytes())
    for name in ("relu", "scan", "agg_simple", "stats", "params"):
        assert stored[name] == made[name]
    x = np.array([-1.0, 3.0])
    assert stored["jit"](x, x).tolist() == [1, 9]
    assert stored["grad"](x).tolist() == [1, 1]
    assert [each.tolist() for each in stored["value_and_grad"](x)] == [2, [1, 1]]
    assert stored["cuda_function"].name == "twice"


def test_new_pickles_name_nothing_private():
    names = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    stored = [pickle.loads(path.read_bytes()) for path in FORMATS.rglob("*.pickle")]
    stored = [each for each in stored if not isinstance(each, dict)]
    block = gnnc.checkpoint(gnnc.relu)
    *_, block = Noting(io.BytesIO(pickle.dumps([stored, FUNCTIONS["VALUES"], block]))).load()
    assert block(np.array([-1.0, 3.0])).tolist() == [0, 3]
    ours = {name for name in names if name.startswith("gnnc.")}
    assert {"gnnc.CscGraph", "gnnc.Snapshots", "gnnc.nn.TGCN", "gnnc.relu"} <= ours
    assert not [name for name in ours if "._" in name]


def test_a_pickle_opens_before_gnnc_is_imported():
    for path in map(str, FORMATS.glob("*.pickle")):
        script = f"import pickle; print(type(pickle.load(open({path!r}, 'rb'))).__name__)"
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert done.stdout.strip() in ("CscGraph", "Snapshots", "dict"), done.stderr
