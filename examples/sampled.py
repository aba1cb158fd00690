"""Trains GraphSAGE (Hamilton et al., 2017) on sampled neighbourhoods, with PyG's own model."""

import argparse

import gnnc
import torch
from node_data import parse_and_load, positive, report
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from tqdm import trange

WIDTH, DROPOUT = 64, 0.5


def train(data: Data, loader: gnnc.pyg.NeighborLoader, hops: int, seed: int, epochs: int) -> float:
    """The test accuracy at the epoch with the lowest validation loss, on the whole graph."""
    torch.manual_seed(seed)
    model = GraphSAGE(data.num_features, WIDTH, hops, int(data.y.max()) + 1, dropout=DROPOUT)
    model = gnnc.pyg.accelerate(model.to(data.x.device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

    best_loss, accuracy = float("inf"), 0.0
    progress = trange(epochs, desc=f"seed {seed}", unit="epoch", disable=None)
    for _ in progress:
        model.train()
        for batch in loader:
            # A batch's first nodes are its seeds.
            logits = model(batch.x, batch.edge_index)[: batch.batch_size]
            optimizer.zero_grad()
            functional.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
            optimizer.step()

        with torch.no_grad():
            logits = model.eval()(data.x, data.edge_index)
        loss = functional.cross_entropy(logits[data.validation], data.y[data.validation]).item()
        progress.set_postfix(validation_loss=f"{loss:.3f}")
        if loss < best_loss:
            best_loss = loss
            accuracy = (logits[data.test].argmax(1) == data.y[data.test]).float().mean().item()
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batch-size", type=positive, default=64)
    parser.add_argument(
        "--fan-out", type=int, default=10, help="neighbours of a node at each hop; -1 takes all"
    )
    parser.add_argument("--hops", type=positive, default=2)
    options, arrays = parse_and_load(parser, epochs=50)
    data = Data(**{name: torch.tensor(array) for name, array in arrays._asdict().items()})
    data = data.to(options.device)
    try:
        loader = gnnc.pyg.NeighborLoader(
            data, [options.fan_out] * options.hops, data.train, options.batch_size, shuffle=True
        )
    except (ValueError, IndexError) as error:
        parser.error(str(error))
    seeds = range(options.seeds)
    report([train(data, loader, options.hops, seed, options.epochs) for seed in seeds])


if __name__ == "__main__":
    main()
