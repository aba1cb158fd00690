"""gnnc's public functions and transformations, which are built on `jit`."""

from collections.abc import Callable
from typing import Any

from .._graph.csc import find_communities, order_by_community


@find_communities.register
def _find_communities() -> Callable[..., Any]:
    from .communities import find_groups

    return find_groups


@order_by_community.register
def _order_by_community() -> Callable[..., Any]:
    from .communities import grouped

    return grouped
