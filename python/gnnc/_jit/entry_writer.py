"""Writes the entry of a trace."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._base.dtypes import CODES
from .._runtime.entry import Entry, Kind, Origin, Test, Value
from .._runtime.summary import Summary
from .._trace.record.dims import Dim
from .._trace.record.program import Program
from .._trace.record.requests import Comparison, FromEdges, Pair
from .._trace.record.tracer import (
    Captured,
    Check,
    Derived,
    Lookup,
    Number,
    Prepared,
    RandomKey,
    SizeHolder,
    is_at_most,
)

_ORIGINS: dict[type, Origin] = {
    type(None): Origin.PARAMETER,
    Captured: Origin.PARAMETER,
    Number: Origin.PARAMETER,
    Prepared: Origin.PREPARED,
    RandomKey: Origin.KEY,
    SizeHolder: Origin.SIZE_HOLDER,
}
# The tests for the outcomes False and True, and whether they take the sizes the other way round.
_COMPARISONS: dict[Any, tuple[Test, Test, bool]] = {
    operator.lt: (Test.NOT_BELOW, Test.BELOW, False),
    operator.gt: (Test.NOT_BELOW, Test.BELOW, True),
    operator.ge: (Test.BELOW, Test.NOT_BELOW, False),
    operator.le: (Test.BELOW, Test.NOT_BELOW, True),
    operator.eq: (Test.UNEQUAL, Test.EQUAL, False),
    operator.ne: (Test.EQUAL, Test.UNEQUAL, False),
}


class Condition(NamedTuple):
    """`holds` of a size, or else of the argument at a position, and of a second size."""

    is_of_size: bool
    first: Any
    second: str | int
    holds: Callable[[Any, Any], bool]

    @property
    def is_in_entry(self) -> bool:
        return self.holds is is_at_most or isinstance(self.holds, Comparison)


class Demands(NamedTuple):
    """What a trace asks of each call. The fields are as in the tracer."""

    program: Program
    summary: Summary
    implied: Sequence[Any]
    lengths: Mapping[int, Dim]
    conditions: Sequence[Condition]
    checks: Sequence[Check]


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class EntryWriter:
    """What the function captures is a parameter here, and no value has a name yet."""

    def __init__(self, demands: Demands) -> None:
        program = self._program = demands.program
        nodes = [node for node, _ in program.arguments]
        observed = {d.root: d.observe() for n in nodes for d in n.dims if d.root.is_observed}
        fixed = {program.size_of(dim): size for dim, size in observed.items()}
        self.sizes = list(dict.fromkeys(program.size_names.values()))
        self.fixed = [fixed.get(size, -1) for size in self.sizes]
        self._numbers = {size: number for number, size in enumerate(self.sizes)}
        self._lookups = {each.argument: each for each in demands.summary.lookups}

        self.values: list[Value] = []
        recipes = [*[None] * (len(nodes) - len(demands.implied)), *demands.implied]
        for node, recipe in zip(nodes, recipes, strict=True):
            kind = Kind.GRAPH if node.is_graph else Kind.NUMBER if node.is_by_value else Kind.ARRAY
            shape = [self.extent_of(program.size_of(dim)) for dim in node.dims]
            is_mapped = node.is_graph and not node.is_lookup
            value = Value("", Origin.PARAMETER, kind, CODES[node.dtype], shape, is_mapped)
            self.values.append(value._replace(**self._origin_of(recipe)))
        for position, dim in demands.lengths.items():
            self._tell_size(position, program.size_of(dim))
        for check, stage in zip(demands.checks, demands.summary.checks, strict=True):
            value = Value("", Origin.CHECK, Kind.NUMBER, CODES["float64"], function=stage)
            self.values.append(value._replace(message=storable(check.error)))
        self.conditions = [self._test(each) for each in demands.conditions if each.is_in_entry]

    def entry(self, tf32: bool = False) -> Entry:
        name = storable(self._program.name)
        return Entry(name, self.sizes, self.fixed, self.values, self.conditions, tf32)

    def extent_of(self, size: str | int) -> int:
        return -1 - self._numbers[size] if isinstance(size, str) else size

    def _test(self, condition: Condition) -> tuple[int, int, int]:
        a, b = self.extent_of(condition.first), self.extent_of(condition.second)
        if not isinstance(condition.holds, Comparison):
            return Test.AT_MOST, a, b
        if_false, if_true, is_swapped = _COMPARISONS[condition.holds.compare]
        test = if_true if condition.holds.outcome else if_false
        return (test, b, a) if is_swapped else (test, a, b)

    def _tell_size(self, position: int, size: str | int) -> None:
        """Makes an int parameter give a size. Only one with a name can be checked."""
        if isinstance(size, int):
            self.sizes.append(f"length{position}")
            self.fixed.append(size)
        extent = self.extent_of(size) if isinstance(size, str) else -len(self.sizes)
        self.values[position] = self.values[position]._replace(extent=extent)

    def _origin_of(self, recipe: Any) -> dict[str, Any]:
        if type(recipe) in _ORIGINS:
            return {"origin": _ORIGINS[type(recipe)]}
        if isinstance(recipe, Dim):
            return {"origin": Origin.SIZE, "extent": self.extent_of(self._program.size_of(recipe))}
        if isinstance(recipe, FromEdges):
            return {"origin": Origin.FROM_EDGES, "source": recipe.position}
        if isinstance(recipe, Pair):
            return {"origin": Origin.PAIR, "source": recipe.sources, "extent": recipe.destinations}
        if isinstance(recipe, Lookup):
            made = self._lookups[len(self.values)]
            where = {"function": made.function} if made.function else {"source": made.source}
            return {"origin": Origin.LOOKUP, **where}
        assert isinstance(recipe, Derived)
        return {"origin": recipe.origin, "source": recipe.source, "extent": recipe.age}
