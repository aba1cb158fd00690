"""Accelerates an `fx.GraphModule`, such as `to_hetero` makes.

torch gives each its own class, and replaces that class's `forward` whenever it generates the code
again, which it also does to pickle the module. So the class is edited, and not subclassed.
"""

from typing import Any

from torch.fx import GraphModule

from .._dynamo import modules as recorded
from . import compiled
from .layer import accelerated_method


def _recompile(self: Any) -> Any:
    before = self._gnnc_original.forward
    code = GraphModule.recompile(self)
    after = type(self).forward
    # Saving a checkpoint should not cost a new trace.
    if after.__code__ == before.__code__ and all(
        before.__globals__.get(name) is value for name, value in code.globals.items()
    ):
        type(self).forward = type(self)._gnnc_forward
    else:
        accelerate(self, self._gnnc_is_strict)
    return code


def _copy(self: Any, memo: dict[int, Any]) -> Any:
    return accelerate(GraphModule.__deepcopy__(self, memo), self._gnnc_is_strict)


def _reduce(self: Any) -> Any:
    return restored, (*GraphModule.__reduce__(self), self._gnnc_is_strict)


def restored(rebuild: Any, arguments: tuple[Any, ...], is_strict: bool) -> Any:
    """Pickles name this function, as `gnnc.pyg.restored_module`."""
    return accelerate(rebuild(*arguments), is_strict)


def accelerate(module: Any, is_strict: bool) -> Any:
    kind: Any = type(module)
    if kind.forward is not vars(kind).get("_gnnc_forward"):
        kind._gnnc_original = type("Generated", (), {"forward": kind.forward})
        kind.forward = kind._gnnc_forward = accelerated_method(kind._gnnc_original, "forward")
    kind._gnnc_is_strict = is_strict
    kind.recompile, kind.__deepcopy__, kind.__reduce__ = _recompile, _copy, _reduce
    compiled.forget(module)
    recorded.register(module)
    return module
