"""`gnnc.cuda_function`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._base.dtypes import DType, computed_in, requested
from .._jit.function import jit
from .._trace.arrays import elementwise
from .._trace.arrays.scalar import Scalar
from .._trace.arrays.value import Traced, as_operand
from .._trace.record.program import MLIR_TYPES, quote

_MOST_CHARACTERS = 1 << 20
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DEFINITION = re.compile(r"__device__\b[^;{}()=]{0,200}?(\w+)\s*\(")


def _quoted(text: str) -> str:
    """Braces mean something to the code that puts a program's text together."""
    return re.sub("[{}]", lambda found: f"\\{ord(found[0]):02X}", quote(text))


def _checked_name(name: Any, what: str) -> str:
    if not isinstance(name, str) or not (name.isidentifier() and name.isascii()):
        raise ValueError(f"{what} is {name!r}, but must be the name of a function in the source")
    return name


@dataclass(frozen=True)
class CudaFunction:
    """What `cuda_function` returns."""

    source: str
    name: str
    dtype: DType | None = None
    partials: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        return f"CudaFunction({self.name})"

    def __call__(self, *operands: Any) -> Any:
        return _call(self, *operands)

    def _text(self, operands: str) -> str:
        partials = f" partials [{', '.join(map(quote, self.partials))}]" if self.partials else ""
        return f'gnn.extern "{self.name}"({operands}) from {_quoted(self.source)}{partials}'


@jit
def _call(function: CudaFunction, *arguments: Any) -> Traced:
    operands = [as_operand(each) for each in arguments]
    if not operands or (function.partials and len(function.partials) != len(operands)):
        wanted = len(function.partials) if function.partials else "one or more"
        raise TypeError(f"{function.name} takes {wanted} arguments, but got {len(operands)}")
    common = elementwise.common_type(operands)[0]
    dtype = function.dtype or common
    # An array keeps its own type, so that ints can go with floats. A number takes the common one.
    typed = [
        (x, x.node.dtype if isinstance(x, Traced) and not x.weak else common) for x in operands
    ]

    def call(*elements: Scalar) -> Scalar:
        takes = ", ".join(MLIR_TYPES[each.dtype] for each in elements)
        text = function._text(", ".join(each.name for each in elements))
        result = computed_in(dtype)
        return elements[0].body.emit(f"{text} : ({takes}) -> {MLIR_TYPES[result]}", result)

    return elementwise.emit_map(function.name, typed, dtype, False, call)


def cuda_function(
    source: str,
    name: str | None = None,
    *,
    dtype: Any = None,
    derivatives: Sequence[str | None] | None = None,
) -> CudaFunction:
    """An elementwise function that calls a `__device__` function of `source`, on a GPU. It is
    inlined into the kernels that use it, and must be pure.

    `name` is needed if the source has several. The result has `dtype`, or else the arguments'
    common type. `derivatives` names, for each argument, a function of the same arguments that
    gives the derivative by it, or is None for one that needs no gradient.
    """
    if not isinstance(source, str):
        raise TypeError(f"source must be a str, not {type(source).__name__}")
    if "\0" in source or len(source) > _MOST_CHARACTERS:
        raise ValueError(f"source must be text of at most {_MOST_CHARACTERS} characters")
    if isinstance(derivatives, str):
        raise TypeError("derivatives must be a list, with an entry for each argument")
    partials = [each and _checked_name(each, "a derivative") for each in derivatives or ()]
    if name is None:
        found = sorted(set(_DEFINITION.findall(_COMMENT.sub("", source))) - set(partials))
        if len(found) != 1:
            has = (
                f"the __device__ functions {', '.join(found)}"
                if found
                else "no __device__ function"
            )
            raise ValueError(f"the source has {has}; pass the name of the one to call")
        name = found[0]
    return CudaFunction(
        source,
        _checked_name(name, "name"),
        None if dtype is None else requested(dtype),
        tuple(each or "" for each in partials) or None,
    )
