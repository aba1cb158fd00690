"""The runtime's two calls, as primitives that become custom calls to libgnnc_xla."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters import ad

from .. import _native
from .._arrays.devices import CPU
from .._arrays.library import Array
from .._base.dtypes import CODES, DType, numpy_dtype
from .._runtime import portable
from .._runtime.derivations import DERIVATIONS, Counts, first_array_of, outputs_of
from .._runtime.programs import HOST_PARTS, Executable, Port
from .primitives import Type, bind, define, from_host, narrowed, retyped

_WORKSPACE_ALIGNMENT = 256

_library = ctypes.CDLL(str(Path(_native.__file__).with_name("lib") / "libgnnc_xla.so"))
_library.gnnc_xla_add_function.argtypes = [ctypes.c_char_p, ctypes.c_void_p]
_library.gnnc_xla_add_function.restype = None
# XLA's programs may run at any time, so what they call is never freed.
_added: dict[str, Executable] = {}


def _handler(name: str) -> Any:
    return jax.ffi.pycapsule(getattr(_library, f"gnnc_xla_{name}"))


def _register(name: str, preparation: str | None = None) -> None:
    on_gpu = _handler(f"{name}_on_gpu")
    if preparation:
        on_gpu = {"initialize": _handler(f"{preparation}_on_gpu"), "execute": on_gpu}
    jax.ffi.register_ffi_target(f"gnnc_{name}", _handler(f"{name}_on_cpu"), "cpu")
    jax.ffi.register_ffi_target(f"gnnc_{name}", on_gpu, "CUDA")


_register("run", "prepare")
# Exported programs call these two, so their operands and attributes must not change.
_register("run_artifact", "prepare_artifact")
_register("derive")


def first_device(on_gpu: bool) -> Any:
    """Lowering knows only the platform, whose devices JAX takes to be alike."""
    return jax.local_devices(backend="cuda" if on_gpu else "cpu")[0]


def _custom_call(
    target: str,
    operands: Sequence[Array],
    outputs: Sequence[tuple[tuple[int, ...], DType]],
    workspace_bytes: int,
    **attributes: Any,
) -> Sequence[Array]:
    types = [jax.ShapeDtypeStruct(shape, numpy_dtype(dtype)) for shape, dtype in outputs]
    types.append(jax.ShapeDtypeStruct((workspace_bytes + _WORKSPACE_ALIGNMENT,), np.uint8))
    return list(jax.ffi.ffi_call(target, types)(*operands, **attributes)[:-1])


class _Run(NamedTuple):
    executable: Executable
    sizes: tuple[int, ...]
    host_words: tuple[int, ...]
    results: tuple[Type, ...]
    is_exported: bool = False

    def __repr__(self) -> str:
        return self.executable.handle.rpartition(":")[2]

    def expand(self, on_gpu: bool, operands: Sequence[Array]) -> Sequence[Array]:
        executable = self.executable
        if on_gpu != executable.target.startswith("sm_"):
            raise ValueError(
                f"{self!r} has code for {executable.target}, but JAX runs it on "
                f"{'a GPU' if on_gpu else 'the CPU'}; choose the device with jax.default_device"
            )
        code: dict[str, Any]
        if self.is_exported:
            target, variants = "gnnc_run_artifact", portable.variants_of(executable)
            code = {"function": executable.name, "artifact": portable.artifact_of(executable)}
        else:
            kept = _added.setdefault(executable.handle, executable)
            _library.gnnc_xla_add_function(kept.handle.encode(), kept.native.address())
            target, variants, code = "gnnc_run", (executable,), {"handle": executable.handle}
        ports = [port for port in executable.inputs if port.part not in HOST_PARTS]
        types = [Type(port.shape, numpy_dtype(port.dtype)) for port in ports]
        return _custom_call(
            target,
            [retyped(*each) for each in zip(operands, types, strict=True)],
            [(port.shape_for(self.sizes), port.dtype) for port in executable.outputs],
            max(each.native.workspace(self.sizes) for each in variants),
            **code,
            integers=np.array(self.sizes + self.host_words, np.int64),
            tf32=executable.allows_tf32,
        )


class _Derive(NamedTuple):
    derivation: str
    counts: Counts
    index_type: DType
    outputs: tuple[tuple[tuple[int, ...], DType], ...]
    results: tuple[Type, ...]

    def __repr__(self) -> str:
        return self.derivation

    def expand(self, on_gpu: bool, operands: Sequence[Array]) -> Sequence[Array]:
        code, first = DERIVATIONS.index(self.derivation), first_array_of(self.derivation)
        # Measuring asks only whether an address is null.
        is_given = [first <= at < first + len(operands) for at in range(4)]
        workspace_bytes = _native.graph_workspace(
            code,
            (CODES[self.index_type], *self.counts, *map(int, is_given)),
            [(0, CODES[dtype], shape, shape) for shape, dtype in self.outputs],
            first_device(on_gpu).local_hardware_id if on_gpu else CPU,
        )
        return _custom_call(
            "gnnc_derive",
            operands,
            self.outputs,
            workspace_bytes,
            derivation=np.int64(code),
            counts=np.array(self.counts, np.int64),
            first=np.int64(first),
        )


_run_p = define("gnnc_run", for_export=lambda op: op._replace(is_exported=True))
_derive_p = define("gnnc_derive")


def _refuse_derivative(*_: Any, op: _Run) -> Any:
    raise TypeError(
        f"{op!r} was loaded, and so has no derivative; export gnnc.value_and_grad of the function"
    )


ad.primitive_jvps[_run_p] = _refuse_derivative


def _host_words(port: Port, value: Any) -> list[int]:
    words = np.asarray(value, numpy_dtype(port.dtype)).reshape(-1).view(np.int64)
    return [len(words), *words.tolist()]


def as_operand(value: Any, dtype: DType) -> Array:
    return value if isinstance(value, jax.Array) else from_host(value, dtype)


def run(executable: Executable, sizes: Sequence[int], inputs: Sequence[Any]) -> list[Array]:
    operands, words = [], []
    for port, value in zip(executable.inputs, inputs, strict=True):
        if value is None:
            raise RuntimeError(f"{executable.handle} reads an input that was not saved for it")
        if port.part in HOST_PARTS:
            words += _host_words(port, value)
        else:
            operands.append(as_operand(value, port.dtype))
    results = tuple(narrowed(port.shape_for(sizes), port.dtype) for port in executable.outputs)
    return bind(_run_p, _Run(executable, tuple(sizes), tuple(words), results), operands)


def derive(derivation: str, arrays: Sequence[Array], counts: Counts, on_gpu: bool) -> list[Array]:
    """`on_gpu` only tunes a work list, which serves any device."""
    index_type = jax.dtypes.canonicalize_dtype(arrays[0].dtype).name
    outputs = tuple(outputs_of(derivation, counts, index_type, len(arrays) == 3, on_gpu))
    results = tuple(narrowed(*output) for output in outputs)
    return bind(_derive_p, _Derive(derivation, counts, index_type, outputs, results), arrays)
