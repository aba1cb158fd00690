"""Which lookups are worth sorting, at each call, into the graph that has them as its two ends.

Any two of one length give the right results. Whether the sort pays depends on the sizes of the
traced call, which the program's text does not have.
"""

from collections.abc import Container, Iterator, Mapping, Sequence

from .dims import Dim
from .operations import Node

_ROWS, _COUNT = 0, 2


def _repeats_rows(lookup: Node) -> bool:
    """The compiler takes a graph to have more edges than nodes."""
    rows, count = lookup.dims[_ROWS].root.hint, lookup.dims[_COUNT].root.hint
    return rows is not None and count is not None and 1 < rows <= count


def worthwhile_pairs(
    graphs: Sequence[Node], lookups: Mapping[tuple[Node, Dim], Node], reduced: Container[Node]
) -> Iterator[tuple[Node, Node]]:
    """Sources and destinations. `graphs` are all of a program's, and `lookups` are by indices and
    rows. Those that it has `reduced` along have to be sorted in any case."""
    # Two tables may have turned out to have the same rows. The compiler then uses the first lookup.
    first: dict[tuple[Node, Dim], Node] = {}
    scattered = set()
    for (ids, rows), lookup in lookups.items():
        used = first.setdefault((ids, rows.root), lookup)
        scattered.update([used] if lookup in reduced else [])
    # Arrays on edges are stored in the order of one graph only.
    taken = {graph.dims[_COUNT].root for graph in graphs if not graph.is_lookup}
    node_counts = {dim.root for graph in graphs for dim in graph.dims[:_COUNT]}

    def have_one_table(pair: tuple[Node, Node]) -> bool:
        return pair[0].dims[_ROWS].root is pair[1].dims[_ROWS].root

    def may_pair(a: Node, b: Node) -> bool:
        count = a.dims[_COUNT].root
        is_alike = a is not b and count is b.dims[_COUNT].root and a.dtype == b.dtype
        # The kinds of some nodes and the graphs that they belong to are not the ends of edges.
        return is_alike and (have_one_table((a, b)) or count not in node_counts)

    long = [*filter(_repeats_rows, first.values())]
    candidates = [(a, b) for b in long if b in scattered for a in long if may_pair(a, b)]
    # Of two that are both scattered to, the later is mostly the second row of an `edge_index`.
    for pair in sorted(
        candidates[::-1],
        key=lambda pair: (have_one_table(pair), pair[0].dims[_ROWS].peek()),
        reverse=True,
    ):
        if (count := pair[0].dims[_COUNT].root) not in taken:
            taken.add(count)
            yield pair
