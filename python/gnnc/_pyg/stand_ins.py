"""What a layer's code sees in place of tensors.

PyG asks everywhere whether a value is a tensor, and edits some in place. So, unlike traced arrays,
these are tensors, and the array behind one can be replaced.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch_geometric import EdgeIndex

from .._base import pytrees
from .._base.dtypes import DType
from .._trace.arrays import creation, shaping
from .._trace.arrays.value import Traced, TracedSize, as_array
from .._trace.graphs.graph import TracedGraph
from . import operations, session, sizes
from .origins import Gathered, Joined
from .session import Refusal

_PUBLIC = frozenset(name for name in dir(torch.Tensor) if name[0] != "_") | {"_indices", "_values"}
_OF_EDGE_INDEX = frozenset(name for name in vars(EdgeIndex) if name[0] != "_")
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_OPERATORS = (
    *(prefix + name for name in _BINARY for prefix in ("", "r", "i")),
    *("matmul", "rmatmul", "eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert"),
    *("getitem", "setitem", "iter", "len"),
)


class End(NamedTuple):
    """One row of an `edge_index`: the "src" or the "dst" of each edge."""

    graph: TracedGraph
    name: str

    @property
    def nodes(self) -> Any:
        return self.graph.node.dims[self.name == "dst"]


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
            return operations.attribute(self, name)
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return f"StandIn({self._array})"

    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        session.current()
        return operations.call(function, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, function: Any, *_details: Any, **_more: Any) -> Any:
        raise Refusal(f"{function} cannot be traced")


def _operator(name: str) -> Any:
    return lambda *args: operations.call(getattr(torch.Tensor, name), args, {}, name)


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


def wrap(tree: Any, memory: Memory | None = None) -> Any:
    def wrapped(leaf: Any) -> Any:
        if isinstance(leaf, TracedSize):
            return sizes.size_of(leaf.dim)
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
        return TracedSize(leaf.dim) if isinstance(leaf, sizes.Count) else leaf

    return pytrees.map_leaves(unwrapped, tree)
