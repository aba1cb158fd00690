"""Which arguments the gradient of a program depends on. A call need not keep the others."""

import re
from collections.abc import Iterable

from .operations import Node, Operation
from .program import Program

_LINEAR = (
    "gnn.gather",
    "gnn.reduce sum",
    "gnn.reduce mean",
    "gnn.collapse sum",
    "gnn.broadcast",
    "gnn.reshape",
    "gnn.resize",
    "gnn.slice",
    "gnn.concat",
)
_LINEAR_SCALARS = {f"arith.{op}" for op in ("addf", "subf", "negf", "extf", "truncf", "select")}


def _is_linear_map(region: str, varies: list[bool]) -> bool:
    header, _, body = region.partition("):")
    varying = {n for n, flag in zip(re.findall(r"%\w+", header), varies, strict=True) if flag}
    for result, op, rest in re.findall(r"(%\w+) = (\S+)(.*)", body):
        flags = [name in varying for name in re.findall(r"%\w+", rest)]
        if any(flags):
            is_scaling = (op == "arith.mulf" and not all(flags)) or (
                op == "arith.divf" and not flags[1]
            )
            if not is_scaling and op not in _LINEAR_SCALARS:
                return False
            varying.add(result)
    return True


def _is_linear(op: Operation, varies: list[bool]) -> bool:
    if op.kind == "gnn.map":
        return _is_linear_map(op.region, varies)
    if op.kind in ("gnn.linear", "gnn.outer_sum"):
        return not all(varies)
    return op.template.startswith(_LINEAR)


def arguments_of_gradient(program: Program, differentiable: Iterable[int]) -> set[int]:
    """It errs towards too many: any operation that is not known to be linear needs its operands."""
    varying = program.varying_with(differentiable)
    read: list[Node] = []
    for op in program.operations:
        if not varying.isdisjoint(op.results):
            is_linear = _is_linear(op, [operand in varying for operand in op.operands])
            read += [operand for operand in op.operands if not (is_linear and operand in varying)]
    needed = program.sources_of(read)
    return {position for position, (node, _) in enumerate(program.arguments) if node in needed}
