"""Divides the calls of a graph into parts, which gnnc and Inductor run in turn."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import fx

from .edges import Edges
from .nodes import (
    ancestors,
    example_of,
    is_call,
    is_part,
    is_torchs,
    is_view,
    name_of,
    storages_of,
    tensors_around,
    tensors_of,
    value_of,
)
from .replay import Refusals, Replay
from .source import Source

_UNCONNECTED = "it is apart from any gather or scatter along edges"
# A product of two activations that is this large each way is for a library of dense kernels.
_LEAST_DENSE = 32


# The calls that must come before one, each with whether it must even be in an earlier part.
_Needs = dict[fx.Node, bool]


class Part(NamedTuple):
    inputs: list[fx.Node]
    body: list[fx.Node]
    """Its calls, with a copy of each view and size that they need."""
    outputs: list[fx.Node]
    replay: Replay | None
    """If it is gnnc's."""


def _is_weight(node: fx.Node) -> bool:
    _, leaves = ancestors([node], is_view)
    return all(isinstance(x, torch.nn.Parameter) for leaf in leaves for x in tensors_of(leaf))


def _is_dense_product(node: fx.Node) -> bool:
    """As in attention over all pairs, where each entry of a batch has two large matrices."""
    factors = [value_of(each) for each in node.all_input_nodes]
    if name_of(node) not in ("matmul", "mm", "bmm", "einsum") or len(factors) != 2:
        return False
    if min(x.ndim for x in factors) < 2 or any(map(_is_weight, node.all_input_nodes)):
        return False
    a, b, result = (math.prod(map(example_of, x.shape)) for x in (*factors, value_of(node)))
    if name_of(node) == "einsum":
        labels = str(node.args[0]).replace("...", "").replace(" ", "").replace("->", ",").split(",")
        sizes = dict(zip(labels[0][::-1], factors[0].shape[::-1], strict=False))
        batch = math.prod(example_of(n) for c, n in sizes.items() if all(c in s for s in labels))
    else:
        batch = math.prod(map(example_of, value_of(node).shape[:-2]))
        batch = batch if factors[1].ndim > 2 else 1
    # With m rows, n columns and k terms, these are the squares of m, n and k.
    squares = [
        x * y / max(z * batch, 1) for x, y, z in ((a, result, b), (b, result, a), (a, b, result))
    ]
    is_pairwise = batch > 1 or min(squares[:2]) > squares[2] * _LEAST_DENSE**2
    return is_pairwise and min(squares) >= _LEAST_DENSE**2


class Partition:
    """Of the calls between two changes of torch's modes."""

    def __init__(
        self,
        source: Source,
        nodes: Sequence[fx.Node],
        uses: Container[fx.Node],
        graphs: Sequence[Edges],
        counts: set[object],
    ) -> None:
        """`uses` are the gathers and scatters along edges, and `counts` the sizes of those."""
        self._source, self._nodes, self._uses, self._counts = source, nodes, uses, counts
        self._members = set(nodes)
        self._graph_of = {n: edges for edges in graphs for line in edges.ends for n in line.nodes}
        self.reasons: Refusals = {}
        """Why each call that is left to Inductor is."""
        self._refuse_at_sight()
        self._tried: dict[tuple[object, ...], tuple[Replay, Refusals]] = {}
        while True:
            refused: Refusals = {}
            self.parts = [self._try(part, refused) for part in self._divide()]
            if not refused:
                break
            # Lookups ask less of a program's axes than a graph does, so they get a try first.
            pairs = self._graph_of.items()
            misfits = {g for _, g in pairs if any(refused.keys() & line.uses for line in g.ends)}
            self._graph_of = {node: g for node, g in pairs if g not in misfits}
            self.reasons |= {} if misfits else refused

    def _try(self, part: Part, refused: Refusals) -> Part:
        """Traces a part of gnnc's, unless an earlier division had it too."""
        if not part.replay:
            return part
        key = *part.inputs, *part.replay.graphs, *part.body, None, *part.outputs
        if key not in self._tried:
            self._tried[key] = part.replay, self._edits_of_aliases(part) or part.replay.refusals()
        replay, found = self._tried[key]
        refused |= found
        return part._replace(replay=replay)

    def _refuse_at_sight(self) -> None:
        devices = [x.device for n in self._nodes if n in self._uses for x in tensors_around(n)]
        for node in filter(is_call, self._nodes):
            if self._source.is_free(node) or is_part(node):
                continue
            if not devices:
                self.reasons[node] = _UNCONNECTED
            elif {x.device for x in tensors_around(node)} != {devices[0]}:
                self.reasons[node] = f"it does not compute on {devices[0]} alone"
            elif not tensors_of(node) and not self._source.may_edit(node):
                self.reasons[node] = "it gives a number"
            elif self._source.shares_buffers(node):
                self.reasons[node] = "its buffers are used outside it too"
            elif _is_dense_product(node):
                self.reasons[node] = "it multiplies two large activations"

    def _is_copied(self, node: fx.Node, is_ours: bool) -> bool:
        """Whether a part that needs the node makes the call itself."""
        if node not in self._members or not self._source.is_free(node):
            return False
        # gnnc is given numbers, graphs, and the views that it cannot trace.
        is_given = not tensors_of(node) or node in self._graph_of or node in self.reasons
        return not (is_ours and is_given)

    def _leaves(self, nodes: Iterable[fx.Node], is_ours: bool = False) -> list[fx.Node]:
        """What a part needs of the others in order to have `nodes`."""
        return ancestors(nodes, lambda node: self._is_copied(node, is_ours))[1]

    def _makers(self, nodes: Iterable[fx.Node]) -> set[fx.Node]:
        """The calls that must have been made to have `nodes`."""
        wholes = map(self._whole, self._leaves(nodes))
        return {node for node in wholes if node in self._members and is_call(node)}

    def _needs(self, node: fx.Node, is_ours: bool) -> _Needs:
        needs: _Needs = {}
        for leaf in self._leaves(node.all_input_nodes, is_ours):
            graph = self._graph_of.get(leaf) if is_ours else None
            is_given = graph is not None or self._is_copied(leaf, False)
            for maker in self._makers(graph.inputs if graph else [leaf]):
                needs[maker] = is_given or needs.get(maker, False)
        return needs

    @staticmethod
    def _whole(node: fx.Node) -> fx.Node:
        while is_part(node):
            node = node.all_input_nodes[0]
        return node

    def _dependencies(self, others: Container[fx.Node]) -> dict[fx.Node, _Needs]:
        """For each call that is needed, in order, those that must come before it."""
        before: dict[fx.Node, _Needs] = {}
        last_to_touch: dict[int, fx.Node] = {}
        for node in filter(is_call, self._nodes):
            if not is_part(node) and not self._is_copied(node, False):
                before[node] = self._needs(node, node not in others)
                for storage in self._source.touched(node):
                    if storage in last_to_touch:
                        before[node].setdefault(last_to_touch[storage], False)
                    last_to_touch[storage] = node
        needed = self._makers(self.leaving())
        for node in reversed(list(before)):
            is_pure = is_torchs(node) and tensors_of(node) and not self._source.may_edit(node)
            if is_pure and node not in needed:
                del before[node]
            else:
                needed.update(before[node])
        return before

    def leaving(self) -> list[fx.Node]:
        """The nodes that the rest of the graph reads."""
        return [n for n in self._nodes if any(user not in self._members for user in n.users)]

    def _levels(
        self, before: Mapping[fx.Node, _Needs], others: Container[fx.Node]
    ) -> dict[fx.Node, int]:
        """The number of each call's part, from the end; gnnc's are odd. A call is made as late as
        it can be, so that a value for each edge is computed in the part that sums it."""
        levels = dict.fromkeys(before, 0)
        for node in reversed(list(before)):
            levels[node] += levels[node] % 2 == (node in others)
            for earlier, is_apart in before[node].items():
                levels[earlier] = max(levels[earlier], levels[node] + is_apart)
        return levels

    def _unconnected(
        self, before: Mapping[fx.Node, _Needs], levels: Mapping[fx.Node, int]
    ) -> set[fx.Node]:
        ours = {node for node in before if levels[node] % 2}
        neighbours = {node: set[fx.Node]() for node in ours}
        for node in ours:
            for earlier in (each for each in before[node] if levels[each] == levels[node]):
                neighbours[node].add(earlier)
                neighbours[earlier].add(node)
        reached = [node for node in ours if node in self._uses]
        ours.difference_update(reached)
        for node in reached:  # which grow meanwhile
            reached += neighbours[node] & ours
            ours -= neighbours[node]
        # Work on single numbers, such as a batch norm's counter, is not worth a part of its own.
        taken = {levels[node] for node in reached}
        return {n for n in ours if levels[n] not in taken or any(x.ndim for x in tensors_around(n))}

    def _divide(self) -> list[Part]:
        others = set(self.reasons)
        while True:
            before = self._dependencies(others)
            levels = self._levels(before, others)
            if not (unconnected := self._unconnected(before, levels)):
                break
            others |= unconnected
        left = (n for n in self._nodes if n in others and (n in before or self._source.is_free(n)))
        self.left = {node: self.reasons.get(node, _UNCONNECTED) for node in left}
        """The calls that are left to Inductor, with the reasons."""

        parts: list[Part] = []
        wanted = set(self._leaves(self.leaving()))
        for level in sorted(set(levels.values())):
            calls = {node for node in before if levels[node] == level}
            calls |= {n for n in self._nodes if is_part(n) and self._whole(n) in calls}
            parts.append(part := self._part(calls, wanted, bool(level % 2)))
            graphs = part.replay.graphs if part.replay else ()
            wanted.update(self._leaves([*part.inputs, *(n for g in graphs for n in g.inputs)]))
        return parts[::-1]

    def _part(self, calls: set[fx.Node], wanted: set[fx.Node], is_ours: bool) -> Part:
        def is_inside(node: fx.Node) -> bool:
            is_given = is_ours and node in self._graph_of
            return not is_given and (node in calls or self._is_copied(node, is_ours))

        body, leaves = ancestors(calls, is_inside)
        outputs = sorted(calls & wanted)
        if not is_ours:
            symbols = {s for leaf in leaves for s in self._source.symbols_of(leaf)}
            return Part(sorted(symbols.union(leaves) - {*body}), body, outputs, None)
        graphs = list(dict.fromkeys(self._graph_of[n] for n in leaves if n in self._graph_of))
        inputs = [leaf for leaf in leaves if leaf not in self._graph_of]
        replay = Replay(inputs, graphs, body, outputs, self._counts, self._source.blocks)
        return Part(inputs, body, outputs, replay)

    def _edits_of_aliases(self, part: Part) -> Refusals:
        """A `jit` function cannot edit an argument that shares its memory with another."""
        shared = shared_among(part.inputs)
        edits = (node for node in part.body if self._source.may_edit(node))
        reason = "it edits memory that another input shares"
        return {node: reason for node in edits if self._source.touched(node) & shared}


def shared_among(nodes: Sequence[fx.Node]) -> set[int]:
    """The memory that several of them lie in."""
    storages = [storage for node in nodes for storage in storages_of([node])]
    return {storage for storage in storages if storages.count(storage) > 1}
