"""`gnnc.jit`."""

import functools
import inspect
import itertools
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, overload

from . import _deferred, _program, _tree
from ._arguments import Arguments, fingerprint
from ._backends import Backend, export_like
from ._backends.base import CPU
from ._call import Call, run
from ._graph import CscGraph
from ._trace.specialization import Specialization, Static, specialize
from ._trace.trace import Tracer

TARGETS = ("cpu", "cuda", "simt", "reference")

_tokens = itertools.count()
_functions: "weakref.WeakValueDictionary[str, JitFunction]" = weakref.WeakValueDictionary()


def find(token: str) -> "JitFunction":
    return _functions[token]


def _bind(candidates: list[Specialization], backend: Backend, values: list[Any]) -> Call | None:
    transient = backend.is_transient()
    values = [v._caching(transient) if isinstance(v, CscGraph) else v for v in values]
    for candidate in candidates:
        if bound := candidate.bind(values):
            return Call(candidate, backend, *bound)
    return None


class JitFunction:
    """A function that is traced, compiled and cached for each kind of call."""

    def __init__(
        self, function: Callable[..., Any], target: str | None, static_argnames: str | Iterable[str]
    ) -> None:
        if target is not None and target not in TARGETS:
            raise ValueError(f"target is {target!r}; use one of {', '.join(TARGETS)}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__).replace("\0", "")
        self._target = target
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        is_plain = all(p.kind == p.POSITIONAL_OR_KEYWORD for p in parameters.values())
        self._plain_count = len(parameters) if is_plain else None
        self._static = frozenset(
            [static_argnames] if isinstance(static_argnames, str) else static_argnames
        )
        if unknown := self._static - set(parameters):
            raise ValueError(
                f"static_argnames has {sorted(unknown)}, which {self._name} does not take"
            )
        self._specializations: dict[Hashable, list[Specialization]] = {}
        self._is_static = tuple(name in self._static for name in parameters)
        self._routes: dict[Hashable, tuple[list[Specialization], Backend]] = {}
        self._token = f"{self._name}#{next(_tokens)}"
        _functions[self._token] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from ._torch import dynamo

            return dynamo.call(self._token, args, kwargs)
        if Tracer.is_active():
            return self._function(*args, **kwargs)
        return self._call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        # A decorated function is found by its name, which now means this object.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return JitFunction, (self._function, self._target, tuple(self._static))

    def mlir(self, *args: Any, stage: str = "fused", **kwargs: Any) -> str:
        """The program for these arguments after `stage`: traced, named, differentiated, simplified,
        fused, scheduled, gpugraph, llvm or assembly."""
        call, _ = self._prepare(args, kwargs)
        source = call.specialization.source
        if stage == "traced":
            return source
        if not stage:
            raise ValueError("stage must not be empty")
        return _program.text_after(stage, source, self._target_for(call.backend))

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """The kernels and library calls that these arguments would run, one on each line."""
        call, _ = self._prepare(args, kwargs)
        target = self._target_for(call.backend)
        lines = []
        for title, executable in zip(
            ("forward", "backward"), call.specialization.load(target), strict=False
        ):
            lines.append(f"{self._name}, {title}, on {target}:")
            lines += [f"  {step}" for step in executable.steps]
        return "\n".join(lines)

    def _target_for(self, backend: Backend) -> str:
        on_gpu = backend.device != CPU
        if self._target is not None and on_gpu != (self._target == "cuda"):
            raise ValueError(
                f"{self._name} has target={self._target!r}, "
                f"but its arguments are on {backend.label}"
            )
        return backend.gpu_target() if on_gpu else self._target or "cpu"

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Any]:
        """The call, and an argument whose library the results must be converted to, if any."""
        is_plain = not kwargs and len(args) == self._plain_count
        quick = fingerprint(args, self._is_static) if is_plain else None
        if quick and (route := self._routes.get(quick[0])) and (call := _bind(*route, quick[1])):
            return call, None

        arguments = Arguments(self._signature.bind(*args, **kwargs).arguments.items(), self._static)
        values = [leaf.value for leaf in arguments.leaves if not isinstance(leaf.kind, Static)]
        candidates = self._specializations.setdefault(arguments.key, [])
        if quick:
            self._routes[quick[0]] = candidates, arguments.backend
        call = _bind(candidates, arguments.backend, values)
        if not call:
            candidates.append(self._trace(arguments))
            call = _bind(candidates[::-1], arguments.backend, values)
            assert call, "a trace fits the arguments that it was made from"
        return call, arguments.foreign

    def _trace(self, arguments: Arguments) -> Specialization:
        """For shapes that fit no earlier trace. This also explains any that are wrong."""

        def body(leaves: list[Any]) -> Any:
            remaining = iter(leaves)
            trees = {name: _tree.unflatten(tree, remaining) for name, tree in arguments.structures}
            rebuilt = inspect.BoundArguments(self._signature, trees)
            return self._function(*rebuilt.args, **rebuilt.kwargs)

        return specialize(self._name, body, arguments.leaves, arguments.autocast)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call, foreign = self._prepare(args, kwargs)
        executables = call.specialization.load(self._target_for(call.backend))
        results: Iterable[Any]
        if call.specialization.differentiable:
            from ._torch import autograd

            results = autograd.apply(call, *executables)
        else:
            results = run(call.backend, executables[0], call.arguments, call.sizes)
            if foreign is not None:
                results = [export_like(foreign, result) for result in results]
        return call.specialization.structure_results(results)


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    target: str | None = None,
    static_argnames: str | Iterable[str] = (),
) -> JitFunction: ...
@overload
def jit(
    *, target: str | None = None, static_argnames: str | Iterable[str] = ()
) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    target: str | None = None,
    static_argnames: str | Iterable[str] = (),
) -> Any:
    """Compiles a function of graphs, arrays and numbers.

    `target` is "cpu", "cuda", "simt" (GPU kernels, emulated) or "reference" (a float64
    interpreter); by default it follows the arguments' device. Numbers are run-time values unless
    `static_argnames` names them. Bools, strings and None are always static.
    """
    if function is None:
        return functools.partial(jit, target=target, static_argnames=static_argnames)
    if isinstance(function, JitFunction):
        static_argnames = static_argnames or function._static
        function = function._function
    return JitFunction(function, target, static_argnames)


_deferred.connect(jit)
