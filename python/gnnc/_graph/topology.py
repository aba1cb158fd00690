"""What a compiled function needs of a graph, or of a sequence of them."""

import functools
from collections.abc import Callable
from typing import Any, Self

from .._arrays.library import Array
from .._arrays.sizes import Size
from .._runtime.backend import Backend
from .._runtime.doubts import Doubt
from .._runtime.programs import Part


class Topology:
    """Gives its ports' arrays, each made on first use and then kept."""

    _arrays: list[Array]
    _doubts: list[Doubt]
    """Shared with the graphs that are derived from it."""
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

    def _start_keeping(self) -> None:
        self._original: Self | None = None  # of a copy that `_caching` made
        self._derived: dict[str, Any] = {}
        # For each derived entry, the streams that may use it, beginning with the one that made it.
        self._streams: dict[str, list[int]] = {}
        # The results of `_port` and `_derived_by`, where native code finds them.
        self._ports: dict[tuple[Any, ...], Any] = {}
        self._is_transient = self._backend().is_transient()

    @functools.cached_property
    def _known_kind(self) -> tuple[Any, ...]:
        """`_kind`, for eager calls."""
        return self._kind()

    @functools.cached_property
    def _known_counts(self) -> tuple[Size, ...]:
        return self._counts()

    def _cached(self, name: str, make: Callable[[], Any]) -> Any:
        """What is made under tracing or capture is kept only by a graph made there too."""
        backend = self._backend()
        if name not in self._derived:
            value = make()
            transient = backend.is_transient()
            if transient == self._is_transient:
                self._derived[name] = value
                if backend.device >= 0 and not transient:
                    self._streams[name] = [backend.stream()]
            return value

        value = self._derived[name]
        streams = None if backend.is_traced else self._streams.get(name)
        if streams and backend.stream() not in streams and not backend.is_transient():
            backend.wait_for(streams[0], value._arrays if isinstance(value, Topology) else value)
            streams.append(backend.stream())
        return value

    def _port(self, part: Part, is_reversed: bool, stream: int) -> Array:
        """`_oriented_part`, in one look-up once it has been used on `stream`."""
        array = self._ports.get((part, is_reversed, stream))
        if array is None:
            array = self._ports[part, is_reversed, stream] = self._oriented_part(part, is_reversed)
        return array

    def _derived_by(self, derive: Callable[[Self], Any], key: tuple[str, int]) -> Any:
        """`key` is the name of `derive`, and the current stream."""
        return self._ports.setdefault(key, derive(self))
