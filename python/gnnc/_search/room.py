"""Spare memory behind an index's arrays, so that adding rows seldom copies them."""

from .._arrays.exchange import is_torch
from .._arrays.library import Array
from .._runtime.backend import backend_of
from .arrays import dtype_of

_SPARE_SHARE = 8


class Room:
    """What lies behind an array is not part of it, so a search of that array never sees it."""

    def __init__(self) -> None:
        # By the id of an array: that array, and the longer one that it starts.
        self._wholes: dict[int, tuple[Array, Array]] = {}

    def appended(self, array: Array, more: Array) -> Array:
        count, total = len(array), len(array) + len(more)
        _, whole = self._wholes.pop(id(array), (None, None))
        if whole is None or len(whole) < total:
            shape = (total + total // _SPARE_SHARE, *array.shape[1:])
            whole = backend_of(array).empty(shape, dtype_of(array))
            whole[:count] = array
        whole[count:total] = more
        # Autograd must not take a later write behind a tensor for an edit of it.
        longer = (whole.data if is_torch(whole) else whole)[:total]
        self._wholes[id(longer)] = (longer, whole)
        return longer

    def release(self, array: Array) -> None:
        """The next `appended` copies `array`, so that edits of the result leave it alone."""
        self._wholes.pop(id(array), None)

    def keep_only(self, arrays: list[Array]) -> None:
        kept = set(map(id, arrays))
        self._wholes = {key: pair for key, pair in self._wholes.items() if key in kept}
