"""The models in `models-v1`. Run as a script, it writes those that are missing."""

import pickle
from pathlib import Path

import gnnc
import torch
from gnnc import nn
from torch_geometric import nn as pyg

FOLDER = Path(__file__).parent / "models-v1"

CELLS = {
    "DCGRU": lambda: nn.DCGRU(2, 3, 2, operator="rw_transposed"),
    "GConvGRU": lambda: nn.GConvGRU(2, 3, 3),
    "GConvLSTM": lambda: nn.GConvLSTM(2, 3, 2, lambda_max=1.7, loops="remove"),
    "TGCN": lambda: nn.TGCN(2, 3, loop_weight=2.0),
    "EvolveGCNO": lambda: nn.EvolveGCNO(2, 3),
    "EvolveGCNO-gru": lambda: nn.EvolveGCNO(2, 3, evolution="gru"),
    "GNNRecurrence": lambda: nn.GNNRecurrence(nn.DCGRU(2, 3, 2), checkpoint=True),
}
PYG_MODELS = {
    "GATConv": lambda: pyg.GATConv(2, 3, heads=2),
    "GIN": lambda: pyg.GIN(2, 3, 2, norm="batch_norm"),
}


def filled(model):
    """With parameters that depend on no random generator."""
    for number, parameter in enumerate(model.double().parameters()):
        values = torch.arange(parameter.numel(), dtype=torch.float64) * 1.7 + number
        parameter.data.copy_(values.sin().view_as(parameter) / 2)
    return model


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, make in (CELLS | PYG_MODELS).items():
        model = filled(make())
        if name in PYG_MODELS:
            gnnc.pyg.accelerate(model, strict=name == "GIN")
        if not (path := FOLDER / f"{name}.pickle").exists():
            path.write_bytes(pickle.dumps(model))
