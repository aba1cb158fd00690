"""`resources=`. cuVS's handle does not tell its stream, so gnnc orders its work by waiting."""

from typing import Any

from .arrays import refuse_inside_jit
from .params import checked_int


class Resources:
    """Stands for `cuvs.common.Resources`, which serves too. `stream` is a CUDA stream's address.

    A call that is given one waits for its stream, and has finished when it returns.
    """

    def __init__(self, stream: int | None = None) -> None:
        self._stream = 0 if stream is None else checked_int(stream, "stream", 0, 2**64 - 1)

    def sync(self) -> None:
        """Waits for the stream, if it was given one."""
        if not self._stream:
            return
        try:
            import cupy
        except ImportError:
            import torch

            torch.cuda.ExternalStream(self._stream).synchronize()
        else:
            cupy.cuda.runtime.streamSynchronize(self._stream)


def wait_for(resources: Any) -> None:
    if resources is None:
        return
    refuse_inside_jit("resources")
    if not callable(getattr(resources, "sync", None)):
        raise TypeError(f"resources must be a cagra.Resources, not {type(resources).__name__}")
    resources.sync()
