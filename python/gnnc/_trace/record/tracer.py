"""The record of one trace."""

from __future__ import annotations

import ctypes
import math
import zlib
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.exchange import accept_array
from ..._arrays.sizes import is_known
from ..._base.current_trace import state
from ..._base.dtypes import FLOATS, DType
from ..._base.imported import imported_torch
from ..._base.locations import Location, in_traced_function
from ..._graph.topology import Topology
from ..._runtime.backend import Backend, backend_of
from ..._runtime.entry import Origin
from .checkpoints import open_blocks
from .dims import Dim, hint_of
from .operations import Loop, Node, Operation, needed_for, walk
from .pairing import worthwhile_pairs
from .program import BY_VALUE, Program, quote
from .refusals import refuse_custom_backward, watching_custom_functions
from .requests import Pair
from .tape import Tape

MAX_RANK = 8
MOST_TABLE_ELEMENTS = 4096


class Captured(NamedTuple):
    """An argument that is one of the arrays and graphs which the function found by itself."""

    number: int


class Number(NamedTuple):
    """An argument that is one of the tracer's `numbers`."""

    number: int


class Lookup(NamedTuple):
    """An argument that is `ids`, checked against `rows` and seen as a graph."""

    ids: Node
    rows: Dim
    location: Location | None


class Check(NamedTuple):
    """`faults` is one index, which is 0 unless the call must raise `error`."""

    faults: Node
    error: str
    location: Location | None


class RandomKey(NamedTuple):
    """An argument that is drawn from the generator of the caller's library."""

    location: Location | None


class SizeHolder(NamedTuple):
    """An argument without elements, since only an argument can tell the program a size. With a
    `formula`, each call computes the size from those of `sources`."""

    size: Dim
    sources: tuple[Dim, ...] = ()
    formula: Callable[..., Any] | None = None


def checkpoints_for(steps: Any) -> Any:
    """`steps` may be one of torch's symbolic sizes."""
    return math.floor(steps**0.5) + 1


@dataclass(eq=False)
class Scope:
    """What the step of a scan has recorded, or a search's function of a query and a row."""

    steps: Dim
    operations: list[Operation] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    step_number: Node | None = None
    slices: dict[Node, Node] = field(default_factory=dict)
    """From what the step sees to the whole."""
    is_pair: bool = False
    bounds: dict[Node, Dim] = field(default_factory=dict)
    """For some indices, the fewest rows that an array must have to be looked up with them."""
    fetched: set[Node] = field(default_factory=set)
    """What a search's function has looked up."""

    @property
    def packings(self) -> dict[Dim, Dim]:
        """From the count of one snapshot's edges to that of all of them."""
        return {one.dims[2]: whole.dims[2] for one, whole in self.slices.items() if one.is_graph}


class Derived(NamedTuple):
    """An argument that is made from the graph at `source`. A lookup that carries edge data across
    one change of that graph's edges has an `age`: the number of changes since."""

    source: int
    origin: Origin
    age: int = 0


def is_at_most(small: Any, large: Any) -> bool:
    return not is_known(small > large)


class Prepared(NamedTuple):
    """An argument that `make` gives for the arguments at `sources`. `refusal` is for export."""

    make: Callable[..., Any]
    sources: tuple[int, ...]
    refusal: str


def _is_inside_no_grad() -> bool:
    """A trace begins with torch's gradients on."""
    torch = imported_torch()
    return torch is not None and not torch.is_grad_enabled()


class Tracer:
    def __init__(
        self,
        default_float: DType,
        backend: Backend,
        ones_stretch: bool,
        substitutes: Mapping[int, Any],
        graph_stand_in: Callable[[Any, str], Any],
        time_axes: Container[tuple[str, int]] = (),
    ) -> None:
        """`substitutes` has, by id, what torch.compile passes in place of captured values.
        `graph_stand_in` makes an argument from a real graph and a name.
        `time_axes` are the `fixed_time_axes` of an earlier attempt."""
        self.ones_stretch = ones_stretch
        self.default_float = default_float
        self.backend = backend
        self.arguments: list[tuple[Node, str]] = []
        self.implied: list[Any] = []
        """How to make each argument after the caller's own, from those before it: a `Dim` for its
        size, a `Captured`, a `Number`, a `Lookup`, a `Prepared`, a `RandomKey`, a `SizeHolder`, a
        `FromEdges`, a `Pair` or a `Derived`."""
        self.conditions: list[tuple[int | Dim, Dim, Callable[[Any, Any], bool]]] = []
        """What else must hold, of an argument or a size and another size, for the trace to serve a
        call."""
        self.premises: list[Callable[[list[Any]], bool]] = []
        """Tests of the contents of a call's arguments, which come before any graph is made."""
        self.checks: list[Check] = []
        self.first_order_only: dict[Node, str] = {}
        """As in `Program`."""
        self.factors: set[Node] = set()
        """Those of `@` and `einsum`."""
        self.captured: list[Any] = []
        self.numbers: list[Any] = []
        """Run-time floats that the caller does not pass: each is `Fetched`, or else is fixed or
        comes from the tape."""
        self.tape = Tape()
        self.floats: set[float] = set()
        """Those that are compiled in."""
        self.lifts_floats = False
        """Whether any other is to be a run-time number."""
        self.constants: dict[int, Any] = {}
        """By id, the tensors that the function has made from nothing but numbers."""
        self.inspected: set[tuple[int, bool]] = set()
        """The ids of real tensors whose metadata the function may have read, each with whether that
        was `requires_grad`."""
        self.has_numpy_constants = False
        """Whether a constant was made from a NumPy array or scalar."""
        self.asks_for_cudnn = False
        """Whether cuDNN must compute the graph reductions that are recorded now."""
        self.cudnn_requests = 0
        self.indices: dict[Hashable, Node] = {}
        """The first node for each row of an argument that has served as indices."""
        self.lookups: dict[tuple[Node, Dim], Node] = {}
        self.not_negative: set[Hashable] = set()
        """The indices that a check has been added for."""
        self.scattered: set[Node] = set()
        """The graphs and lookups that something is reduced along."""
        self.integers: dict[Node, int | None] = {}
        """The values of the int arguments in the call being traced."""
        self.lengths: dict[int, Dim] = {}
        """By position, the int arguments that are the length of a scan."""
        self.scopes: list[Scope] = []
        """The steps that are being traced, from the outermost in."""
        self.sites = 0
        self._time_axes = time_axes
        self._named: list[tuple[str, Node]] = []
        self._stand_ins: dict[int, Any] = {}
        self._substitutes = substitutes
        self._graph_stand_in = graph_stand_in
        self._contents: dict[int, int | None] = {}
        self._operations: list[Operation] = []
        self._blocks: dict[FrameType, int] = {}
        self._numbered = 0
        self._key: Node | None = None

    @staticmethod
    def is_active() -> bool:
        return state.tracer is not None

    @staticmethod
    def current() -> Tracer:
        tracer: Tracer | None = state.tracer
        if tracer is None:
            raise TypeError("a traced value was used after its jit function had returned")
        return tracer

    @contextmanager
    def activated(self) -> Iterator[None]:
        state.tracer = self
        try:
            with watching_custom_functions():
                yield
        finally:
            state.tracer = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Lets gnnc work on real graphs and tensors."""
        previous, state.tracer = state.tracer, None
        try:
            yield
        finally:
            state.tracer = previous

    def argument(self, name: str, dims: Sequence[Dim], dtype: DType, *attributes: str) -> Node:
        node = self._node(f"%arg{len(self.arguments)}", dims, dtype, name)
        for axis, dim in enumerate(dims):
            dim.root.is_time |= (name, axis) in self._time_axes
        self._named.append((name, node))
        node.is_by_value = BY_VALUE in attributes
        marks = [f"gnn.name = {quote(name)}", *(each for each in attributes if each != BY_VALUE)]
        self.arguments.append((node, ", ".join(marks)))
        return node

    def number_argument(self, source: Any) -> Node:
        """`source` is as in `numbers`."""
        self.implied.append(Number(len(self.numbers)))
        self.numbers.append(source)
        return self.argument(f"number{len(self.numbers) - 1}", (), "float64", BY_VALUE)

    def operation(
        self,
        template: str,
        operands: Sequence[Node],
        dims: Sequence[Dim],
        dtype: DType,
        region: str = "",
    ) -> Node:
        """`template` is as in `Operation`."""
        return self.operations(template, operands, [(dims, dtype)], region)[0]

    def operations(
        self,
        template: str,
        operands: Sequence[Node],
        types: Sequence[tuple[Sequence[Dim], DType]],
        region: str = "",
        loop: Loop | None = None,
        sizes: Sequence[Dim] = (),
    ) -> list[Node]:
        """One operation with several results."""
        refuse_custom_backward()
        results = self._append(template, operands, types, region, loop, sizes)
        if _is_inside_no_grad():
            stop = "gnn.stop_gradient {0} : {t0} -> {r}"
            return [
                self._append(stop, [n], [(n.dims, n.dtype)], "")[0] if n.dtype in FLOATS else n
                for n in results
            ]
        return results

    def _append(
        self,
        template: str,
        operands: Sequence[Node],
        types: Sequence[tuple[Sequence[Dim], DType]],
        region: str,
        loop: Loop | None = None,
        sizes: Sequence[Dim] = (),
    ) -> list[Node]:
        for operand in operands:
            self.check_visible(operand)
        results = [self.local(dims, dtype) for dims, dtype in types]
        changes = any(operand.changes_with_step for operand in operands)
        for result in results:
            result.changes_with_step = changes or any(dim.is_uneven for dim in result.dims)
        blocks = tuple(self._blocks.setdefault(call, len(self._blocks)) for call in open_blocks())
        location = in_traced_function()
        self.adopt(Operation(template, operands, results, region, location, loop, sizes, blocks))
        return results

    def adopt(self, op: Operation) -> None:
        """Makes `op` the next operation of the innermost step, or else of the function."""
        (self.scopes[-1].operations if self.scopes else self._operations).append(op)
        for result in op.results:
            result.scope = self.scopes[-1] if self.scopes else None

    @property
    def is_in_pair(self) -> bool:
        return bool(self.scopes) and self.scopes[-1].is_pair

    def local(self, dims: Sequence[Dim], dtype: DType) -> Node:
        """A new value of the innermost step, or else of the function."""
        node = self._node(f"%{self._numbered}", dims, dtype, "the result")
        node.scope = self.scopes[-1] if self.scopes else None
        node.changes_with_step = bool(self.scopes)
        self._numbered += 1
        return node

    def slice_of(self, whole: Node, dims: Sequence[Dim], scope: Scope) -> Node:
        """The part of `whole` that the step of `scope` sees."""
        node = self.local(dims, whole.dtype)
        node.scope, node.is_graph, node.is_mapped = scope, whole.is_graph, whole.is_mapped
        scope.slices[node] = whole
        return node

    def unsliced(self, node: Node) -> Node:
        """The value outside all scans of which `node` is one step's part, or else `node`."""
        for scope in reversed(self.scopes):
            node = scope.slices.get(node, node)
        return node

    def check_visible(self, node: Node) -> None:
        if node.scope is not None and node.scope not in self.scopes:
            raise TypeError(
                "a traced value was kept from inside the step of a scan, which runs many times; "
                "return it from the step, or compute it before the scan"
            )

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        self.scopes.append(scope)
        try:
            yield
        finally:
            self.scopes.pop()

    def add_check(self, check: Check) -> None:
        (self.scopes[-1].checks if self.scopes else self.checks).append(check)

    def step_numbers(self) -> list[Node]:
        """The position along its time axis of each step that is being traced."""
        numbers = []
        for scope in self.scopes:
            scope.step_number = scope.step_number or self.local((), "int64")
            scope.step_number.scope = scope
            numbers.append(scope.step_number)
        return numbers

    def place_before_scans(self, node: Node) -> None:
        """Has a value that does not change with the step computed before the scans around it."""
        for op in needed_for([node], [op for scope in self.scopes for op in scope.operations]):
            self._operations.append(op)
            for result in op.results:
                result.scope = None
        for scope in self.scopes:
            scope.operations = [op for op in scope.operations if op.results[0].scope]

    @staticmethod
    def _node(name: str, dims: Sequence[Dim], dtype: DType, what: str) -> Node:
        if len(dims) > MAX_RANK:
            raise ValueError(f"{what} has {len(dims)} axes, but at most {MAX_RANK} are supported")
        return Node(name, tuple(dims), dtype)

    def capture(self, array: Any) -> Node:
        """A real array that is not an argument of the function, as an argument of the program."""
        if id(array) not in self._stand_ins:
            with self.paused():
                imported = accept_array(array, "a captured array")
                if imported is None:
                    raise TypeError(f"expected an array, not {type(array).__name__}")
                dtype = backend_of(imported).dtype_of(imported, "a captured array")
                shape = [hint_of(size) for size in imported.shape]
            dims = [
                Dim(size, f"axis {axis} of a captured {dtype}{shape}")
                for axis, size in enumerate(shape)
            ]
            self._remember(array, self.argument(f"captured{len(self.captured)}", dims, dtype))
        self._check_unedited(array)
        node: Node = self._stand_ins[id(array)]
        return node

    def capture_graph(self, graph: Topology) -> Any:
        if id(graph) not in self._stand_ins:
            example = self._substitutes.get(id(graph), graph)
            self._remember(graph, self._graph_stand_in(example, f"captured{len(self.captured)}"))
        return self._stand_ins[id(graph)]

    def _check_unedited(self, array: Any) -> None:
        """The program reads an array when it runs, and not when the function used it."""
        with self.paused():
            if isinstance(array, np.ndarray):
                contents: int | None = zlib.crc32(array.tobytes())
            elif id(array) not in self.constants:
                contents = None
            elif array.is_cpu:  # which NumPy can edit without a new version
                storage = array.untyped_storage()
                contents = zlib.crc32(ctypes.string_at(storage.data_ptr(), storage.nbytes()))
            else:
                contents = array._version
        if self._contents.setdefault(id(array), contents) != contents:
            raise TypeError(
                "an array was edited in place after the jit function had used it; edit a copy"
            )

    def _remember(self, value: Any, stand_in: Any) -> None:
        self.implied.append(Captured(len(self.captured)))
        self.captured.append(value)
        self._stand_ins[id(value)] = stand_in

    def random_key(self) -> Node:
        """An int64 that torch's generator draws anew for each call."""
        if self._key is None:
            self.implied.append(RandomKey(in_traced_function()))
            self._key = self.argument("key", (), "int64")
        return self._key

    def next_site(self) -> int:
        """A number for one use of random bits, which no other use in this trace has."""
        self.sites += 1
        return self.sites - 1

    def variable(self, node: Node) -> Node:
        """`node` as something that a `gnn.gradient` can vary."""
        template = f"gnn.variable {self._numbered}, {{0}} : {{t0}} -> {{r}}"
        return self._append(template, [node], [(node.dims, node.dtype)], "")[0]

    @contextmanager
    def differentiating(self) -> Iterator[None]:
        """`gnnc.grad` works inside `torch.no_grad()`, as `torch.func.grad` does."""
        torch = imported_torch()
        with torch.enable_grad() if torch else nullcontext():
            yield

    def require_at_most(self, small: Dim, large: Dim, purpose: str) -> None:
        """Checks two sizes, now and at each call."""
        if small.root is large.root:
            return
        small.require_even(purpose)
        large.require_even(purpose)
        if late := next((dim for dim in (small, large) if dim.root.is_late), None):
            raise ValueError(
                f"{purpose} cannot be checked against {late.origin}, which is not known until the "
                "function runs; index with an array"
            )
        a, b = small.root.hint, large.root.hint
        if a is not None and b is not None and a > b:
            raise ValueError(
                f"{purpose} needs {small.origin} to be at most {large.origin}, "
                f"but they are {a} and {b}"
            )
        self.conditions.append((small, large, is_at_most))

    def fixed_time_axes(self) -> set[tuple[str, int]]:
        """By name and axis, those of arguments that a scan runs along, yet have a fixed width."""
        return {
            (name, axis)
            for name, node in self._named
            for axis, dim in enumerate(node.dims)
            if dim.root.is_time and dim.root.is_width
        }

    def _pair_lookups(self) -> dict[int, Pair]:
        """Declares the graphs that lookups are the ends of, and gives them by position."""
        graphs = {node: at for at, (node, _) in enumerate(self.arguments) if node.is_graph}
        pairs = {}
        # A partition's edges are those of the graph that was divided.
        lookups = {} if state.is_on_partition else self.lookups
        for a, b in worthwhile_pairs([*graphs], lookups, self.scattered):
            pairs[len(self.arguments)] = pair = Pair(graphs[a], graphs[b])
            self.implied.append(pair)
            graph = self.argument(f"graph{len(pairs)}", [a.dims[0], b.dims[0], a.dims[2]], a.dtype)
            graph.is_graph = graph.is_mapped = True
        return pairs

    def finish(self, name: str, results: Sequence[Node]) -> Program:
        """Decides which axes are dynamic, and names them."""
        for value in self.captured:
            self._check_unedited(value)
        pairs, names = self._pair_lookups(), dict[Dim, str]()
        nodes = [node for node, _ in self.arguments]
        nodes += [node for op in walk(self._operations) for node in op.results]
        inner = {dim.root for node in nodes if not node.is_graph for dim in node.inner_dims}
        for node, _ in self.arguments:
            for root in (dim.root for dim in node.dims):
                # An axis that is always the first one counts rows of some kind, not features.
                is_first = root not in inner and not root.can_stretch
                counts_rows = root.is_batch or root.is_time or is_first
                if root.roles or root.hint is None or (counts_rows and not root.is_width):
                    is_edges = any(kind == "edges" for _, kind in root.roles)
                    letter = (
                        "e" if is_edges else "n" if root.roles else "t" if root.is_time else "b"
                    )
                    count = sum(each[0] == letter for each in names.values())
                    names.setdefault(root, f"{letter}{count}")
        arguments, operations = self.arguments, self._operations
        return Program(name, arguments, operations, results, names, self.first_order_only, pairs)

    def possible_tables(self, program: Program) -> list[int]:
        """The small arguments of fixed shape that are factors, perhaps after views or scaling."""
        factors = set(self.factors)
        for op in reversed(list(walk(self._operations))):
            arrays = [operand for operand in op.operands if operand.dims]
            if len(arrays) == 1 and not factors.isdisjoint(op.results):
                factors.update(arrays)
        return [
            at
            for at, (node, _) in enumerate(self.arguments)
            if node in factors
            and node.dims
            and node.dtype in ("float32", "float64")
            and not any(dim.root in program.size_names for dim in node.dims)
            and 0 < math.prod(dim.peek() for dim in node.dims) <= MOST_TABLE_ELEMENTS
        ]

    def staged_results(self) -> list[tuple[Node, str]]:
        """The values that must be known before the program runs, each with its attribute."""
        recipes = enumerate(self.implied, len(self.arguments) - len(self.implied))
        return [
            *((r.ids, f"gnn.indices_of = {at}") for at, r in recipes if isinstance(r, Lookup)),
            *((check.faults, f"gnn.check = {quote(check.error)}") for check in self.checks),
        ]

    def release(self) -> None:
        """A stand-in that the function has stored somewhere must not keep real arrays alive."""
        self.captured, self.constants, self._stand_ins, self._substitutes = [], {}, {}, {}
        self._blocks = {}
