"""What a compiled function needs of a graph, or of a sequence of them."""

import functools
from collections.abc import Callable
from typing import Any, Self

from .. import _native
from .._arrays.library import Array
from .._arrays.sizes import Size
from .._base.dtypes import CODES, DType
from .._runtime.backend import NUMPY, Backend
from .._runtime.doubts import Doubt
from .._runtime.programs import Part


class Topology:
    """Gives its ports' arrays, each made on first use and then kept."""

    _arrays: list[Array]
    _doubts: list[Doubt]
    """Shared with the graphs that are derived from it."""
    _lineage: list[tuple[Size, Array]]
    """For each change of the edges since the first graph: their number before it, and the old ids
    of those kept, or None if loops were added."""
    _is_pooling = False
    _is_shown = True
    """False for a graph that no user's code sees, which torch.compile need not be told about."""
    _padding: Any = None
    """Only a graph that JAX has traced has any."""

    def _backend(self) -> Backend:
        raise NotImplementedError

    def _counts(self) -> tuple[Size, ...]:
        """The sizes in its MLIR type."""
        raise NotImplementedError

    def _kind(self) -> tuple[Any, ...]:
        """What a trace, and the backend that runs it, depend on."""
        raise NotImplementedError

    def _caching(self, transient: bool) -> "Topology":
        """Itself, or a short-lived copy that can keep what one call makes."""
        raise NotImplementedError

    def _oriented_part(self, part: Part, is_reversed: bool) -> Array:
        raise NotImplementedError

    def _derived_graph(self, origin: int, age: int) -> Any:
        """The graph for a value of an entry, whose extent is `age`."""
        raise NotImplementedError

    def _start_keeping(self, is_eager: bool = False) -> None:
        self._original: Self | None = None  # of a copy that `_caching` made
        self._derived: dict[str, Any] = {}
        self._is_transient = not is_eager and self._backend().is_transient()

    @functools.cached_property
    def _handle(self) -> _native.Graph:
        """It as the runtime's graph, which keeps its arrays and lets any stream use them."""
        handle = self._new_handle()
        handle.set_twin(self, getattr(self, "_doubts", []), self._is_pooling, self._is_shown)
        return handle

    def _new_handle(self, index: DType = "int64", is_mapped: bool = True) -> _native.Graph:
        """One that asks this object for what it has not seen yet."""
        backend = self._backend()
        host = (backend if backend.is_real else NUMPY).host
        counts = self._counts()
        return _native.Graph.supplied(host, CODES[index], counts, is_mapped, self._is_transient)

    @functools.cached_property
    def _known_kind(self) -> tuple[Any, ...]:
        """`_kind`, for eager calls."""
        return self._kind()

    @functools.cached_property
    def _known_counts(self) -> tuple[Size, ...]:
        return self._counts()

    def _cached(self, name: str, make: Callable[[], Any]) -> Any:
        """What is made under tracing or capture is kept only by a graph made there too."""
        if name in self._derived:
            return self._derived[name]
        value = make()
        if self._backend().is_transient() == self._is_transient:
            self._derived[name] = value
        return value

    def _port(self, part: Part, is_reversed: bool) -> Array:
        if self._backend().is_real:
            return self._handle.part(part, is_reversed)
        return self._oriented_part(part, is_reversed)

    def _trim_work_lists(self) -> None:
        """Not under tracing, where their shapes must not depend on the data."""
        if self._backend().is_real:
            self._handle.trim_work_lists()
