"""What cuBLASLt adds to a product before it stores it."""

import gnnc
import numpy as np
import pytest
import torch
from support import LAYOUTS, assert_matches_reference, tf32_allowed, values

pytestmark = pytest.mark.gpu


def layer(x, h, w, u, bias):
    return x @ w + h @ u + bias


def inputs(dtype, rows, columns):
    """The weights are too deep for a block kernel."""
    rng = np.random.default_rng(0)
    shapes = [(*rows, 1000), (*rows, 1030), (1000, columns), (1030, columns), (columns,)]
    return [values(rng, *shape, dtype=dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("rows", "columns"), [((300,), 128), ((5, 31), 47), ((0,), 16)], ids=str)
def test_a_matrix_and_a_bias(dtype, rows, columns):
    arguments = inputs(dtype, rows, columns)
    with tf32_allowed():
        text = gnnc.jit(layer).mlir(*(each.detach().cuda() for each in arguments), stage="gpugraph")
        assert " plus " in text
        assert " bias " in text
        assert_matches_reference(layer, "cuda", *arguments)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_terms_anywhere_in_memory(layout):
    def residual(x, w, bias, h):
        return x @ w[:, 1:] + bias[1:] + h, x @ w + bias

    x, _, w, _, bias = inputs(torch.float16, (40,), 65)
    h = values(np.random.default_rng(1), 40, 64, dtype=torch.float16)
    assert_matches_reference(residual, "cuda", x, w, bias, h, layout=layout)


@pytest.mark.parametrize("columns", [47, 64])
def test_an_activation_keeps_nan(columns):
    x, _, w, _, bias = inputs(torch.bfloat16, (40,), columns)
    x = x.detach().clone()
    x[3, 0] = torch.nan
    assert_matches_reference(
        lambda x, w, b: (x @ w + b).relu(), "cuda", x, w.detach(), bias.detach()
    )
