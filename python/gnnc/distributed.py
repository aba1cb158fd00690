"""Graphs and indexes that are divided among the processes of `torch.distributed`."""

from . import _jit
from ._distributed.calls import call_if_partitioned as _call_if_partitioned
from ._distributed.calls import explain
from ._distributed.partition import Partition
from ._distributed.search import ShardedIndex
from ._distributed.sums import all_sum, sum_gradients

__all__ = ["Partition", "ShardedIndex", "all_sum", "explain", "sum_gradients"]

_jit.call_if_partitioned = _call_if_partitioned
