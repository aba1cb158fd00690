"""Compares a traced function with the same computation in eager torch."""

import numpy as np
import torch
from support import assert_close, results_and_gradients, values


def normal(*shape, seed=0, dtype=torch.float64):
    """No two of these tie."""
    rng = np.random.default_rng([seed, *shape])
    return torch.tensor(rng.normal(size=shape), dtype=dtype, requires_grad=True)


def eager_results_and_gradients(function, arguments):
    results = function(*arguments)
    results = list(results) if isinstance(results, (tuple, list)) else [results]
    inputs = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
    outputs = [y for y in results if y.requires_grad]
    if outputs:
        rng = np.random.default_rng(0)
        seeds = [values(rng, *y.shape, dtype=y.dtype, grad=False) for y in outputs]
        results += torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True)
    return [result.detach() for result in results]


def assert_matches_eager(function, target, *arguments, eager=None):
    """Values, types and gradients. `eager` is the formula in torch, if `function` is not that."""
    actual = results_and_gradients(function, target, arguments)
    expected = eager_results_and_gradients(eager or function, arguments)
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert (number, got.dtype, got.shape) == (number, wanted.dtype, wanted.shape)
        try:
            assert_close(got, wanted)
        except AssertionError as error:
            error.add_note(f"in result or gradient number {number}")
            raise
