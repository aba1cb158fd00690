"""Element types, named as NumPy and torch both name them."""

from typing import Any, Literal

import numpy as np

DType = Literal[
    "float16", "bfloat16", "float32", "float64", "bool", "int32", "int64", "int8", "uint8"
]

# In the order of gnnc_dtype_t.
DTYPES: tuple[DType, ...] = (
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "bool",
    "int32",
    "int64",
    "int8",
    "uint8",
)
CODES = {name: code for code, name in enumerate(DTYPES)}
FLOATS = DTYPES[:4]
INDICES = DTYPES[5:7]
BYTES = DTYPES[7:]


def name_of(dtype: Any) -> str:
    """The name of a NumPy or torch dtype, which need not be a supported one."""
    if isinstance(dtype, str):
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return str(np.dtype(dtype))


def numpy_dtype(dtype: DType) -> Any:
    if dtype != "bfloat16":
        return np.dtype(dtype)
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def supported(name: str, what: str) -> DType:
    if name not in CODES:
        raise TypeError(f"{what} has dtype {name}; gnnc supports {', '.join(DTYPES)}")
    return name


def requested(dtype: Any) -> DType:
    """The type that a `dtype` argument asks for."""
    return DTYPES[CODES[supported(name_of(dtype), "the requested array")]]


def computed_in(dtype: DType) -> DType:
    return "float32" if dtype in ("float16", "bfloat16") else "int32" if dtype in BYTES else dtype


def widest(a: DType, b: DType) -> DType:
    """The common type, as in torch: any float beats any integer."""
    if {a, b} == {"float16", "bfloat16"}:
        return "float32"
    if {a, b} == {*BYTES}:
        return "int32"
    order = ("bool", *BYTES, *INDICES, *FLOATS)
    return max(a, b, key=order.index)
