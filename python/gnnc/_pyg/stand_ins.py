"""What a layer's code sees in place of tensors and of their sizes.

PyG asks everywhere whether a value is a tensor, and edits some in place. So, unlike traced arrays,
these are tensors, and the array behind one can be replaced.
"""

import functools
import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch_geometric import EdgeIndex

from .._base import pytrees
from .._base.dtypes import DType
from .._base.hooks import Hook
from .._trace.arrays import creation, shaping
from .._trace.arrays.value import Traced, TracedSize, as_array
from .._trace.graphs.graph import TracedGraph
from .._trace.record.dims import Dim
from .._trace.record.tracer import Tracer
from . import session
from .origins import Gathered, Joined
from .scatter import End
from .session import Refusal

_PUBLIC = frozenset(name for name in dir(torch.Tensor) if name[0] != "_") | {"_indices", "_values"}
_OF_EDGE_INDEX = frozenset(name for name in vars(EdgeIndex) if name[0] != "_")
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_OPERATORS = (
    *(prefix + name for name in _BINARY for prefix in ("", "r", "i")),
    *("matmul", "rmatmul", "eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert"),
    *("getitem", "setitem", "iter", "len"),
)


# operations.py provides these.
attribute_of: Hook[Callable[["StandIn", str], Any]] = Hook()
call_on_stand_ins: Hook[Callable[..., Any]] = Hook()


class Memory:
    """What a tensor shares with its views."""

    def __init__(self, is_callers: bool = False) -> None:
        self.is_callers = is_callers
        self.edits = 0
        self.may_have_gradient = torch.is_grad_enabled()


class StandIn(torch.Tensor):
    def __new__(cls, *_args: Any, **_options: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return torch.Tensor._make_wrapper_subclass(cls, ())

    def __init__(
        self, array: Traced | str, memory: Memory | None = None, end: End | None = None
    ) -> None:
        """In place of `array`, a string says why there is none. With `end`, it holds that row."""
        self._array, self.memory, self.end = array, memory or Memory(), end
        self._edits = self.memory.edits
        self.origin: Gathered | Joined | None = None
        session.current().stand_ins.append(weakref.ref(self))

    @property
    def array(self) -> Traced:
        if isinstance(self._array, str):
            raise Refusal(self._array)
        if self._edits != self.memory.edits:
            raise Refusal("it reads a tensor after editing another view of it")
        return self._array

    def overwrite(self, array: Traced) -> None:
        if self.memory.is_callers:
            raise Refusal("it edits an argument or a parameter in place")
        if self.memory.may_have_gradient and not torch.is_grad_enabled():
            raise Refusal("it edits in place, under no_grad, a tensor that was made outside it")
        old = self.array
        if array.ndim != old.ndim:
            raise Refusal("it changes a tensor's shape in place")
        self._array = shaping.stretch(array.astype(old.node.dtype), old.dims, "an edit in place")
        self.memory.edits += 1
        self._edits, self.end, self.origin = self.memory.edits, None, None

    def __getattribute__(self, name: str) -> Any:
        if name in _PUBLIC:
            return attribute_of.get()(self, name)
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return f"StandIn({self._array})"

    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        session.current()
        return call_on_stand_ins.get()(function, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, function: Any, *_details: Any, **_more: Any) -> Any:
        raise Refusal(f"{function} cannot be traced")


def _operator(name: str) -> Any:
    return lambda *args: call_on_stand_ins.get()(getattr(torch.Tensor, name), args, {}, name)


for _name in _OPERATORS:
    setattr(StandIn, f"__{_name}__", _operator(f"__{_name}__"))


class Edges(StandIn):
    """An `edge_index`. The graph points the way that messages go, so its rows may be `flipped`.

    `sized` is None for a plain tensor. For an `EdgeIndex` it says which sizes that knows.
    """

    def __init__(
        self,
        graph: TracedGraph,
        flipped: bool,
        index_type: DType,
        sized: tuple[bool, ...] | None = None,
    ) -> None:
        self.graph, self.flipped, self.index_type, self.sized = graph, flipped, index_type, sized
        super().__init__(shaping.stack([self.row(0).array, self.row(1).array]), Memory(True))

    def row(self, number: int) -> StandIn:
        end = End(self.graph, ("src", "dst")[number != self.flipped])
        nodes = creation.iota(end.nodes, self.index_type)
        return StandIn(self.graph._gather(end.name, nodes, 0), Memory(True), end)

    def of(self, graph: TracedGraph) -> "Edges":
        return type(self)(graph, self.flipped, self.index_type, self.sized)


class IndexEdges(Edges):
    """An `EdgeIndex`. To PyG's code it poses as a plain tensor."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__" and session.is_asked_by_user():
            return EdgeIndex  # for `isinstance`
        if name in _OF_EDGE_INDEX and session.is_asked_by_user():
            session.refuse(f"it reads its EdgeIndex's {name}")
        return super().__getattribute__(name)


class Adjacency(StandIn):
    """A sparse matrix with a row for each destination. Whatever its layout, it poses as COO.

    Unless it `is_merged`, two of its edges may be what PyG holds as one entry.
    """

    def __init__(
        self, graph: TracedGraph, weights: Any, is_merged: bool = True, is_loopless: bool = False
    ) -> None:
        super().__init__("it uses a sparse matrix in a way that cannot be traced")
        self.graph, self.is_merged, self.is_loopless = graph, is_merged, is_loopless
        self.weights: Traced = graph.edge(unwrap(weights))

    def __getattribute__(self, name: str) -> Any:
        if name in ("layout", "is_sparse") and session.is_asked_by_user():
            session.refuse(f"it reads its sparse matrix's {name}")
        return super().__getattribute__(name)

    def entries(self) -> tuple[Edges, StandIn]:
        if not self.is_merged:
            raise Refusal("it reads the entries of a sparse matrix that it has added loops to")
        return Edges(self.graph, True, "int64"), StandIn(self.weights, Memory(True))


class Selection(StandIn):
    """`whole[mask]`, which can only be edited and written back, as in `x[mask] -= 1`."""

    def __init__(self, whole: Traced, mask: Traced) -> None:
        super().__init__("it selects by a mask, which gives a shape that depends on the data")
        self.whole, self.mask = whole, mask


def _gives(compare: Callable[[int, int], bool], outcome: bool, a: int, b: int) -> bool:
    return compare(a, b) == outcome


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(count: "Count", other: Any) -> Any:
        if type(other) is float:
            return compare(count.dim.observe(), other)
        if not isinstance(other, (Count, int)):
            return NotImplemented
        dim = other.dim if isinstance(other, Count) else Dim.fixed(other)
        outcome = compare(count.dim.root.hint, dim.root.hint)
        if dim.root is not count.dim.root:
            holds = functools.partial(_gives, compare, outcome)
            Tracer.current().conditions.append((count.dim, dim, holds))
        return outcome

    return method


def _arithmetic(name: str) -> Any:
    def method(count: "Count", *other: Any) -> Any:
        if any(isinstance(each, torch.Tensor) for each in other):
            return NotImplemented
        return wrap(getattr(TracedSize, name)(count, *other))

    return method


class Count(TracedSize):
    """A number of nodes or edges. A trace holds wherever its comparisons come out the same."""

    def __index__(self) -> int:
        # torch's parser reads a size and then hands over the object itself. So whether this ties
        # the trace is known only once the instruction is over.
        frame = sys._getframe(1)
        session.current().read_sizes[frame.f_code, frame.f_lasti].append(self.dim)
        return int(self.dim.root.hint or 0)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """What `isinstance` asks for last."""
        return int if session.is_asked_by_user() else Count

    def __repr__(self) -> str:
        return str(self.dim.observe()) if session.is_tracing() else super().__repr__()

    def __bool__(self) -> bool:
        return bool(self != 0)

    __hash__ = TracedSize.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __add__ = __radd__ = _arithmetic("__add__")
    __mul__ = __rmul__ = _arithmetic("__mul__")
    __sub__, __rsub__ = _arithmetic("__sub__"), _arithmetic("__rsub__")
    __truediv__, __rtruediv__ = _arithmetic("__truediv__"), _arithmetic("__rtruediv__")
    __pow__, __rpow__ = _arithmetic("__pow__"), _arithmetic("__rpow__")
    __neg__ = _arithmetic("__neg__")


def size_of(dim: Dim) -> Count | int:
    return Count(dim) if shaping.may_count_rows(dim) else dim.observe()


def require_equal(size: Any, dim: Dim, purpose: str) -> None:
    """`size` is what the layer gave as the length of the axis `dim`."""
    if size is None:
        raise session.Refusal(
            f"{purpose} is not given the number of nodes, and would find it from the indices"
        )
    dim.join(shaping.dim_of(size, purpose), purpose)


def wrap(tree: Any, memory: Memory | None = None) -> Any:
    def wrapped(leaf: Any) -> Any:
        if isinstance(leaf, TracedSize):
            return size_of(leaf.dim)
        return StandIn(leaf, memory) if isinstance(leaf, Traced) else leaf

    return pytrees.map_leaves(wrapped, tree)


def unwrap(tree: Any) -> Any:
    def unwrapped(leaf: Any) -> Any:
        if isinstance(leaf, StandIn):
            return leaf.array
        if isinstance(leaf, torch.Tensor):
            if id(leaf) in session.current().updated:
                raise Refusal("it reads a buffer that it has updated")
            return as_array(leaf)
        return TracedSize(leaf.dim) if isinstance(leaf, Count) else leaf

    return pytrees.map_leaves(unwrapped, tree)
