"""Has a trace call other functions in place of some of PyG's, if those are the ones gnnc knows."""

import threading
import types
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from .._trace.arrays import session
from .._trace.record.tracer import Tracer
from .digests import digest
from .refusal import Refusal

lock = threading.RLock()
"""One thread traces at a time."""


class Replacement(NamedTuple):
    """Of the attribute `name` of `owner`, which was `original` when gnnc was imported."""

    owner: Any
    name: str
    original: Any
    function: Callable[..., Any]
    """It gives NotImplemented where PyG's own code serves."""
    known: str
    """The digest of the code that `function` was written for."""
    methods: Sequence[tuple[type, str]]
    """Those that PyG's code calls, and that `function` stands for too."""

    def digest_of(self, function: Any) -> str:
        return digest([function, *(getattr(kind, name, None) for kind, name in self.methods)])


def _checked(replacements: Sequence[Replacement], reached: Container[int]) -> dict[Any, Any]:
    known = {}
    for each in replacements:
        # After a patch, other modules may still hold the original.
        current = getattr(each.owner, each.name, None)
        for function in {id(f): f for f in (each.original, current) if f is not None}.values():
            if id(function) not in reached:
                continue
            if each.digest_of(function) == each.known:
                known[function] = each.function
            else:
                name = f"{each.owner.__name__.rpartition('.')[2]}.{each.name}"
                raise Refusal(
                    f"PyG's {name}, or code that it calls, is patched or of a version that gnnc "
                    "does not know"
                )
    return known


def _trampoline(*args: Any, _gnnc_target: Any = None, **kwargs: Any) -> Any:
    return _gnnc_target(*args, **kwargs)


def _chooser(function: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    original = types.FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__
    )
    original.__kwdefaults__ = function.__kwdefaults__

    noting = session.noting_failure(replacement)

    def choose(*args: Any, **kwargs: Any) -> Any:
        result = noting(*args, **kwargs) if Tracer.is_active() else NotImplemented
        return original(*args, **kwargs) if result is NotImplemented else result

    return choose


@contextmanager
def redirected(replacements: Sequence[Replacement], reached: Container[int]) -> Iterator[None]:
    """It swaps each function's code, which serves every name that it was imported under. Other
    threads still get the original's result. `reached` has the ids of what the layer may call."""
    with lock:
        known = _checked(replacements, reached)
        saved = [(f, f.__code__, f.__kwdefaults__) for f in known]
        try:
            for function, replacement in known.items():
                function.__kwdefaults__ = {"_gnnc_target": _chooser(function, replacement)}
                function.__code__ = _trampoline.__code__
            yield
        finally:
            for function, code, defaults in saved:
                function.__code__ = code
                function.__kwdefaults__ = defaults
