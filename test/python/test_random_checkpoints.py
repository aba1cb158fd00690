"""Random programs and cells, with checkpoints around random runs of their operations.

GNNC_TEST_SEEDS asks for other seeds: a count, or a range such as 1000:2000.
"""

import os
import random

import pytest
import random_cells
import random_programs
from gnnc._trace.record import tracer

SEEDS = range(*map(int, os.environ.get("GNNC_TEST_SEEDS", "16").split(":")))


@pytest.fixture
def _random_blocks(monkeypatch, seed):
    rng, blocks = random.Random(seed), []

    def open_blocks():
        if blocks and rng.random() < 0.15:
            blocks.pop()
        if len(blocks) < 2 and rng.random() < 0.2:
            blocks.append(object())
        return list(blocks)

    monkeypatch.setattr(tracer, "open_blocks", open_blocks)


# A run must not part a call of `grad` from its variables, which no real block can do.
@pytest.mark.usefixtures("_random_blocks")
@pytest.mark.parametrize(
    "seed", [seed for seed in SEEDS if "grad(" not in random_programs.generate(seed).source()]
)
def test_programs(target, seed):
    random_programs.generate(seed).check(target)


@pytest.mark.usefixtures("_random_blocks")
@pytest.mark.parametrize(
    "seed", [seed for seed in SEEDS[::4] if "grad(" not in random_cells.generate(seed).describe()]
)
def test_cells(target, seed):
    random_cells.generate(seed).check(target)
