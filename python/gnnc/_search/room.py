"""Spare memory behind an index's arrays, so that adding rows seldom copies them."""

import contextlib
from collections.abc import Iterator

from .._arrays.exchange import is_torch
from .._arrays.library import Array
from .._runtime.backend import backend_of
from .arrays import HostArray, like, rows_at

_SPARE_SHARE = 8


class Room:
    """What lies behind an array is not part of it, so a search of that array never sees it."""

    def __init__(self) -> None:
        # By the id of an array: that array, and the longer one that it starts.
        self._wholes: dict[int, tuple[Array, Array]] = {}
        self._edited: list[tuple[Array, HostArray, Array]] = []

    def appended(self, array: Array, more: Array) -> Array:
        count, total, backend = len(array), len(array) + len(more), backend_of(array)
        _, whole = self._wholes.pop(id(array), (None, None))
        if whole is None or len(whole) < total:
            shape = (total + total // _SPARE_SHARE, *array.shape[1:])
            whole = backend.empty(shape, backend.dtype_of(array, "an index"))
            whole[:count] = array
        whole[count:total] = more
        # Autograd must not take a later write behind a tensor for an edit of it.
        longer = (whole.data if is_torch(whole) else whole)[:total]
        self._wholes[id(longer)] = (longer, whole)
        return longer

    def before_editing(self, array: Array, positions: HostArray) -> None:
        self._edited.append((array, positions, rows_at(array, positions)))

    @contextlib.contextmanager
    def undoing(self) -> Iterator[None]:
        """Puts back the rows that the block has edited, if it fails."""
        try:
            yield
        except BaseException:
            for array, positions, rows in reversed(self._edited):
                array[like(positions, "int64", array)] = rows
            raise
        finally:
            self._edited = []

    def release(self, array: Array) -> None:
        """The next `appended` copies `array`, so that edits of the result leave it alone."""
        self._wholes.pop(id(array), None)

    def keep_only(self, arrays: list[Array]) -> None:
        kept = set(map(id, arrays))
        self._wholes = {key: pair for key, pair in self._wholes.items() if key in kept}
