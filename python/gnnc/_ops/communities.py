"""An order of visiting rows in which those that share neighbours come together.

Random features are averaged along the edges and back, a few times. What differs inside a community
fades, and what differs between communities stays, so the features' signs name a node's community.
"""

from typing import Any

from .._arrays.library import Array
from .._graph.csc import CscGraph
from .._jit.function import jit
from . import functions as fn

_SIGNS, _ROUND_TRIPS = 16, 8
# A group keeps the work list's own order, so this many rows give each warp rows of like lengths.
_GROUP_ROWS = 4096
_LONG = 4  # times the mean degree


def _averaged(g: Any, x: Any) -> Any:
    """Centred, since what all nodes have in common fades slowest."""
    mean = g.mean(g.src(x))
    return mean - mean.mean(0)


def _signs(x: Any) -> Any:
    return fn.where(x > 0, 1 << fn.arange(_SIGNS), 0).sum(1).astype("int32")


@jit
def _names(g: Any) -> tuple[Any, Any]:
    of_sources = fn.dropout(fn.ones((g.num_src_nodes, _SIGNS), "float32"), 0.5, key=0) - 1
    for _ in range(_ROUND_TRIPS):
        of_destinations = _averaged(g, of_sources)
        of_sources = _averaged(g.reverse(), of_destinations)
    return _signs(of_sources), _signs(of_destinations)


@jit
def _first_of_name(by_name: Any, starts: Any) -> Any:
    return by_name.dst(starts) // _GROUP_ROWS


def _groups_of(names: Array) -> Array:
    by_name = CscGraph.from_batch(names, 1 << _SIGNS)
    return _first_of_name(by_name, by_name.offsets[:-1])


def find_groups(graph: CscGraph) -> tuple[Array, Array]:
    """The number of each source's group, and of each destination's."""
    of_sources, of_destinations = _names(graph)
    return _groups_of(of_sources), _groups_of(of_destinations)


@jit
def _turn_of_items(items: Any, groups: Any, past_all: int, long: int) -> Any:
    is_short = items[:, 2] - items[:, 1] <= long
    turn = groups[items[:, 0]] + fn.where(is_short, past_all, 0)
    return fn.where(items[:, 0] < 0, 2 * past_all, turn).astype("int32")


def grouped(items: Array, groups: Array, num_edges: int) -> Array:
    """A work list's items, group by group: first the long ones, which would otherwise still be
    running when all else is done, and then the rest. The unused ones stay last."""
    past_all = groups.shape[0] // _GROUP_ROWS + 1
    turns = _turn_of_items(items, groups, past_all, _LONG * num_edges // groups.shape[0])
    return items[CscGraph.from_batch(turns, 2 * past_all + 1).map_csc_to_coo]
