"""Runs a compiled function: from its arguments to the arrays that its ports take."""

from typing import Any

from .._arrays.library import Array
from .._arrays.sizes import Size
from .backend import Backend
from .doubts import CHECKS
from .programs import Executable


def run(
    backend: Backend, executable: Executable, arguments: list[Any], sizes: dict[str, Size]
) -> list[Array]:
    """The graphs among `arguments` must have been through `CscGraph._caching`."""
    runner = backend.runner(executable)
    if runner:
        return runner.run(arguments, sizes)

    # As `Callee::inputsFrom` in the runtime, for a framework that records the call.
    known = [sizes.get(name) for name in executable.size_names]
    inputs = [arguments[port.argument] for port in executable.inputs]
    for position, port in executable.graph_ports:
        array = inputs[position] = inputs[position]._port(port.part, port.reversed)
        # The lengths of a graph's own arrays are sizes too.
        if port.shape[0] < 0 and known[-1 - port.shape[0]] is None:
            known[-1 - port.shape[0]] = array.shape[0]
    doubts = [doubt for at in executable.graph_arguments for doubt in arguments[at]._doubts]
    return backend.run(executable, known, inputs, [*doubts, *sizes.get(CHECKS, ())])
