"""A call of a compiled function, as a node."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, cast

from .. import _native
from .._arrays.library import Array
from .._base.imported import imported_torch
from .._jit.function import JitFunction
from .._jit.method import JitMethod
from .._jit.recipe import Recipe
from .._load.artifact import LoadedFunction
from .._runtime import doubts as _doubts
from .._runtime.backend import NUMPY, Backend, backend_of
from .._runtime.call import run
from .._runtime.entry import Origin
from .._runtime.programs import Executable, Part
from .._trace.record.tracer import Tracer
from .memory import Memory
from .operations import Operation


class _Planner:
    """Stands in for a backend, and makes a DAG where that would run the function."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.memories: list[Memory] = []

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
        outputs = [backend.empty(port.shape_for(sizes), port.dtype) for port in executable.outputs]
        # A table is in host memory, and is read only now.
        views = [
            NUMPY.view(value)
            if port.part == Part.TABLE
            else self._lend(value, "an argument", is_written=False)
            for port, value in zip(executable.inputs, inputs, strict=True)
        ]
        results = [self._lend(value, "a result", is_written=True) for value in outputs]
        address, workspace_bytes = 0, executable.native.workspace(sizes)
        if workspace_bytes:
            workspace = backend.empty((-(-workspace_bytes // 8),), "int64")
            address = self._lend(workspace, "the workspace", is_written=False)[0]
        context = backend.device, 0, address, workspace_bytes, executable.allows_tf32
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


def _plan(
    function: JitFunction | LoadedFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[str, _Planner, Any]:
    """The function's name, its DAG and its result."""
    recipe: Recipe
    if isinstance(function, JitFunction):
        (recipe, backend, arguments, sizes), foreign, _ = function._prepare(args, kwargs, {})
        name, target = function._name, function._target_for(backend)
        executable = recipe.compilation(arguments, backend, target).forward
    else:
        recipe, arguments, sizes, foreign = function._prepare(args, kwargs)
        name, backend, executable = recipe.entry.name, recipe.backend, recipe.main
    origins = {value.origin for value in recipe.entry.values}
    if origins & {Origin.KEY, Origin.LOOKUP, Origin.CHECK, Origin.FROM_EDGES, Origin.PREPARED}:
        raise ValueError(f"{name} {_DRAWS_KEY if Origin.KEY in origins else _INDEXES}")
    recipe.refuse_effects(name, "a DAG")
    recipe.complete(arguments, sizes, backend, executable.target)
    planner = _Planner(backend)
    results = run(cast(Backend, planner), executable, arguments, sizes)
    return name, planner, recipe.finish(arguments, results, foreign)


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
        if not isinstance(owner, (JitFunction, LoadedFunction)):
            raise TypeError(f"{function!r} is not compiled; pass gnnc.jit(function)")
        with torch.no_grad() if (torch := imported_torch()) else nullcontext():
            name, planner, result = _plan(owner, args, kwargs)
        self.result = result
        """What the function returns. Its arrays hold nothing until a launch."""
        # An artifact holds the Python functions that its host calls are bound to.
        super().__init__("child", name, pointees=planner.memories, kept=(planner.dag, owner))
        self._params.child(planner.dag)
