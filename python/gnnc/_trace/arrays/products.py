"""`@`, `einsum` and their kin, which label their factors' axes and contract two at a time."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

from ..._base.dtypes import FLOATS, DType, computed_in
from ..record.dims import Dim, broadcast, normalize_axis
from ..record.tracer import MOST_TABLE_ELEMENTS, Tracer
from . import elementwise, reductions, shaping
from .value import Traced, as_array

_Labels = Sequence[Hashable]


class _Factor(NamedTuple):
    array: Traced
    labels: _Labels

    def dims(self, labels: _Labels) -> list[Dim]:
        return [self.array.dims[self.labels.index(label)] for label in labels]

    def arranged(self, labels: _Labels) -> Traced:
        """In the order of `labels`, with an axis of size 1 for each that it lacks."""
        axes = [self.labels.index(label) if label in self.labels else None for label in labels]
        return shaping.arrange(self.array, axes)

    def summed_except(self, needed: Collection[Hashable]) -> _Factor:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        if not axes:
            return self
        total = reductions.collapse("sum", self.array, axes)
        return _Factor(total, [label for label in self.labels if label in needed])


def _is_static(dims: Sequence[Dim]) -> bool:
    return not any(dim.root.is_dynamic for dim in dims)


def _sums_over_rows(summed: Sequence[Dim], free: Sequence[Dim]) -> bool:
    """Whether a product is like `x.T @ y`. Its rows may not yet be known to count anything."""
    if not _is_static(summed):
        return _is_static(free)
    return any(map(shaping.may_count_rows, summed)) and not any(map(shaping.may_count_rows, free))


def _merged(x: Traced, lead: int, *counts: int) -> Traced:
    """After the first `lead` axes, each run of `counts` axes becomes one of fixed width."""
    dims, rest = list(x.dims[:lead]), iter(x.dims[lead:])
    for count in counts:
        run = list(itertools.islice(rest, count))
        size = math.prod(dim.width("a matrix product") for dim in run)
        dims.append(run[0] if count == 1 else Dim.fixed(size))
    return _reshaped(x, dims)


def _reshaped(x: Traced, dims: Sequence[Dim]) -> Traced:
    return x if tuple(dims) == x.dims else shaping.emit("gnn.reshape {0}", x, dims)


def _emit(op: str, a: Traced, b: Traced, dims: Sequence[Dim]) -> Traced:
    template = op + " {all} : {types} -> {r}"
    return Traced(Tracer.current().operation(template, [a.node, b.node], dims, a.node.dtype))


def _linear(rows: _Factor, matrix: _Factor, summed: _Labels) -> _Factor:
    lead, columns = ([each for each in f.labels if each not in summed] for f in (rows, matrix))
    x = _merged(rows.arranged([*lead, *summed]), len(lead), len(summed))
    weight = _merged(matrix.arranged([*summed, *columns]), 0, len(summed), len(columns))
    product = _emit("gnn.linear", x, weight, [*x.dims[:-1], weight.dims[1]])
    return _Factor(_reshaped(product, [*x.dims[:-1], *matrix.dims(columns)]), [*lead, *columns])


def _outer_sum(a: _Factor, b: _Factor, summed: _Labels) -> _Factor:
    rows, columns = ([each for each in f.labels if each not in summed] for f in (a, b))
    left = _merged(a.arranged([*summed, *rows]), len(summed), len(rows))
    right = _merged(b.arranged([*summed, *columns]), len(summed), len(columns))
    product = _emit("gnn.outer_sum", left, right, [left.dims[-1], right.dims[-1]])
    return _Factor(_reshaped(product, [*a.dims(rows), *b.dims(columns)]), [*rows, *columns])


def _multiply_and_sum(a: _Factor, b: _Factor, kept: _Labels, summed: _Labels) -> _Factor:
    labels, dtype = [*kept, *summed], a.array.node.dtype
    typed = [(factor.arranged(labels), dtype) for factor in (a, b)]
    terms = computed_in(dtype) if summed else dtype
    product = elementwise.emit_map("the product", typed, terms, False, lambda x, y: x * y)
    if summed:
        product = reductions.collapse("sum", product, range(len(kept), len(labels)), dtype=dtype)
    return _Factor(product, kept)


def _contract(a: _Factor, b: _Factor, needed: _Labels, purpose: str) -> _Factor:
    """Sums over the labels that are not `needed`. Their order says which factor holds the rows."""
    Tracer.current().factors.update((a.array.node, b.array.node))
    a, b = a.summed_except([*needed, *b.labels]), b.summed_except([*needed, *a.labels])
    shared = [label for label in a.labels if label in b.labels]
    summed = [label for label in shared if label not in needed]
    kept = [label for label in needed if label in a.labels or label in b.labels]
    broadcast(
        [tuple(a.dims(shared)), tuple(b.dims(shared))], purpose, Tracer.current().ones_stretch
    )

    inner = a.dims(summed)
    is_stretched = [dim.root for dim in inner] != [dim.root for dim in b.dims(summed)]
    a_free, b_free = (f.dims([each for each in kept if each in f.labels]) for f in (a, b))
    if not summed or summed != shared or is_stretched or not a_free or not b_free:
        return _multiply_and_sum(a, b, kept, summed)
    if _sums_over_rows(inner, [*a_free, *b_free]):
        for dim in filter(shaping.may_count_rows, inner):
            dim.root.is_batch = True  # although the transpose has made it a later axis
        return _outer_sum(a, b, summed)
    # In `x @ x.T` both factors hold the rows, which may yet turn out to be nodes.
    is_gram = a_free[0].root is b_free[0].root and shaping.may_count_rows(a_free[0])
    if _is_static(inner) and not is_gram:
        choices = [(a, b, b_free), (b, a, a_free)]
        for rows, matrix, columns in choices if kept[0] in a.labels else choices[::-1]:
            if _is_static(columns):
                return _linear(rows, matrix, summed)
    return _multiply_and_sum(a, b, kept, summed)


def _in_one_type(arrays: Sequence[Traced]) -> tuple[list[Traced], Callable[[Traced], Traced]]:
    """The factors in the type that they are multiplied in, and the way to the result's type."""
    has_only_bools = all(array.node.dtype == "bool" for array in arrays)
    dtype: DType
    dtype, weak = elementwise.common_type(arrays, needs_float=has_only_bools)
    if (autocast := Tracer.current().backend.autocast_dtype()) and dtype in FLOATS[:3]:
        dtype, weak = autocast, False
    working = dtype if dtype in FLOATS else computed_in(dtype)
    factors = [elementwise.convert(array, working) for array in arrays]
    return factors, lambda result: elementwise.convert(result, dtype, weak)


def _has_matrix_per_row(x: Traced, matrices: Traced) -> bool:
    """Whether `x @ matrices` is like `x @ W[edge_type]`, which NumPy would make [E, E, M]."""
    if x.ndim < 2 or matrices.ndim != x.ndim + 1:
        return False
    rows, theirs = x.dims[0].root, matrices.dims[0].root
    if rows.is_dynamic:
        return theirs.is_dynamic or theirs.is_lookup
    is_lookup = matrices.is_lookup or (theirs.is_lookup and not theirs.roles)
    return is_lookup and shaping.may_count_rows(rows)


def matmul(left: Any, right: Any) -> Traced:
    a, b = as_array(left), as_array(right)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError(f"@ needs arrays with axes, but has shapes {a.shape} and {b.shape}; use *")
    a.dims[-1].join(b.dims[-min(b.ndim, 2)], "@")
    # Batch axes are labelled by their distance from the last of them.
    b_labels = [*range(2 - b.ndim, 0), "inner", "column"][: b.ndim]
    if _has_matrix_per_row(a, b):
        a.dims[0].join(b.dims[0], "@, with a matrix for each row,")
        a_labels = b_labels[:-1]
    else:
        a_labels = [*range(2 - a.ndim, 0), "row", "inner"][-a.ndim :]
    every = [*range(-max(a.ndim, b.ndim), 0), "row", "column"]
    output = [label for label in every if label in a_labels or label in b_labels]
    (a, b), restore = _in_one_type([a, b])
    product = _contract(_Factor(a, a_labels), _Factor(b, b_labels), output, "@")
    return restore(product.arranged(output))


def _labels(term: str, dots: int) -> list[Hashable]:
    before, ellipsis, after = term.partition("...")
    return [*before, *(range(-dots, 0) if ellipsis else ()), *after]


def _parse(equation: Any, arrays: Sequence[Traced]) -> tuple[list[_Labels], _Labels]:
    if not isinstance(equation, str):
        raise TypeError(f"einsum takes an equation first, not {type(equation).__name__}")
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    for term in (*terms, output):
        letters = term.replace("...", "", 1)
        if not re.fullmatch("[A-Za-z]*", letters):
            raise ValueError(f"einsum's term {term!r} may hold only letters and one '...'")
    if len(set(output.replace("...", ""))) < len(output.replace("...", "")):
        raise ValueError(f"einsum's result {output!r} repeats a letter")
    if len(terms) != len(arrays):
        raise ValueError(f"{equation!r} has {len(terms)} operands, but einsum got {len(arrays)}")

    dots = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, arrays, strict=True)]
    for term, x, count in zip(terms, arrays, dots, strict=True):
        if count < 0 or (count and "..." not in term):
            raise ValueError(f"einsum's term {term!r} does not fit the shape {x.shape}")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    if missing := sorted(set(output) - set(inputs) - {"."}):
        raise ValueError(f"einsum's result has the letter {missing[0]!r}, which no operand has")
    return list(map(_labels, terms, dots)), _labels(output, max(dots))


def _on_diagonals(x: Traced, labels: _Labels) -> _Factor:
    """With one axis for each label that repeats."""
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            x.dims[first].join(x.dims[second], f"einsum's repeated letter {label!r}")
            rest = [each for at, each in enumerate(labels) if at not in (first, second)]
            return _on_diagonals(reductions.diagonal(x, 0, first, second), [*rest, label])
    return _Factor(x, labels)


def _open_labels(factors: Sequence[_Factor]) -> set[Hashable]:
    """Those that may count rows. The first axis of a small table does not."""
    found: dict[Hashable, list[tuple[Dim, bool]]] = {}
    for x, labels in factors:
        size = math.prod(dim.root.hint or 1 for dim in x.dims)
        is_table = x.ndim > 2 and _is_static(x.dims) and size <= MOST_TABLE_ELEMENTS
        for label, dim in zip(labels, x.dims, strict=True):
            if not (dim.can_stretch and dim.root.is_width):
                found.setdefault(label, []).append((dim, is_table))
    return {
        label
        for label, uses in found.items()
        if all(shaping.may_count_rows(dim) for dim, _ in uses) and (len(uses) > 1 or not uses[0][1])
    }


def einsum(equation: Any, *operands: Any) -> Traced:
    given = [as_array(operand) for operand in shaping.as_shape(operands)]
    terms, output = _parse(equation, given)
    factors = list(map(_on_diagonals, given, terms))
    if len(factors) == 1 and len(output) == len(factors[0].labels):
        return factors[0].arranged(output)
    arrays, restore = _in_one_type([factor.array for factor in factors])
    factors = [factor._replace(array=x) for factor, x in zip(factors, arrays, strict=True)]
    rows = _open_labels(factors)

    def needed_after(pair: tuple[int, int]) -> list[Hashable]:
        others = [each for at, f in enumerate(factors) if at not in pair for each in f.labels]
        return list(dict.fromkeys([*output, *others]))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        """The size of the pair's product: first in open axes, and then in elements."""
        dims = {
            label: dim
            for at in pair
            for label, dim in zip(factors[at].labels, factors[at].array.dims, strict=True)
            if label in needed_after(pair)
        }
        widths = [dim.root.hint or 1 for label, dim in dims.items() if label not in rows]
        return len(dims) - len(widths), math.prod(widths)

    while len(factors) > 1:
        first, second = pair = min(itertools.combinations(range(len(factors)), 2), key=cost)
        factors[first] = _contract(factors[first], factors[second], needed_after(pair), "einsum")
        del factors[second]
    return restore(factors[0].summed_except(output).arranged(output))


def tensordot(left: Any, right: Any, axes: Any = 2) -> Traced:
    a, b = as_array(left), as_array(right)
    if not isinstance(axes, (tuple, list)):
        if (count := shaping.as_int(axes, "tensordot")) < 0:
            raise ValueError(f"tensordot cannot sum over {count} axes")
        axes = [*range(-count, 0)], [*range(count)]
    ours, theirs = (
        [normalize_axis(axis, x.ndim) for axis in shaping.as_shape([each])]
        for x, each in zip((a, b), axes, strict=True)
    )
    if not len(ours) == len(theirs) == len({*ours}) == len({*theirs}):
        raise ValueError(f"tensordot must pair each axis once, but got {ours} and {theirs}")
    b_labels = [*range(a.ndim, a.ndim + b.ndim)]
    for own, other in zip(ours, theirs, strict=True):
        a.dims[own].join(b.dims[other], "tensordot")
        b_labels[other] = own
    output = [label for label in (*range(a.ndim), *b_labels) if label not in ours]
    (a, b), restore = _in_one_type([a, b])
    first, second = _Factor(a, range(a.ndim)), _Factor(b, b_labels)
    return restore(_contract(first, second, output, "tensordot").arranged(output))


def cross(left: Any, right: Any, axis: Any = -1) -> Traced:
    a, b = (shaping.unbind(as_array(x), axis, "cross") for x in (left, right))
    if len(a) != 3 or len(b) != 3:
        raise ValueError(f"cross needs axes of size 3, but has {len(a)} and {len(b)}")
    return shaping.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis)
