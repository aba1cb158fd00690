import re

import gnnc
import numpy as np
import pytest
import torch
from gnnc._runtime import autotuning, programs
from support import assert_matches_reference, awkward_edges, values


@pytest.fixture
def g():
    return gnnc.CscGraph.from_edges(awkward_edges(np.random.default_rng(0), hub=600), 37)


@pytest.fixture(autouse=True)
def _tuning(monkeypatch, tmp_path):
    monkeypatch.setenv("GNNC_AUTOTUNE", "1")
    monkeypatch.setenv("GNNC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(programs, "_executables", {})


def attend(g, q, v):
    return g.sum(g.softmax((g.dst(q) * g.src(v)).sum(-1, keepdims=True)) * g.src(v))


def test_a_tuned_function_and_its_gradient_are_right(device, g):
    rng = np.random.default_rng(0)
    assert_matches_reference(attend, device, g, values(rng, 37, 2, 24), values(rng, 37, 2, 24))


def test_every_candidate_is_right(monkeypatch, g):
    """Of a GPU's, under emulation."""
    x, y, candidates = values(np.random.default_rng(0), 37, 47, grad=False), [], []

    def first_of_the_right(repeat, tried):
        candidates.extend(tried)
        for program in tried:
            repeat(program, 1)
        return 0

    backend = type(gnnc._runtime.backend.backend_of(x))
    launch = backend._launch
    monkeypatch.setattr(backend, "_launch", lambda *args: y.append(launch(*args)) or y[-1])
    monkeypatch.setattr(autotuning, "_fastest", first_of_the_right)
    g.prepare()
    gnnc.jit(lambda g, x: g.sum(g.src(x)), target="simt")(g, x)
    assert len(y) > len(candidates) > 10
    src, dst = g.edge_index
    assert all(each.equal((0 * x).index_add(0, dst, x[src])) for (each,) in y)


def test_the_winner_is_used_and_remembered(monkeypatch, g):
    searches = []

    def last(repeat, tried):
        searches.append(tried)
        return len(tried) - 1

    def schedule_of(graph, x):
        function = gnnc.jit(lambda g, x: g.sum(g.src(x)), target="simt")
        function(graph, x)
        return re.search(r"unroll \d+", function.explain(graph, x))[0]

    monkeypatch.setattr(autotuning, "_fastest", last)
    assert schedule_of(g, torch.ones(37, 64)) == "unroll 16"
    searches.clear()
    programs._executables.clear()
    assert schedule_of(g, torch.ones(37, 64)) == "unroll 16"
    assert not searches

    programs._executables.clear()
    schedule_of(gnnc.CscGraph.from_edges(g.edge_index, 500), torch.ones(500, 64))
    assert searches

    monkeypatch.setenv("GNNC_AUTOTUNE", "0")
    assert schedule_of(g, torch.ones(37, 64)) != "unroll 16"


def test_the_faster_program_wins_unless_it_is_a_toss_up(monkeypatch):
    monkeypatch.setattr(autotuning, "_seconds", lambda repeat, program, count: program)
    assert autotuning._fastest(lambda program, count: None, [1.0, 0.99, 1.5]) == 0
    assert autotuning._fastest(lambda program, count: None, [1.0, 0.99, 0.9]) == 2


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("GNNC_AUTOTUNE", "yes", "use 0 or 1"), ("GNNC_SCHEDULE", "tile=2", "set only one")],
)
def test_bad_settings(monkeypatch, name, value, words):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=words):
        gnnc.jit(lambda x: x + 1)(np.ones(2))
