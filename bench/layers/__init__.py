"""Well-known layers as plain `jit` functions, with the semantics of PyTorch Geometric's.

Each is written as if every edge held a tensor; the compiler knows none of them. They share these
conventions:

- `x` is the nodes' features, or a pair (sources, destinations) on a bipartite graph.
- A linear map or an inner network is a callable: a `Linear`, a function or an `nn.Module`.
- `dropout` is a probability, or None outside training. NumPy callers pass a `key` with it.
"""

from gnnc._ops.formulas import rgcn

from .aggregation import PowerMean, Softmax
from .attention import gat, gatv2, transformer
from .common import Linear
from .edge_networks import cfconv, cgconv, edge_conv, gine, nnconv, res_gated
from .neighbourhood import gen, gin, graph_conv, pna, sage
from .spectral import appnp, cheb, gcn, lgconv, sgconv

__all__ = [
    "Linear",
    "PowerMean",
    "Softmax",
    "appnp",
    "cfconv",
    "cgconv",
    "cheb",
    "edge_conv",
    "gat",
    "gatv2",
    "gcn",
    "gen",
    "gin",
    "gine",
    "graph_conv",
    "lgconv",
    "nnconv",
    "pna",
    "res_gated",
    "rgcn",
    "sage",
    "sgconv",
    "transformer",
]
