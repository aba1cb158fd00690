"""Stand-ins for arrays and graphs, which write what is done with them as MLIR."""

from .calls import operators  # noqa: F401  (completes `Traced`)
