"""Loads arrays and graphs, checked, to the host or a GPU, and stores them."""

from ._base.public_names import publish as _publish
from ._errors import FormatError
from ._io.arrays import ArrayFile, read
from ._io.graphs import GraphData, read_graph
from ._io.report import Report, last_report
from ._io.writing import write

__all__ = [
    "ArrayFile",
    "FormatError",
    "GraphData",
    "Report",
    "last_report",
    "read",
    "read_graph",
    "write",
]


_publish(__name__, __all__)
