"""Checkpointed blocks. Each operation notes the blocks around it, and their bounds are added last.

So a block's inputs are all that it reads from outside, and its results all that is read of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType

from ..._base.dtypes import FLOATS
from ..._base.locations import traced_frames
from .operations import Node, Operation

_CALLERS_OF_BLOCKS = {
    ("gnnc._ops.checkpoint", "_run_block"),
    ("torch.utils.checkpoint", "checkpoint"),
}


def open_blocks() -> list[FrameType]:
    """The calls of a checkpoint that are under way in the traced function, from the outermost in.

    torch's gives no other sign of itself, since it acts only on real tensors.
    """
    return [
        frame
        for frame in traced_frames()
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) in _CALLERS_OF_BLOCKS
    ][::-1]


def with_bounds(
    operations: Sequence[Operation], results: Sequence[Node], ids: Iterator[int], depth: int = 0
) -> tuple[list[Operation], list[Node]]:
    """The same computation, with ops that bound each block that lies inside `depth` others."""
    last_use = {node: at for at, op in enumerate(operations) for node in op.operands}
    last_use |= dict.fromkeys(results, len(operations))
    bounded: list[Operation] = []
    outside: dict[Node, Node] = {}
    done = 0
    for block, group in itertools.groupby(operations, lambda op: op.blocks[depth : depth + 1]):
        ops = [_reading(op, outside) for op in group]
        done += len(ops)
        leaving = [n for op in ops for n in _floats(op.results) if last_use.get(n, 0) >= done]
        if block and leaving:
            bounded += _bound(ops, leaving, ids, depth)
            outside.update(zip(leaving, bounded[-1].results, strict=True))
        else:
            bounded += [_with_bounds_in_scan(op, ids) for op in ops]
    return bounded, [outside.get(node, node) for node in results]


def _bound(
    block: Sequence[Operation], leaving: Sequence[Node], ids: Iterator[int], depth: int
) -> list[Operation]:
    number, blank = next(ids), block[0]._replace(region="", loop=None, sizes=())
    made = {node for op in block for node in op.results}
    read = [node for op in block for node in _floats(op.operands) if node not in made]
    inside = {node: replace(node, name=f"{_name(node)}_in{number}") for node in read}
    body, ends = with_bounds([_reading(op, inside) for op in block], leaving, ids, depth + 1)
    results = [replace(node, name=f"{_name(node)}_out{number}") for node in leaving]
    begin = f"gnn.checkpoint_input {number}, {{0}} : {{t0}} -> {{r}}"
    end = f"gnn.checkpoint {number} ({{all}}) : ({{types}}) -> ({{r}})"
    return [
        *(blank._replace(template=begin, operands=[a], results=[b]) for a, b in inside.items()),
        *body,
        blank._replace(template=end, operands=ends, results=results),
    ]


def _with_bounds_in_scan(op: Operation, ids: Iterator[int]) -> Operation:
    if not op.loop:
        return op
    body, yielded = with_bounds(op.loop.operations, op.loop.yielded, ids, len(op.blocks))
    return op._replace(loop=op.loop._replace(operations=body, yielded=yielded))


def _reading(op: Operation, substitutes: Mapping[Node, Node]) -> Operation:
    return op._replace(operands=[substitutes.get(node, node) for node in op.operands])


def _floats(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.dtype in FLOATS]


def _name(node: Node) -> str:
    """MLIR lets nothing follow the digits of a name that begins with one."""
    return f"%v{node.name[1:]}"
