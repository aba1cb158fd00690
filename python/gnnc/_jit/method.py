"""A `jit` function that was looked up on an instance."""

import functools
import inspect
import types
from typing import Any


class Jitted:
    """The base of `JitFunction`, by which the modules that it imports can recognise one."""


class JitMethod:
    """Unlike Python's own bound method, it passes the instance to `explain` and `mlir` too, and
    torch.compile does not take its function for a plain one."""

    def __init__(self, function: Any, instance: object) -> None:
        self._parts = function, instance  # torch.compile cannot read a descriptor held directly

    @property
    def __func__(self) -> Any:
        return self._parts[0]

    @property
    def __self__(self) -> Any:
        return self._parts[1]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        return str(self.__func__.explain(self.__self__, *args, **kwargs))

    def mlir(self, /, *args: Any, **kwargs: Any) -> str:
        return str(self.__func__.mlir(self.__self__, *args, **kwargs))

    def draw(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__.draw(self.__self__, *args, **kwargs)

    def export(self, path: Any, /, *args: Any, **kwargs: Any) -> None:
        self.__func__.export(path, self.__self__, *args, **kwargs)

    @property
    def __name__(self) -> str:
        return str(self.__func__._name)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(functools.partial(self.__func__._function, self.__self__))

    def __reduce__(self) -> Any:
        kinds = type(self.__self__).__mro__
        names = [n for kind in kinds for n, each in vars(kind).items() if each is self.__func__]
        return getattr, (self.__self__, names[0])


METHODS = (types.MethodType, JitMethod)
