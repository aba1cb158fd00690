"""Lets an operation that is written for traced values be called on real arrays as well."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_waiting: list[tuple[Callable[..., Any], tuple[str, ...], list[Any]]] = []


def traceable(*static_argnames: str) -> Callable[[Function], Function]:
    """Inside `jit` the function is traced in place. Outside, it is compiled on its own."""

    def decorate(function: Function) -> Function:
        compiled: list[Any] = []
        _waiting.append((function, static_argnames, compiled))

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return compiled[0](*args, **kwargs)

        return cast(Function, call)

    return decorate


def connect(jit: Callable[..., Any]) -> None:
    """`jit` depends on graphs, whose methods depend on `jit`; so they are joined afterwards."""
    while _waiting:
        function, static_argnames, compiled = _waiting.pop()
        compiled.append(jit(function, static_argnames=static_argnames))
