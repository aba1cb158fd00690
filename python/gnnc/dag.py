"""Launch DAGs: kernels, copies and calls with the order between them. See docs/runtime.md."""

from ._base.public_names import publish as _publish
from ._dag.call import Call
from ._dag.graphs import Child, Dag, Executable, Loop, Node
from ._dag.kernels import Kernel
from ._dag.launch_mode import Stats, get_launch_mode, set_launch_mode, stats
from ._dag.memory import ReadOnly, Symbol
from ._dag.operations import Copy, Empty, Fill, Host, Launch, Library, Operation, Record, Wait
from ._dag.queue import Queue
from ._runtime.drawing import Drawing
from ._runtime.events import Event

__all__ = [
    "Call",
    "Child",
    "Copy",
    "Dag",
    "Drawing",
    "Empty",
    "Event",
    "Executable",
    "Fill",
    "Host",
    "Kernel",
    "Launch",
    "Library",
    "Loop",
    "Node",
    "Operation",
    "Queue",
    "ReadOnly",
    "Record",
    "Stats",
    "Symbol",
    "Wait",
    "get_launch_mode",
    "set_launch_mode",
    "stats",
]


_publish(__name__, __all__)
