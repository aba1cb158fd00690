"""Dropout. Its mask is a hash of the key, the call site, the step of any scan and each element's
indices.

So backward recomputes the mask, and it does not depend on the target or on how kernels are fused.
"""

from __future__ import annotations

import math
import numbers
from typing import Any

from ..._base.dtypes import INDICES, DType
from ..record.dims import Dim
from ..record.tracer import Tracer
from . import creation, elementwise, reductions, reshaping, shaping
from .scalar import Scalar
from .value import Operand, Traced, as_array, as_operand

_DRAWN_BITS = 53
_MAX_KEY_WORDS = 4


def _signed(word: int) -> int:
    return (word + (1 << 63)) % (1 << 64) - (1 << 63)


def _splitmix(seed: Scalar, counter: Scalar) -> Scalar:
    """Output number `counter` of the SplitMix64 generator that starts at `seed`."""
    bits = seed + (counter + 1) * _signed(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * _signed(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * _signed(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def _absorb(state: Operand, word: Operand) -> Traced:
    typed: list[tuple[Operand, DType]] = [(state, "int64"), (word, "int64")]
    return elementwise.emit_map("dropout", typed, "int64", False, _splitmix)


def _key_words(key: Any) -> list[Operand]:
    operand = Traced(Tracer.current().random_key()) if key is None else as_operand(key)
    if not isinstance(operand, Traced):
        if type(operand) is not int:
            raise TypeError(f"dropout's key must be an int or an int64 array, not {operand}")
        return [_signed(operand)]
    if operand.node.dtype not in INDICES and not operand.whole:
        raise TypeError(f"dropout's key must be an int or an int64 array, not {operand.node.dtype}")
    if operand.ndim == 0:
        return [operand]
    if not 1 <= math.prod(dim.width("dropout's key") for dim in operand.dims) <= _MAX_KEY_WORDS:
        raise ValueError(
            f"dropout's key has shape {operand.shape}, but must hold 1 to {_MAX_KEY_WORDS} integers"
        )
    return list(shaping.unbind(reshaping.flatten(operand)))


def _check_probability(p: Any) -> None:
    if isinstance(p, numbers.Real) and not 0 <= float(p) <= 1:
        raise ValueError(f"dropout's probability is {p}, but must be from 0 to 1")


def is_probability(number: Any, _size: Any) -> bool:
    """Raises if it is not, since no other trace would serve."""
    _check_probability(number)
    return True


def _check_at_each_call(p: Traced) -> None:
    tracer = Tracer.current()
    nodes = [node for node, _ in tracer.arguments]
    if p.weak and p.node in nodes:  # a number, which needs no kernel
        tracer.conditions.append((nodes.index(p.node), Dim.fixed(1), is_probability))
    else:
        reductions.require((p >= 0) & (p <= 1), "dropout's probability must be from 0 to 1")


def _random_bits(x: Traced, key: Any) -> Traced:
    state: Operand = 0
    for word in _key_words(key):
        state = _absorb(state, word)
    bits = _absorb(state, Tracer.current().next_site())
    for number in Tracer.current().step_numbers():
        bits = _absorb(bits, Traced(number))
    # One axis at a time, so that a row is hashed once for all of its columns.
    for dim in x.dims:
        bits = _absorb(shaping.padded(bits, after=1), creation.iota(dim))
    return bits


def dropout(value: Any, probability: Any, training: Any = True, key: Any = None) -> Traced:
    x, p = as_array(value), as_operand(probability)
    _check_probability(p)
    if isinstance(p, Traced) and p.ndim:
        raise ValueError(f"dropout's probability must be one number, but has shape {p.shape}")
    if not training or (not isinstance(p, Traced) and p == 0):
        return x

    scale: Operand
    threshold: Operand
    if isinstance(p, Traced):
        _check_at_each_call(p)
        p = elementwise.convert(elementwise.stop_gradient(p), "float64", weak=True)
        is_valid = (p >= 0) & (p <= 1)
        # Under capture the check cannot run, and the result is NaN rather than plausible.
        threshold = elementwise.where(is_valid, Traced(p.node) * 2.0**_DRAWN_BITS, 0)
        scale = elementwise.float_map(
            "dropout",
            lambda e: (
                (1 / (1 - e)).unless(e.compare("eq", 1), 0).unless((e < 0) | (e > 1), math.nan)
            ),
            p,
        )
    else:
        threshold, scale = int(p * 2**_DRAWN_BITS), 0.0 if p == 1 else 1 / (1 - p)

    is_kept = elementwise.emit_map(
        "dropout",
        [(_random_bits(x, key), "int64"), (elementwise.convert(threshold, "int64"), "int64")],
        "bool",
        False,
        lambda bits, least: (bits >> (64 - _DRAWN_BITS)).compare("ge", least),
    )
    return elementwise.where(is_kept, x * scale, 0)
