"""gnnc in `jax.export`. Importing this registers the custom calls that an exported function needs.

JAX exports only the custom calls that it knows, so pass `disabled_checks=gnnc.jax.CUSTOM_CALLS`.
"""

import jax

from ._jax import graph as _graph  # noqa: F401

__all__: list[str] = []

CUSTOM_CALLS = tuple(
    map(jax.export.DisabledSafetyCheck.custom_call, ("gnnc_run_artifact", "gnnc_derive"))
)
