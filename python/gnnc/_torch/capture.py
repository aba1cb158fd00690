"""While a function is traced, brings torch's calls on real tensors into the trace.

Run eagerly, `self.weight * 2` would be computed once, and have no gradient.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from .._base import pytrees
from .._trace.arrays.shaping import may_count_rows
from .._trace.arrays.value import Traced, TracedSize
from .._trace.record.tracer import Tracer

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
_CONSTRUCTORS = ("zeros", "ones", "full")
_RANDOM = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("normal", "bernoulli", "multinomial", "poisson", "uniform", "random", "exponential"),
    *("cauchy", "geometric", "log_normal", "gumbel_softmax", "rrelu", "binomial"),
    *("kaiming_uniform", "kaiming_normal", "_standard_gamma", "_sample_dirichlet"),
}


def _is_count(size: Any) -> bool:
    return isinstance(size, TracedSize) and may_count_rows(size.dim)


class _Capturing(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not Tracer.is_active():
            return function(*args, **kwargs)
        tracer, name = Tracer.current(), getattr(function, "__name__", "")
        access = name if name in ("__get__", "__set__") else None
        if access:
            name = getattr(function.__self__, "__name__", "")
        if name.removesuffix("_") in _RANDOM:
            raise TypeError(
                f"torch's {name} would draw once, while the function is traced; "
                "use dropout, or draw outside the jit function and pass the result in"
            )

        leaves = pytrees.leaves_of((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        live = [tensor for tensor in tensors if id(tensor) not in tracer.constants]
        tracer.inspected.update((id(tensor), name == "requires_grad") for tensor in live)
        if live and (access == "__set__" or kwargs.get("inplace")):
            raise TypeError(f"a jit function cannot edit a tensor that it captures, as {name} does")
        is_sized_by_count = name in _CONSTRUCTORS and any(map(_is_count, leaves))
        if is_sized_by_count or any(isinstance(leaf, Traced) for leaf in leaves):
            # Left to itself, torch would take a traced index for a sequence.
            return Traced.__torch_function__(function, (Traced,), args, kwargs)
        if name in _METADATA or not (live or "dropout" in name):
            tracer.has_numpy_constants |= any(
                isinstance(leaf, (np.ndarray, np.generic)) for leaf in leaves
            )
            return _make_constants(tracer, function, args, kwargs)

        args, kwargs = pytrees.map_leaves(
            lambda leaf: Traced(tracer.capture(leaf)) if isinstance(leaf, torch.Tensor) else leaf,
            (args, kwargs),
        )
        if not access:
            return Traced.__torch_function__(function, (Traced,), args, kwargs)
        if name == "data":
            return Traced.__torch_function__(torch.Tensor.detach, (Traced,), args, {})
        if not hasattr(args[0], name):
            raise TypeError(f"a jit function cannot read a tensor's {name}; pass it as an argument")
        return getattr(args[0], name)


def _make_constants(tracer: Tracer, function: Any, args: Any, kwargs: Any) -> Any:
    # The trace outlives whatever fake tensors or recording surround this call.
    with _disable_current_modes():
        result = function(*args, **kwargs)
    for leaf in pytrees.leaves_of(result):
        if isinstance(leaf, torch.Tensor):
            tracer.constants[id(leaf)] = leaf
    return result


@contextmanager
def capturing() -> Iterator[None]:
    """Gradients are on, so that one trace serves every mode and `no_grad` inside it shows."""
    with torch.inference_mode(False), torch.enable_grad(), _Capturing():
        yield
