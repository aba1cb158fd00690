"""The five cells. By default each computes what its namesake in GraphNeuralNetworks.jl does."""

import math
from typing import Any

import torch
from torch import nn

from .._ops import functions as fn
from .._ops.formulas import Array, Graph, plus
from .._torch.spectrum import top_eigenvector
from . import _checks, _from_pyg_temporal
from . import _operators as operators
from ._cell import Cell, State
from ._operators import LOOPS, POLYNOMIALS, Matrix

_BLENDS = ("state", "candidate")
_CONVOLUTIONS = ("sym", "unnormalized")
# With the next power of two, an evolving weight's LSTM would take 32 GiB.
_MOST_EVOLVING_WEIGHTS = 1 << 14


def _glorot(*shape: int, fans: int) -> nn.Parameter:
    bound = math.sqrt(6 / fans)
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def _bias(width: int, is_wanted: bool) -> nn.Parameter | None:
    return nn.Parameter(torch.zeros(width)) if is_wanted else None


def _as_float(number: Any) -> float:
    """`float` itself would need a new trace for each value."""
    return number if isinstance(number, float) else float(number)


def _blended(blend: str, z: Array, h: Array, candidate: Array) -> Array:
    """`blend` says which of the two the update gate weights."""
    first, second = (h, candidate) if blend == "state" else (candidate, h)
    return z * first + (1 - z) * second


class _Gates(nn.Module):
    """`count` gates side by side, each linear in a basis of the input and in one of the state."""

    def __init__(self, cell: Cell, terms: tuple[int, ...], count: int, biases: int) -> None:
        super().__init__()
        inputs, width = cell.in_channels, cell.out_channels
        fans = math.prod(terms) * (inputs + width) + width
        self.weight_x = _glorot(*terms, inputs, count * width, fans=fans)
        self.weight_h = _glorot(*terms, width, count * width, fans=fans)
        self.bias_x, self.bias_h = (_bias(count * width, biases > n) for n in range(2))

    def forward(self, x_basis: Array, h_basis: Array) -> Array:
        from_x = plus(x_basis @ self._as_matrix(self.weight_x), self.bias_x, self.bias_h)
        return from_x + h_basis @ self._as_matrix(self.weight_h)

    @staticmethod
    def _as_matrix(weight: Array) -> Array:
        rows = weight.reshape(-1, weight.shape[-1])
        if weight.ndim == 3:
            return rows
        # Both directions begin with the same term, which a basis holds once.
        n = weight.shape[-2]
        shared = rows[:n] + rows[n : 2 * n]
        return shared if weight.shape[0] == 1 else fn.concat([shared, rows[2 * n :]])


class _PolynomialCell(Cell):
    gates: _Gates

    def __init__(
        self, in_channels: int, out_channels: int, K: int, polynomial: str, loops: str
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.K = _checks.count(K, "K")
        self.polynomial = _checks.choice(polynomial, "polynomial", POLYNOMIALS)
        self.loops = _checks.choice(loops, "loops", LOOPS)

    def _dtype(self) -> torch.dtype:
        return self.gates.weight_x.dtype

    def _basis(self, matrices: list[Matrix], x: Array) -> Array:
        return operators.basis(matrices, x, self.K - 1, self.polynomial)


def _gru_step(cell: "DCGRU | GConvGRU", matrices: list[Matrix], x: Array, h: Array) -> Array:
    x_basis = cell._basis(matrices, x)
    z, r = fn.split(fn.sigmoid(cell.gates(x_basis, cell._basis(matrices, h))), 2, -1)
    candidate = fn.tanh(cell.candidate(x_basis, cell._basis(matrices, r * h)))
    return _blended(cell.blend, z, h, candidate)


class DCGRU(_PolynomialCell):
    """A GRU whose gates diffuse along the edges and against them, by up to K - 1 hops
    (Li et al., 2018). The state is the output."""

    _temporal_source = _from_pyg_temporal.DCGRU

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        *,
        bias: bool = True,
        operator: str = "rw",
        polynomial: str = "power",
        loops: str = "keep",
        blend: str = "state",
    ) -> None:
        super().__init__(in_channels, out_channels, K, polynomial, loops)
        self.operator = _checks.choice(operator, "operator", ("rw", "rw_transposed"))
        self.blend = _checks.choice(blend, "blend", _BLENDS)
        self.gates, self.candidate = (_Gates(self, (K, 2), n, 1 if bias else 0) for n in (2, 1))

    def _matrices(self, g: Graph, weight: Array, dtype: Any, prepared: Array) -> list[Matrix]:
        a = operators.adjacency(g, weight, dtype, self.loops)
        return operators.random_walks(a, self.operator)

    def _advance(self, matrices: list[Matrix], x: Array, state: State) -> tuple[State, Array]:
        h = _gru_step(self, matrices, x, state)
        return h, h


class _SpectralCell(_PolynomialCell):
    """Its matrix is the Laplacian, rescaled by `lambda_max`."""

    def _set_spectrum(self, operator: str, lambda_max: float | str) -> None:
        self.operator = _checks.choice(operator, "operator", ("sym", "rw", "unnormalized"))
        self.lambda_max = (
            _checks.choice(lambda_max, "lambda_max", ("exact", "bound"))
            if isinstance(lambda_max, str)
            else _checks.positive(lambda_max, "lambda_max")
        )

    def largest_eigenvalue(self, g: Graph, edge_weight: Array = None) -> Array:
        """What `lambda_max="exact"` stands for on this graph, as a tensor without axes."""
        if edge_weight is not None:
            _checks.rank(edge_weight, "edge_weight", {1: "[E]"})
        _checks.graph(g, edge_weight)
        _checks.one_set_of_nodes(g)
        vector = self._eigenvector(g, edge_weight, self._dtype())
        return operators.eigenvalue(g, edge_weight, vector, self.operator, self.loops)

    def _eigenvector(self, g: Graph, weight: Array, dtype: torch.dtype) -> Array:
        product = operators.symmetric_laplacian, self.operator, self.loops
        return top_eigenvector(product, g, weight, self._precision_beside(dtype))

    def _prepare(self, g: Graph, edge_weight: Array, dtype: torch.dtype) -> Array:
        is_needed = self.K > 1 and self.lambda_max == "exact"
        return self._eigenvector(g, edge_weight, dtype) if is_needed else None

    def _matrices(self, g: Graph, weight: Array, dtype: Any, prepared: Array) -> list[Matrix]:
        if self.K == 1:
            return []
        a = operators.adjacency(g, weight, dtype, self.loops)
        laplacian = operators.laplacian(a, self.operator)
        if self.lambda_max == "exact":
            largest = operators.eigenvalue(g, weight, prepared, self.operator, self.loops)
        elif self.lambda_max == "bound":
            largest = operators.eigenvalue_bound(a, self.operator)
        else:
            largest = _as_float(self.lambda_max)
        return [operators.rescaled(laplacian, largest)]


class GConvGRU(_SpectralCell):
    """A GRU whose gates are Chebyshev convolutions of K terms (Seo et al., 2018). The state is the
    output."""

    _temporal_source = _from_pyg_temporal.GCONV_GRU

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        *,
        bias: bool = True,
        operator: str = "sym",
        polynomial: str = "chebyshev",
        lambda_max: float | str = "exact",
        loops: str = "keep",
        blend: str = "state",
    ) -> None:
        super().__init__(in_channels, out_channels, K, polynomial, loops)
        self._set_spectrum(operator, lambda_max)
        self.blend = _checks.choice(blend, "blend", _BLENDS)
        self.gates, self.candidate = (_Gates(self, (K,), n, 2 if bias else 0) for n in (2, 1))

    def _advance(self, matrices: list[Matrix], x: Array, state: State) -> tuple[State, Array]:
        h = _gru_step(self, matrices, x, state)
        return h, h


class GConvLSTM(_SpectralCell):
    """An LSTM with peepholes, whose gates are Chebyshev convolutions of K terms (Seo et al., 2018).
    The state is (h, c), and the output is h."""

    _temporal_source = _from_pyg_temporal.GCONV_LSTM
    _state_names = ("h", "c")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        *,
        bias: bool = True,
        operator: str = "sym",
        polynomial: str = "chebyshev",
        lambda_max: float | str = "exact",
        loops: str = "keep",
        candidate_peephole: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, K, polynomial, loops)
        self._set_spectrum(operator, lambda_max)
        self.candidate_peephole = candidate_peephole
        self.gates = _Gates(self, (K,), 4, 2 if bias else 0)
        self.bias = _bias(4 * out_channels, bias)
        self.peephole_i, self.peephole_f, self.peephole_o, self.peephole_c = (
            _glorot(out_channels, fans=out_channels + 1) if is_wanted else None
            for is_wanted in (True, True, True, candidate_peephole)
        )

    def _advance(self, matrices: list[Matrix], x: Array, state: State) -> tuple[State, Array]:
        h, c = state
        gates = plus(self.gates(self._basis(matrices, x), self._basis(matrices, h)), self.bias)
        i, f, candidate, o = fn.split(gates, 4, -1)
        if self.candidate_peephole:
            candidate = candidate + self.peephole_c * c
        i, f = fn.sigmoid(i + self.peephole_i * c), fn.sigmoid(f + self.peephole_f * c)
        c = f * c + i * fn.tanh(candidate)
        h = fn.sigmoid(o + self.peephole_o * c) * fn.tanh(c)
        return (h, c), h


class _ConvolutionCell(Cell):
    """Its matrix is a GCN's."""

    def __init__(
        self, in_channels: int, out_channels: int, operator: str, loops: str, loop_weight: float
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.operator = _checks.choice(operator, "operator", _CONVOLUTIONS)
        self.loops = _checks.choice(loops, "loops", LOOPS)
        self.loop_weight = _checks.positive(loop_weight, "loop_weight")

    def _matrices(self, g: Graph, weight: Array, dtype: Any, prepared: Array) -> list[Matrix]:
        a = operators.adjacency(g, weight, dtype, self.loops, _as_float(self.loop_weight))
        return [operators.convolution(a, self.operator)]


def _linear(inputs: int, outputs: int, bias: bool) -> nn.Linear:
    linear = nn.Linear(inputs, outputs, bias=False)
    linear.weight = _glorot(outputs, inputs, fans=inputs + outputs)
    linear.bias = _bias(outputs, bias)
    return linear


class _GCNGate(nn.Module):
    """Linear in the state, and in what a GCN makes of the input."""

    def __init__(self, inputs: int, width: int, layers: int, bias: bool) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            _linear(width if n else inputs, width, bias) for n in range(layers)
        )
        self.linear = _linear(2 * width, width, bias)

    def forward(self, matrix: Matrix, x: Array, h: Array) -> Array:
        for layer, conv in enumerate(self.convs):
            x = conv(matrix(fn.relu(x) if layer else x))
        return self.linear(fn.concat([x, h], -1))


class TGCN(_ConvolutionCell):
    """A GRU for each node, whose gates each see the input through a GCN (Zhao et al., 2019). The
    state is the output."""

    _temporal_source = _from_pyg_temporal.TGCN

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        bias: bool = True,
        layers: int = 2,
        operator: str = "sym",
        loops: str = "add",
        loop_weight: float = 1.0,
        blend: str = "candidate",
    ) -> None:
        super().__init__(in_channels, out_channels, operator, loops, loop_weight)
        self.layers = _checks.count(layers, "layers")
        self.blend = _checks.choice(blend, "blend", _BLENDS)
        self.update, self.reset, self.candidate = (
            _GCNGate(in_channels, out_channels, layers, bias) for _ in range(3)
        )

    def _dtype(self) -> torch.dtype:
        return self.update.linear.weight.dtype

    def _advance(self, matrices: list[Matrix], x: Array, state: State) -> tuple[State, Array]:
        (matrix,), h = matrices, state
        z, r = fn.sigmoid(self.update(matrix, x, h)), fn.sigmoid(self.reset(matrix, x, h))
        h = _blended(self.blend, z, h, fn.tanh(self.candidate(matrix, x, r * h)))
        return h, h


class _FlatLSTM(nn.Module):
    """An LSTM that takes a whole matrix for one vector."""

    def __init__(self, size: int, bias: bool) -> None:
        super().__init__()
        if size > _MOST_EVOLVING_WEIGHTS:
            raise ValueError(
                f"in_channels * out_channels is {size}, for which the LSTM would have "
                f"{8 * size**2} weights; use {_MOST_EVOLVING_WEIGHTS} at most, or evolution='gru'"
            )
        self.weight_x, self.weight_h = (_glorot(size, 4 * size, fans=5 * size) for _ in range(2))
        self.bias = _bias(4 * size, bias)

    def forward(self, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
        gates = plus(x.reshape(1, -1) @ self.weight_x + h.reshape(1, -1) @ self.weight_h, self.bias)
        i, f, candidate, o = (gate.reshape(x.shape) for gate in fn.split(gates, 4, -1))
        c = fn.sigmoid(f) * c + fn.sigmoid(i) * fn.tanh(candidate)
        return fn.sigmoid(o) * fn.tanh(c), c


class EvolveGCNO(_ConvolutionCell):
    """A GCN layer whose [F, H] weight a recurrent network changes at each step (Pareja et al.,
    2020). The state is (weight, h, c), each [F, H], or with `evolution="gru"` just the weight. It
    holds nothing of the nodes, so these may differ from step to step."""

    _temporal_source = _from_pyg_temporal.EVOLVE_GCNO

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        bias: bool = True,
        evolution: str = "lstm",
        operator: str = "sym",
        loops: str = "add",
        loop_weight: float = 1.0,
    ) -> None:
        super().__init__(in_channels, out_channels, operator, loops, loop_weight)
        self.evolution = _checks.choice(evolution, "evolution", ("lstm", "gru"))
        self.weight = _glorot(in_channels, out_channels, fans=in_channels + out_channels)
        self.bias = _bias(out_channels, bias)
        if evolution == "lstm":
            self._state_names = ("weight", "h", "c")
            self.evolve = _FlatLSTM(in_channels * out_channels, bias)
        else:
            self.evolve = nn.GRUCell(out_channels, out_channels)

    def initial_state(self, x: Array) -> State:
        weight = self.weight.to(self._dtype_beside(x.dtype))
        return self._packed([weight, *(torch.zeros_like(weight) for _ in self._state_names[1:])])

    def _dtype(self) -> torch.dtype:
        return self.weight.dtype

    def _checked_part(self, part: Array, name: str, x_shape: Any) -> Array:
        return _checks.expanded(part, name, (self.in_channels, self.out_channels), least_rank=2)

    def _advance(self, matrices: list[Matrix], x: Array, state: State) -> tuple[State, Array]:
        if self.evolution == "lstm":
            weight, c = self.evolve(*state)
            state = weight, weight, c
        else:
            state = weight = self.evolve(state, state)
        return state, plus(matrices[0](x) @ weight, self.bias)
