"""All that native code knows of graphs."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _native
from .._arrays.library import Array
from .._runtime.programs import Part
from .csc import CscGraph, order_by_community
from .edge_lists import graphs_of_edges
from .snapshots import Snapshots
from .topology import Topology


class Hooks(NamedTuple):
    topology: type
    graph: type
    snapshots: type
    kind_of: Callable[[Topology], Any]
    handle_of: Callable[[Topology], _native.Graph]
    derive: Callable[[Topology, int, int], Topology]  # by an origin and an age
    part_of: Callable[[Topology, int], Array]  # only for a handle that is `supplied`
    show: Callable[[CscGraph, int, list[Array]], None]  # arrays that the runtime now keeps
    of_edges: Callable[[list[Array], list[tuple[int, int]]], list[CscGraph]]
    order_by_community: Callable[[Array, Array, int], Array]


def connect() -> None:
    _native.connect_graphs(
        Hooks(
            topology=Topology,
            graph=CscGraph,
            snapshots=Snapshots,
            kind_of=operator.attrgetter("_known_kind"),
            handle_of=operator.attrgetter("_handle"),
            derive=lambda graph, origin, age: graph._derived_graph(origin, age),
            part_of=lambda graph, part: graph._oriented_part(Part(part), False),
            show=CscGraph._show,
            of_edges=graphs_of_edges,
            order_by_community=lambda *arguments: order_by_community.get()(*arguments),
        )
    )
