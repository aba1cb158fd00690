"""The record of one trace, and its text in the gnn dialect."""

import os
import sys
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from .._dtypes import DType
from .dims import Dim

MAX_RANK = 8
MLIR_TYPES: dict[DType, str] = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "bool": "i1",
    "int32": "i32",
    "int64": "i64",
}

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_state = threading.local()


def quote(text: str) -> str:
    """An MLIR string. The text is the user's, and must stay text."""
    raw = text.encode(errors="backslashreplace")
    return (
        '"'
        + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in raw)
        + '"'
    )


def _user_location() -> str:
    """The innermost line of the traced function that is not gnnc's own."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "specialize":
        if not frame.f_code.co_filename.startswith(_PACKAGE):
            return f"loc({quote(frame.f_code.co_filename)}:{frame.f_lineno}:1)"
        frame = frame.f_back
    return "loc(unknown)"


@dataclass(eq=False)
class Node:
    """An SSA value: a tensor, or a graph, whose dims are its three counts."""

    name: str
    dims: tuple[Dim, ...]
    dtype: DType
    is_graph: bool = False
    is_mapped: bool = False


@dataclass
class _Operation:
    # `{0}` is an operand, `{t0}` its type, `{all}` and `{types}` all of them, and `{r}` the
    # result's type.
    template: str
    operands: Sequence[Node]
    result: Node
    region: str
    location: str


class Tracer:
    def __init__(self, default_float: DType, autocast: DType | None, ones_stretch: bool) -> None:
        self.ones_stretch = ones_stretch
        self.default_float = default_float
        self.autocast = autocast
        self.arguments: list[tuple[Node, str]] = []
        self.implied: list[Any] = []
        """How to make each argument after the caller's own, from those before it."""
        self.conditions: list[tuple[int, Dim, Callable[[Any, Any], bool]]] = []
        """What else must hold, of an argument and a size, for the trace to serve a call."""
        self._operations: list[_Operation] = []
        self._names: dict[Dim, str] = {}

    @staticmethod
    def is_active() -> bool:
        return getattr(_state, "tracer", None) is not None

    @staticmethod
    def current() -> "Tracer":
        if not Tracer.is_active():
            raise TypeError("a traced value was used after its jit function had returned")
        tracer: Tracer = _state.tracer
        return tracer

    @contextmanager
    def activated(self) -> Iterator[None]:
        _state.tracer = self
        try:
            yield
        finally:
            _state.tracer = None

    def argument(self, name: str, dims: Sequence[Dim], dtype: DType, *attributes: str) -> Node:
        node = self._node(f"%arg{len(self.arguments)}", dims, dtype, name)
        self.arguments.append((node, ", ".join([f"gnn.name = {quote(name)}", *attributes])))
        return node

    def operation(
        self,
        template: str,
        operands: Sequence[Node],
        dims: Sequence[Dim],
        dtype: DType,
        region: str = "",
    ) -> Node:
        result = self._node(f"%{len(self._operations)}", dims, dtype, "the result")
        self._operations.append(_Operation(template, operands, result, region, _user_location()))
        return result

    @staticmethod
    def _node(name: str, dims: Sequence[Dim], dtype: DType, what: str) -> Node:
        if len(dims) > MAX_RANK:
            raise ValueError(f"{what} has {len(dims)} axes, but at most {MAX_RANK} are supported")
        return Node(name, tuple(dims), dtype)

    def text(self, name: str, results: list[Node], unused: Container[int] = ()) -> str:
        """The program, after `finish`. Results numbered in `unused` get no cotangent."""
        parameters = ", ".join(
            f"{n.name}: {self._type(n)} {{{attrs}}}" for n, attrs in self.arguments
        )
        types = ", ".join(map(self._type, results))
        marked = ", ".join(
            self._type(node) + " {gnn.no_cotangent}" * (index in unused)
            for index, node in enumerate(results)
        )
        lines = [f"func.func @{quote(name)}({parameters}) -> ({marked}) {{"]
        for op in self._operations:
            names, typed = [n.name for n in op.operands], [self._type(n) for n in op.operands]
            text = op.template.format(
                *names,
                all=", ".join(names),
                types=", ".join(typed),
                r=self._type(op.result),
                **{f"t{index}": each for index, each in enumerate(typed)},
            )
            lines.append(f"  {op.result.name} = {text}{op.region} {op.location}")
        lines.append(f"  return {', '.join(node.name for node in results)} : {types}")
        return "\n".join([*lines, "}", ""])

    def size_of(self, dim: Dim) -> str | int:
        """After `finish`: a dynamic axis's name, or a static one's size."""
        return self._names.get(dim.root) or dim.observe()

    def finish(self) -> None:
        """Decides which axes are dynamic, and names them."""
        nodes = [node for node, _ in self.arguments] + [op.result for op in self._operations]
        inner = {dim.root for node in nodes if not node.is_graph for dim in node.dims[1:]}
        for node, _ in self.arguments:
            for root in (dim.root for dim in node.dims):
                # An axis that is always the first one counts rows of some kind, not features.
                counts_rows = root.is_batch or (root not in inner and not root.can_stretch)
                if root.roles or root.hint is None or (counts_rows and not root.is_width):
                    is_edges = any(kind == "edges" for _, kind in root.roles)
                    letter = "e" if is_edges else "n" if root.roles else "b"
                    count = sum(name[0] == letter for name in self._names.values())
                    self._names.setdefault(root, f"{letter}{count}")

    def _type(self, node: Node) -> str:
        sizes = [self.size_of(dim) for dim in node.dims]
        names = ", ".join(f'"{size}"' for size in sizes if isinstance(size, str))
        element = MLIR_TYPES[node.dtype]
        if node.is_graph:
            return f"!gnn.graph<{element}, {'mapped, ' if node.is_mapped else ''}[{names}]>"
        shape = "".join("?x" if isinstance(size, str) else f"{size}x" for size in sizes)
        return f"tensor<{shape}{element}{f', [{names}]' if names else ''}>"
