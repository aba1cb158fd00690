"""DAGs, the operations that nest them, and executables."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .. import _native
from .._arrays.devices import device_number, label_of
from .._arrays.library import Array
from .._runtime import callbacks
from .._runtime.drawing import Drawing
from .loans import Loan, release_finished
from .memory import memory_of
from .operations import Operation, bounded, expect, params_for

_ALL_DETAILS = 15  # gnnc_dot_flags_t


class Node:
    """Names a node in its DAG, and in that DAG's copies and executables."""

    __slots__ = ("_number",)

    def __init__(self, number: int) -> None:
        self._number = number

    def __repr__(self) -> str:
        return f"<Node {self._number}>"


class _Nodes(Mapping[Node, Operation]):
    """From nodes, in the order of their adding, to what they do."""

    _device: int
    _operations: dict[Node, Operation]

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def device(self) -> str:
        return label_of(self._device)

    def __getitem__(self, node: Node) -> Operation:
        self._number_of(node)
        return self._operations[node]

    def __iter__(self) -> Iterator[Node]:
        return iter(self._operations)

    def __len__(self) -> int:
        return len(self._operations)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} nodes on {self.device}>"

    def _number_of(self, node: Node) -> int:
        if node not in self._operations:
            raise KeyError(f"{node!r} is not a node of this {type(self).__name__}")
        return node._number


class Dag(_Nodes):
    """Operations with the order between them. It is a template: `instantiate` makes it runnable."""

    def __init__(self, device: Any = "cpu") -> None:
        self._device = device_number(device)
        self._native = _native.Dag(self._device)
        self._operations = {}
        self._by_number: dict[int, Node] = {}

    def add(self, operation: Operation, after: Node | Iterable[Node] = ()) -> Node:
        earlier = [
            self._number_of(node) for node in ([after] if isinstance(after, Node) else after)
        ]
        node = Node(self._native.add(params_for(operation, self._device), earlier))
        self._operations[node], self._by_number[node._number] = operation, node
        return node

    def __setitem__(self, node: Node, operation: Operation) -> None:
        """The kind must stay the same. Existing executables are not changed."""
        self._native.set(self._number_of(node), params_for(operation, self._device))
        self._operations[node] = operation

    def __delitem__(self, node: Node) -> None:
        """Drops the node's edges too."""
        self._native.remove(self._number_of(node))
        del self._operations[node], self._by_number[node._number]

    def add_edge(self, before: Node, after: Node) -> None:
        self._native.add_edge(self._number_of(before), self._number_of(after))

    def remove_edge(self, before: Node, after: Node) -> None:
        self._native.remove_edge(self._number_of(before), self._number_of(after))

    @property
    def roots(self) -> list[Node]:
        return [self._by_number[number] for number in self._native.roots()]

    def predecessors(self, node: Node) -> list[Node]:
        return [self._by_number[each] for each in self._native.predecessors(self._number_of(node))]

    def copy(self) -> "Dag":
        """One with the same nodes, which use the same arrays."""
        twin = Dag(self.device)
        twin._native = self._native.clone()
        twin._operations, twin._by_number = dict(self._operations), dict(self._by_number)
        return twin

    __copy__ = copy

    def instantiate(self) -> "Executable":
        return Executable(self)

    def draw(self, *, details: bool = False) -> Drawing:
        """With `details` it shows launch sizes, lengths and addresses too."""
        lines = [f"{self!r}:"]
        for node, operation in self.items():
            earlier = ", ".join(str(each._number) for each in self.predecessors(node))
            lines.append(f"  {node._number}: {operation!r}{earlier and f' after {earlier}'}")
        return Drawing(self._native.dot(_ALL_DETAILS if details else 0), "\n".join(lines))


class _Nesting(Operation):
    def __init__(self, kind: str, dag: Dag, label: str | None, counter: Array = None) -> None:
        expect(dag, Dag, "dag")
        self._dag = dag.copy()
        counters = [] if counter is None else [memory_of(counter, "counter", is_written=True)]
        super().__init__(kind, label, pointees=counters)
        self._memories = self._memories.union(*(each._memories for each in self._dag.values()))


class Child(_Nesting):
    """Runs another DAG, as that is now."""

    def __init__(self, dag: Dag, *, label: str | None = None) -> None:
        super().__init__("child", dag, label)
        self._params.child(self._dag._native)


class Loop(_Nesting):
    """Runs a DAG, as that is now, `count` times. `counter` is an array of one int32, which is set
    to 0, 1, ... before each round."""

    def __init__(
        self, body: Dag, count: int, *, counter: Array = None, label: str | None = None
    ) -> None:
        super().__init__("loop", body, label, counter)
        address = 0
        if counter is not None:
            memory = memory_of(counter, "counter", is_written=True)
            if memory.backend.dtype_name(memory.array) != "int32" or memory.array.nbytes != 4:
                raise ValueError("counter must be an array of one int32")
            address = memory.address
        self._params.loop(self._dag._native, bounded(count, "count", 2**31 - 1), address)


class _Turns:
    """A lock, which refuses the thread that holds it instead of waiting for ever."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: int | None = None

    def __enter__(self) -> None:
        if self._holder == threading.get_ident():
            raise RuntimeError("a node cannot use the executable that is running it")
        self._lock.acquire()
        self._holder = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self._holder = None
        self._lock.release()


class Executable(_Nodes):
    """A snapshot of a DAG, ready to run. Any thread may use it, and its launches never overlap.
    Changes to it count from its next launch."""

    def __init__(self, dag: Dag) -> None:
        expect(dag, Dag, "dag")
        self._device, self._operations = dag._device, dict(dag._operations)
        self._native = _native.Exec(dag._native)
        self._loan: Loan | None = None
        self._turns = _Turns()

    def launch(self, stream: Any = None) -> None:
        """On a GPU this only enqueues the work, by default on the current stream of the arrays'
        library. On the CPU it returns when the work is done."""
        with self._turns:
            loan = self._loan = self._loan or Loan(self._operations.values(), self._device)
            handle = loan.stream(stream)
            try:
                callbacks.raising(self._native.launch, handle)
            finally:
                loan.launched(handle, stream)

    def __setitem__(self, node: Node, operation: Operation) -> None:
        """The kind must stay the same, and so must the shape of a child or of a loop's body."""
        with self._turns:
            self._native.set(self._number_of(node), params_for(operation, self._device))
            self._operations[node], self._loan = operation, None

    def update(self, dag: Dag) -> None:
        """Takes all operations from a DAG of the same shape. The nodes keep their names."""
        expect(dag, Dag, "dag")
        with self._turns:
            self._native.update(dag._native)
            self._operations = dict(zip(self._operations, dag._operations.values(), strict=True))
            self._loan = None

    def set_enabled(self, node: Node, enabled: bool) -> None:
        """For a `Launch`, `Copy` or `Fill`. When disabled it still orders the other nodes."""
        with self._turns:
            self._native.set_enabled(self._number_of(node), bool(enabled))

    def is_enabled(self, node: Node) -> bool:
        with self._turns:
            return self._native.is_enabled(self._number_of(node))

    def __copy__(self) -> "Executable":
        raise TypeError("an executable cannot be copied; instantiate its DAG again")

    def __del__(self, release: Any = release_finished) -> None:
        release()
