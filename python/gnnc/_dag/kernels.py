"""`Kernel`."""

from typing import Any

from .. import _native
from .._arrays.devices import CPU, device_number, label_of
from .._base.nvidia import add_nvidia_folders
from .._runtime.callbacks import address_of, c_string
from .memory import Symbol


class Kernel:
    """Code for `Launch`. Make one with `load`, `from_cupy` or `from_c`."""

    def __init__(self, native: _native.Kernel, device: int, owner: object = None) -> None:
        self._native, self._device, self._owner = native, device, owner
        self._sizes = None if device == CPU else native.parameters()

    @classmethod
    def load(cls, image: str | bytes, name: str, device: Any = "cuda") -> "Kernel":
        """Finds a kernel in PTX or in a cubin."""
        number = device_number(device)
        if number == CPU:
            raise ValueError("PTX and cubins are for a GPU; for the CPU use Kernel.from_c")
        add_nvidia_folders()
        image = image.encode() if isinstance(image, str) else bytes(memoryview(image))
        return cls(_native.Kernel.load(number, image, c_string(name)), number)

    @classmethod
    def from_cupy(cls, kernel: Any) -> "Kernel":
        """Takes a `cupy.RawKernel`, for CuPy's current device."""
        if type(kernel).__name__ != "RawKernel":
            raise TypeError(f"kernel must be a cupy.RawKernel, but is a {type(kernel).__name__}")
        import cupy

        device, function = cupy.cuda.Device().id, kernel.kernel
        return cls(_native.Kernel.from_cuda(device, function.ptr), device, function)

    @classmethod
    def from_c(cls, function: Any, name: str | None = None) -> "Kernel":
        """Takes a `void (const void *arguments, int64_t block)` through ctypes. The CPU calls it
        once for each block, from several threads."""
        name = getattr(function, "__name__", "kernel") if name is None else name
        return cls(_native.Kernel.from_cpu(address_of(function), c_string(name)), CPU, function)

    @property
    def name(self) -> str:
        return self._native.name()

    @property
    def device(self) -> str:
        return label_of(self._device)

    def symbol(self, name: str) -> Symbol:
        """A global variable of the image that `load` took this kernel from."""
        return Symbol(name, self.device, *self._native.find_symbol(c_string(name)))

    def __repr__(self) -> str:
        return f"<Kernel {self.name} on {self.device}>"
