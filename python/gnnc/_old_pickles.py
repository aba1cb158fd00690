"""The private names by which pickles of gnnc 0.1 refer to classes and functions.

They also use `_pyg.layer`, `_search.params`, `nn._cells` and `nn._recurrence`. Whoever moves one of
those must add it here.
"""

import sys

from . import _graph, _jit
from ._graph import csc, snapshots
from ._jit import function
from ._ops import agg_simple, cuda_function, functions, grad, scan
from ._runtime import programs

sys.modules.update(
    {
        "gnnc._agg_simple": agg_simple,
        "gnnc._cuda_function": cuda_function,
        "gnnc._functions": functions,
        "gnnc._grad": grad,
        "gnnc._program": programs,
        "gnnc._scan": scan,
        "gnnc._snapshots": snapshots,
    }
)
# These two modules are packages now.
vars(_graph).update(CscGraph=csc.CscGraph)
vars(_jit).update(JitFunction=function.JitFunction)
