"""While a function is traced, brings torch's calls on real tensors into the trace.

Run eagerly, `self.weight * 2` would be computed once, and have no gradient.
"""

import functools
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import _temp_remove_pre_dispatch_torch_function_mode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from .._base import pytrees
from .._trace.arrays import session
from .._trace.arrays.shaping import may_count_rows
from .._trace.arrays.value import Traced, TracedSize
from .._trace.calls import torch_calls
from .._trace.record.tracer import Tracer
from . import script, wrappers

# What these give depends on no tensor's contents.
_METADATA = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "__len__", "stride"),
    *("dtype", "device", "layout", "get_device", "itemsize", "element_size", "nbytes"),
    *("requires_grad", "grad_fn", "_version", "names", "data_ptr", "storage_offset", "result_type"),
    *("is_cuda", "is_cpu", "is_meta", "is_sparse", "is_nested", "is_leaf", "is_quantized"),
    *("is_floating_point", "is_complex", "is_contiguous", "is_inference", "is_mkldnn"),
    *("__hash__", "__repr__", "__format__", "__dir__", "__dlpack_device__"),
    *("zeros_like", "ones_like", "full_like", "empty_like"),
    *("new_zeros", "new_ones", "new_full", "new_empty"),
}
# As a constant, one of these would be stored and copied for each count of nodes or edges.
_CONSTRUCTORS = ("zeros", "ones", "full", "empty", "new_zeros", "new_ones", "new_full", "new_empty")
_RANDOM = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("normal", "bernoulli", "multinomial", "poisson", "uniform", "random", "exponential"),
    *("cauchy", "geometric", "log_normal", "gumbel_softmax", "rrelu", "binomial"),
    *("kaiming_uniform", "kaiming_normal", "_standard_gamma", "_sample_dirichlet"),
}


def _is_count(size: Any) -> bool:
    return isinstance(size, TracedSize) and may_count_rows(size.dim)


def _restores_grad_mode(caller: FrameType) -> bool:
    """Whether it ends a block such as `no_grad`, rather than choosing a mode itself."""
    frames = filter(None, (caller, caller.f_back))
    return any(frame.f_code.co_name == "__exit__" for frame in frames)


def _base_of(tensor: Any) -> int:
    return session.current().constant_views.get(id(tensor), (id(tensor),))[0]


def _is_live(tensor: Any) -> bool:
    """Whether its contents may differ between calls."""
    is_constant = id(tensor) in Tracer.current().constants
    return not is_constant or _base_of(tensor) in session.current().edited


def _has_been_used(constant: Any) -> bool:
    """Or comes from outside the step of a scan, which would edit it many times."""
    scopes = Tracer.current().scopes
    if session.current().constant_scopes.get(_base_of(constant)) is not (
        scopes[-1] if scopes else None
    ):
        return True
    bases = (_base_of(array) for _, array, _ in session.current().inputs.values())
    return _base_of(constant) in bases


class _Capturing(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not Tracer.is_active():
            return function(*args, **kwargs)
        caller = sys._getframe(1)
        # torch's parser has read each size, but only hands it on.
        session.current().read_sizes.pop((caller.f_code, caller.f_lasti), None)
        return _call(function, args, kwargs, caller)


@session.noting_failure
def _call(function: Any, args: Any, kwargs: dict[str, Any], caller: FrameType) -> Any:
    tracer, name = Tracer.current(), getattr(function, "__name__", "")
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "")
    if name.removesuffix("_") in _RANDOM:
        raise TypeError(
            f"torch's {name} would draw once, while the function is traced; "
            "use dropout, or draw outside the jit function and pass the result in"
        )
    now = session.current()
    turns_on = name == "_set_grad_enabled" and args[0] and not _restores_grad_mode(caller)
    if turns_on and now.follows_torch and not now.is_in_call:
        # One trace serves every mode, so under `no_grad` its results would have no gradient.
        raise TypeError("it turns gradients on")

    leaves = pytrees.leaves_of((args, kwargs))
    real = [x for x in leaves if isinstance(x, torch.Tensor) and not isinstance(x, Traced)]
    live = list(filter(_is_live, real))
    tracer.inspected.update((id(tensor), name == "requires_grad") for tensor in live)
    is_traced = (
        any(isinstance(leaf, Traced) for leaf in leaves)
        or (name in _CONSTRUCTORS and any(map(_is_count, leaves)))
        or (name not in _METADATA and (live or "dropout" in name))
        or (real and torch_calls.is_edit(function, kwargs) and _has_been_used(real[0]))
    )
    if is_traced:
        return torch_calls.call(function, args, kwargs)
    tracer.has_numpy_constants |= any(isinstance(leaf, (np.ndarray, np.generic)) for leaf in leaves)
    return _make_constants(function, args, kwargs)


def _memory_of(tensor: Any) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout is torch.strided else id(tensor)


def _traced_view(function: Any, args: Any, kwargs: Any, place: int) -> Any:
    with session.calling(is_in_call=False), torch.enable_grad():
        return pytrees.leaves_of(torch_calls.call(function, args, kwargs, keeps_real=False))[place]


def _make_constants(function: Any, args: Any, kwargs: Any) -> Any:
    tracer, now = Tracer.current(), session.current()
    # The trace outlives whatever fake tensors or recording surround this call.
    with _disable_current_modes():
        result = function(*args, **kwargs)
    source = args[0] if args and id(args[0]) in tracer.constants else None
    for place, leaf in enumerate(pytrees.leaves_of(result)):
        if isinstance(leaf, torch.Tensor) and id(leaf) not in tracer.constants:
            tracer.constants[id(leaf)] = leaf
            now.constant_scopes[id(leaf)] = tracer.scopes[-1] if tracer.scopes else None
            if source is not None and _memory_of(leaf) == _memory_of(source):
                as_view = functools.partial(_traced_view, function, args, kwargs, place)
                now.constant_views[id(leaf)] = _base_of(source), functools.cache(as_view)
    return result


def _hiding_saved_tensors() -> AbstractContextManager[Any]:
    """A checkpoint in the function saves its stand-ins, which hooks around it must not get."""
    if torch._C._autograd._top_saved_tensors_default_hooks(False) is None:
        return nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: None)


@contextmanager
def capturing() -> Iterator[None]:
    """Gradients are on, so that one trace serves every mode and `no_grad` inside it shows."""
    with (
        wrappers.outside_transforms(),
        torch.inference_mode(False),
        _temp_remove_pre_dispatch_torch_function_mode(),  # or torch.export would record the modes
        torch.enable_grad(),
        _hiding_saved_tensors(),
        _Capturing(),
        script.intercepted(),
    ):
        yield
