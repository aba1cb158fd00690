"""Random message programs on every target against the reference, in values and gradients.

GNNC_TEST_SEEDS asks for other seeds: a count, or a range such as 1000:2000.
"""

import os

import pytest
from random_programs import generate

SEEDS = range(*map(int, os.environ.get("GNNC_TEST_SEEDS", "60").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_matches_reference(target, seed):
    program = generate(seed)
    print(program.precision, program.source(), sep="\n")
    program.check(target)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if generate(seed).is_smooth])
def test_reference_matches_finite_differences(seed):
    """The reference shares the differentiation pass, so this is that pass's independent check."""
    program = generate(seed)
    print(program.source())
    program.check_slope()
