"""`cagra.Dataset`: rows, or their codes, apart from any index."""

from .._arrays.devices import CPU
from .._runtime.backend import backend_of
from .arrays import dtype_of
from .space import Space

# DLPack's code, bits and lanes.
_DLPACK_TYPES = {
    "float32": (2, 32, 1),
    "float16": (2, 16, 1),
    "bfloat16": (4, 16, 1),
    "int8": (0, 8, 1),
    "uint8": (1, 8, 1),
}


class Dataset:
    """Rows for `build`, `update_dataset` and `extend`, which take plain arrays too.

    `make_device_padded_dataset` and `make_device_pq_dataset` make one. `Dataset()` is empty, for
    `load` to fill, and its properties are None.
    """

    _space: Space | None = None

    @classmethod
    def _of(cls, space: Space) -> "Dataset":
        dataset = cls()
        dataset._space = space
        backend_of(space.leading).synchronize()  # since another stream may read it next
        return dataset

    def _filled(self) -> Space:
        if self._space is None:
            raise ValueError("the Dataset is empty; make one with make_device_padded_dataset")
        return self._space

    @property
    def layout(self) -> str | None:
        """Is "pq" for codes, and otherwise "padded"."""
        return None if self._space is None else "pq" if self._space.compressed else "padded"

    @property
    def memory_type(self) -> str | None:
        """Is "host" or "device", as the rows that it was made from were."""
        if self._space is None:
            return None
        return "host" if backend_of(self._space.leading).device == CPU else "device"

    @property
    def is_owning(self) -> bool | None:
        return None if self._space is None else True

    @property
    def dtype(self) -> tuple[int, int, int] | None:
        """DLPack's code, bits and lanes. Codes decode to float32."""
        if self._space is None:
            return None
        return _DLPACK_TYPES["float32" if self._space.compressed else dtype_of(self._space.rows)]
