"""One call of a compiled function: from its arguments to the arrays that its ports take."""

from typing import Any, NamedTuple

from ._backends import Array, Backend
from ._derivations import Size
from ._graph import CscGraph
from ._program import Executable, Part
from ._trace.specialization import Specialization


class Call(NamedTuple):
    specialization: Specialization
    backend: Backend
    arguments: list[Any]  # of the MLIR function: arrays, graphs and numbers
    sizes: dict[str, Size]


def run(
    backend: Backend, executable: Executable, arguments: list[Any], sizes: dict[str, Size]
) -> list[Array]:
    transient = backend.is_transient()
    arguments = [a._caching(transient) if isinstance(a, CscGraph) else a for a in arguments]
    known = [sizes.get(name) for name in executable.size_names]
    inputs = []
    for port in executable.inputs:
        value = arguments[port.argument]
        if port.part > Part.SCALAR:
            value = (value.reverse() if port.reversed else value)._part(port.part)
            # The lengths of a graph's own arrays are sizes too.
            if known[-1 - port.shape[0]] is None:
                known[-1 - port.shape[0]] = value.shape[0]
        inputs.append(value)
    return backend.run(executable, known, inputs)
