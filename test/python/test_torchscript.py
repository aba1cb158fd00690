"""TorchScript's functions and modules inside `jit`."""

import io

import gnnc
import pytest
import torch
from eager import assert_matches_eager, normal
from support import assert_close
from torch import Tensor, nn


def branching(x: Tensor, rounds: int = 2, scale: float = 0.5) -> tuple[Tensor, Tensor]:
    parts: list[Tensor] = []
    for step in range(1, rounds + 1):
        parts.append(x[:, step:].sum(1, keepdim=True) if step % 2 else x[..., :1] * scale)
    y = torch.cat(parts, dim=-1)
    if x.dtype == torch.float64 and x.size(1) > 3:
        y[:, 0] += 1 - x[:, -1]
    assert y.dim() == 2, "two axes"
    return torch.where(y > 0, y, y.softmax(1)).to(torch.float32), x.max(1)[1]


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 3), nn.SiLU())
        self.register_buffer("shift", torch.ones(3))
        self.scale = 2.0

    def forward(self, x):
        return self.layers(x) * self.scale + self.shift


def test_control_flow_and_defaults():
    scripted = torch.jit.script(branching)

    def function(x):
        return *scripted(x), *scripted(x, 3, scale=4.0)

    assert_matches_eager(function, "reference", normal(5, 4))


def reloaded(module):
    torch.jit.save(torch.jit.script(module), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("convert", [torch.jit.script, reloaded])
def test_a_module_stays_live(convert):
    module, x, own = convert(Scaled()), torch.randn(5, 4), torch.randn(1, 4)

    def function(x):
        return module(x) * module(own)  # the second call has no traced value

    jitted = gnnc.jit(function, target="reference")
    for edit in (
        lambda: None,
        lambda: own.add_(1),
        lambda: setattr(module, "shift", torch.zeros(3)),
        lambda: setattr(module, "scale", 3.0),
    ):
        edit()
        results = jitted(x), function(x)
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.sum(), [*module.parameters()])[0] for y in results))
    assert sum(map(len, jitted._traces._by_key.values())) == 2


def printing(x):
    print(x)
    return x


def test_what_cannot_be_traced_is_named():
    scripted, call = torch.jit.script(printing), vars(torch.jit.ScriptFunction)["__call__"]
    with pytest.raises(TypeError, match="TorchScript's prim::Print cannot be traced"):
        gnnc.jit(lambda x: scripted(x))(torch.ones(2))
    assert vars(torch.jit.ScriptFunction)["__call__"] is call
