"""gnnc compiles computation on graphs into fused, repeatable CPU and GPU kernels."""

from ._agg_simple import agg_simple
from ._functions import clip, concat, maximum, minimum, relu, rsqrt, sqrt, where
from ._graph import CscGraph
from ._jit import JitFunction, jit
from ._native import get_num_threads, set_num_threads
from ._program import Stats, stats

__version__ = "0.1.0"

__all__ = [
    "CscGraph",
    "JitFunction",
    "Stats",
    "agg_simple",
    "clip",
    "concat",
    "get_num_threads",
    "jit",
    "maximum",
    "minimum",
    "relu",
    "rsqrt",
    "set_num_threads",
    "sqrt",
    "stats",
    "where",
]
