"""Axes whose role is inferred from how they are used, and never from their size."""

from typing import Any

from ..._arrays.sizes import Size


def hint_of(size: Size) -> int | None:
    """The size in the call being traced, without making torch.compile specialise on it."""
    return size if isinstance(size, int) else size.node.hint


class Dim:
    """The size of an axis. Axes that must have equal sizes are joined into one class."""

    def __init__(self, hint: int | None, origin: str) -> None:
        self._parent = self
        self.hint = hint
        self.least = 0
        """A lower bound, for when there is no hint."""
        self.origin = origin
        # The graphs whose nodes or edges the class counts, as (graph's name, "nodes" or "edges").
        # A pooling graph's two kinds are "members" and "groups".
        self.roles: set[tuple[str, str]] = set()
        self.is_batch = False
        self.is_time = False
        """A scan runs along it."""
        self.is_lookup = False
        """It runs over indices that a table was looked up with."""
        self.is_width = False
        """An operation needs the size while compiling."""
        self.is_observed = False
        """Python code has seen the size, so the trace holds for that size alone."""
        self.is_uneven = False
        """It counts the edges of one snapshot. Such an axis is never joined to another."""

    @staticmethod
    def fixed(size: int, origin: str = "a new axis") -> "Dim":
        dim = Dim(size, origin)
        dim.is_width = True
        return dim

    @staticmethod
    def given(size: int, origin: str) -> "Dim":
        """A size that Python chose. Like `len(x)`, it may be a count of nodes or edges."""
        dim = Dim(size, origin)
        dim.is_observed, dim.is_width = True, size == 1
        return dim

    @property
    def root(self) -> "Dim":
        while self._parent._parent is not self._parent:
            self._parent = self._parent._parent
        return self._parent

    def describe(self) -> str:
        return f"{self.origin} is {'not fixed' if self.is_uneven else self.root.hint}"

    def require_even(self, purpose: str) -> None:
        if self.is_uneven:
            raise ValueError(f"{purpose} cannot use {self.origin}, which differs from step to step")

    @property
    def is_dynamic(self) -> bool:
        """Whether the size is already known not to be a fixed width."""
        return bool(self.root.roles) or self.root.hint is None

    @property
    def can_stretch(self) -> bool:
        return self.root.hint == 1 and not self.root.roles

    def width(self, purpose: str) -> int:
        """Fixes the size at compile time."""
        root = self.root
        if root.roles or root.hint is None:
            counted = " and ".join(f"the {kind} of {graph}" for graph, kind in sorted(root.roles))
            raise ValueError(
                f"{purpose} needs an axis of fixed width, but this one ({self.origin}) counts "
                f"{counted or 'data'}; use an axis of features, or do it outside the function"
            )
        root.is_width = True
        return root.hint

    def peek(self) -> int:
        """The size in the call being traced. The caller must see to other calls."""
        self.require_even("Python code")
        if self.root.hint is None:
            raise ValueError(f"{self.origin} is not known until the graph has been computed")
        return self.root.hint

    def observe(self) -> int:
        size = self.peek()
        self.root.is_observed = True
        return size

    def differs_from(self, other: "Dim") -> bool:
        hints = self.root.hint, other.root.hint
        return None not in hints and hints[0] != hints[1]

    def join(self, other: "Dim", purpose: str) -> None:
        a, b = self.root, other.root
        if a is b:
            return
        roles = a.roles | b.roles
        for graph, _ in sorted(roles):
            if {(graph, "nodes"), (graph, "edges")} <= roles:
                raise ValueError(
                    f"{purpose} mixes the nodes and the edges of {graph} ({self.describe()}, and "
                    f"{other.describe()}); go from nodes to edges with {graph}.src or {graph}.dst, "
                    f"and back with a reduction such as {graph}.sum"
                )
            if {(graph, "members"), (graph, "groups")} <= roles:
                raise ValueError(
                    f"{purpose} mixes what {graph} pools with its groups ({self.describe()}, and "
                    f"{other.describe()}); pool with a reduction such as {graph}.sum, and spread "
                    f"back with {graph}.dst"
                )
        if a.is_uneven or b.is_uneven:
            uneven, rest = (self, other) if a.is_uneven else (other, self)
            raise ValueError(
                f"{purpose} needs {rest.origin} to equal {uneven.origin}, which differs from step "
                "to step; pass edge data in the scan's xs, as snapshots.with_edges(data)"
            )
        if a.differs_from(b):
            raise ValueError(
                f"{purpose} needs equal sizes, but {self.describe()} and {other.describe()}"
            )
        if roles and (a.is_width or b.is_width):
            raise ValueError(
                f"{purpose} needs {self.origin} to equal {other.origin}, but one is a fixed width "
                "and the other counts nodes or edges"
            )
        b._parent = a
        a.hint = b.hint if a.hint is None else a.hint
        a.roles = roles
        a.is_batch |= b.is_batch
        a.is_time |= b.is_time
        a.least = max(a.least, b.least)
        a.is_lookup |= b.is_lookup
        a.is_width |= b.is_width
        a.is_observed |= b.is_observed


def broadcast(shapes: list[tuple[Dim, ...]], purpose: str, ones_stretch: bool) -> tuple[Dim, ...]:
    """NumPy's rule, except that an axis of nodes or edges never stretches.

    Beside a graph's only node or edge, an axis of size 1 may count the same or may stretch. It is
    taken to count unless `ones_stretch`.
    """
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        dims = [shape[axis] for shape in shapes if len(shape) >= -axis]
        # A fixed 1 always stretches, so it leads only if there is nothing else.
        leader = min(dims, key=lambda dim: (dim.can_stretch, dim.can_stretch and dim.root.is_width))
        for dim in dims:
            if dim is leader or (dim.can_stretch and dim.root.is_width):
                continue
            if dim.can_stretch and (ones_stretch or leader.root.hint != 1):
                dim.width(purpose)
            else:
                leader.join(dim, purpose)
        result.append(leader)
    return tuple(result)


def normalize_axis(axis: Any, rank: int) -> int:
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"axis must be an int, not {type(axis).__name__}")
    if not -rank <= axis.__index__() < rank:
        raise ValueError(f"axis is {axis}, but the array has {rank} axes")
    return int(axis.__index__() % rank)


def normalize_axes(axis: Any, rank: int) -> list[int]:
    """One axis, several, or all for None, in increasing order."""
    if rank == 0 and isinstance(axis, int) and axis in (0, -1):  # as in torch and NumPy
        return []
    given = range(rank) if axis is None else axis if isinstance(axis, (tuple, list)) else [axis]
    axes = sorted(normalize_axis(each, rank) for each in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis}, which repeats an axis")
    return axes
