"""Finds the gathers and scatters along lists of indices, and pairs those lists into graphs."""

import collections
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx

from .modules import module_of
from .nodes import (
    bodies_of,
    example_of,
    is_call,
    is_view,
    key_of,
    name_of,
    storage_of,
    tensors_around,
    value_of,
)

_GATHERS = ("index_select", "gather")
_SCATTERS = ("index_add", "index_reduce", "scatter_add", "scatter_reduce")
INDEX_TYPES = (torch.int32, torch.int64)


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
    if not isinstance(spread, torch.Tensor) or spread.dtype not in INDEX_TYPES or not spread.ndim:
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
    fit = [line for line in fit if not line.tensor._version]  # or else its uses see other indices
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
    """A list that is only gathered with, such as a text's tokens, is no sign of a graph. Nor is a
    scatter of integers alone, such as a histogram, for which atomics are exact and need no sort."""
    lines = lines_in(graph)
    wholes = [n for n in graph.nodes if module_of(n) is not None or has_edges_inside(n)]
    ends = {line for pair in paired(lines) for line in pair}
    uses = [use for n in lines if n.is_scattered or n in ends for use in n.uses]
    has_floats = any(x.is_floating_point() for use in uses for x in tensors_around(use))
    return wholes + uses if wholes or ends or has_floats else []


def has_edges_inside(node: fx.Node) -> bool:
    return any(uses_along_edges(body.graph) for body in bodies_of(node))


def counts_of(uses: Sequence[fx.Node]) -> set[object]:
    """The symbolic sizes that a gather or a scatter changes."""
    counts: set[object] = set()
    for use in uses:
        shapes = [set(map(key_of, x.shape)) for x in tensors_around(use) if x.is_floating_point()]
        counts |= set.union(*shapes) - set.intersection(*shapes) if shapes else set()
    return {count for count in counts if not isinstance(count, int)}
