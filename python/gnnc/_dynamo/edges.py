"""The graph that two lists of indices stand for."""

from typing import Any

import torch
from torch import fx

from .._graph.csc import CscGraph
from .._graph.lookups import graph_of_computed_edges
from .._torch.edges import narrowed
from .lines import INDEX_TYPES, Line
from .nodes import ancestors, extract, is_number, is_torchs, name_of, tensors_around
from .source import Source


def holder(size: int, device: torch.device) -> torch.Tensor:
    """Only an array can tell a program a size."""
    return torch.empty((size, 0), device=device)


class Edges:
    """Makes the graph of two lists at each call, or finds it kept.

    It repeats the integer arithmetic that leads to the lists, so that a graph is kept even if the
    model adds self loops to its edges, or flips them.
    """

    def __init__(self, source: Source, ends: tuple[Line, Line], first_use: fx.Node) -> None:
        self.ends = ends
        with source.graph.inserting_before(first_use):
            counts = [source.size(line.count) for line in ends]
        outputs = [line.nodes[0] for line in ends]

        def is_repeated(node: fx.Node) -> bool:
            tensors = tensors_around(node)
            is_exact = all(x.dtype in INDEX_TYPES for x in tensors) and not is_number(node)
            is_pure = is_torchs(node) and "rand" not in name_of(node) and not source.touched(node)
            return is_exact and is_pure

        body, leaves = ancestors(outputs, is_repeated)
        self.operands: list[Any] = [*counts, *leaves]
        self.inputs = [each for each in self.operands if isinstance(each, fx.Node)]
        lists = extract(source.module, leaves, body, outputs)
        self._lists, self._code = lists.forward, lists.code

    def __call__(self, sources: int, destinations: int, *leaves: Any) -> CscGraph | list[Any]:
        """If the lists are no graph's, as with indices that count from the end, it gives them and
        a holder of each count. Each use then checks them by its own rule."""
        counts = sources, destinations
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        recipe = self._code, *(each for each in leaves if not isinstance(each, torch.Tensor))
        try:
            return graph_of_computed_edges(
                tensors, recipe, lambda: narrowed(torch.stack(self._lists(*leaves)), counts), counts
            )
        except ValueError:
            lists = self._lists(*leaves)
            return [*lists, *(holder(count, lists[0].device) for count in counts)]
