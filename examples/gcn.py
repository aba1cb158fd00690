"""Trains a two-layer GCN (Kipf and Welling, 2017) with NumPy and gnnc alone."""

import argparse
from typing import Any

import gnnc
import numpy as np
from node_data import Data, parse_and_load, report

WEIGHT_DECAY = 5e-4


@gnnc.jit
def gcn_layer(g: Any, x: Any, weight: Any, bias: Any) -> Any:
    g = g.add_self_loops(replace=True)
    norm = g.in_degree()[:, None] ** -0.5
    return norm * g.sum(g.src(norm * (x @ weight))) + bias


@gnnc.jit
def predict(layers: Any, g: Any, x: Any, key: Any = None) -> Any:
    """Log probabilities. A key turns dropout on."""
    training = key is not None
    hidden = gnnc.relu(gcn_layer(g, gnnc.dropout(x, 0.5, training, key=key), *layers[0]))
    return gnnc.log_softmax(gcn_layer(g, gnnc.dropout(hidden, 0.5, training, key=key), *layers[1]))


def loss(layers: Any, g: Any, x: Any, nodes: Any, labels: Any, key: Any) -> Any:
    scores = predict(layers, g, x, key)[nodes]
    cross_entropy = -(scores * gnnc.one_hot(labels, scores.shape[1])).sum(1).mean()
    return cross_entropy + WEIGHT_DECAY / 2 * (layers[0][0] ** 2).sum()


loss_and_gradients = gnnc.value_and_grad(loss)


class Adam:
    def __init__(self, parameters: list[np.ndarray], rate: float) -> None:
        self.state = [(p, np.zeros_like(p), np.zeros_like(p)) for p in parameters]
        self.rate = rate
        self.steps = 0

    def step(self, gradients: list[np.ndarray]) -> None:
        self.steps += 1
        for (parameter, mean, square), gradient in zip(self.state, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            spread = np.sqrt(square / (1 - 0.999**self.steps))
            parameter -= self.rate * mean / (1 - 0.9**self.steps) / (spread + 1e-8)


def new_layer(rng: np.random.Generator, inputs: int, outputs: int) -> list[np.ndarray]:
    limit = (6 / (inputs + outputs)) ** 0.5
    weight = rng.uniform(-limit, limit, (inputs, outputs))
    return [np.float32(weight), np.zeros(outputs, np.float32)]


def train(g: gnnc.CscGraph, data: Data, seed: int, epochs: int, hidden: int = 16) -> float:
    """The test accuracy at the epoch with the lowest validation loss."""
    rng = np.random.default_rng(seed)
    layers = [new_layer(rng, data.x.shape[1], hidden), new_layer(rng, hidden, data.y.max() + 1)]
    optimizer = Adam([*layers[0], *layers[1]], rate=0.01)

    best_loss, accuracy = np.inf, 0.0
    for epoch in range(epochs):
        key = np.array([seed, epoch])
        value, gradients = loss_and_gradients(
            layers, g, data.x, data.train, data.y[data.train], key
        )
        optimizer.step([*gradients[0], *gradients[1]])
        if seed == 0 and epoch % 50 == 0:
            print(f"epoch {epoch}: training loss {value:.3f}")

        scores = predict(layers, g, data.x)
        validation_loss = -scores[data.validation, data.y[data.validation]].mean()
        if validation_loss < best_loss:
            best_loss = validation_loss
            accuracy = float((scores[data.test].argmax(1) == data.y[data.test]).mean())
    return accuracy


def main() -> None:
    options, data = parse_and_load(argparse.ArgumentParser(description=__doc__), epochs=200)
    g = gnnc.CscGraph.from_edges(data.edge_index, len(data.x))
    layer = new_layer(np.random.default_rng(0), data.x.shape[1], 16)
    print(g, gcn_layer.explain(g, data.x, *layer), sep="\n")
    report([train(g, data, seed, options.epochs) for seed in range(options.seeds)])


if __name__ == "__main__":
    main()
