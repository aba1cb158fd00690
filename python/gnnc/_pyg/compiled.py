"""Runs a method of a layer as a compiled function, or says why not."""

import copy
import functools
import gc
import re
import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch

from .._base import pytrees
from .._errors import OutOfBoundsError
from .._graph.csc import CscGraph
from .._jit.dispatch import find_call
from .._jit.effects import Effects
from .._jit.function import JitFunction
from .._jit.reach import reach
from .._jit.watch import Usage, Watch
from .._torch import wrappers
from .._trace.arrays import session
from . import calls, graphs, hooks, stages, tracing
from .calls import Call, Form
from .edits import Uses
from .refusal import Refusal

# A trace costs as much as hundreds of calls. A method is given up once it has needed this many,
# where each call that needs none forgives a part of one. A trace for a new float does not count.
_MOST_TRACES, _FORGIVEN = 32, 1 / 8
_MOST_REFUSALS = 8


@dataclass
class _History:
    traces: int = 0
    debt: float = 0
    refusals: list[tuple[Hashable, Watch, str]] = field(default_factory=list)


_histories: "weakref.WeakKeyDictionary[Any, dict[str, _History]]" = weakref.WeakKeyDictionary()


class _LastTrace(threading.local):
    session: Any = None
    is_annealing = False
    """Whether it was made for a new value of a float."""


_last = _LastTrace()
# By the class of a layer and the kind of a call. A heterogeneous model has many that are alike.
_last_traces: "weakref.WeakValueDictionary[Hashable, Any]" = weakref.WeakValueDictionary()


def forget(layer: Any) -> None:
    _histories.pop(layer, None)


def _history(layer: Any, method: str) -> _History:
    by_method = _histories.get(layer) or _histories.setdefault(layer, {})
    return by_method.get(method) or by_method.setdefault(method, _History())


def conv(layer: Any, g: Any, tensors: dict[calls.Key, Any], form: tuple[Any, ...]) -> Any:
    known = Form(*form)
    _history(layer, known.method).traces += 1
    _last.session, _last.is_annealing = session.current(), False
    return tracing.trace(layer, g, tensors, known)


def _is_any_kept(references: list["weakref.ref[Any]"]) -> bool:
    def is_any_alive() -> bool:
        return any(reference() is not None for reference in references)

    return is_any_alive() and (gc.collect(), is_any_alive())[1]


class _Function(JitFunction):
    _compiles_floats_in = True

    def _trace(self, arguments: Any, substitutes: Any, annealing: Any = None) -> Any:
        layer, *others = arguments.leaves
        kinds = type(layer.value), *arguments.structures, *(leaf.kind for leaf in others)
        key: Any = *kinds, arguments.backend.setting()
        roots = [self._function, *(value for _, value in arguments.objects)]
        twin = _last_traces.get(key)
        if twin and find_call([twin], arguments.leader, arguments.values, roots, substitutes):
            trace = copy.copy(twin)
            trace.plans, trace._applied = {}, {}  # each layer learns which of its inputs are edited
            return trace, trace.watch.read(roots)
        trace, captured = self._trace_anew(arguments, substitutes, annealing)
        if trace.watch.is_structural and trace.watch.can_hold:
            _last_traces[key] = trace
        return trace, captured

    def _trace_anew(self, arguments: Any, substitutes: Any, annealing: Any) -> Any:
        try:
            trace, captured = super()._trace(arguments, substitutes, annealing)
        except graphs.InvalidEdges:
            raise
        except Exception as error:  # the layer's own code may raise anything
            raise Refusal(_reason(error)) from error
        finally:
            ended, _last.session = _last.session, None
        if _is_any_kept(ended.stand_ins):
            raise Refusal("it keeps a tensor somewhere other than in an attribute")
        trace.drop_idle_gradients()
        edited = trace.effects.edited_nodes if isinstance(trace.effects, Effects) else set()
        uses = Uses(ended.products, ended.statistics | edited)
        trace.with_gradient = functools.partial(stages.with_gradient, uses)
        _last.is_annealing = annealing.is_for_floats
        return trace, captured


function = _Function(conv, None, "form")


def _kind(call: Call) -> tuple[Any, ...]:
    leaves = pytrees.leaves_of(call.tensors)
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    floats = [x for x in leaves if type(x) is float]
    widths = [x.ndim > 1 and not graphs.is_edge_list(x) and x.shape[-1] for x in tensors]
    kinds = [(type(x), x.dtype, x.device, x.ndim) for x in tensors]
    modes = torch._C._is_any_autocast_enabled(), torch.compiler.is_exporting()
    return call.form, *call.tensors, *kinds, *widths, *floats, *modes


def _reason(error: Exception) -> str:
    """With its line, and without the tracer's advice, which is for authors of `jit` functions."""
    reason = re.split("; |\n", str(error))[0] or f"its trace raised {type(error).__name__}"
    reason = reason.replace(" layer.", " ")
    place = re.match(r"at .*?([^/]+:\d+)", "".join(getattr(error, "__notes__", ())[:1]))
    return f"{reason} ({place[1]})" if place else reason


class Untraceable(Refusal):
    """A refusal that took a trace to find out."""

    earlier: Refusal | None = None
    """Of another way to take the same call."""

    def __init__(self, layer: Any, call: Call, error: Exception) -> None:
        super().__init__(_reason(error))
        self._history, self._kind = _history(layer, call.form.method), _kind(call)
        self._watch = Watch(reach([("the layer", layer)], ()), Usage((), (), (), False))

    def remember(self) -> None:
        """For when PyG has taken the call, so that the fault was not in the arguments."""
        self._history.refusals.insert(0, (self._kind, self._watch, str(self)))
        del self._history.refusals[_MOST_REFUSALS:]
        if isinstance(self.earlier, Untraceable):
            self.earlier.remember()


def _graph(layer: Any, call: Call, made: CscGraph | None) -> CscGraph:
    """It points the way that messages go."""

    def oriented(g: CscGraph) -> CscGraph:
        return g.reverse() if calls.is_flipped(layer) else g

    try:
        if made is not None and (made.num_src_nodes, made.num_dst_nodes) == call.counts:
            return oriented(made)
        return oriented(graphs.graphs_of([call.edges], [call.counts])[0])
    except graphs.InvalidEdges as invalid:
        if not (call.has_both_counts or call.form.method == "propagate"):
            raise Refusal("its arguments do not say how many nodes there are") from None
        # The edges are at fault only if the layer counts its nodes as they were counted here.
        try:
            edges = torch.zeros(2, invalid.num_edges, dtype=torch.int32, device=call.edges.device)
            g = oriented(CscGraph.from_edges(edges, call.counts))
            function._compilation((layer, g, call.tensors, tuple(call.form)), {})
        except (TypeError, ValueError) as error:
            raise Untraceable(layer, call, error) from error
        raise


def run(
    layer: Any,
    method: str,
    args: Any,
    kwargs: dict[str, Any],
    guesses: bool = True,
    made: CscGraph | None = None,
) -> Any:
    """`guesses` is as in `calls.sort`. The caller may have `made` the graph of the edges."""
    if torch._C._is_tracing() or wrappers.is_functionalizing():
        raise Refusal("it is called under torch.jit.trace or torch.func.functionalize")
    if hooks.are_global():
        raise Refusal("all modules have a hook")
    if "_is_replica" in vars(layer):
        raise Refusal("DataParallel makes it anew at each call")
    history = _history(layer, method)
    if history.debt > _MOST_TRACES:
        raise Refusal("it needs a new trace at most calls, for an int or a size that changes")
    original = getattr(layer._gnnc_original, method)
    call = calls.sort(layer, original, method, args, kwargs, guesses)
    try:
        return _run(layer, call, history, made)
    except Refusal as error:
        if not calls.may_count_otherwise(original, call):
            raise
        first = error.bare()
    try:
        result = _run(layer, calls.sort(layer, original, method, args, kwargs, False), history)
    except Untraceable as second:
        second.earlier = first
        raise
    if isinstance(first, Untraceable):
        first.remember()
    return result


def _run(layer: Any, call: Call, history: _History, made: CscGraph | None = None) -> Any:
    if history.refusals:
        kind = _kind(call)
        for refused, watch, reason in history.refusals:
            if refused == kind and watch.read([layer]) is not None:
                raise Refusal(reason)

    g = None if call.form.edges is None else _graph(layer, call, made)
    traces = history.traces
    try:
        return function(layer, g, call.tensors, tuple(call.form))
    except (OutOfBoundsError, graphs.InvalidEdges):
        raise  # PyG would fail too, and on a GPU less gracefully
    except (TypeError, ValueError) as error:
        raise Untraceable(layer, call, error) from error
    finally:
        if history.traces == traces:
            history.debt = max(history.debt - _FORGIVEN, 0)
        elif not _last.is_annealing:
            history.debt += 1
