"""What all cells share: the call of one step, and its state."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import nn

from .._base import pytrees
from .._jit.function import jit
from .._ops.formulas import Array, Graph
from . import _checks
from ._from_pyg_temporal import Source, convert
from ._operators import Matrix

State = Any  # an array, or a tuple of them
Step = Callable[[State, Array], tuple[State, Array]]


class Cell(nn.Module):
    """A subclass gives `_matrices`, which depend on the graph alone, and `_advance`."""

    _state_names: tuple[str, ...] = ("state",)
    _temporal_source: Source

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.in_channels = _checks.count(in_channels, "in_channels")
        self.out_channels = _checks.count(out_channels, "out_channels")

    def forward(
        self, g: Graph, x: Array, state: State = None, edge_weight: Array = None
    ) -> tuple[Array, State]:
        """One step. `x` is [N, F] or [B, N, F], and `edge_weight` is [E]."""
        _checks.rank(x, "x", {2: "[N, F]", 3: "[B, N, F]"})
        if edge_weight is not None:
            _checks.rank(edge_weight, "edge_weight", {1: "[E]"})
        _checks.graph(g, edge_weight)
        _checks.features(g, x, "x", self.in_channels)
        state = self._checked_state(state, x.shape)
        prepared = self._prepare(g, edge_weight, x.dtype)
        state, y = _step(self, g, x, state, edge_weight, prepared)
        return y, state

    def initial_state(self, x: Array) -> State:
        """What `state=None` stands for beside an input like `x`."""
        shape, dtype = (*x.shape[:-1], self.out_channels), self._dtype_beside(x.dtype)
        return self._packed([x.new_zeros(shape, dtype=dtype) for _ in self._state_names])

    @classmethod
    def from_pyg_temporal(cls, module: nn.Module) -> Self:
        """A cell with the conventions of a torch_geometric_temporal module, and a copy of its
        weights."""
        return convert(cls, cls._temporal_source, module)

    def extra_repr(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if name in vars(self)]
        return ", ".join(f"{name}={vars(self)[name]!r}" for name in names)

    def _prepare(self, g: Graph, edge_weight: Array, dtype: torch.dtype) -> Array:
        """What `_matrices` needs but cannot compute. With [T, E] weights, it has a row a step."""
        return None

    def _matrices(self, g: Graph, weight: Array, dtype: Any, prepared: Array) -> list[Matrix]:
        raise NotImplementedError

    def _advance(self, matrices: list[Matrix], x: Array, state: State) -> tuple[State, Array]:
        raise NotImplementedError

    def _dtype(self) -> torch.dtype:
        """Of the parameters."""
        raise NotImplementedError

    def _dtype_beside(self, dtype: torch.dtype) -> torch.dtype:
        return torch.promote_types(dtype, self._dtype())

    def _precision_beside(self, dtype: torch.dtype) -> torch.dtype:
        """Degrees are too large for 16 bits."""
        return torch.promote_types(self._dtype_beside(dtype), torch.float32)

    def _packed(self, parts: list[Array]) -> State:
        return parts[0] if len(parts) == 1 else tuple(parts)

    def _checked_part(self, part: Array, name: str, x_shape: Any) -> Array:
        return _checks.expanded(part, name, (*x_shape[:-1], self.out_channels), least_rank=1)

    def _checked_state(self, state: State, x_shape: Any) -> State:
        names = self._state_names
        if state is None:
            return None
        if len(names) == 1:
            return self._checked_part(state, names[0], x_shape)
        if not isinstance(state, (tuple, list)):
            raise TypeError(f"state must be ({', '.join(names)}), not {type(state).__name__}")
        if len(state) != len(names):
            raise ValueError(
                f"state has {len(state)} parts, but must have {len(names)}: {', '.join(names)}"
            )
        parts = zip(state, names, strict=True)
        return tuple(
            self._checked_part(part, f"the state's {name}", x_shape) for part, name in parts
        )

    def _typed(self, state: State, dtype: torch.dtype) -> State:
        """A state keeps one type from step to step, under autocast too."""
        return pytrees.map_leaves(lambda part: part.to(self._dtype_beside(dtype)), state)

    def _start(self, x: Array, state: State) -> State:
        return self.initial_state(x) if state is None else self._typed(state, x.dtype)

    def _stepper(self, g: Graph, weight: Array, prepared: Array, dtype: torch.dtype) -> Step:
        """The step on one weighted graph, as `gnnc.scan` takes it."""
        matrices = self._matrices(g, weight, self._precision_beside(dtype), prepared)

        def step(state: State, x: Array) -> tuple[State, Array]:
            # This says which axis counts the nodes, even to a cell that makes no hop.
            g.src(x, x.ndim - 2), g.dst(x, x.ndim - 2)
            state, y = self._advance(matrices, x.to(self._dtype_beside(dtype)), state)
            return self._typed(state, dtype), y

        return step


@jit
def _step(cell: Cell, g: Graph, x: Array, state: State, weight: Array, prepared: Array) -> Any:
    return cell._stepper(g, weight, prepared, x.dtype)(cell._start(x, state), x)
