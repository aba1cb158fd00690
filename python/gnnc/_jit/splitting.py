"""A program that the compiler has cut into stages, with exchanges between them for its caller."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .._runtime.summary import Summary
from .._trace.record.dims import Dim
from .._trace.record.operations import Node
from .._trace.record.program import MLIR_TYPES, Program
from .compilation import Compilation

_DTYPES = {name: dtype for dtype, name in MLIR_TYPES.items()}


class Exchange(NamedTuple):
    """A `gnn.exchange`."""

    operands: list[int]
    results: list[int]
    kind: str
    axis: int
    part: int


@dataclass
class Piece:
    """One stage. It takes the program's own arguments, and then values from earlier steps."""

    operands: list[int]
    results: list[int]
    program: Program
    summary: Summary
    _compilations: dict[tuple[object, ...], Compilation] = field(default_factory=dict)

    def compilation(self, varying: Container[int], target: str, tf32: bool) -> Compilation:
        differentiable = tuple(at for at in self.summary.read if self.operands[at] in varying)
        key = differentiable, target, tf32 and self.summary.has_float32_product
        if key not in self._compilations:
            self._compilations[key] = Compilation(self.program, *key)
        return self._compilations[key]

    def varying_results(self, compilation: Compilation) -> list[int]:
        pairs = zip(self.results, compilation.is_varying, strict=True)
        return [value for value, varies in pairs if varies]


class Split:
    """Its values are numbered: the arguments, and then the results of each of `steps` in turn."""

    def __init__(self, program: Program, summaries: Sequence[Summary]) -> None:
        """`summaries` are of `program`, with the attributes that have it cut."""
        stages = summaries[0].stages
        assert stages
        self.results: list[int] = stages["results"]
        self.ids: list[tuple[int, int, bool]] = stages["ids"]
        """For each further argument: its position, that of the graph whose nodes or edges it
        numbers, and whether those are edges."""
        self._program = program
        self._size_names = dict(program.size_names)
        self._dims = {name: dim for dim, name in program.size_names.items()}
        self.nodes = [self._node(at, **each) for at, each in enumerate(stages["types"])]
        by_name = {each.name: each for each in summaries}
        self.steps = [
            Exchange(**step) if "kind" in step else self._piece(by_name[step.pop("name")], **step)
            for step in stages["steps"]
        ]

    def _dim(self, size: str | int) -> Dim:
        if isinstance(size, int):
            return Dim.fixed(size)
        if size not in self._dims:
            self._dims[size] = Dim(None, size)
            self._size_names[self._dims[size]] = size
        return self._dims[size]

    def _node(self, number: int, shape: list[Any], element: str) -> Node:
        dims, arguments = tuple(map(self._dim, shape)), self._program.arguments
        if number >= len(arguments):
            return Node("", dims, _DTYPES[element])
        node = arguments[number][0]
        is_same = shape == [self._program.size_of(dim) for dim in node.dims]
        return node if is_same else replace(node, dims=dims)

    def _piece(
        self, summary: Summary, operands: list[int], results: list[int], body: str, names: list[str]
    ) -> Piece:
        arguments = [
            (self.nodes[at], marks) for at, (_, marks) in enumerate(self._program.arguments)
        ]
        for at, value in list(enumerate(operands))[len(arguments) :]:
            passed = replace(self.nodes[value], name=f"%arg{at}")
            arguments.append((passed, f'gnn.name = "passed{at}"'))
        returned = [replace(self.nodes[v], name=n) for v, n in zip(results, names, strict=True)]
        errors = self._program.first_order_only
        program = Program(
            summary.name, arguments, (), returned, self._size_names, errors, printed=body
        )
        return Piece(operands, results, program, summary)
