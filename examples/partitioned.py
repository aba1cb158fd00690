"""Trains a two-layer GCN on a graph that is divided among processes.

    torchrun --nproc-per-node 2 examples/partitioned.py

The layer is the one that a single process would use.
"""

import argparse
import os
from typing import Any

import gnnc
import torch
import torch.distributed as dist
from gnnc.distributed import Partition, all_sum, sum_gradients
from node_data import Data, parse_and_load, report
from torch import nn
from torch.nn import functional


class GCNLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    @gnnc.jit
    def forward(self, g: Any, x: Any) -> Any:
        g = g.add_self_loops(replace=True)
        norm = g.in_degree()[:, None] ** -0.5
        return norm * g.sum(g.src(norm * (x @ self.weight))) + self.bias


class GCN(nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = GCNLayer(inputs, 16), GCNLayer(16, classes)

    def forward(self, g: Any, x: torch.Tensor) -> torch.Tensor:
        return self.second(g, functional.dropout(self.first(g, x).relu(), 0.5, self.training))


def divide(data: Data, device: torch.device) -> tuple[Partition, Data]:
    """This rank's rows, with masks in place of the lists of nodes. A data set too large to load
    would be opened with `np.load(path, mmap_mode="r")`, and indexed in the same way."""
    g = Partition.from_edges(data.edge_index, len(data.x))
    x, y = (torch.tensor(table[g.nodes.numpy()]) for table in (data.x, data.y))
    masks = (torch.isin(g.nodes, torch.tensor(nodes)) for nodes in data[3:])
    return g.to(device), Data(None, *(rows.to(device) for rows in (x, y, *masks)))


def mean_over(mask: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """This rank's share of the mean over all ranks."""
    return values[mask].sum() / all_sum(mask.sum())


def train(g: Partition, own: Data, classes: int, seed: int, epochs: int) -> float:
    torch.manual_seed(seed)  # the same parameters on every rank
    model = GCN(own.x.shape[1], classes).to(own.x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
    torch.manual_seed(seed * dist.get_world_size() + dist.get_rank())  # but other dropout masks

    for epoch in range(epochs):
        optimizer.zero_grad()
        losses = functional.cross_entropy(model(g, own.x), own.y, reduction="none")
        share = mean_over(own.train, losses)
        share.backward()
        sum_gradients(model.parameters())
        optimizer.step()
        if seed == 0 and epoch % 50 == 0:
            loss = all_sum(share.detach())
            if dist.get_rank() == 0:
                print(f"epoch {epoch}: training loss {loss:.3f}")

    with torch.no_grad():
        is_right = model.eval()(g, own.x).argmax(1) == own.y
    return all_sum(mean_over(own.test, is_right)).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default)
    options, data = parse_and_load(parser, epochs=200)
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this program with torchrun")
    device = torch.device(options.device)
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if options.device == "cuda" else "gloo")

    classes = int(data.y.max()) + 1
    g, own = divide(data, device)
    del data
    print(f"{g}\n", end="", flush=True)
    accuracies = [train(g, own, classes, seed, options.epochs) for seed in range(options.seeds)]
    if dist.get_rank() == 0:
        report(accuracies)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
