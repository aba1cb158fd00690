"""JAX's arrays and tracers. All work on them goes through XLA, which owns their memory."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.devices import CPU
from .._arrays.library import Array, View
from .._arrays.sizes import Size
from .._base.dtypes import CODES, DType
from .._runtime.backend import Backend, backend_of
from .._runtime.derivations import Counts
from .._runtime.doubts import Doubt
from .._runtime.programs import Executable
from . import ffi
from .primitives import is_traced, narrowed

Made = TypeVar("Made")

_TF32_PRECISIONS = (None, "default", "high", "bfloat16", "tensorfloat32", "TF32_TF32_F32")


def at_once(make: Callable[[], Made], inputs: Any = ()) -> Made:
    """Unless `inputs` are traced, `make` runs outside whatever JAX is tracing, so that what it
    makes can be checked and kept."""
    if is_traced(inputs):
        return make()
    if jax.sharding.get_abstract_mesh().empty:
        with jax.core.eval_context(), jax.numpy_dtype_promotion("standard"):
            return make()

    # The results outlive the mesh too, and only another thread can leave that of a `shard_map`.
    device, has_x64 = placement()

    def without_mesh() -> Made:
        with jax.default_device(device), jax.enable_x64(has_x64):
            return make()

    with ThreadPoolExecutor(1) as other:
        return other.submit(without_mesh).result()


def _cuda_devices() -> Sequence[Any]:
    try:
        return list(jax.devices("cuda"))
    except RuntimeError:
        return []


class JaxBackend(Backend):
    """A tracer has no device, so this one is only the likeliest. Lowering has the last word."""

    is_jax = True
    is_real = False

    def __init__(self, device: Any, is_committed: bool) -> None:
        on_gpu = device.platform != "cpu"
        if on_gpu and device not in _cuda_devices():
            raise ValueError(f"an array is on {device}; gnnc runs on CPUs and CUDA GPUs")
        super().__init__(device.local_hardware_id if on_gpu else CPU)
        self.precedence = 4 if is_committed else 3

    def owns(self, array: Array) -> bool:
        return isinstance(array, jax.Array)

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype.name)

    def dtype_of(self, array: Array, name: str) -> DType:
        # The words of a random key, which a port widens.
        return "int64" if array.dtype == np.uint32 else super().dtype_of(array, name)

    def view(self, array: Array) -> View:
        raise TypeError("XLA does not lend its memory, so this cannot be done with JAX arrays")

    def describe(self, array: Array) -> View:
        return 0, CODES[self.dtype_of(array, "an array")], array.shape, (0,) * array.ndim

    def number_of(self, number: Any) -> float:
        if is_traced(number):
            raise TypeError(
                "a loaded function reads its numbers on the host, so they cannot be traced by JAX; "
                "name them in jax.jit's static_argnames"
            )
        return float(number)

    def empty(self, shape: tuple[Size, ...], dtype: DType) -> Array:
        return jnp.zeros(*narrowed(shape, dtype))

    def copy(self, array: Array) -> Array:
        return array

    def contiguous(self, array: Array) -> Array:
        return array

    def concat(self, arrays: Sequence[Array]) -> Array:
        return jnp.concatenate(arrays)

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array)

    def adopt(self, array: Array) -> Array:
        """One that JAX would narrow stays on the host."""
        if self.owns(array):
            return array
        host = backend_of(array).to_numpy(array)
        if jax.dtypes.canonicalize_dtype(host.dtype) != host.dtype:
            return host
        return to_jax(host)

    def allows_tf32(self) -> bool:
        return self.device != CPU and jax.config.jax_default_matmul_precision in _TF32_PRECISIONS

    def read_count(self, count: Array, limit: Size) -> Size:
        if is_traced(count):
            raise TypeError(
                "the number of edges without self loops depends on the data, so they cannot be "
                "removed from a graph that JAX traces; remove them before passing the graph, or "
                "close over it"
            )
        return super().read_count(count, limit)

    def run(
        self,
        executable: Executable,
        sizes: list[Size],
        inputs: list[Any],
        doubts: Sequence[Doubt] = (),
    ) -> list[Array]:
        """JAX has no way to raise later, so a fault only makes the results NaN."""
        outputs = ffi.run(executable, sizes, inputs)
        for status, _, _ in doubts:
            is_valid = status.reshape(-1)[0] == 0
            outputs = [
                jnp.where(is_valid, each, jnp.nan)
                if jnp.issubdtype(each.dtype, jnp.floating)
                else each
                for each in outputs
            ]
        return outputs

    def can_wait(self, status: Array) -> bool:
        return not is_traced(status)

    def derive(self, derivation: str, arrays: list[Array], counts: Counts) -> list[Array]:
        return at_once(lambda: ffi.derive(derivation, arrays, counts, self.device != CPU), arrays)


backend_on = functools.cache(JaxBackend)


def _default_device() -> Any:
    chosen = jax.config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def jax_backend(array: Any) -> JaxBackend:
    """As in JAX, an array that is not committed to its device follows those that are."""
    if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer) and array.committed:
        return backend_on(min(array.sharding.addressable_devices, key=lambda d: d.id), True)
    return backend_on(_default_device(), False)


def placement() -> tuple[Any, bool]:
    """What the result of `to_jax` depends on."""
    return _default_device(), jax.config.jax_enable_x64


def to_jax(host: np.ndarray[Any, Any]) -> Array:
    """A real array even under `jax.jit`, and a copy, since NumPy's may be edited."""
    copy = np.array(host, jax.dtypes.canonicalize_dtype(host.dtype))
    if copy.dtype != host.dtype and host.dtype.kind in "iu" and (lost := host[copy != host]).size:
        raise ValueError(
            f"a NumPy array holds {lost[0]}, which JAX would narrow to {copy.dtype}; "
            "set jax_enable_x64 to keep 64 bits"
        )
    return at_once(lambda: jax.device_put(copy))


def plain_array(array: Array, name: str) -> Array:
    """A random key as its words."""
    if not all(isinstance(size, int) for size in array.shape):
        raise TypeError(f"{name} has the symbolic shape {array.shape}, but gnnc needs its sizes")
    if not jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return array
    return at_once(lambda: jax.random.key_data(array), array)
