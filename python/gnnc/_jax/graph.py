"""A graph of JAX arrays, which is a pytree."""

import ast
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from .._arrays.library import Array
from .._arrays.sizes import Size
from .._errors import OutOfBoundsError
from .._graph.csc import CscGraph, _new_graph
from .._runtime.backend import Backend
from .._runtime.derivations import Counts
from .._runtime.doubts import Doubt, describe
from .._runtime.entry import Origin
from .._runtime.programs import Part
from .backend import at_once, jax_backend, placement
from .padding import Padding, clamp
from .primitives import is_traced


class _Layout(NamedTuple):
    """All of a graph but its arrays."""

    num_src: Size
    num_dst: Size
    is_mapped: bool
    is_pooling: bool
    lineage: tuple[tuple[Size, bool], ...]  # the edges before each step, and whether it kept some
    doubted: tuple[tuple[Any, ...], ...]  # each doubt but for its status, the padding's last
    is_padded: bool


class JaxGraph(CscGraph):
    """What `CscGraph` becomes when its arrays are JAX's. It is transient if they are tracers."""

    _padding: Padding | None = None

    def check(self) -> None:
        for status, subject, counts in self._all_doubts():
            if is_traced(status):
                raise TypeError(
                    "a graph that JAX traces cannot be checked yet; return it from the traced "
                    "function, and check the result"
                )
            for words in np.asarray(status).reshape(-1, 3).tolist():  # `vmap` and `scan` stack them
                if problem := describe(words, subject, counts):
                    raise OutOfBoundsError(problem)

    def __repr__(self) -> str:
        if getattr(self._arrays[0], "ndim", None) == 1:
            return super().__repr__()
        return f"CscGraph({self._num_src} sources, offsets={self._arrays[0]!r}, ...)"

    def __reduce__(self) -> Any:
        return object.__new__, (CscGraph,), self.__getstate__()

    def _start_keeping(self, is_eager: bool = False) -> None:
        super()._start_keeping()
        self._is_transient = is_traced(self._arrays)
        self._made_in = get_opaque_trace_state()
        self._flat: tuple[list[Any], _Layout] | None = None

    def _validate(self) -> None:
        if not self._is_transient:
            return super()._validate()
        offsets, indices, *ids = self._arrays
        clamped, (is_real, doubt) = clamp(indices[None], self._counts(), "indices")
        self._arrays = [offsets, clamped[0], *ids]
        super()._validate()
        if ids:
            is_real = jnp.ones_like(is_real).at[self._arrays[2]].set(is_real)
        self._pad(Padding(is_real, doubt))

    def _pad(self, padding: Padding) -> None:
        self._padding = padding
        # Here rather than in the body of a loop. JAX drops whatever goes unused.
        self.prepare()

    def _all_doubts(self) -> list[Doubt]:
        return [*self._doubts, self._padding.doubt] if self._padding else self._doubts

    def _derived_graph(self, origin: int, age: int) -> Any:
        return (
            self._unpadded() if origin == Origin.UNPADDED else super()._derived_graph(origin, age)
        )

    def _unpadded(self) -> CscGraph:
        def make() -> CscGraph:
            twin = self._child(self._arrays, self._num_src)
            twin._doubts, twin._padding = self._all_doubts(), None
            twin._is_pooling = self._is_pooling
            return twin

        return cast(CscGraph, self._cached("unpadded", make)) if self._padding else self

    def _child(self, arrays: list[Array], num_src: Size, *change: tuple[Size, Array]) -> CscGraph:
        child = super()._child(arrays, num_src, *change)
        if self._padding:
            is_real = self._padding.is_real
            for _, kept in change:
                new_loops = jnp.ones(max(len(arrays[1]) - len(is_real), 0), bool)
                is_real = jnp.concatenate([is_real, new_loops]) if kept is None else is_real[kept]
            child._padding = self._padding._replace(is_real=is_real)
        return child

    def _backend(self) -> Backend:
        return jax_backend(self._arrays[0])

    def _refuse_stack(self) -> None:
        if self._arrays[0].ndim != 1:
            raise TypeError("a stack of graphs can be used only through jax.vmap or jax.lax.scan")

    def _derive(self, derivation: str) -> list[Array]:
        self._refuse_stack()
        return super()._derive(derivation)

    def _kind(self) -> tuple[Any, ...]:
        self._refuse_stack()
        steps = tuple(kept is None for _, kept in self._lineage)
        traits = len(self._arrays), steps, self._is_pooling, bool(self._padding)
        return JaxGraph, self._arrays[0].dtype, None, *traits

    def _caching(self, transient: bool) -> "JaxGraph":
        return self

    def _cached(self, name: str, make: Callable[[], Any]) -> Any:
        if name in self._derived:
            return self._derived[name]
        value = at_once(make, self._arrays)
        return self._derived.setdefault(name, value) if self._can_keep() else value

    def _can_keep(self) -> bool:
        """A tracer that was made further in, as in the body of a loop, must not get out."""
        return not self._is_transient or self._made_in == get_opaque_trace_state()

    def _walked(self) -> list[Array]:
        work_list = self._cached("work_list", lambda: self._derive("work_list"))
        return [*work_list, self._part(Part.DEGREES), *self._arrays]


def from_edges(edges: Array, counts: Counts, subject: str) -> CscGraph:
    padding = None
    if is_traced(edges):
        edges, padding = clamp(edges, counts, subject)
    arrays, doubts = jax_backend(edges).derive_checked("from_edges", [edges], counts, subject)
    graph: Any = _new_graph(arrays, counts.src)
    graph._doubts = doubts
    if padding:
        graph._pad(padding)
    return cast(CscGraph, graph)


def _flatten(graph: JaxGraph) -> tuple[list[Any], _Layout]:
    """The leaves are those of a prepared graph, whatever it has been used for so far. So `jax.jit`
    does not trace again as a graph's cache fills, nor sort its edges at each call."""
    if graph._flat:
        return graph._flat
    reverse: Any = graph.reverse()
    leaves = [*graph._walked(), *reverse._walked()]
    if len(reverse._arrays) == 2:
        leaves.append(reverse._part(Part.EDGE_IDS))
    leaves += [kept for _, kept in graph._lineage if kept is not None]
    leaves += [status for status, _, _ in graph._all_doubts()]
    leaves += graph._padding[:1] if graph._padding else ()
    layout = _Layout(
        *graph._counts()[:2],
        len(graph._arrays) == 3,
        graph._is_pooling,
        tuple((before, kept is not None) for before, kept in graph._lineage),
        tuple((subject, tuple(counts)) for _, subject, counts in graph._all_doubts()),
        bool(graph._padding),
    )
    if graph._can_keep():
        graph._flat = leaves, layout
    return leaves, layout


def _from_walked(leaves: Sequence[Any], num_src: Size) -> JaxGraph:
    graph = object.__new__(JaxGraph)
    items, splits, degrees, *arrays = leaves
    graph._adopt(arrays, num_src)
    graph._derived = {"work_list": [items, splits], "degrees": [degrees]}
    return graph


def _unflatten(layout: _Layout, children: Sequence[Any]) -> JaxGraph:
    """JAX also passes stacked arrays, shapes and placeholders, so this looks at no leaf."""
    leaves = list(children)
    count = 5 + layout.is_mapped
    graph, twin = (_from_walked(leaves[:count], layout.num_src) for _ in range(2))
    reverse = _from_walked(leaves[count : count + 6], layout.num_dst)
    rest = iter(leaves[count + 6 :])
    lineage = [(before, next(rest) if has_kept else None) for before, has_kept in layout.lineage]
    doubts = [(next(rest), subject, counts) for subject, counts in layout.doubted]
    padding = Padding(next(rest), doubts.pop()) if layout.is_padded else None
    for each in (graph, reverse, twin):
        each._lineage, each._doubts, each._padding = lineage, doubts, padding
    graph._derived["reverse"], reverse._derived["reverse"] = reverse, twin
    graph._is_pooling, graph._flat = layout.is_pooling, (leaves, layout)
    return graph


jax.tree_util.register_pytree_node(JaxGraph, _flatten, _unflatten)
jax.export.register_pytree_node_serialization(
    JaxGraph,
    serialized_name="gnnc.CscGraph",
    serialize_auxdata=lambda layout: repr(tuple(layout)).encode(),
    deserialize_auxdata=lambda text: _Layout(*ast.literal_eval(text.decode())),
)


def moved(graph: CscGraph, device: Any = None) -> CscGraph:
    """A graph of any library as one of JAX arrays, committed to `device` if that is given. What
    it derives is made again, to suit that device."""
    backend = graph._backend()
    if not backend.is_jax:
        graph.check()
    if max(graph._counts()) >= 2**31 and not jax.config.jax_enable_x64:
        raise ValueError(f"{graph} needs int64 indices; set jax_enable_x64")
    if isinstance(device, str):
        platform, _, number = device.partition(":")
        device = jax.local_devices(backend=platform)[int(number or 0)]

    def move(array: Array) -> Array:
        source = array if backend.is_jax else np.array(backend.to_numpy(array))
        return at_once(lambda: jax.device_put(source, device), source)

    twin = _new_graph([move(array) for array in graph._arrays], graph._num_src)
    twin._lineage = [(n, kept if kept is None else move(kept)) for n, kept in graph._lineage]
    if backend.is_jax:
        twin._doubts = [
            (move(status), subject, counts) for status, subject, counts in graph._doubts
        ]
    if graph._padding:
        is_real, (status, subject, counts) = graph._padding
        twin._padding = Padding(move(is_real), (move(status), subject, counts))
    twin._is_pooling = graph._is_pooling
    return twin


_twins: "weakref.WeakKeyDictionary[CscGraph, dict[Hashable, CscGraph]]" = (
    weakref.WeakKeyDictionary()
)


def in_jax(graph: CscGraph) -> CscGraph:
    """A graph of NumPy arrays is converted once."""
    if isinstance(graph, JaxGraph):
        return graph
    twins, key = _twins.setdefault(graph, {}), placement()
    if key not in twins:
        twins[key] = moved(graph)
    return twins[key]
