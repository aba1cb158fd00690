"""A finished trace, or one derived from it, and its text in the gnn dialect."""

import functools
import itertools
import textwrap
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..._base.dtypes import DType
from .dims import Dim
from .operations import Loop, Node, Operation
from .requests import Pair

MLIR_TYPES: dict[DType, str] = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "bool": "i1",
    "int32": "i32",
    "int64": "i64",
    "int8": "si8",
    "uint8": "ui8",
}

BY_VALUE = "gnn.by_value"

# The positions of the arguments that a program is compiled for, each with its bytes.
Contents = tuple[tuple[int, bytes], ...]


def quote(text: str) -> str:
    """An MLIR string. The text is the user's, and must stay text."""
    raw = text.encode(errors="backslashreplace")
    return (
        '"'
        + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in raw)
        + '"'
    )


def gradient_template(outputs: int, variables: int) -> str:
    """Of a `gnn.gradient` whose operands are the outputs, their seeds and the variables."""
    slots = [f"{{{index}}}" for index in range(2 * outputs + variables)]
    of, seeds, wrt = (
        ", ".join(part)
        for part in (slots[:outputs], slots[outputs : 2 * outputs], slots[2 * outputs :])
    )
    return f"gnn.gradient of({of}) seeds({seeds}) wrt({wrt}) : ({{types}}) -> ({{r}})"


@dataclass(frozen=True)
class Program:
    name: str
    arguments: Sequence[tuple[Node, str]]  # each with its attributes
    operations: Sequence[Operation]
    results: Sequence[Node]
    size_names: Mapping[Dim, str]
    first_order_only: Mapping[Node, str] = field(default_factory=dict)
    """The arguments by which a second derivative would be wrong, each with the error for that."""
    pairs: Mapping[int, Pair] = field(default_factory=dict)
    """By position, the graphs that take the place of two lookups."""
    attributes: Sequence[str] = ()
    printed: str = ""
    """Lines from the compiler, which come before `operations`."""
    has_numbers_in_memory: bool = False
    """Whether it reads them as arrays without axes, rather than take them by value."""

    def size_of(self, dim: Dim) -> str | int:
        """A dynamic axis's name, or a static one's size."""
        return self.size_names.get(dim.root) or dim.observe()

    def assuming(self, contents: Contents) -> "Program":
        arguments = list(self.arguments)
        for at, table in contents:
            node, marks = arguments[at]
            attribute = f'gnn.contents = dense<"0x{table.hex()}"> : {self._type(node)}'
            arguments[at] = node, f"{marks}, {attribute}"
        return replace(self, arguments=arguments) if contents else self

    def pullback(self, outputs: Sequence[int], variables: Sequence[int]) -> "Program":
        """Takes a cotangent for each of these results as well, and returns the gradients of these
        arguments."""
        arguments, count = list(self.arguments), len(self.operations)
        of = [self.results[index] for index in outputs]
        for index, node in zip(outputs, of, strict=True):
            seed = Node(f"%seed{len(arguments)}", node.dims, node.dtype)
            arguments.append((seed, f'gnn.name = "seed{len(arguments)}_of_result{index}"'))
        seeds = [node for node, _ in arguments[len(self.arguments) :]]
        wrt = [arguments[position][0] for position in variables]
        results = [Node(f"%g{count}_{i}", node.dims, node.dtype) for i, node in enumerate(wrt)]
        gradient = Operation(gradient_template(len(of), len(wrt)), [*of, *seeds, *wrt], results)
        return replace(
            self,
            name=f"{self.name}_gradient",
            arguments=arguments,
            operations=[*self.operations, gradient],
            results=results,
        )

    def text(
        self,
        differentiable: Container[int] = (),
        unused: Container[int] = (),
        tf32: bool = False,
        staged: Sequence[tuple[Node, str]] = (),
        unwanted: Container[int] = (),
    ) -> str:
        """Results in `unused` get no cotangent, and arguments in `unwanted` no gradient. `staged`
        are further results, each with its attribute."""
        parameters = ", ".join(
            f"{node.name}: {self._type(node)} {{{marks}"
            + f", {BY_VALUE}" * (node.is_by_value and not self.has_numbers_in_memory)
            + ", gnn.differentiable" * (at in differentiable)
            + ", gnn.no_gradient" * (at in unwanted)
            + (
                ", gnn.pairs = array<i64: {}, {}>".format(*self.pairs[at])
                if at in self.pairs
                else ""
            )
            + "}"
            for at, (node, marks) in enumerate(self.arguments)
        )
        results = [(n, "gnn.no_cotangent" * (at in unused)) for at, n in enumerate(self.results)]
        results += staged
        marked = ", ".join(self._type(n) + f" {{{mark}}}" * bool(mark) for n, mark in results)
        listed = ", ".join([*self.attributes, *["gnn.tf32"] * tf32])
        attributes = f" attributes {{{listed}}}" * bool(listed)
        names = ", ".join(node.name for node, _ in results)
        types = ", ".join(self._type(node) for node, _ in results)
        return (
            f"func.func @{quote(self.name)}({parameters}) -> ({marked}){attributes} {{\n"
            f"{self._body}  return {names} : {types}\n}}\n"
        )

    @functools.cached_property
    def _body(self) -> str:
        return self.printed + "".join(f"{line}\n" for line in self._lines(self.operations, {}, 0))

    def _lines(
        self,
        operations: Sequence[Operation],
        renamed: Mapping[Node, str],
        depth: int,
        around: tuple[int, ...] = (),
    ) -> Iterator[str]:
        """`around` are the checkpointed blocks that hold them all."""
        entered: list[int] = []
        for op in operations:
            blocks = list(op.blocks[len(around) :])
            while entered != blocks[: len(entered)]:
                entered.pop()
                yield "  gnn.leave_checkpoint"
            yield from ["  gnn.enter_checkpoint"] * (len(blocks) - len(entered))
            entered = blocks
            yield self._line(op, renamed, depth)
        yield from ["  gnn.leave_checkpoint"] * len(entered)

    def _line(self, op: Operation, renamed: Mapping[Node, str], depth: int) -> str:
        """`renamed` has the names that values from outside have in the enclosing scan."""
        names = [renamed.get(node, node.name) for node in op.operands]
        types = [self._type(node) for node in op.operands]
        template = self._scan_template(op.loop) if op.loop else op.template
        region = self._scan_region(op.loop, depth + 1, op.blocks) if op.loop else op.region
        text = template.format(
            *names,
            all=", ".join(names),
            types=", ".join(types),
            r=", ".join(map(self._type, op.results)),
            **{f"t{index}": each for index, each in enumerate(types)},
            **{f"s{index}": self._size_text(dim) for index, dim in enumerate(op.sizes)},
        )
        place = f"{quote(op.location[0])}:{op.location[1]}:1" if op.location else "unknown"
        return f"  {', '.join(n.name for n in op.results)} = {text}{region} loc({place})"

    def _size_text(self, dim: Dim) -> str:
        size = self.size_of(dim)
        return f'"{size}"' if isinstance(size, str) else str(size)

    def _scan_template(self, loop: Loop) -> str:
        words = ["gnn.scan", *["reverse"] * loop.reverse, "length", self._size_text(loop.steps)]
        if loop.checkpoints:
            words += ["checkpoints", self._size_text(loop.checkpoints)]
        slots = (f"{{{index}}}" for index in itertools.count())
        for group in ("carries", "slices", "invariants"):
            words.append(f"{group}({', '.join(next(slots) for _ in getattr(loop, group))})")
        return " ".join(words) + " : ({types}) -> ({r})"

    def _scan_region(self, loop: Loop, depth: int, blocks: tuple[int, ...]) -> str:
        renamed = {node: f"%i{depth}_{number}" for number, node in enumerate(loop.invariants)}
        parameters = ", ".join(
            f"{renamed.get(n, n.name)}: {self._type(n)}" for n in loop.parameters
        )
        yielded = ", ".join(renamed.get(node, node.name) for node in loop.yielded)
        lines = [
            *self._lines(loop.operations, renamed, depth, blocks),
            f"  gnn.yield {yielded} : {', '.join(map(self._type, loop.yielded))}",
        ]
        body = textwrap.indent("\n".join(lines), "  ")
        return f" {{\n  ^bb0({parameters}):\n{body}\n  }}"

    def _type(self, node: Node) -> str:
        sizes = [self.size_of(dim) for dim in node.dims]
        element = MLIR_TYPES[node.dtype]
        if node.is_graph:
            flags = "mapped, " * node.is_mapped + "lookup, " * node.is_lookup
            counts = ", ".join(map(self._size_text, node.dims))
            return f"!gnn.graph<{element}, {flags}[{counts}]>"
        names = ", ".join(f'"{size}"' for size in sizes if isinstance(size, str))
        shape = "".join("?x" if isinstance(size, str) else f"{size}x" for size in sizes)
        return f"tensor<{shape}{element}{f', [{names}]' if names else ''}>"
