"""`gnnc.jit`."""

import functools
import inspect
import itertools
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, overload

from .. import _native
from .._arrays.devices import CPU
from .._base.current_trace import state as _tracing
from .._base.hooks import Hook
from .._base.imported import imported_torch
from .._graph import deferred
from .._runtime import programs
from .._runtime.backend import Backend
from .._runtime.call import run
from .._runtime.drawing import Drawing, draw_parts
from .._trace.record.backend_choice import checked_backend, using_backend
from .annealing import Annealing
from .arguments import Arguments
from .compilation import Compilation
from .dispatch import Call, Route, Traces, bind, find_call, remember
from .first_call import specialize
from .method import JitMethod, Jitted
from .plans import Layout, can_plan, layout_of, make_plan
from .reach import reach
from .specialization import Specialization

TARGETS = ("cpu", "cuda", "simt", "reference")

call_under_dynamo: Hook[Callable[["JitFunction", tuple[Any, ...], dict[str, Any]], Any]] = Hook()
call_by_jax: Hook[Callable[[Call, str, bool], list[Any]]] = Hook()
apply_transformed: Hook[Callable[[Specialization, Backend, str, list[Any]], Iterable[Any]]] = Hook()
# Set by gnnc.distributed. It makes a call that is passed a partition, and gives None for any other.
call_if_partitioned: Callable[..., Any] | None = None

_tokens = itertools.count()
_functions: "weakref.WeakValueDictionary[str, JitFunction]" = weakref.WeakValueDictionary()


def find(token: str) -> "JitFunction":
    return _functions[token]


class JitFunction(Jitted):
    """A function that is traced, compiled and cached for each kind of call."""

    _compiles_floats_in = False
    """Whether a float argument is treated as a captured float, and not as a run-time number."""
    _made_by: tuple[Callable[..., Any], tuple[Any, ...]] | None = None
    """For pickles: the public function that made it, if not `jit`, and that one's arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        target: str | None,
        static_argnames: str | Iterable[str],
        backend: str | None = None,
    ) -> None:
        if target is not None and target not in TARGETS:
            raise ValueError(f"target is {target!r}; use one of {', '.join(TARGETS)}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__).replace("\0", "")
        self._target = target
        self._backend = checked_backend(backend)
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        self._static = frozenset(
            [static_argnames] if isinstance(static_argnames, str) else static_argnames
        )
        if unknown := self._static - set(parameters):
            raise ValueError(
                f"static_argnames has {sorted(unknown)}, which {self._name} does not take"
            )
        self._layouts: dict[tuple[Any, ...], Layout] = {}
        self._traces = Traces()
        self._token = f"{self._name}#{next(_tokens)}"
        _functions[self._token] = self
        if next(iter(parameters), None) == "self":
            self.__class__ = _Bindable

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        torch = imported_torch()
        if torch is not None and torch.compiler.is_dynamo_compiling():
            return call_under_dynamo.get()(self, args, kwargs)
        if _tracing.tracer is not None:
            with using_backend(self._backend):
                return self._function(*args, **kwargs)
        result = _native.call_by_plan(
            self._traces.routes, self._layouts, self._target, self._function, args, kwargs
        )
        if result is NotImplemented and call_if_partitioned:
            result = call_if_partitioned(self, args, kwargs)
            result = NotImplemented if result is None else result
        return self._call(args, kwargs, {}) if result is NotImplemented else result

    def __set_name__(self, owner: type, name: str) -> None:
        self.__class__ = _Bindable

    def __reduce__(self) -> Any:
        # A decorated function is found by its name, which now means this object.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        settings = self._target, tuple(self._static), self._backend
        return self._made_by or (JitFunction, (self._function, *settings))

    def mlir(self, /, *args: Any, stage: str = "fused", **kwargs: Any) -> str:
        """The program for these arguments after `stage`: traced, named, differentiated, simplified,
        fused, scheduled, gpugraph, llvm or assembly."""
        _, compilation = self._compilation(args, kwargs)
        if stage == "traced":
            return compilation.source()
        if not stage:
            raise ValueError("stage must not be empty")
        return programs.text_after(stage, compilation.source(), compilation.target)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The kernels and library calls that these arguments would run, one on each line, and the
        per-edge tensors that would be stored, each with the reason."""
        parts = self._parts(args, kwargs)
        return "\n".join(line for title, each in parts for line in each.explained(title))

    def draw(self, /, *args: Any, **kwargs: Any) -> Drawing:
        """The DAG of steps that these arguments would run. A notebook shows it as a picture."""
        return draw_parts(self._parts(args, kwargs))

    def export(
        self,
        path: str | os.PathLike[str],
        /,
        *args: Any,
        targets: str | Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        """Writes an artifact for calls like this one, which `gnnc.load`, `gnn-run` and the C API
        run without the compiler. It has code for `targets` (by default this call's) and for a
        baseline CPU, and holds what the function captures as it is now."""
        from .export import export  # which few programs need

        export(self, path, args, kwargs, targets)

    def _compilation(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Specialization, Compilation]:
        (specialization, backend, arguments, sizes), _, _ = self._prepare(args, kwargs, {})
        target = self._target_for(backend)
        return specialization, specialization.compilation(arguments, backend, target, sizes)

    def _parts(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[tuple[str, programs.Executable]]:
        """The programs that a call runs, each with a title."""
        specialization, compilation = self._compilation(args, kwargs)
        parts = [("indices", stage) for stage in specialization.stages(compilation.target)]
        return [(f"{self._name}, {title}", each) for title, each in parts + compilation.passes()]

    def _target_for(self, backend: Backend) -> str:
        on_gpu = backend.device != CPU
        if self._target is not None and on_gpu != (self._target == "cuda"):
            raise ValueError(
                f"{self._name} has target={self._target!r}, "
                f"but its arguments are on {backend.label}"
            )
        return backend.gpu_target() if on_gpu else self._target or "cpu"

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], substitutes: Mapping[int, Any]
    ) -> tuple[Call, Any, Route | None]:
        """The call; an argument whose library the results must be converted to, if any; and the
        route by which a call with these arguments finds its traces."""
        if (spelling := (len(args), *kwargs)) not in self._layouts:
            self._layouts[spelling] = layout_of(self._signature, spelling, self._static)
        taken = _native.fingerprint(self._layouts, self._target, self._function, args, kwargs)
        key, values, roots = taken or (None, [], [])
        route = self._traces.routes.get(key)
        if route and (call := find_call(*route[:2], values, roots, substitutes)):
            return call, None, route

        named = self._signature.bind(*args, **kwargs).arguments
        arguments = Arguments(named.items(), self._static)
        seen, roots = roots, [self._function, *(value for _, value in arguments.objects)]
        if list(map(id, seen)) != list(map(id, roots)):
            key = None  # it took something for a static object that is not one
        candidates = self._traces.candidates(arguments, key)
        leader, values = arguments.leader, arguments.values
        call = find_call(candidates, leader, values, roots, substitutes)
        if not call:
            annealing = self._traces.annealing(arguments)
            specialization, captured = self._trace(arguments, substitutes, annealing)
            specialization.tables.history = annealing.tables
            call = bind(specialization, leader, values, captured, substitutes)
            assert call, "a trace fits the arguments that it was made from"
            remember(candidates, call, roots)
        return call, arguments.foreign, self._traces.routes.get(key)

    def _trace(
        self,
        arguments: Arguments,
        substitutes: Mapping[int, Any],
        annealing: Annealing | None = None,
    ) -> tuple[Specialization, list[Any]]:
        """For a call that fits no earlier trace. This also explains shapes that are wrong."""

        def body(trees: Any) -> Any:
            rebuilt = inspect.BoundArguments(self._signature, trees)
            with using_backend(self._backend):
                return self._function(*rebuilt.args, **rebuilt.kwargs)

        roots = [(self._name, self._function), *arguments.objects]
        walk = functools.partial(reach, roots, arguments.classes())
        attempt = functools.partial(specialize, self._name, walk, body, arguments, substitutes)
        leaves = arguments.leaves if self._compiles_floats_in else ()
        passed: Any = {leaf.name: leaf.value for leaf in leaves if leaf.kind == "float"}
        return (annealing or Annealing()).trace(attempt, walk, passed)

    def _call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], substitutes: Mapping[int, Any]
    ) -> Any:
        """`substitutes` has, by id, what torch.compile passes in place of captured values."""
        call, foreign, route = self._prepare(args, kwargs, substitutes)
        specialization, backend, arguments, sizes = call
        target = self._target_for(backend)
        if backend.is_jax:
            specialization.refuse_effects(self._name, "JAX")
            arrays = call_by_jax.get()(call, target, bool(self._target))
            return specialization.finish(arguments, arrays)
        if backend.is_transforming():
            outputs = apply_transformed.get()(specialization, backend, target, arguments)
            return specialization.finish(arguments, outputs)
        plans = specialization.plans
        if (
            route
            and route.number not in plans
            and not substitutes
            and can_plan(specialization, backend)
        ):
            plans[route.number] = make_plan(specialization, backend, target, arguments)
        specialization.complete(arguments, sizes, backend, target)
        compilation = specialization.compilation(arguments, backend, target, sizes)
        results: Iterable[Any]
        if compilation.differentiable:
            results = specialization.applying(compilation)(backend, arguments, sizes)
            foreign = None  # which could not take a gradient
        elif backend.is_traced:
            with backend.without_gradients():
                results = run(backend, compilation.forward, arguments, sizes)
        else:
            results = run(backend, compilation.forward, arguments, sizes)
        return specialization.finish(arguments, results, None if backend.is_traced else foreign)


class _Bindable(JitFunction):
    """One that is a method. The others have no `__get__`, because torch.compile would then fail to
    read them from an instance's attribute or from a closure."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else JitMethod(self, instance)


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    target: str | None = None,
    static_argnames: str | Iterable[str] = (),
    backend: str | None = None,
) -> JitFunction: ...
@overload
def jit(
    *,
    target: str | None = None,
    static_argnames: str | Iterable[str] = (),
    backend: str | None = None,
) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    target: str | None = None,
    static_argnames: str | Iterable[str] = (),
    backend: str | None = None,
) -> Any:
    """Compiles a function of graphs, arrays and numbers.

    `target` is "cpu", "cuda", "simt" (GPU kernels, emulated) or "reference" (a float64
    interpreter); by default it follows the arguments' device. Numbers are run-time values unless
    `static_argnames` names them. Bools, strings and None are always static.

    `backend="cudnn"` has cuDNN compute every graph reduction and attention in the function, or
    fails.
    """
    if function is None:
        return functools.partial(
            jit, target=target, static_argnames=static_argnames, backend=backend
        )
    if isinstance(function, JitFunction):
        static_argnames = static_argnames or function._static
        backend = backend or function._backend
        function = function._function
    return JitFunction(function, target, static_argnames, backend)


deferred.connect(jit)
