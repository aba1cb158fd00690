"""Sorts a call's arguments into arrays, graphs, numbers and static values."""

import numbers
import sys
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from . import _tree
from ._backends import NUMPY, Backend, backend_of, import_array
from ._graph import CscGraph
from ._trace.specialization import Leaf, Static


def _is_symbolic(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, (torch.SymInt, torch.SymFloat))


def _as_static(value: Any, name: str) -> Static:
    if _is_symbolic(value):
        value = value.node.pytype(value)
    if isinstance(value, np.bool_):
        value = bool(value)
    if (
        isinstance(value, CscGraph)
        or hasattr(value, "__dlpack__")
        or not isinstance(value, Hashable)
    ):
        raise TypeError(
            f"{name} is a {type(value).__name__}, which cannot be a static argument; "
            "pass arrays, graphs, numbers or hashable values"
        )
    return Static(value, type(value))


class Arguments:
    """A call's arguments, flattened, named and checked. `key` holds all that selects a trace,
    except for shapes."""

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
            needs_grad = (
                getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled()
            )
            return Leaf(name, array, (backend.dtype_of(array, name), array.ndim, needs_grad))
        if is_static or isinstance(value, (bool, np.bool_)):
            return Leaf(name, value, _as_static(value, name))
        if isinstance(value, numbers.Integral):
            if abs(int(value)) > 1 << 53:
                raise ValueError(
                    f"{name} is {value}; an int beyond 2^53 must be in static_argnames"
                )
            return Leaf(name, float(value), "int")
        if isinstance(value, numbers.Real):
            return Leaf(name, float(value), "float")
        return Leaf(
            name,
            value,
            value.node.pytype.__name__ if _is_symbolic(value) else _as_static(value, name),
        )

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


def fingerprint(
    args: tuple[Any, ...], is_static: tuple[bool, ...]
) -> tuple[Hashable, list[Any]] | None:
    """A quick stand-in for `Arguments` in the common case of flat arguments and real arrays.

    Two calls with one fingerprint have the same `Arguments.key` and backend. It comes with the
    arguments that are not static.
    """
    key: list[Any] = []
    tensor_types: tuple[type, ...] = ()
    if torch := sys.modules.get("torch"):
        if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
            return None
        tensor_types = (torch.Tensor, torch.nn.Parameter)
        key.append(torch.is_grad_enabled())
        if torch._C._is_any_autocast_enabled():
            key += [
                torch.is_autocast_enabled(d) and torch.get_autocast_dtype(d)
                for d in ("cpu", "cuda")
            ]

    values = []
    for value, static in zip(args, is_static, strict=True):
        kind = type(value)
        if value is None or kind is str or kind is bool or (static and kind is int):
            key.append((kind, value))
            continue
        if static:
            return None
        if kind in tensor_types and not value.is_nested:
            key.append((value.dtype, value.ndim, value.requires_grad, value.device, value.layout))
        elif kind is CscGraph:
            key.append(value._kind())
        elif kind is np.ndarray:
            key.append((value.dtype, value.ndim))
        elif kind is float:
            key.append(kind)
        else:
            return None
        values.append(value)
    return tuple(key), values
