"""The values and operations of a trace."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..._base.dtypes import DType
from ..._base.locations import Location
from .dims import Dim


@dataclass(eq=False)
class Node:
    """An SSA value: a tensor, or a graph, whose dims are its three counts (five for snapshots)."""

    name: str
    dims: tuple[Dim, ...]
    dtype: DType
    is_graph: bool = False
    is_mapped: bool = False
    needs_csc_order: bool = False
    """Whether the function has seen that this graph has no map."""
    is_lookup: bool = False
    is_number: bool = False
    """Whether it was computed from Python's numbers alone."""
    is_by_value: bool = False
    """Whether it is an argument that the caller passes as a number."""
    scope: object = None
    """The step of a scan in which it is defined, if any."""
    changes_with_step: bool = False

    @property
    def is_snapshots(self) -> bool:
        return self.is_graph and len(self.dims) == 5

    @property
    def inner_dims(self) -> list[Dim]:
        """Those after the first, as the step of a scan would see them."""
        return [dim for dim in self.dims if dim.root.roles or not dim.root.is_time][1:]


class Operation(NamedTuple):
    # `{0}` is an operand, `{t0}` its type, `{all}` and `{types}` all of them, and `{r}` the
    # results' types. `{s0}` is the first of `sizes`.
    template: str
    operands: Sequence[Node]
    results: Sequence[Node]
    region: str = ""
    location: Location | None = None
    loop: "Loop | None" = None
    sizes: Sequence[Dim] = ()
    blocks: tuple[int, ...] = ()  # the checkpointed blocks around it, from the outermost in


class Loop(NamedTuple):
    """The rest of a `gnn.scan`. Its operations know the operands as `parameters`."""

    steps: Dim
    reverse: bool
    checkpoints: Dim | None
    carries: Sequence[Node]
    slices: Sequence[Node]
    invariants: Sequence[Node]
    operations: Sequence[Operation]
    yielded: Sequence[Node]

    @property
    def parameters(self) -> list[Node]:
        return [*self.carries, *self.slices, *self.invariants]


def walk(operations: Iterable[Operation]) -> Iterator[Operation]:
    """With those inside scans."""
    for op in operations:
        yield op
        if op.loop:
            yield from walk(op.loop.operations)


def sources_of(nodes: Iterable[Node], operations: Sequence[Operation]) -> set[Node]:
    """`nodes`, and all that they are computed from."""
    found = set(nodes)
    for op in reversed(operations):
        if not found.isdisjoint(op.results):
            found.update(op.operands)
    return found


def needed_for(nodes: Iterable[Node], operations: Sequence[Operation]) -> list[Operation]:
    used = sources_of(nodes, operations)
    return [op for op in operations if not used.isdisjoint(op.results)]
