"""Reads the settings and weights of torch_geometric_temporal's modules, without importing it."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

SomeCell = TypeVar("SomeCell", bound=nn.Module)
# A cell's arguments, and its parameters by name.
Recipe = tuple[dict[str, Any], dict[str, Tensor | None]]
# The names of the classes that a cell is made from, and how to read one.
Source = tuple[tuple[str, ...], Callable[[nn.Module], Recipe]]

_GRU_STAGES = {"gates": "zr", "candidate": "h"}


def _each(module: nn.Module, prefix: str, gates: str) -> list[Any]:
    return [getattr(module, f"{prefix}_{gate}") for gate in gates]


def _side_by_side(parts: list[Tensor | None]) -> Tensor | None:
    return None if parts[0] is None else torch.cat(parts, -1)


def _sizes(module: nn.Module, *names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in ("in_channels", "out_channels", *names)}


def _dcgru(module: nn.Module) -> Recipe:
    if module.K > 1:
        warnings.warn(
            f"with K > 1, torch_geometric_temporal's {type(module).__name__} does not diffuse as "
            "the DCRNN paper says: its messages omit the edge weights, and its backward "
            "coefficients land on other edges. This cell has its weights but the paper's formula, "
            "so the results differ",
            stacklevel=4,
        )
    parameters = {}
    for stage, gates in _GRU_STAGES.items():
        convs = _each(module, "conv_x", gates)
        weight = torch.cat([conv.weight for conv in convs], -1).transpose(0, 1)
        parameters[f"{stage}.weight_x"] = weight[:, :, : module.in_channels]
        parameters[f"{stage}.weight_h"] = weight[:, :, module.in_channels :]
        parameters[f"{stage}.bias_x"] = _side_by_side([conv.bias for conv in convs])
    return _sizes(module, "K"), parameters


def _chebyshev(module: nn.Module, stages: dict[str, str]) -> Recipe:
    parameters = {}
    for stage, gates in stages.items():
        for side in "xh":
            convs = _each(module, f"conv_{side}", gates)
            weights = [torch.stack([linear.weight.T for linear in conv.lins]) for conv in convs]
            parameters[f"{stage}.weight_{side}"] = _side_by_side(weights)
            parameters[f"{stage}.bias_{side}"] = _side_by_side([conv.bias for conv in convs])
    operator = module.normalization or "unnormalized"
    options = {"operator": operator, "lambda_max": "bound", "loops": "remove"}
    return _sizes(module, "K") | options, parameters


def _gconv_gru(module: nn.Module) -> Recipe:
    return _chebyshev(module, _GRU_STAGES)


def _gconv_lstm(module: nn.Module) -> Recipe:
    options, parameters = _chebyshev(module, {"gates": "ifco"})
    parameters["bias"] = torch.cat(_each(module, "b", "ifco"), -1)[0]
    parameters |= {f"peephole_{gate}": getattr(module, f"w_c_{gate}")[0] for gate in "ifo"}
    return options | {"candidate_peephole": False}, parameters


def _loop_options(has_loops: bool, is_improved: bool) -> dict[str, Any]:
    return {"loops": "missing" if has_loops else "keep", "loop_weight": 2.0 if is_improved else 1.0}


def _tgcn(module: nn.Module) -> Recipe:
    parameters = {}
    for ours, gate in (("update", "z"), ("reset", "r"), ("candidate", "h")):
        conv, linear = getattr(module, f"conv_{gate}"), getattr(module, f"linear_{gate}")
        parameters[f"{ours}.convs.0.weight"] = conv.lin.weight
        parameters[f"{ours}.convs.0.bias"] = conv.bias
        parameters[f"{ours}.linear.weight"] = linear.weight
        parameters[f"{ours}.linear.bias"] = linear.bias
    options = {"layers": 1, "blend": "state"} | _loop_options(
        module.add_self_loops, module.improved
    )
    return _sizes(module) | options, parameters


def _evolve_gcno(module: nn.Module) -> Recipe:
    parameters = {"weight": module.initial_weight[0], "bias": None}
    for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
        parameters[f"evolve.{name}"] = getattr(module.recurrent_layer, f"{name}_l0")
    options = {
        "in_channels": module.in_channels,
        "out_channels": module.in_channels,
        "evolution": "gru",
        "operator": "sym" if module.normalize else "unnormalized",
    }
    loops = _loop_options(module.normalize and module.add_self_loops, module.improved)
    return options | loops, parameters


DCGRU: Source = ("DCRNN", "BatchedDCRNN"), _dcgru
GCONV_GRU: Source = ("GConvGRU",), _gconv_gru
GCONV_LSTM: Source = ("GConvLSTM",), _gconv_lstm
TGCN: Source = ("TGCN", "TGCN2"), _tgcn
EVOLVE_GCNO: Source = ("EvolveGCNO",), _evolve_gcno


def convert(kind: type[SomeCell], source: Source, module: nn.Module) -> SomeCell:
    names, read = source
    is_theirs = isinstance(module, nn.Module) and not hasattr(module, "from_pyg_temporal")
    if not is_theirs or not any(base.__name__ in names for base in type(module).__mro__):
        raise TypeError(
            f"{kind.__name__}.from_pyg_temporal takes torch_geometric_temporal's "
            f"{' or '.join(names)}, not {type(module).__module__}.{type(module).__name__}"
        )
    # With gradients on, what is made from frozen weights shows that they are frozen.
    with torch.enable_grad():
        options, parameters = read(module)
    with torch.device("meta"):  # This draws no random numbers.
        cell = kind(**options)
    for path, value in parameters.items():
        owner, _, name = path.rpartition(".")
        if value is not None:
            copy = value.detach().clone(memory_format=torch.contiguous_format)
            value = nn.Parameter(copy, value.requires_grad)
        setattr(cell.get_submodule(owner), name, value)
    cell.train(module.training)
    return cell
