"""What a traced function did in Python with floats that vary, which each call repeats."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any


class Tape:
    """Its values are numbered. Positions are among the program's arguments."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        """As they were in the call that was traced."""
        self.pinned: set[Hashable] = set()
        """The floats whose value has reached code that the tape cannot follow."""
        self._inputs: list[tuple[int, int]] = []
        self._steps: list[tuple[int, Callable[..., Any], Sequence[int]]] = []
        self._required: list[int] = []
        self._outputs: list[tuple[int, int]] = []

    def add(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def read(self, position: int, value: float) -> int:
        self._inputs.append((self.add(value), position))
        return len(self.values) - 1

    def apply(self, function: Callable[..., Any], operands: Sequence[int]) -> int:
        number = self.add(function(*(self.values[each] for each in operands)))
        self._steps.append((number, function, operands))
        return number

    def require(self, number: int) -> Any:
        """Has the trace serve only calls in which this value is the same, and gives it."""
        self._required.append(number)
        return self.values[number]

    def write(self, position: int, number: int) -> None:
        self._outputs.append((position, number))

    def replay(self, arguments: list[Any]) -> bool:
        """Fills in the arguments that it computes, unless the function would go another way."""
        values = self.values.copy()
        for number, position in self._inputs:
            values[number] = arguments[position]
        try:
            for number, function, operands in self._steps:
                values[number] = function(*[values[each] for each in operands])
            for position, number in self._outputs:
                arguments[position] = float(values[number])
        except (ArithmeticError, TypeError, ValueError):
            return False  # a new trace raises it from the user's line
        for number in self._required:
            now, then = values[number], self.values[number]
            if now != then and (now == now or then == then):  # NaN is like NaN
                return False
        return True
