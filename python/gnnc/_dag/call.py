"""A call of a compiled function, as a node."""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, cast

from .. import _native
from .._arrays.exchange import export_like
from .._arrays.library import Array
from .._base.imported import imported_torch
from .._jit.function import JitFunction
from .._jit.method import JitMethod
from .._load.artifact import Artifact
from .._runtime import doubts as _doubts
from .._runtime.backend import NUMPY, Backend, backend_of
from .._runtime.call import run
from .._runtime.entry import Entry, Origin
from .._runtime.programs import Executable, Part
from .._trace.record.dims import Dim
from .._trace.record.tracer import RandomKey, SizeHolder, Tracer
from .memory import Memory
from .operations import Operation


class _Planner:
    """Stands in for a backend, and makes a DAG where that would run the function."""

    def __init__(self) -> None:
        self.memories: list[Memory] = []

    def replacing(self, backend: Backend) -> Backend:
        self.backend = backend
        self.stream, self.is_transient = backend.stream, backend.is_transient
        return cast(Backend, self)

    def runner(self, executable: Executable) -> None:
        return None

    def run(
        self,
        executable: Executable,
        sizes: list[int],
        inputs: list[Any],
        doubts: Sequence[_doubts.Doubt],
    ) -> list[Array]:
        backend = self.backend
        _doubts.settle(backend, doubts)
        if executable.is_interpreted:
            raise ValueError("the reference target is interpreted, and has no DAG")
        layouts, workspace_bytes = executable.needs(tuple(sizes))
        outputs = [backend.empty(shape, dtype) for dtype, _, shape, _ in layouts]
        # A table is in host memory, and is read only now.
        views = [
            NUMPY.view(value)
            if port.part == Part.TABLE
            else self._lend(value, "an argument", is_written=False)
            for port, value in zip(executable.inputs, inputs, strict=True)
        ]
        results = [self._lend(value, "a result", is_written=True) for value in outputs]
        context, workspace = backend._context(0, workspace_bytes, executable.allows_tf32)
        if workspace is not None:
            self._lend(workspace, "the workspace", is_written=False)
        try:
            self.dag = _native.function_dag(executable.native, sizes, views, results, context)
        except ValueError as error:
            error.add_note("A DAG reads arrays in place, so it cannot copy one to fit its kernels.")
            raise
        return outputs

    def _lend(self, value: Any, name: str, is_written: bool) -> Any:
        if isinstance(value, (int, float)):
            return float(value)
        self.memories.append(Memory(value, name, is_written))
        return backend_of(value).view(value)


# What the host makes before each call would be stale at a DAG's second launch.
_DRAWS_KEY = "draws a random key at each call, which a DAG cannot; pass key= an array"
_INDEXES = (
    "indexes by an array, or has the host look at its data, at each call, which a DAG cannot; "
    "pass indices as a CscGraph"
)


def _plan_traced(
    function: JitFunction, args: tuple[Any, ...], kwargs: dict[str, Any], planner: _Planner
) -> Any:
    (specialization, backend, arguments, sizes), foreign = function._prepare(args, kwargs, {})
    target = function._target_for(backend)
    late = {
        type(recipe)
        for recipe, early in zip(specialization.implied, specialization.early.values(), strict=True)
        if early is None and not isinstance(recipe, (Dim, SizeHolder))
    }
    if late or specialization.checks:
        raise ValueError(f"{function._name} {_DRAWS_KEY if RandomKey in late else _INDEXES}")
    specialization.complete(arguments, sizes, backend, target)
    executable = specialization.compilation(arguments, backend, target).forward
    results = run(planner.replacing(backend), executable, arguments, sizes)
    if foreign is not None:
        results = [export_like(foreign, result) for result in results]
    return specialization.structure_results(results)


def _plan_loaded(
    artifact: Artifact, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], planner: _Planner
) -> Any:
    def stand_in(entry: Entry, backend: Backend) -> Backend:
        late = {value.origin for value in entry.values} & {Origin.KEY, Origin.LOOKUP, Origin.CHECK}
        if late:
            raise ValueError(f"{name} {_DRAWS_KEY if Origin.KEY in late else _INDEXES}")
        return planner.replacing(backend)

    return artifact._call(name, args, kwargs, stand_in)


class Call(Operation):
    """A call of a `gnnc.jit` function or of a loaded one, as a child. Each launch reads the arrays
    as they are then, and overwrites `result`; numbers and graphs stay as they were given. It
    records no gradient."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        if Tracer.is_active():
            raise ValueError("a DAG cannot be built inside a jit function")
        owner: Any = function
        if isinstance(function, JitMethod):
            owner, args = function.__func__, (function.__self__, *args)
        elif isinstance(function, functools.partial):  # as `artifact[name]` is
            owner = getattr(function.func, "__self__", None)

        planner = _Planner()
        with torch.no_grad() if (torch := imported_torch()) else nullcontext():
            if isinstance(owner, JitFunction):
                name, result = owner._name, _plan_traced(owner, args, kwargs, planner)
            elif isinstance(owner, Artifact):
                name = owner._named(*getattr(function, "args", [None]))
                result = _plan_loaded(owner, name, args, kwargs, planner)
            else:
                raise TypeError(f"{function!r} is not compiled; pass gnnc.jit(function)")
        self.result = result
        """What the function returns. Its arrays hold nothing until a launch."""
        # An artifact holds the Python functions that its host calls are bound to.
        super().__init__("child", name, pointees=planner.memories, kept=(planner.dag, owner))
        self._params.child(planner.dag)
