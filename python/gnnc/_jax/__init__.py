"""JAX's arrays, tracers and transformations.

This file registers them with the lower layers. The others import JAX, and wait until it is used.
"""

from .._arrays.exchange import plain_jax_array
from .._graph.csc import from_jax_edges, jax_graph_class, move_by_jax
from .._graph.from_lookups import kept_by_jax
from .._graph.lookups import jax_lookup
from .._jit.arguments import leaf_for_jax
from .._jit.function import call_by_jax
from .._jit.preparation import jax_staged_lookup
from .._runtime.backend import jax_backends

plain_jax_array.register_name("gnnc._jax.backend", "plain_array")
jax_backends.register_name("gnnc._jax.backend", "jax_backend")
jax_graph_class.register_name("gnnc._jax.graph", "JaxGraph")
from_jax_edges.register_name("gnnc._jax.graph", "from_edges")
move_by_jax.register_name("gnnc._jax.graph", "moved")
jax_lookup.register_name("gnnc._jax.lookups", "lookup")
kept_by_jax.register_name("gnnc._jax.lookups", "kept_graph")
jax_staged_lookup.register_name("gnnc._jax.lookups", "staged_lookup")
leaf_for_jax.register_name("gnnc._jax.entry", "converted")
call_by_jax.register_name("gnnc._jax.entry", "run")
