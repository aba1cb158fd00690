"""What a trace asks of each call, where the stand-ins have learnt it from the function."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._arrays.sizes import is_known, negated
from .dims import Dim


class FromEdges(NamedTuple):
    """An implied argument: the graph of the `[2, E]` array at `position` among the arguments."""

    position: int
    sources: Dim
    destinations: Dim


class Pair(NamedTuple):
    """An implied argument: the graph whose ends are the lookups at these positions."""

    sources: int
    destinations: int


class Comparison(NamedTuple):
    """A condition on two sizes. `compare` is one of `operator`'s six comparisons."""

    compare: Callable[[Any, Any], Any]
    outcome: bool

    def __call__(self, a: Any, b: Any) -> bool:
        result = self.compare(a, b)
        return is_known(result if self.outcome else negated(result))
