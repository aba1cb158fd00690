"""What a traced function sees in place of a NumPy array that it finds by itself.

Beside a traced value the array is an input of the program. Whatever else reads its contents runs
only while the function is traced, so it is noted, and later calls compare them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._base import pytrees

MOST_WRITABLE_BYTES = 1 << 24
"""A larger array is not copied to see if the function edits it, and so is read-only to it."""
_METADATA = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags", "device"}


class Watched(np.ndarray[Any, Any]):
    _plain: np.ndarray[Any, Any]
    _note_read: Callable[[], None]

    def __array_finalize__(self, source: Any) -> None:
        self._plain = np.ndarray.view(self, np.ndarray)
        self._note_read = getattr(source, "_note_read", lambda: None)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name in _METADATA or not hasattr(np.ndarray, name):
            return super().__getattribute__(name)
        if callable(getattr(np.ndarray, name, None)):
            return lambda *args, **options: _apply(
                getattr(np.ndarray, name), self, *args, **options
            )
        return _apply(getattr, self, name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _apply(getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, _types: Any, args: Any, options: Any) -> Any:
        return _apply(function, *args, **options)


def watching(array: np.ndarray[Any, Any], note_read: Callable[[], None]) -> Watched:
    view = array.view(Watched)
    view.flags.writeable &= array.nbytes <= MOST_WRITABLE_BYTES
    view._plain, view._note_read = array, note_read
    return view


def _apply(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    leaves = pytrees.leaves_of((args, options))
    watched = [leaf for leaf in leaves if type(leaf) is Watched]
    is_traced = any(hasattr(leaf, "tracer") for leaf in leaves)

    def plain(leaf: Any) -> Any:
        if type(leaf) is not Watched:
            return leaf
        return (
            leaf._plain if is_traced or leaf.flags.writeable else np.ndarray.view(leaf, np.ndarray)
        )

    args, options = pytrees.map_leaves(plain, (args, options))
    result = function(*args, **options)
    for each in watched:
        if "out" in options:
            each._note_read()
        if type(result) is np.ndarray and np.may_share_memory(result, each._plain):
            return each if result is each._plain else watching(result, each._note_read)
    if not is_traced:
        for each in watched:
            each._note_read()
    return result


def _special(name: str) -> Any:
    return lambda *args: _apply(getattr(np.ndarray, name), *args)


for _name in (
    "getitem",
    "setitem",
    "contains",
    "bool",
    "int",
    "float",
    "index",
    "repr",
    "str",
    "format",
):
    setattr(Watched, f"__{_name}__", _special(f"__{_name}__"))
Watched.__iter__ = lambda self: (self[at] for at in range(len(self)))  # type: ignore[method-assign]
