"""Trains a two-layer GCN (Kipf and Welling, 2017) whose layer gnnc compiles.

With no argument it classifies scikit-learn's digits, joined by a nearest-neighbour graph. It also
takes a Planetoid data set, such as Cora, as an .npz archive with `edge_index`, `y`, `train_idx`,
`val_idx`, `test_idx`, and CSR features in `x_indptr`, `x_indices`, `x_data` and `x_shape`.
"""

import argparse
import statistics
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import gnnc
import numpy as np
import torch
from torch.nn import functional


@gnnc.jit
def gcn_layer(g: Any, x: Any, weight: Any, bias: Any, activate: bool) -> Any:
    g = g.add_self_loops(replace=True)
    norm = g.in_degree()[:, None] ** -0.5
    y = norm * g.sum(g.src(norm * (x @ weight))) + bias
    return gnnc.relu(y) if activate else y


class GCNLayer(torch.nn.Module):
    def __init__(self, inputs: int, outputs: int, activate: bool) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(
            torch.nn.init.xavier_uniform_(torch.empty(inputs, outputs))
        )
        self.bias = torch.nn.Parameter(torch.zeros(outputs))
        self.activate = activate

    def forward(self, g: gnnc.CscGraph, x: torch.Tensor) -> torch.Tensor:
        return gcn_layer(g, x, self.weight, self.bias, self.activate)


class Data(NamedTuple):
    graph: gnnc.CscGraph
    x: torch.Tensor
    y: torch.Tensor
    train: torch.Tensor
    validation: torch.Tensor
    test: torch.Tensor


def load_digits(neighbours: int = 10) -> Data:
    from sklearn import datasets
    from sklearn.neighbors import kneighbors_graph

    pixels, labels = datasets.load_digits(return_X_y=True)
    nearest = kneighbors_graph(pixels, neighbours)
    graph = gnnc.CscGraph.from_edges(
        torch.tensor(np.stack((nearest + nearest.T).nonzero())), len(labels)
    )
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    x = torch.tensor(pixels / 16, dtype=torch.float32)
    return Data(graph, x, torch.tensor(labels), order[:200], order[200:500], order[500:])


def load_planetoid(path: Path) -> Data:
    with np.load(path) as archive:
        arrays = {name: torch.tensor(array) for name, array in archive.items()}
    x = torch.zeros(arrays["x_shape"].tolist())
    rows = torch.repeat_interleave(arrays["x_indptr"].diff())
    x[rows, arrays["x_indices"]] = arrays["x_data"].float()
    graph = gnnc.CscGraph.from_edges(arrays["edge_index"], len(x))
    labels_and_splits = (arrays[name].long() for name in ("y", "train_idx", "val_idx", "test_idx"))
    return Data(graph, functional.normalize(x, p=1), *labels_and_splits)


def train(data: Data, seed: int, epochs: int = 200, hidden: int = 16) -> float:
    """The test accuracy at the epoch with the lowest validation loss."""
    torch.manual_seed(seed)
    first = GCNLayer(data.x.shape[1], hidden, activate=True).to(data.x.device)
    second = GCNLayer(hidden, int(data.y.max()) + 1, activate=False).to(data.x.device)
    groups = [{"params": first.parameters(), "weight_decay": 5e-4}, {"params": second.parameters()}]
    optimizer = torch.optim.Adam(groups, lr=0.01)
    # Most features are zero, and dropout leaves a zero as it is.
    present = data.x.nonzero(as_tuple=True)
    features, dropped = data.x[present], torch.zeros_like(data.x)

    best_loss, accuracy = float("inf"), 0.0
    for _ in range(epochs):
        dropped[present] = functional.dropout(features)
        logits = second(data.graph, functional.dropout(first(data.graph, dropped)))
        optimizer.zero_grad()
        functional.cross_entropy(logits[data.train], data.y[data.train]).backward()
        optimizer.step()

        with torch.no_grad():
            logits = second(data.graph, first(data.graph, data.x))
        loss = functional.cross_entropy(logits[data.validation], data.y[data.validation]).item()
        if loss < best_loss:
            best_loss = loss
            accuracy = (logits[data.test].argmax(1) == data.y[data.test]).float().mean().item()
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", nargs="?", type=Path, help="a Planetoid data set")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seeds", type=int, default=1, help="how many runs to average")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error(f"--seeds is {options.seeds}, but must be at least 1")
    try:
        data = load_planetoid(options.archive) if options.archive else load_digits()
    except (OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile) as error:
        parser.error(f"cannot read {options.archive}: {error}")
    except KeyError as error:
        parser.error(f"{options.archive} has no array {error}")
    data = Data(*(field.to(options.device) for field in data))

    layer = GCNLayer(data.x.shape[1], 16, activate=True).to(options.device)
    print(
        data.graph, gcn_layer.explain(data.graph, data.x, layer.weight, layer.bias, True), sep="\n"
    )
    accuracies = [train(data, seed) for seed in range(options.seeds)]
    print("seeds:", *(f"{accuracy:.1%}" for accuracy in accuracies))
    print(f"test accuracy: {statistics.mean(accuracies):.1%}")


if __name__ == "__main__":
    main()
