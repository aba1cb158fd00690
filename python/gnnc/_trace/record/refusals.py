"""What to write instead of a method or a library call that cannot be traced."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType
from typing import Any

from ..._base.current_trace import state
from ..._base.locations import is_library, traced_frames

_FUNCTION_MODULE = "torch.autograd.function"
_CLOCKS = {"now", "utcnow", "today"} | {
    clock + unit for clock in ("time", "perf_counter", "monotonic") for unit in ("", "_ns")
}
# These may ask the system for random bytes.
_SEEDED = {"urandom", "default_rng", "RandomState", "SystemRandom", "secrets", "uuid4"}
_SEEDING = {"manual_seed", "seed"}

NO_VALUE = (
    "a traced value has no contents, so Python cannot depend on a tensor's values; use gnnc.where "
    "instead of a branch, or, if it is a number that was passed in, name it in static_argnames"
)
SELECTS_IN_A_LOOP = (
    "it selects by a mask that changes from step to step, and with it a shape; use gnnc.where, or "
    "where= on a reduction"
)
UNKNOWN_LAYOUT = (
    "an array was edited, and whether that reaches its reshaped or contiguous form, or the other "
    "way round, depends on a layout that a trace does not know; write .view(...) for a view, or "
    ".clone() or .copy() for a copy"
)
SIZE_IS_NO_INT = (
    "a traced size is not a Python int; write int(size), which ties the trace to that size, or use "
    "gnnc.arange and gnnc.zeros, which take it as it is"
)
JAX_TAKES_NO_STAND_INS = (
    "JAX's functions cannot be applied to a value that gnnc traces; use operators, methods and "
    "gnnc's functions, such as gnnc.take(table, ids) to index a captured array"
)

_ADVICE = {
    ("item", "tolist", "numpy", "equal", "allclose"): (
        "a traced value has no contents yet, so return it and look at it outside the function"
    ),
    ("bincount", "at"): "use index_add, scatter_reduce or a graph's reductions",
    ("unique", "argwhere"): (
        "its shape would depend on the data; use gnnc.where, or where= on a reduction"
    ),
    ("sort", "argsort", "topk", "median"): "use max or argmax, or call it outside the function",
    ("values", "indices"): "write x.max(dim=...) for torch's pair of values and indices",
    ("backward", "grad", "requires_grad_"): "use gnnc.grad, or differentiate outside the function",
    ("rand_like", "randn_like", "bernoulli"): (
        "use gnnc.dropout, or draw the numbers outside the function and pass them in"
    ),
    ("detach_",): "write x = x.detach()",
    ("requires_grad",): "one trace serves calls with and without gradients, so pass a bool",
    ("take",): "use x[ids] or gnnc.take",
    ("dot",): "use @ or gnnc.einsum",
    ("new_tensor",): "use torch.tensor(data, dtype=x.dtype, device=x.device)",
    ("fmod", "divmod"): "use // and %, which round down",
}


class UnsupportedAttribute(AttributeError, TypeError):
    """An AttributeError as well, so that `hasattr` works."""


def advice_for(name: str) -> str:
    for names, advice in _ADVICE.items():
        if name in names or name.removesuffix("_") in names:
            return advice
    if name in ("__bool__", "__int__", "__float__", "__index__"):
        return NO_VALUE
    return (
        "write it with operators and gnnc's functions, or call it outside the function and pass "
        "its result in"
    )


def call_or_explain(
    name: str, handler: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """Python's own complaint about the arguments would name `handler`, which the user never saw."""
    try:
        return handler(*args, **options)
    except TypeError as error:
        if option := re.search(r"\(\) got an unexpected keyword argument ('\w+')", str(error)):
            problem = f"the option {option[1]}"
        elif re.search(r"\(\) takes .* positional argument", str(error)):
            problem = "so many positional arguments"
        else:
            raise
        raise TypeError(f"{name} cannot be traced with {problem}; {advice_for('')}") from None


def _runs_custom_function(frame: FrameType) -> bool:
    if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (_FUNCTION_MODULE, "apply"):
        # That one belongs to a non-reentrant checkpoint, and has no gradient of its own.
        return bool(frame.f_locals["cls"].__name__ != "_NoopSaveInputs")
    # In newer versions of torch `apply` has no frame, so the class is known by its `forward`.
    if frame.f_code.co_name != "forward" or _FUNCTION_MODULE not in sys.modules:
        return False
    if frame.f_code.co_varnames[:1] == ("self",):
        return False
    kinds = sys.modules[_FUNCTION_MODULE].Function.__subclasses__()
    for kind in kinds:
        if getattr(inspect.unwrap(kind.forward), "__code__", None) is frame.f_code:
            return True
        kinds += kind.__subclasses__()
    return False


def refuse_custom_backward() -> None:
    """torch sets one up only for real tensors, and would leave it out without a word."""
    for frame in traced_frames():
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if _runs_custom_function(frame):
            raise TypeError(
                "the backward of a torch.autograd.Function cannot be traced; apply it outside the "
                "jit function, or shape the gradient with detach: x + (x.round() - x).detach()"
            )
        if place == ("torch.nn.modules.module", "_call_impl"):
            module = frame.f_locals["self"]
            if module._backward_hooks or module._backward_pre_hooks:
                raise TypeError(
                    f"the backward hooks of a {type(module).__name__} cannot be traced; remove "
                    "them, or call it outside the jit function"
                )


def _refuse_clock(frame: FrameType, function: Any) -> None:
    name, owner = function.__name__, getattr(function.__self__, "__name__", "")
    if name in _SEEDING and type(function.__self__).__module__.startswith("torch"):
        raise TypeError(
            "it seeds torch's generator, which only the trace would do; do that outside"
        )
    if name == "urandom":
        is_users = not any("importlib" in each.f_code.co_filename for each in traced_frames())
    else:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_users = (
            name in _CLOCKS and owner in ("time", "datetime", "date") and not is_library(package)
        )
    if is_users:
        what = "draws random numbers from the system" if name == "urandom" else "reads the clock"
        raise TypeError(
            f"it {what}, which only the trace would do; do that outside the jit function, and pass "
            "the value in"
        )


@contextmanager
def _profiling(watch: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    """Unless a real profiler is at work, which is not written in Python."""
    enclosing = sys.getprofile()

    def both(frame: FrameType, event: Any, argument: Any) -> None:
        if enclosing:
            enclosing(frame, event, argument)
        watch(frame, event, argument)

    if enclosing is not None and not inspect.isfunction(enclosing):
        yield
        return
    sys.setprofile(both)
    try:
        yield
    finally:
        sys.setprofile(enclosing)


def watching_custom_functions() -> AbstractContextManager[None]:
    """Where `apply` has no frame, nothing else would show a `forward` that returns its input."""

    def watch(frame: FrameType, event: str, _argument: Any) -> None:
        if event == "call" and frame.f_code.co_name == "forward":
            refuse_custom_backward()

    module = sys.modules.get(_FUNCTION_MODULE)
    has_frame = module is None or inspect.ismethod(module.Function.apply)
    return nullcontext() if has_frame else _profiling(watch)


def watching_clocks(names: set[str]) -> AbstractContextManager[None]:
    """It slows a trace, and so watches only if the function's code `names` a clock or a seed."""

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and state.tracer is not None:
            _refuse_clock(frame, function)

    return nullcontext() if names.isdisjoint(_CLOCKS | _SEEDED | _SEEDING) else _profiling(watch)


def is_raised_by_jax(error: Exception) -> bool:
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    is_filtered = any("JAX has removed" in note for note in getattr(error, "__notes__", ()))
    return is_filtered or str(frame.f_globals.get("__name__")).startswith("jax.")
