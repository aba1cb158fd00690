"""Finds the gathers and scatters along lists of indices, and pairs those lists into graphs."""

import collections
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx

from .._graph.csc import CscGraph
from .._graph.lookups import graph_of_computed_edges
from .._torch.edges import narrowed
from .modules import module_of
from .nodes import (
    ancestors,
    example_of,
    extract,
    is_call,
    is_number,
    is_torchs,
    is_view,
    key_of,
    name_of,
    storage_of,
    tensors_of,
    value_of,
)
from .source import Source

_GATHERS = ("index_select", "gather")
_SCATTERS = ("index_add", "index_reduce", "scatter_add", "scatter_reduce")
_INDEX_TYPES = (torch.int32, torch.int64)


@dataclass(eq=False)
class Line:
    """A list of indices, which several nodes may give: each layer takes its own `edge_index[0]`."""

    nodes: list[fx.Node] = field(default_factory=list)
    uses: list[fx.Node] = field(default_factory=list)
    rows: dict[Hashable, Any] = field(default_factory=dict)
    """The sizes of the axes that it indexes."""
    is_scattered: bool = False

    @property
    def tensor(self) -> torch.Tensor:
        tensor: torch.Tensor = value_of(self.nodes[0])
        return tensor

    @property
    def count(self) -> Any:
        return next(iter(self.rows.values()))


class _Use(NamedTuple):
    table: Any
    axis: Any
    index: Any
    scatters: bool


def _argument(node: fx.Node, position: int, name: str) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name)


def _by_key(table: Any, key: Any, scatters: bool) -> _Use | None:
    entries = list(key) if isinstance(key, (tuple, list)) else [key]
    arrays = [at for at, entry in enumerate(entries) if isinstance(value_of(entry), torch.Tensor)]
    if len(arrays) != 1:
        return None
    before, after = entries[: arrays[0]], entries[arrays[0] + 1 :]
    if any(entry is Ellipsis for entry in before):
        axis = -1 - sum(entry is not None for entry in after)
    else:
        axis = sum(entry is not None for entry in before)
    return _Use(table, axis, entries[arrays[0]], scatters)


def _use_in(node: fx.Node) -> _Use | None:
    name = name_of(node).removesuffix("_") if is_call(node) else ""
    table = _argument(node, 0, "input")
    if not isinstance(value_of(table), torch.Tensor):
        return None
    if name in (*_GATHERS, *_SCATTERS) or (name == "scatter" and "reduce" in node.kwargs):
        axis, index = _argument(node, 1, "dim"), _argument(node, 2, "index")
        return _Use(table, axis, index, name not in _GATHERS) if type(axis) is int else None
    if name == "index_put":
        return _by_key(table, _argument(node, 1, "indices"), bool(_argument(node, 3, "accumulate")))
    return _by_key(table, node.args[1], False) if name == "getitem" else None


def _list_behind(index: Any, use: _Use, node: fx.Node) -> fx.Node | None:
    """The node with one axis that `index` repeats for each column, or is itself."""
    spread = value_of(index)
    if not isinstance(spread, torch.Tensor) or spread.dtype not in _INDEX_TYPES or not spread.ndim:
        return None
    if spread.ndim > 1 and not name_of(node).startswith(("gather", "scatter")):
        return None
    length = key_of(spread.shape[use.axis if spread.ndim > 1 else 0])
    while value_of(index).ndim > 1:
        spreads = is_view(index) or name_of(index) in ("repeat", "tile", "contiguous")
        if not spreads or not isinstance(value_of(index := index.args[0]), torch.Tensor):
            return None
    is_whole = value_of(index).ndim and key_of(value_of(index).shape[0]) == length
    if not is_whole:
        return None
    while is_view(index) and _is_same_list(index.args[0], index):
        index = index.args[0]
    listed: fx.Node = index
    return listed


def _is_same_list(a: Any, b: fx.Node) -> bool:
    is_tensor = isinstance(value_of(a), torch.Tensor)
    return is_tensor and _place_of(value_of(a)) == _place_of(value_of(b))


def _place_of(line: torch.Tensor) -> Hashable:
    return storage_of(line), *map(key_of, (line.storage_offset(), *line.stride(), *line.shape))


def lines_in(graph: fx.Graph) -> list[Line]:
    lines: dict[Hashable, Line] = collections.defaultdict(Line)
    for node in graph.nodes:
        if (use := _use_in(node)) and (listed := _list_behind(use.index, use, node)):
            line, rows = lines[_place_of(value_of(listed))], value_of(use.table).shape[use.axis]
            line.nodes.append(listed)
            line.uses.append(node)
            line.rows[key_of(rows)] = rows
            line.is_scattered |= use.scatters
    return list(lines.values())


def _affinity(a: Line, b: Line) -> int:
    """How surely two lists are the ends of the same edges. Pairing others is right too, but the
    sorting would not pay."""
    if key_of(a.tensor.shape[0]) != key_of(b.tensor.shape[0]) or a.tensor.device != b.tensor.device:
        return 0
    if storage_of(a.tensor) == storage_of(b.tensor):
        return 3
    if a.rows.keys() == b.rows.keys():
        return 2
    is_long = example_of(a.tensor.shape[0]) >= max(example_of(a.count), example_of(b.count))
    return int(is_long and a.is_scattered != b.is_scattered)


def paired(lines: Sequence[Line]) -> list[tuple[Line, Line]]:
    """Sources and destinations. Messages go to the list that is scattered to."""
    fit = [line for line in lines if len(line.rows) == 1 and key_of(line.count) != 1]
    candidates = [(a, b) for at, a in enumerate(fit) for b in fit[at + 1 :] if _affinity(a, b)]
    pairs, taken = [], set[Line]()
    for pair in sorted(candidates, key=lambda pair: -_affinity(*pair)):
        if taken.isdisjoint(pair):
            taken.update(pair)
            a, b = sorted(
                pair, key=lambda n: (n.is_scattered, example_of(n.tensor.storage_offset()))
            )
            pairs.append((a, b))
    return pairs


def uses_along_edges(graph: fx.Graph) -> list[fx.Node]:
    """A list that is only gathered with, such as a text's tokens, is no sign of a graph."""
    lines, layers = lines_in(graph), [n for n in graph.nodes if module_of(n) is not None]
    ends = {line for pair in paired(lines) for line in pair}
    return layers + [use for n in lines if n.is_scattered or n in ends for use in n.uses]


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
            tensors = [x for each in (node, *node.all_input_nodes) for x in tensors_of(each)]
            is_exact = all(x.dtype in _INDEX_TYPES for x in tensors) and not is_number(node)
            is_pure = is_torchs(node) and "rand" not in name_of(node) and not source.touched(node)
            return is_exact and is_pure

        body, leaves = ancestors(outputs, is_repeated)
        self.operands: list[Any] = [*counts, *leaves]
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
