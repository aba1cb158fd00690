"""One trace of a function, and the test of whether it serves another call."""

import functools
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from .. import _program, _tree
from .._derivations import Size
from .._dtypes import FLOATS, DType
from .._graph import CscGraph
from .._program import Executable
from .dims import Dim, hint_of
from .graph import TracedGraph
from .trace import Tracer
from .value import Traced, as_array


class Static(NamedTuple):
    """An argument that a trace is specialised to. Its type keeps 1, 1.0 and True apart."""

    value: Hashable
    type: type


class Leaf(NamedTuple):
    """`kind` is a `Static`, "int", "float", a graph's kind, or (dtype, rank, needs a gradient)."""

    name: str
    value: Any
    kind: Any


def _differ(a: Size, b: Size) -> bool:
    """A size that only the device knows is taken to match; the runtime checks it again."""
    return bool(sys.modules["torch"].fx.experimental.symbolic_shapes.guard_or_false(a != b))


class Specialization:
    def __init__(self, name: str, tracer: Tracer, returned: Any, differentiable: list[int]) -> None:
        leaves: list[tuple[str, Any]] = []
        self._result_structure = _tree.flatten(returned, "the result", leaves)
        self._is_none = [leaf is None for _, leaf in leaves]
        results = [_as_result(path, leaf) for path, leaf in leaves if leaf is not None]
        if not results:
            raise TypeError(f"{name} returns no array")
        has_gradient = any(result.dtype in FLOATS for result in results)

        dims = [dim for node, _ in tracer.arguments for dim in node.dims]
        observed = [dim for dim in dims if dim.root.is_observed]
        self.differentiable = differentiable if has_gradient else []
        for position in self.differentiable:
            node, attributes = tracer.arguments[position]
            tracer.arguments[position] = node, f"{attributes}, gnn.differentiable"
        tracer.finish()
        self._text = functools.partial(tracer.text, name, [result.node for result in results])
        self.source = self._text()
        self._conditions = [
            (at, tracer.size_of(dim), holds) for at, dim, holds in tracer.conditions
        ]
        self.result_count = len(results)

        self._names = [f"{name}_forward", f"{name}_backward"] if self.differentiable else [name]
        self._shapes = [tuple(map(tracer.size_of, node.dims)) for node, _ in tracer.arguments]
        self._implied = [tracer.size_of(x) if isinstance(x, Dim) else x for x in tracer.implied]
        self._required = {tracer.size_of(dim): dim.observe() for dim in observed}
        self._partial: dict[tuple[tuple[int, ...], str], Executable] = {}
        self._loaded: dict[str, list[Executable]] = {}

    def bind(self, values: list[Any]) -> tuple[list[Any], dict[str, Size]] | None:
        """The program's arguments and named sizes for a call, or None if its shapes do not fit."""
        arguments = list(values)
        sizes: dict[Any, Size] = dict(self._required)
        for position, pattern in enumerate(self._shapes):
            if position == len(arguments):
                recipe = self._implied[position - len(values)]
                if isinstance(recipe, tuple):
                    arguments.append(recipe[1](arguments[recipe[0]]))
                else:
                    arguments.append(sizes[recipe] if isinstance(recipe, str) else recipe)
            if not pattern:
                continue
            value = arguments[position]
            shape = value._counts() if isinstance(value, CscGraph) else value.shape
            for wanted, size in zip(pattern, shape, strict=True):
                known = wanted if type(wanted) is int else sizes.setdefault(wanted, size)
                if known != size if type(known) is type(size) is int else _differ(known, size):
                    return None
        for position, size_name, holds in self._conditions:
            if not holds(arguments[position], sizes[size_name]):
                return None
        return arguments, sizes

    def load(self, target: str) -> list[Executable]:
        """The function, or its forward and backward."""
        if target not in self._loaded:
            self._loaded[target] = [
                _program.load(self.source, target, name) for name in self._names
            ]
        return self._loaded[target]

    def backward_without(self, unused: tuple[int, ...], target: str) -> Executable:
        """The backward for when these results have no cotangent. It fits the same forward."""
        if (unused, target) not in self._partial:
            self._partial[unused, target] = _program.load(
                self._text(unused), target, self._names[1]
            )
        return self._partial[unused, target]

    def structure_results(self, results: Iterable[Any]) -> Any:
        arrays = iter(results)
        if self._result_structure is None:
            return next(arrays)
        leaves = (None if is_none else next(arrays) for is_none in self._is_none)
        return _tree.unflatten(self._result_structure, leaves)


def _as_result(path: str, leaf: Any) -> Traced:
    if isinstance(leaf, (TracedGraph, CscGraph, str)):
        raise TypeError(
            f"{path} is a {type(leaf).__name__}, but a jit function returns only arrays"
        )
    return as_array(leaf)


def _stand_in(leaf: Leaf, tracer: Tracer) -> Any:
    if isinstance(leaf.kind, Static):
        return leaf.kind.value
    if isinstance(leaf.value, CscGraph):
        return TracedGraph(leaf.value, leaf.name, leaf.name)
    if leaf.kind in ("int", "float"):
        node = tracer.argument(leaf.name, (), "float64", "gnn.by_value")
        return Traced(node, weak=True, whole=leaf.kind == "int")
    dims = [
        Dim(hint_of(size), f"axis {axis} of {leaf.name}")
        for axis, size in enumerate(leaf.value.shape)
    ]
    return Traced(tracer.argument(leaf.name, dims, leaf.kind[0]))


def specialize(
    name: str, body: Callable[[list[Any]], Any], leaves: list[Leaf], autocast: DType | None
) -> Specialization:
    inputs = [leaf for leaf in leaves if not isinstance(leaf.kind, Static)]
    arrays = {i: leaf.kind for i, leaf in enumerate(inputs) if hasattr(leaf.value, "shape")}
    # Floats that come from integers, such as `degree ** -0.5`, are as precise as any argument.
    has_double = any(dtype == "float64" for dtype, _, _ in arrays.values())

    def trace(ones_stretch: bool) -> Specialization:
        tracer = Tracer("float64" if has_double else "float32", autocast, ones_stretch)
        with tracer.activated():
            returned = body([_stand_in(leaf, tracer) for leaf in leaves])
            return Specialization(
                name, tracer, returned, [i for i, kind in arrays.items() if kind[2]]
            )

    try:
        return trace(ones_stretch=False)
    except ValueError:
        graphs = [leaf.value for leaf in inputs if isinstance(leaf.value, CscGraph)]
        if all(hint_of(count) != 1 for graph in graphs for count in graph._counts()):
            raise
    return trace(ones_stretch=True)
