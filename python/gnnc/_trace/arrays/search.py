"""`gnn.search`, and the integer arithmetic that its bodies need."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._base.dtypes import DType
from ..record.dims import Dim
from ..record.operations import Node
from ..record.program import MLIR_TYPES
from ..record.tracer import Tracer
from . import elementwise, pairs, reductions
from .value import Traced

Pair = Callable[[Traced, Traced], Any]
"""A function of the numbers of a query and of a row."""


class Plan(NamedTuple):
    """The op's attributes. Without `lists` the search is exact."""

    k: int
    lists: tuple[int, ...] = ()
    width: int = 1
    rounds: int | None = None
    rerank: int | None = None
    quorum: int = 0
    lanes: int | None = None
    team: str = "auto"
    id_dtype: DType = "int64"
    careful: bool = False


def _reading(name: str, parameters: str, slot: int, value: Node) -> str:
    """The template of a body that yields one of the inputs."""
    kind = MLIR_TYPES[value.dtype]
    return (
        f"{name} {{{{\n  ^bb0({parameters}):\n"
        f"    %value = gnn.read %t{slot}[] : {{t{slot}}} -> {kind}\n"
        f"    gnn.yield %value : {kind}\n  }}}}"
    )


def search(
    plan: Plan,
    queries: Dim,
    rows: Dim,
    distance: Pair,
    *,
    guide: Pair | None = None,
    allows: Pair | None = None,
    neighbours: Traced | None = None,
    entries: Traced | None = None,
    ranges: Traced | None = None,
    ids: Traced | None = None,
) -> tuple[Traced, Traced]:
    """The distances and the rows."""
    queries.root.is_batch = rows.root.is_batch = True
    for array, count in ((neighbours, rows), (ids, rows), (ranges, queries)):
        if array is not None:
            array.dims[0].join(count, "the search")
            for dim in array.dims[1:]:
                dim.width("the search")
    if entries is not None:
        entries.dims[-1].root.is_batch = True
        if entries.ndim == 2:
            entries.dims[0].join(queries, "the search")

    functions: dict[str, tuple[Pair | None, str, DType]] = {
        "distance": (distance, "a metric", "float32"),
        "guide": (guide, "a metric", "float32"),
        "filter": (allows, "a filter", "bool"),
    }
    traced = {
        name: pairs.trace(function, role, dtype, queries, rows)
        for name, (function, role, dtype) in functions.items()
        if function
    }
    inputs = list(traced.values())

    operands, groups = list(inputs), []
    for name, arrays in (("walk", [neighbours, entries]), ("ranges", [ranges]), ("ids", [ids])):
        if nodes := [array.node for array in arrays if array is not None]:
            slots = ", ".join(f"{{{len(operands) + at}}}" for at in range(len(nodes)))
            groups.append(f"{name}({slots})" + f" lists {list(plan.lists)}" * (name == "walk"))
            operands += nodes
    given = range(len(inputs))
    types = ", ".join(f"{{t{at}}}" for at in [*range(len(inputs), len(operands)), *given])
    numbers = ("width", "rounds", "rerank", "quorum", "lanes")
    attributes = [f"{n} = {getattr(plan, n)}" for n in numbers if getattr(plan, n) is not None]
    attributes += ["careful"] * (plan.careful and guide is not None)
    parameters = ", ".join(["%query: i64", "%row: i64", *(f"%t{at}: {{t{at}}}" for at in given)])
    template = " ".join(
        [
            "gnn.search among {s0}",
            *groups,
            f"ins({', '.join(f'{{{at}}}' for at in given)})",
            "{{" + ", ".join([*attributes, f'team = "{plan.team}"']) + "}}",
            f": ({types}) -> ({{r}})",
            *(
                _reading(name, parameters, at, node)
                for at, (name, node) in enumerate(traced.items())
            ),
        ]
    )
    dims = [queries, Dim.fixed(plan.k, "k")]
    distances, found = Tracer.current().operations(
        template, operands, [(dims, "float32"), (dims, plan.id_dtype)], sizes=[rows]
    )
    return elementwise.stop_gradient(Traced(distances)), Traced(found)


def bounded(index: Traced, limit: Dim) -> Traced:
    """Says that any array which is looked up with `index` must have `limit` rows."""
    Tracer.current().scopes[-1].bounds[index.node] = limit
    return index


def whole_sum(line: Traced) -> Traced:
    """In the integer type of `line`, where `sum` would widen it to int64."""
    return reductions.collapse("sum", line, [0])


def count_ones(x: Traced) -> Traced:
    return elementwise.emit_map(
        "a count of bits", [(x, "int32")], "int32", False, lambda bits: bits.apply("math.ctpop")
    )


def to_factors(x: Traced) -> Traced:
    """Rounded to integers, which the compiler can see to fit 16 bits."""
    whole = elementwise.convert(elementwise.round_to_even(x), "int32")
    return elementwise.arithmetic(
        "minimum", elementwise.arithmetic("maximum", whole, -32768), 32767
    )
