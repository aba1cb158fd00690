"""`gnnc.filters.Filter`."""

from .space import Condition


class Filter:
    """What the functions of this module return. It reads its arrays anew at each search."""

    _traced_attributes = ("_condition",)

    def __init__(self, condition: Condition | None, ids_in_a_row: int = 0) -> None:
        self._condition = condition
        self._ids_in_a_row = ids_in_a_row
