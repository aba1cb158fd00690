"""Has a gradient pass through each result that a layer computes another from, as it does in PyG.

Attention weights that are returned or kept are the usual case: their `grad`, and hooks on them,
must see what comes from the layer's output. So the compiler cuts the program at such results into
stages, each of which is a node of autograd's graph.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._jit.compilation import Compilation
from .._jit.preparation import Sizes
from .._jit.specialization import Apply
from .._jit.splitting import Exchange, Split
from .._runtime.backend import Backend
from .._runtime.summary import summarize
from .._torch import autograd
from .edits import Editable, Uses, saved_by_torch


def _same(_backend: Backend, operands: list[Any], _sizes: Sizes) -> Sequence[Any]:
    return operands


def with_gradient(uses: Uses, whole: Compilation) -> Apply:
    varying = set(whole.differentiable)
    editable = partial(Editable, saved=saved_by_torch(uses, whole), statistics=uses.statistics)
    summaries = summarize(replace(whole.program, attributes=["gnn.exposes_results"]).text(varying))
    if not summaries[0].stages:
        return editable(whole)

    split = Split(whole.program, summaries)
    calls: list[Apply] = []
    for step in split.steps:
        if isinstance(step, Exchange):
            calls.append(_same)
            varying.update(step.results)
            continue
        part = step.compilation(varying, whole.target, whole.tf32)
        calls.append(editable(part) if part.differentiable else partial(autograd.apply, part))
        varying.update(step.varying_results(part))

    def apply(backend: Backend, arguments: list[Any], sizes: Sizes) -> Sequence[Any]:
        values = arguments.copy()
        for step, call in zip(split.steps, calls, strict=True):
            values += call(backend, [values[at] for at in step.operands], sizes)
        return [values[at] for at in split.results]

    return apply
