"""Says which lines of a model gnnc compiles."""

import linecache
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx

from .._base.locations import Location
from . import modules
from .backend import Program
from .nodes import is_part, is_view, location_of, name_of, tensors_of


def _line(location: Location | None) -> str:
    if location is None:
        return "torch's own code"
    return f"{os.path.basename(location[0])}:{location[1]}: {linecache.getline(*location).strip()}"


def _describe(module: fx.GraphModule, program: Program) -> Iterator[str]:
    if not program.ours and program.left:
        yield f"  Inductor, since {next(iter(program.left.values()))}"
    else:
        calls: dict[tuple[str | None, Location | None], list[str]] = {}
        for node in sorted({*program.ours, *program.left}):
            if node in program.left or not (is_part(node) or (tensors_of(node) and is_view(node))):
                calls.setdefault((program.left.get(node), location_of(node)), []).append(
                    name_of(node)
                )
        for (reason, location), names in calls.items():
            yield f"  {'Inductor' if reason else 'gnnc':8} {_line(location)}"
            if reason:
                yield f"{'':13}takes {', '.join(dict.fromkeys(names))}, since {reason}"
    ending: Any = getattr(module, "compile_subgraph_reason", None)
    if ending and ending.graph_break:
        frames = [(frame.filename, frame.lineno) for frame in ending.user_stack]
        cause = ending.reason.strip().partition("\n")[0]
        yield f"  Dynamo ends it at {_line(frames[-1] if frames else None)} ({cause})"


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Calls `model` as `torch.compile(model, backend="gnnc")` would, and says for each of Dynamo's
    graphs which lines gnnc compiles, which are left to Inductor, and why.

    Like `torch._dynamo.explain`, it empties Dynamo's cache of compiled code.
    """
    lines: list[list[str]] = []

    def backend(module: fx.GraphModule, _inputs: list[Any]) -> Callable[..., Any]:
        program = Program(module, lambda part, _inputs: part.forward, is_strict=False)
        lines.append([f"Graph {len(lines) + 1}:", *_describe(module, program)])
        forward: Callable[..., Any] = (program.module or module).forward
        return forward

    backend.__name__ = modules.BACKEND
    torch.compiler.reset()
    try:
        torch.compile(getattr(model, "_orig_mod", model), backend=backend)(*args, **kwargs)
    finally:
        torch.compiler.reset()
    return "\n".join(line for graph in lines for line in graph) or "Dynamo made no graph"
