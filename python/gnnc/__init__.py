"""gnnc compiles computation on graphs into fused, repeatable CPU and GPU kernels."""

# ruff: noqa: F403, F405  (the array functions are listed once, in `__all__`)

import importlib
from typing import TYPE_CHECKING

from . import _cupy, _jax, _old_pickles, _pyg, _torch  # noqa: F401  (they register themselves)
from ._base.public_names import publish as _publish
from ._graph.csc import CscGraph
from ._graph.snapshots import Snapshots
from ._jit.function import JitFunction, jit
from ._load.artifact import Artifact, load
from ._ops.agg_hg_basis_post import agg_hg_basis_post
from ._ops.agg_simple import agg_simple, is_gnn_agg_simple_available
from ._ops.attention import mha_gat, mha_gat_v2, mha_simple
from ._ops.checkpoint import checkpoint
from ._ops.cuda_function import CudaFunction as CudaFunction
from ._ops.cuda_function import cuda_function
from ._ops.functions import *
from ._ops.grad import grad, value_and_grad
from ._ops.scan import scan
from ._runtime.doubts import check
from ._runtime.programs import Stats, stats
from ._runtime.threads import get_num_threads, set_num_threads
from ._search.point_graphs import knn_graph, periodic_radius_graph, radius_graph

__version__ = "0.1.0"

__all__ = [
    "Artifact",
    "CscGraph",
    "JitFunction",
    "Snapshots",
    "Stats",
    "abs",
    "acos",
    "agg_hg_basis_post",
    "agg_simple",
    "arange",
    "argmax",
    "argmin",
    "atan2",
    "broadcast_arrays",
    "broadcast_to",
    "ceil",
    "check",
    "checkpoint",
    "clip",
    "concat",
    "cos",
    "cross",
    "cuda_function",
    "diagonal",
    "dropout",
    "einsum",
    "elu",
    "erf",
    "exp",
    "expand_dims",
    "expm1",
    "floor",
    "full",
    "full_like",
    "gelu",
    "get_num_threads",
    "grad",
    "is_gnn_agg_simple_available",
    "isfinite",
    "isinf",
    "isnan",
    "jit",
    "knn_graph",
    "leaky_relu",
    "load",
    "log",
    "log1p",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "max",
    "maximum",
    "mean",
    "mha_gat",
    "mha_gat_v2",
    "mha_simple",
    "min",
    "minimum",
    "norm",
    "one_hot",
    "ones",
    "ones_like",
    "periodic_radius_graph",
    "prod",
    "radius_graph",
    "relu",
    "reshape",
    "round",
    "rsqrt",
    "scan",
    "set_num_threads",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "sinc",
    "softmax",
    "softplus",
    "split",
    "sqrt",
    "square",
    "stack",
    "stats",
    "stop_gradient",
    "sum",
    "take",
    "take_along_axis",
    "tanh",
    "tensordot",
    "transpose",
    "value_and_grad",
    "where",
    "zeros",
    "zeros_like",
]

_publish(__name__, [*__all__, "CudaFunction"])  # pickles name the last too

if TYPE_CHECKING:
    from . import cagra as cagra
    from . import dag as dag
    from . import distributed as distributed
    from . import filters as filters
    from . import io as io
    from . import jax as jax
    from . import nn as nn
    from . import pyg as pyg
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name in ("cagra", "dag", "distributed", "filters", "io", "jax", "nn", "pyg", "torch"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module 'gnnc' has no attribute {name!r}")
