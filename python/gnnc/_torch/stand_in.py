"""A traced value that is a tensor, which is what a function sees if its call has tensors."""

import inspect
from typing import Any

import torch

from .._base.locations import asking_package, is_library
from .._trace.arrays import session
from .._trace.arrays.value import Traced
from .._trace.record.dims import Dim
from .._trace.record.refusals import advice_for, refuse_custom_backward


@session.noting_failure
def _refuse(name: str, problem: str = "") -> Any:
    refuse_custom_backward()
    problem = problem or f"torch's {name} cannot be traced"
    raise TypeError(f"{problem}; {advice_for(name)}")


class TracedTensor(Traced, torch.Tensor):
    layout = torch.strided
    is_sparse = is_nested = is_meta = is_quantized = is_mkldnn = False

    def __new__(cls, *_args: Any, **_options: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return torch.Tensor._make_wrapper_subclass(cls, (), device="cpu")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self)

    @property
    def is_cpu(self) -> bool:
        return not self.is_cuda

    @property
    def _is_param(self) -> bool:
        """What `isinstance(x, Parameter)` asks. One trace otherwise serves both kinds of input."""
        given = [(at, x) for at, x, own in session.current().inputs.values() if own is self]
        if not given or is_library(asking_package()):
            return False
        answer = isinstance(given[0][1], torch.nn.Parameter)
        self.tracer.conditions.append(
            (given[0][0], Dim.fixed(1), lambda x, _: isinstance(x, torch.nn.Parameter) == answer)
        )
        return answer

    def get_device(self) -> int:
        return self.tracer.backend.device

    @classmethod
    def __torch_dispatch__(cls, function: Any, *_details: Any, **_more: Any) -> Any:
        _refuse(function.__name__)


def _member(name: str) -> property:
    """One that is not traced must still exist, or `hasattr` would mislead."""

    def get(x: Any) -> Any:
        try:
            return x.__getattr__(name)
        except AttributeError:
            if inspect.isdatadescriptor(getattr(torch.Tensor, name)):
                return _refuse(name, f"it reads a tensor's {name}, which cannot be traced")
            return lambda *_args, **_options: _refuse(name)

    return property(get, lambda _x, _value: _refuse(name, f"it assigns to a tensor's {name}"))


for _name in dir(torch.Tensor):
    if not _name.startswith("_") and _name not in vars(Traced) | vars(TracedTensor):
        setattr(TracedTensor, _name, _member(_name))
