"""`gnnc.grad` and `gnnc.value_and_grad`."""

import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Sequence
from numbers import Real
from typing import Any

from .._arrays.exchange import has_dlpack
from .._base import pytrees
from .._base.dtypes import FLOATS
from .._jit.arguments import weakly_held
from .._jit.dispatch import Traces
from .._jit.function import JitFunction
from .._jit.method import METHODS
from .._trace.arrays.value import Traced, TracedSize, as_array
from .._trace.record.program import gradient_template
from .._trace.record.tracer import Tracer

# `grad(f)` may be written inside a loop, so its traces belong to `f`.
_traces: "weakref.WeakKeyDictionary[Any, dict[Hashable, Traces]]" = weakref.WeakKeyDictionary()


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> JitFunction:
    """The compiled gradient of `f`, which returns a floating-point scalar.

    `argnums` numbers the positional argument to differentiate by, or several for a tuple of
    gradients. Each may be nested, and its gradient is nested alike. With `has_aux`, `f` returns
    `(scalar, aux)`, and the new function `(gradient, aux)`.
    """
    return _differentiate(f, argnums, bool(has_aux), with_value=False)


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> JitFunction:
    """As `grad`, but the new function returns `(what f returns, gradient)`."""
    return _differentiate(f, argnums, bool(has_aux), with_value=True)


def _differentiate(
    f: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, with_value: bool
) -> JitFunction:
    if not callable(f):
        raise TypeError(f"grad needs a function, not {type(f).__name__}")
    numbers: Any = tuple(argnums) if isinstance(argnums, (tuple, list)) else argnums
    listed = numbers if isinstance(numbers, tuple) else (numbers,)
    if not listed or any(type(number) is not int for number in listed):
        raise TypeError(f"argnums must be an int or a sequence of ints, not {argnums!r}")

    function = functools.partial(_gradient, f, numbers, has_aux, with_value)
    name = getattr(f, "__name__", type(f).__name__)
    vars(function).update(__name__=f"{name}_grad", __signature__=inspect.signature(f))
    inner = f.__func__ if isinstance(f, METHODS) else f
    target, static = (
        (inner._target, inner._static) if isinstance(inner, JitFunction) else (None, ())
    )
    gradient = JitFunction(function, target, static)
    gradient._made_by = value_and_grad if with_value else grad, (f, numbers, has_aux)

    owner, options = _origin(function)
    if weakly_held(owner) is not None:
        shared = _traces.setdefault(owner, {})
        gradient._traces = shared.setdefault((options, gradient._static), gradient._traces)
    return gradient


def _origin(f: Any) -> tuple[Any, Hashable]:
    """The object that a function was made from, and how."""
    if isinstance(f, JitFunction):
        owner, options = _origin(f._function)
        return owner, options if f._backend is None else (options, f._backend)
    if isinstance(f, functools.partial) and f.func is _gradient:
        owner, options = _origin(f.args[0])
        return owner, (options, *f.args[1:])
    return (f.__self__, f.__func__) if isinstance(f, METHODS) else (f, None)


def _gradient(
    f: Callable[..., Any],
    numbers: int | tuple[int, ...],
    has_aux: bool,
    with_value: bool,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    listed = numbers if isinstance(numbers, tuple) else (numbers,)
    if not all(-len(args) <= number < len(args) for number in listed):
        raise ValueError(f"argnums is {numbers}, but there are {len(args)} positional arguments")
    positions = [number % len(args) for number in listed]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums is {numbers}, which repeats an argument")

    varied = list(args)
    for position in positions:
        leaves: list[tuple[str, Any]] = []
        structure = pytrees.flatten(args[position], f"argument {position}", leaves)
        varied[position] = pytrees.unflatten(structure, iter([_variable(*leaf) for leaf in leaves]))
    # `f` gets containers and arrays of its own, in case it edits them.
    chosen = pytrees.map_leaves(
        lambda x: x if x is None else x.copied(), tuple(varied[at] for at in positions)
    )

    with Tracer.current().differentiating():
        returned = f(*varied, **kwargs)
    if has_aux and not (isinstance(returned, (tuple, list)) and len(returned) == 2):
        raise TypeError("with has_aux=True, the function must return a pair: (scalar, aux)")
    gradients = _pull_back(_scalar(returned[0] if has_aux else returned), chosen)
    gradients = gradients if isinstance(numbers, tuple) else gradients[0]
    if with_value:
        return returned, gradients
    return (gradients, returned[1]) if has_aux else gradients


def _variable(name: str, value: Any) -> Traced | None:
    if value is None:
        return None
    if not isinstance(value, (Traced, TracedSize, Real)) and not has_dlpack(value):
        raise TypeError(
            f"grad differentiates by arrays and floats, but {name} is a {type(value).__name__}"
        )
    x = as_array(value)
    if x.node.dtype not in FLOATS or x.whole:
        kind = "int" if x.whole else x.node.dtype
        raise TypeError(f"grad needs floating-point values, but {name} is {kind}; convert it")
    return Traced(Tracer.current().variable(x.node), x.weak)


def _scalar(value: Any) -> Traced:
    if value is None or isinstance(value, (tuple, list, dict)):
        raise TypeError(
            f"grad needs a function that returns a scalar, not a {type(value).__name__}; "
            "for further results use has_aux=True"
        )
    y = as_array(value)
    if y.ndim != 0:
        raise TypeError(
            f"grad needs a function that returns a scalar, but its result has shape "
            f"{tuple(y.shape)}; reduce it, for example with .sum()"
        )
    if y.node.dtype not in FLOATS:
        raise TypeError(f"grad needs a function that returns a float, not {y.node.dtype}")
    return y


def _pull_back(y: Traced, tree: Any) -> Any:
    variables = [leaf for leaf in pytrees.leaves_of(tree) if leaf is not None]
    if not variables:
        return tree
    seed = as_array(1.0).astype(y.node.dtype)
    nodes = iter(
        Tracer.current().operations(
            gradient_template(1, len(variables)),
            [y.node, seed.node, *(x.node for x in variables)],
            [(x.dims, x.node.dtype) for x in variables],
        )
    )
    return pytrees.map_leaves(lambda x: None if x is None else Traced(next(nodes), x.weak), tree)
