"""The `xs` of a scan, and the part of each that one step sees."""

from typing import Any

from ..._base import pytrees
from ..._graph.snapshots import Snapshots, WithEdges
from ..arrays.value import Traced, as_array
from ..graphs.snapshots import EDGES, EDGES_OF_ONE, STEPS, TracedSnapshot, TracedSnapshots
from ..record.dims import Dim
from ..record.tracer import Scope, Tracer
from .carries import arrays_in, as_leaf, with_arrays

_SEQUENCES = (Snapshots, TracedSnapshots)


def _mark_edge_data(tree: Any, path: str) -> None:
    if isinstance(tree, WithEdges) and isinstance(tree.graph, _SEQUENCES):
        edges = tree.graph._in_trace().node.dims[EDGES]
        for name, leaf in arrays_in(tree.data, f"{path}[1]").items():
            data = as_array(leaf)
            if data.ndim == 0:
                raise ValueError(f"with_edges needs a row for each edge, but {name} has no axes")
            data.dims[0].join(edges, "with_edges")
    elif isinstance(tree, (tuple, list, dict)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            _mark_edge_data(item, f"{path}[{key!r}]")


class Inputs:
    def __init__(self, xs: Any) -> None:
        leaves: list[tuple[str, Any]] = []
        pytrees.flatten(xs, "xs", leaves)
        self._tree = xs
        self._wholes: dict[str, Traced | TracedSnapshots] = {
            path: x._in_trace() if isinstance(x, _SEQUENCES) else as_array(as_leaf(path, x))
            for path, x in leaves
            if x is not None
        }
        _mark_edge_data(xs, "xs")
        self.sequences = {p: x for p, x in self._wholes.items() if isinstance(x, TracedSnapshots)}
        for path, sequence in self.sequences.items():
            edges_of_one = sequence.node.dims[EDGES_OF_ONE]
            if self._edges_of_one(sequence.node.dims[EDGES]) is not edges_of_one:
                raise ValueError(
                    f"{path} shares edge data with other snapshots of this scan, whose steps may "
                    "have other numbers of edges; give each an array of its own"
                )
            if any(edges_of_one in scope.packings for scope in Tracer.current().scopes):
                raise ValueError(f"{path} cannot be scanned inside a scan over the same snapshots")

    def _edges_of_one(self, rows: Dim) -> Dim | None:
        """What one step sees of an axis that counts the edges of all the snapshots."""
        counts = (sequence.node.dims for sequence in self.sequences.values())
        return next((dims[EDGES_OF_ONE] for dims in counts if dims[EDGES].root is rows.root), None)

    def lengths(self) -> dict[str, Dim]:
        """By path, the axes that count steps."""
        axes = {}
        for path, x in self._wholes.items():
            if isinstance(x, TracedSnapshots):
                axes[path] = x.node.dims[STEPS]
            elif x.ndim == 0:
                raise ValueError(f"scan runs along the first axis of {path}, but it has no axes")
            elif not self._edges_of_one(x.dims[0]):
                axes[path] = x.dims[0]
        return axes

    def sliced(self, scope: Scope) -> Any:
        """The second argument of the step."""
        return with_arrays(self._tree, [self._slice(x, scope) for x in self._wholes.values()])

    def _slice(self, x: Traced | TracedSnapshots, scope: Scope) -> Any:
        if isinstance(x, TracedSnapshots):
            return TracedSnapshot(x, scope)
        edges = self._edges_of_one(x.dims[0])
        dims = (edges, *x.dims[1:]) if edges else x.dims[1:]
        return Traced(Tracer.current().slice_of(x.node, dims, scope), x.weak, x.whole)
