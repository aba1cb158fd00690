"""A traced function with aliases, views and edits means what it means eagerly."""

import gnnc
import numpy as np
import pytest
import torch
from random_edits import function_of, inputs, program

pytestmark = pytest.mark.filterwarnings("ignore:The use of `x.T`")


def _traced(function, target, arguments):
    """None where eager code's result depends on a layout that the trace says it does not know."""
    try:
        return gnnc.jit(function, target=target)(*arguments)
    except TypeError as error:
        if "depends on a layout" not in str(error):
            raise
        return None


def _assert_same(actual, expected, statements):
    for number, pair in enumerate(zip(actual, expected, strict=True)):
        got, wanted = (x.detach() if torch.is_tensor(x) else x for x in pair)
        message = "\n".join([f"in number {number} of", *statements])
        np.testing.assert_allclose(got, wanted, 1e-9, 1e-9, err_msg=message, strict=True)


@pytest.mark.parametrize("library", [torch, np], ids=["torch", "numpy"])
@pytest.mark.parametrize("first", range(0, 120, 30))
def test_results_and_arguments(library, first):
    refused = 0
    for seed in range(first, first + 30):
        statements, names = program(seed, library)
        function, ours, theirs = function_of(statements, names), inputs(library), inputs(library)
        results = _traced(function, "reference" if seed % 10 else "cpu", ours)
        refused += results is None
        if results is not None:
            _assert_same([*results, *ours], [*function(*theirs), *theirs], statements)
    assert refused <= 3


def _gradients(function):
    *leaves, ids = inputs(torch)
    given = [x.requires_grad_() * 1 for x in leaves]
    results = function(*given, ids)
    if results is None:
        return None
    loss = sum((x * x.detach().cos()).sum() for x in [*results, *given])
    return torch.autograd.grad(loss, leaves, materialize_grads=True)


@pytest.mark.parametrize("first", range(1000, 1120, 30))
def test_gradients(first):
    compared = 0
    for seed in range(first, first + 30):
        statements, names = program(seed, torch, length=8)
        # After such an edit, torch's gradient uses saved values that are no longer the right ones.
        if any(".data" in each or "detach" in each for each in statements):
            continue
        function = function_of(statements, names)
        try:
            expected = _gradients(function)
        except RuntimeError:
            continue  # it edits what autograd has saved
        actual = _gradients(lambda *given, f=function: _traced(f, "reference", given))
        if actual is not None:
            _assert_same(actual, expected, statements)
            compared += 1
    assert compared >= 8
