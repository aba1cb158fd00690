"""Reads arrays from files that may be damaged, without trusting the sizes that they claim."""

import io
import math
import warnings
from typing import IO, Any

import numpy as np

from .._errors import FormatError
from .arrays import HostArray

_NPY_START = b"\x93NUMPY\x01\x00"
_BYTES_AT_ONCE = 1 << 24


class Reader:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self.remaining = file, size

    def array(self, dtype: Any, shape: tuple[int, ...], what: str) -> HostArray:
        needed = math.prod(shape) * np.dtype(dtype).itemsize
        if min(shape, default=0) < 0 or max(shape, default=0) >= 2**40 or needed > self.remaining:
            raise FormatError(f"{what} needs {needed} bytes, but {self.remaining} are left")
        array = np.empty(shape, dtype)
        memory = array.reshape(-1).view(np.uint8)
        for start in range(0, needed, _BYTES_AT_ONCE):
            part = memory[start : start + _BYTES_AT_ONCE]
            if self._file.readinto(part) != len(part):  # type: ignore[attr-defined]
                raise FormatError(f"it ends within {what}")
        self.remaining -= needed
        return array

    def record(self, what: str, *dtypes: str) -> HostArray:
        """A whole .npy file of version 1.0, of one of these types."""
        start = self.array("u1", (10,), what).tobytes()
        if not start.startswith(_NPY_START):
            raise FormatError(f"{what} is not a NumPy record")
        text = self.array("u1", (int.from_bytes(start[8:], "little"),), what).tobytes()
        # That is cuVS's name for float16.
        header = io.BytesIO(start[8:] + text.replace(b"'<e2'", b"'<f2'"))
        try:
            with warnings.catch_warnings(action="ignore"):
                shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(header)
        except Exception as error:  # NumPy lets through whatever Python's parser raises
            raise FormatError(f"the header of {what} is damaged") from error
        if is_fortran or len(shape) > 2 or not any(dtype == np.dtype(each) for each in dtypes):
            raise FormatError(
                f"{what} is {dtype}{list(shape)}, but should be {' or '.join(dtypes)}"
            )
        return self.array(dtype, tuple(map(int, shape)), what)

    def shaped(self, what: str, shape: tuple[int, ...], *dtypes: str) -> HostArray:
        array = self.record(what, *dtypes)
        if array.shape != shape:
            raise FormatError(f"{what} has shape {array.shape}, but should have {shape}")
        return array

    def number(self, what: str) -> int:
        return int(self.shaped(what, (), "<i4", "<u4", "<i8", "<u8", "<u2", "u1", "bool"))

    def expect_end(self) -> None:
        if self.remaining:
            raise FormatError(f"{self.remaining} bytes follow its end")
