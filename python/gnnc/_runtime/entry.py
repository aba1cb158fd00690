"""The recipe for a call. runtime/format/Artifact.fbs says what each field means."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    ARRAY = 0
    NUMBER = 1
    GRAPH = 2


class Origin(IntEnum):
    PARAMETER = 0
    KEY = 1
    CONSTANT = 2
    SIZE = 3
    REVERSE = 4
    REMOVE_LOOPS = 5
    ADD_LOOPS = 6
    KEPT_EDGES = 7
    LOOP_ROWS = 8
    LOOP_DESTINATIONS = 9
    LOOKUP = 10
    CHECK = 11
    FROM_EDGES = 12
    PAIR = 13
    # No artifact has the rest.
    RENUMBERED = 14
    """The same edges, numbered in CSC order, for a graph that is not `mapped`."""
    UNPADDED = 15
    """A graph that JAX has traced, for a program that takes no mask of the edges."""
    SIZE_HOLDER = 16
    PREPARED = 17


class Test(IntEnum):
    AT_MOST = 0
    PROBABILITY = 1
    POOLING = 2
    BELOW = 3
    NOT_BELOW = 4
    EQUAL = 5
    UNEQUAL = 6


GRAPH_METHODS: dict[int, str] = {
    Origin.REVERSE: "reverse",
    Origin.REMOVE_LOOPS: "remove_self_loops",
    Origin.ADD_LOOPS: "add_self_loops",
}
DERIVED_GRAPHS = frozenset({*range(Origin.REVERSE, Origin.LOOKUP), Origin.UNPADDED})


class Value(NamedTuple):
    name: str
    origin: int
    kind: int
    element: int
    shape: Sequence[int] = ()  # -1 - i stands for size number i
    mapped: bool = False
    source: int = 0
    extent: int = 0
    constants: Sequence[int] = ()
    function: str = ""
    message: str = ""


class Entry(NamedTuple):
    name: str
    sizes: Sequence[str]
    fixed: Sequence[int]
    values: Sequence[Value]
    conditions: Sequence[tuple[int, int, int]]
    tf32: bool

    def size_at(self, extent: int) -> str | int:
        """A size's name, or a fixed size."""
        return extent if extent >= 0 else self.sizes[-1 - extent]
