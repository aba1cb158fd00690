"""Trains a two-layer GAT (Veličković et al., 2018) in PyTorch, with a layer that gnnc compiles."""

import argparse
from typing import Any

import gnnc
import torch
from node_data import Data, parse_and_load, report
from torch import nn
from torch.nn import functional

DROPOUT, PATIENCE = 0.6, 100


@gnnc.jit
def attend(g: Any, z: Any, a_src: Any, a_dst: Any, training: bool) -> Any:
    """`z` is [nodes, heads, width]. Neither the scores nor the messages are ever stored."""
    g = g.add_self_loops(replace=True)
    score = g.src((z * a_src).sum(-1)) + g.dst((z * a_dst).sum(-1))
    alpha = gnnc.dropout(g.softmax(gnnc.leaky_relu(score, 0.2)), DROPOUT, training)
    return g.sum(alpha[..., None] * g.src(gnnc.dropout(z, DROPOUT, training)))


def glorot(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))


class GATLayer(nn.Module):
    def __init__(self, inputs: int, heads: int, width: int) -> None:
        super().__init__()
        self.weight = glorot(inputs, heads * width)
        self.a_src, self.a_dst = glorot(heads, width), glorot(heads, width)
        self.bias = nn.Parameter(torch.zeros(heads * width))

    def forward(self, g: gnnc.CscGraph, x: torch.Tensor) -> torch.Tensor:
        z = (x @ self.weight).view(-1, *self.a_src.shape)
        return attend(g, z, self.a_src, self.a_dst, self.training).flatten(1) + self.bias


class GAT(nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = GATLayer(inputs, 8, 8), GATLayer(64, 1, classes)

    def forward(self, g: gnnc.CscGraph, x: torch.Tensor) -> torch.Tensor:
        hidden = functional.elu(self.first(g, x))
        return self.second(g, functional.dropout(hidden, DROPOUT, self.training))


def train(g: gnnc.CscGraph, data: Data, seed: int, epochs: int) -> float:
    """The test accuracy at the epoch with the lowest validation loss."""
    torch.manual_seed(seed)
    model = GAT(data.x.shape[1], int(data.y.max()) + 1).to(data.x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)
    # Most features are zero, and dropout leaves a zero as it is.
    present = data.x.nonzero(as_tuple=True)
    features, dropped = data.x[present], torch.zeros_like(data.x)

    best_loss, best_epoch, accuracy = float("inf"), 0, 0.0
    for epoch in range(epochs):
        dropped[present] = functional.dropout(features, DROPOUT)
        logits = model.train()(g, dropped)
        optimizer.zero_grad()
        functional.cross_entropy(logits[data.train], data.y[data.train]).backward()
        optimizer.step()

        with torch.no_grad():
            logits = model.eval()(g, data.x)
        loss = functional.cross_entropy(logits[data.validation], data.y[data.validation]).item()
        if loss < best_loss:
            best_loss, best_epoch = loss, epoch
            accuracy = (logits[data.test].argmax(1) == data.y[data.test]).float().mean().item()
        elif epoch - best_epoch >= PATIENCE:
            break
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options, data = parse_and_load(parser, epochs=1000)
    data = Data(*(torch.tensor(array, device=options.device) for array in data))
    g = gnnc.CscGraph.from_edges(data.edge_index, len(data.x))
    print(g)
    report([train(g, data, seed, options.epochs) for seed in range(options.seeds)])


if __name__ == "__main__":
    main()
