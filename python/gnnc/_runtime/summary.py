"""What the compiler tells of a program before it compiles any of it."""

import json
from typing import Any, NamedTuple

from . import programs


class MadeLookup(NamedTuple):
    """The indices of the lookup at `argument` are the argument at `source`, or one `row` of that,
    or else what `function` returns for the arguments before it."""

    argument: int
    source: int | None
    row: int | None
    function: str | None


class Summary(NamedTuple):
    """Of one function. Numbers are positions among its arguments."""

    name: str
    read: list[int]
    reaching: list[int]
    """The arguments that a gradient can flow back to."""
    shaping: list[int]
    """Those on which the gradients of the differentiable ones may depend."""
    is_varying: list[bool]
    """For each result, whether a gradient can flow from it to a differentiable argument."""
    lookups: list[MadeLookup]
    checks: list[str]
    """The functions that check its data."""
    has_float32_product: bool
    has_scan: bool
    needs_gpu: bool
    stages: dict[str, Any] | None = None
    """The calls and exchanges of a function that has been cut."""


def summarize(source: str) -> list[Summary]:
    """The first is of the source's function, and the others of those that were made from it."""
    return [
        Summary(**fields | {"lookups": [MadeLookup(**each) for each in fields["lookups"]]})
        for fields in json.loads(programs.cached_text("summary", source))
    ]
