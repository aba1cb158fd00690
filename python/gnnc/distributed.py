"""Graphs and indexes that are divided among the processes of `torch.distributed`."""

from ._base.public_names import publish as _publish
from ._distributed.calls import call_if_partitioned as _call_if_partitioned
from ._distributed.calls import explain
from ._distributed.partition import Partition
from ._distributed.search import ShardedIndex
from ._distributed.sums import all_sum, sum_gradients
from ._jit import function

__all__ = ["Partition", "ShardedIndex", "all_sum", "explain", "sum_gradients"]

function.call_if_partitioned = _call_if_partitioned


_publish(__name__, __all__)
