"""Compares an accelerated model with the same model in plain PyG."""

import copy

import gnnc
import numpy as np
import torch
from gnnc._pyg import compiled
from support import assert_close, values
from torch.utils import _pytree
from torch_geometric import nn as pyg

TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4}


def small_graph(sources=9, destinations=None, count=30, seed=0):
    """Unsorted edges, without repeats. Node 0 has a loop, and the last destination has no edge."""
    destinations = destinations or sources
    generator = torch.Generator().manual_seed(seed)
    cells = 1 + torch.randperm(sources * (destinations - 1) - 1, generator=generator)[:count]
    cells[len(cells) // 2] = 0
    return torch.stack([cells % sources, cells // sources])


def features(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def perturbed(make):
    """With nothing left at the 0 or 1 that would hide a missing term."""
    torch.manual_seed(0)
    module = make()
    with torch.no_grad():
        for parameter in module.parameters():
            if not torch.nn.parameter.is_lazy(parameter):
                parameter += 0.1 * torch.randn_like(parameter)
        for name, buffer in module.named_buffers():
            if "running" in name:
                buffer += torch.rand_like(buffer)
    return module


def placed(tree, device, dtype):
    def place(x):
        if not x.is_floating_point():
            return x.to(device)
        return x.detach().to(device, dtype).requires_grad_(x.layout == torch.strided)

    return _pytree.tree_map_only(torch.Tensor, place, tree)


def _tensors(tree, prefix):
    leaves = _pytree.tree_leaves_with_path(tree)
    return {prefix + _pytree.keystr(at): x for at, x in leaves if isinstance(x, torch.Tensor)}


def outcome(model, args, kwargs, device, dtype):
    """The results, all gradients, and the buffers afterwards, by name."""
    args, kwargs = placed((args, kwargs), device, dtype)
    found = _tensors(model(*args, **kwargs), "result")
    inputs = _tensors((args, kwargs), "input") | dict(model.named_parameters())
    inputs = {n: x for n, x in inputs.items() if not torch.nn.parameter.is_lazy(x)}
    inputs = {name: x for name, x in inputs.items() if x.requires_grad}
    outputs = [y for y in found.values() if y.requires_grad and y.layout == torch.strided]
    if outputs:
        rng = np.random.default_rng(0)
        seeds = [values(rng, *y.shape, dtype=y.dtype, grad=False).to(device) for y in outputs]
        gradients = torch.autograd.grad(outputs, [*inputs.values()], seeds, materialize_grads=True)
        found |= {f"gradient of {name}": g for name, g in zip(inputs, gradients, strict=True)}
    found |= dict(model.named_buffers())
    return {name: x.detach().to_dense().cpu().clone() for name, x in found.items()}


def states(model):
    """What `explain` says of each layer, without the names."""
    return [line.partition("): ")[2] for line in gnnc.pyg.explain(model).splitlines()]


class Twins:
    """A model in plain PyG, on the CPU in float64, and an accelerated copy."""

    def __init__(self, model, device="cpu", dtype=torch.float64, tolerance=None):
        self.plain = copy.deepcopy(model).double()
        self.fast = gnnc.pyg.accelerate(copy.deepcopy(model).to(device, dtype))
        self.device, self.dtype, self.tolerance = device, dtype, tolerance or TOLERANCE[dtype]

    def __iter__(self):
        return iter((self.plain, self.fast))

    def agree(self, *args, how="compiled", **kwargs):
        """What `explain` then says of each layer must contain `how`, or be just "compiled"."""
        actual = outcome(self.fast, args, kwargs, self.device, self.dtype)
        expected = outcome(self.plain, args, kwargs, "cpu", torch.float64)
        for state in states(self.fast):
            assert state == how if how == "compiled" else how in state, state
        assert list(actual) == list(expected)
        for name, wanted in expected.items():
            assert actual[name].dtype == (
                self.dtype if wanted.is_floating_point() else wanted.dtype
            )
            try:
                assert_close(actual[name], wanted, self.tolerance)
            except AssertionError as error:
                error.add_note(f"in {name}")
                raise
        return self


def twins(make, device="cpu", dtype=torch.float64):
    return Twins(perturbed(make), device, dtype)


NODES, WIDTH = 9, 6
EDGES, X = small_graph(NODES), features(NODES, WIDTH)
PARTLY = "compiled in part (propagate)"


def sage():
    return pyg.GraphSAGE(WIDTH, WIDTH, 2)


def gin():
    return pyg.GIN(WIDTH, WIDTH, 2, norm="batch_norm")


def pair(make, device="cpu"):
    plain = perturbed(make).to(device)
    return plain, gnnc.pyg.accelerate(copy.deepcopy(plain), strict=True)


def traces(layer):
    return sum(history.traces for history in compiled._histories[layer].values())
