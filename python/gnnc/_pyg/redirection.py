"""Has a trace call other functions in place of some of PyG's."""

import threading
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from . import session

lock = threading.RLock()
"""One thread traces at a time."""


def _trampoline(*args: Any, _gnnc_target: Any = None, **kwargs: Any) -> Any:
    return _gnnc_target(*args, **kwargs)


def _chooser(function: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    original = types.FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__
    )
    original.__kwdefaults__ = function.__kwdefaults__

    noting = session.noting_failure(replacement)

    def choose(*args: Any, **kwargs: Any) -> Any:
        result = noting(*args, **kwargs) if session.is_tracing() else NotImplemented
        return original(*args, **kwargs) if result is NotImplemented else result

    return choose


@contextmanager
def redirected(replacements: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """It swaps each function's code, which serves every name that it was imported under. Other
    threads still get the original's result."""
    with lock:
        saved = [(f, f.__code__, f.__kwdefaults__) for f in replacements]
        try:
            for function, replacement in replacements.items():
                function.__kwdefaults__ = {"_gnnc_target": _chooser(function, replacement)}
                function.__code__ = _trampoline.__code__
            yield
        finally:
            for function, code, defaults in saved:
                function.__code__ = code
                function.__kwdefaults__ = defaults
