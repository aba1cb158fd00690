"""Has a gradient pass through each result that a layer computes another from, as it does in PyG.

Attention weights that are returned or kept are the usual case: their `grad`, and hooks on them,
must see what comes from the layer's output. So the program is cut at such results into stages,
each of which is a node of autograd's graph.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._jit.compilation import Compilation
from .._jit.preparation import Sizes
from .._jit.specialization import Apply
from .._runtime.backend import Backend
from .._torch import autograd
from .._trace.record.operations import Node, needed_for, sources_of
from .._trace.record.program import Program, quote
from .edits import Editable, Uses


def _cuts(program: Program, varying: set[Node]) -> list[Node]:
    """The results that a gradient reaches from another result."""
    flowing = [op for op in program.operations if not varying.isdisjoint(op.results)]
    read = {node for op in needed_for(program.results, flowing) for node in op.operands}
    computed = {node for op in flowing for node in op.results}
    return [node for node in program.results if node in read and node in varying & computed]


def _stages(program: Program, cuts: list[Node]) -> Iterator[Program]:
    """Each takes the program's arguments, and then the results of the stages before it."""
    arguments = list(program.arguments)
    while True:
        known = {node for node, _ in arguments}
        remaining = [op for op in program.operations if known.isdisjoint(op.results)]
        wanted = [node for node in dict.fromkeys(program.results) if node not in known]
        if not wanted:
            return
        pending = [cut for cut in cuts if cut not in known]
        first = [cut for cut in pending if sources_of([cut], remaining) & {*pending} == {cut}]
        operations = needed_for(first or wanted, remaining)
        results = wanted
        if first:
            # Later stages compute again what else they need, but for products on nodes.
            others = [node for node in wanted if node not in first]
            later = sources_of(others, [op for op in remaining if {*first}.isdisjoint(op.results)])
            results = [
                node
                for op in operations
                if not {*first}.isdisjoint(op.results)
                or (op.kind == "gnn.linear" and op.results[0] in later and _on_nodes(op.results[0]))
                for node in op.results
            ]
        yield replace(program, arguments=tuple(arguments), operations=operations, results=results)
        arguments += [(node, f"gnn.name = {quote(f'stage{node.name[1:]}')}") for node in results]


def _on_nodes(node: Node) -> bool:
    return all(kind != "edges" for dim in node.dims for _, kind in dim.root.roles)


def with_gradient(uses: Uses, whole: Compilation) -> Apply:
    program = whole.program
    varying = program.varying_with(whole.differentiable)
    cuts = _cuts(program, varying)
    nodes = [node for node, _ in program.arguments]
    flowing = [node for node in program.results if node in varying]
    # One tensor may be returned twice, or be an argument.
    if not cuts and len({*flowing}.difference(nodes)) == len(flowing):
        return Editable(whole, uses)

    calls: list[Apply] = []
    for stage in _stages(program, cuts):
        read = varying & stage.sources_of(stage.results)
        differentiable = tuple(at for at, (node, _) in enumerate(stage.arguments) if node in read)
        part = Compilation(stage, differentiable, whole.target, whole.tf32)
        calls.append(Editable(part, uses) if part.differentiable else partial(autograd.apply, part))
        nodes += stage.results
    positions = [nodes.index(node) for node in program.results]

    def apply(backend: Backend, arguments: list[Any], sizes: Sizes) -> Sequence[Any]:
        for call in calls:
            arguments = [*arguments, *call(backend, arguments, sizes)]
        return [arguments[at] for at in positions]

    return apply
