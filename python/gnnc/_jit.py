"""`gnnc.jit`."""

import functools
import inspect
import itertools
import numbers
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, overload

import numpy as np

from . import _deferred, _program, _tree
from ._backends import NUMPY, Backend, backend_of, export_like, import_array
from ._backends.base import CPU
from ._call import Call, run
from ._graph import CscGraph
from ._trace.specialization import Leaf, Specialization, Static, specialize
from ._trace.trace import Tracer

TARGETS = ("cpu", "cuda", "simt", "reference")

_tokens = itertools.count()
_functions: "weakref.WeakValueDictionary[str, JitFunction]" = weakref.WeakValueDictionary()


def find(token: str) -> "JitFunction":
    return _functions[token]


def _is_symbolic(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, (torch.SymInt, torch.SymFloat))


def _as_static(value: Any, name: str) -> Static:
    if _is_symbolic(value):
        value = value.node.pytype(value)
    if isinstance(value, CscGraph) or hasattr(value, "__dlpack__") or not isinstance(value, Hashable):
        raise TypeError(
            f"{name} is a {type(value).__name__}, which cannot be a static argument; "
            "pass arrays, graphs, numbers or hashable values"
        )
    return Static(value, type(value))


class _Arguments:
    """A call's arguments, flattened. `key` holds all that selects a trace, except for shapes."""

    def __init__(self, named: Iterable[tuple[str, Any]], static_names: frozenset[str]) -> None:
        self.leaves: list[Leaf] = []
        self.structures: list[tuple[str, _tree.Structure]] = []
        self.foreign: Any = None  # an argument from a library that has no backend
        self._placed: list[tuple[str, Backend, bool]] = []
        for name, tree in named:
            found: list[tuple[str, Any]] = []
            self.structures.append((name, _tree.flatten(tree, name, found)))
            for path, value in found:
                self.leaves.append(self._leaf(path, value, name in static_names))
        self.backend = self._common_backend()
        self.autocast = self.backend.autocast_dtype()
        self.key = (*self.structures, *[leaf.kind for leaf in self.leaves], self.autocast)

    def _leaf(self, name: str, value: Any, is_static: bool) -> Leaf:
        if isinstance(value, CscGraph) and not is_static:
            self._placed.append((name, value._backend(), False))
            return Leaf(name, value, value._kind())
        array = None if is_static else import_array(value, name)
        if array is not None:
            if array is not value:
                self.foreign = value
            backend = backend_of(array)
            self._placed.append((name, backend, True))
            needs_grad = getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled()
            return Leaf(name, array, (backend.dtype_of(array, name), array.ndim, needs_grad))
        if is_static or isinstance(value, (bool, np.bool_)):
            return Leaf(name, value, _as_static(value, name))
        if isinstance(value, numbers.Real):
            return Leaf(name, float(value), "number")
        return Leaf(name, value, "number" if _is_symbolic(value) else _as_static(value, name))

    def _common_backend(self) -> Backend:
        """Results are torch's if any array is, else like the first array, else like the graph."""
        if not self._placed:
            return NUMPY
        first_name, first, _ = self._placed[0]
        for name, backend, _ in self._placed:
            if backend.label != first.label:
                raise ValueError(
                    f"{name} is on {backend.label}, but {first_name} is on {first.label}; "
                    "move one of them"
                )
        return max(self._placed, key=lambda entry: (entry[2], entry[1].precedence))[1]


class JitFunction:
    """A function that is traced, compiled and cached for each kind of arguments it is called with."""

    def __init__(
        self, function: Callable[..., Any], target: str | None, static_argnames: str | Iterable[str]
    ) -> None:
        if target is not None and target not in TARGETS:
            raise ValueError(f"target is {target!r}; use one of {', '.join(TARGETS)}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._target = target
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        is_plain = all(p.kind == p.POSITIONAL_OR_KEYWORD for p in parameters.values())
        self._positional = tuple(parameters) if is_plain else None
        self._static = frozenset([static_argnames] if isinstance(static_argnames, str) else static_argnames)
        if unknown := self._static - set(parameters):
            raise ValueError(f"static_argnames has {sorted(unknown)}, which {self._name} does not take")
        self._specializations: dict[Hashable, list[Specialization]] = {}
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
        for title, executable in zip(("forward", "backward"), call.specialization.load(target), strict=False):
            lines.append(f"{self._name}, {title}, on {target}:")
            lines += [f"  {step}" for step in executable.steps]
        return "\n".join(lines)

    def _target_for(self, backend: Backend) -> str:
        on_gpu = backend.device != CPU
        if self._target is not None and on_gpu != (self._target == "cuda"):
            raise ValueError(
                f"{self._name} has target={self._target!r}, but its arguments are on {backend.label}"
            )
        return backend.gpu_target() if on_gpu else self._target or "cpu"

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, _Arguments]:
        named: Iterable[tuple[str, Any]]
        if not kwargs and self._positional is not None and len(args) == len(self._positional):
            named = zip(self._positional, args, strict=True)
        else:
            named = self._signature.bind(*args, **kwargs).arguments.items()
        arguments = _Arguments(named, self._static)

        transient = arguments.backend.is_transient()
        values = [
            leaf.value._caching(transient) if isinstance(leaf.value, CscGraph) else leaf.value
            for leaf in arguments.leaves
            if not isinstance(leaf.kind, Static)
        ]
        candidates = self._specializations.setdefault(arguments.key, [])
        for candidate in candidates:
            if bound := candidate.bind(values):
                return Call(candidate, arguments.backend, *bound), arguments

        # Shapes that fit no earlier trace are traced anew, which also explains any that are wrong.
        def body(leaves: list[Any]) -> Any:
            remaining = iter(leaves)
            trees = {name: _tree.unflatten(tree, remaining) for name, tree in arguments.structures}
            rebuilt = inspect.BoundArguments(self._signature, trees)  # type: ignore[arg-type]
            return self._function(*rebuilt.args, **rebuilt.kwargs)

        traced = specialize(self._name, body, arguments.leaves, arguments.autocast)
        bound = traced.bind(values)
        assert bound, "a trace fits the arguments that it was made from"
        candidates.append(traced)
        return Call(traced, arguments.backend, *bound), arguments

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call, arguments = self._prepare(args, kwargs)
        executables = call.specialization.load(self._target_for(call.backend))
        results: Iterable[Any]
        if call.specialization.differentiable:
            from ._torch import autograd

            results = autograd.apply(call, *executables)
        else:
            results = run(call.backend, executables[0], call.arguments, call.sizes)
            if arguments.foreign is not None:
                results = [export_like(arguments.foreign, result) for result in results]
        return call.specialization.structure_results(results)


@overload
def jit(
    function: Callable[..., Any], /, *, target: str | None = None, static_argnames: str | Iterable[str] = ()
) -> JitFunction: ...
@overload
def jit(
    *, target: str | None = None, static_argnames: str | Iterable[str] = ()
) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(
    function: Callable[..., Any] | None = None, /, *, target: str | None = None, static_argnames: str | Iterable[str] = ()
) -> Any:
    """Compiles a function of graphs, arrays and numbers.

    `target` is "cpu", "cuda", "simt" (GPU kernels, emulated) or "reference" (a float64 interpreter);
    by default it follows the arguments' device. Numbers are run-time values unless
    `static_argnames` names them. Bools, strings and None are always static.
    """
    if function is None:
        return functools.partial(jit, target=target, static_argnames=static_argnames)
    if isinstance(function, JitFunction):
        static_argnames = static_argnames or function._static
        function = function._function
    return JitFunction(function, target, static_argnames)


_deferred.connect(jit)
