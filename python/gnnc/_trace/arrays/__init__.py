"""The stand-in for an array, and its operations."""

from . import operators  # noqa: F401  (completes `Traced`)
