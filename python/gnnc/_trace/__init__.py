"""Runs a Python function on stand-ins for its arguments, and writes what it did as MLIR."""

# First, since its operators are built from the modules that refer back to it.
from . import value  # noqa: F401
