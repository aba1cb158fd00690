"""gnnc's public functions and transformations, which are built on `jit`."""

from .._graph.csc import find_communities, order_by_community

find_communities.register_name("gnnc._ops.communities", "find_groups")
order_by_community.register_name("gnnc._ops.communities", "grouped")
