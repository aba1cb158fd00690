"""Lets an operation that is written for traced values be called on real arrays as well."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_waiting: list[tuple[Callable[..., Any], tuple[str, ...]]] = []
# A global, since torch.compile cannot guard the closure of a method of a graph that it made.
_compiled: list[Any] = []


def traceable(*static_argnames: str) -> Callable[[Function], Function]:
    """Inside `jit` the function is traced in place. Outside, it is compiled on its own."""

    def decorate(function: Function) -> Function:
        number = len(_waiting)
        _waiting.append((function, static_argnames))

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return _compiled[number](*args, **kwargs)

        return cast(Function, call)

    return decorate


def connect(jit: Callable[..., Any]) -> None:
    """`jit` depends on graphs, whose methods depend on `jit`; so they are joined afterwards."""
    _compiled.extend(jit(function, static_argnames=static) for function, static in _waiting)
