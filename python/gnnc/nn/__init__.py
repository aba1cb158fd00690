"""Recurrent cells on graphs, as torch modules. Importing this loads torch."""

from .._base.public_names import publish as _publish
from ._cells import DCGRU, TGCN, EvolveGCNO, GConvGRU, GConvLSTM
from ._cells import _FlatLSTM as FlatLSTM  # noqa: F401
from ._cells import _Gates as Gates  # noqa: F401
from ._cells import _GCNGate as GCNGate  # noqa: F401
from ._recurrence import GNNRecurrence

__all__ = ["DCGRU", "TGCN", "EvolveGCNO", "GConvGRU", "GConvLSTM", "GNNRecurrence"]


_publish(__name__, [*__all__, "FlatLSTM", "GCNGate", "Gates"])  # pickles name the last three too
