"""How a module uses something from a higher one, which it may not import."""

from collections.abc import Callable
from typing import Generic, TypeVar

Provided = TypeVar("Provided")


class Hook(Generic[Provided]):
    """The lower module makes a hook. The higher one registers a function that fetches the thing.

    That function may do the importing, so that a framework waits until its arrays are seen.
    """

    get: Callable[[], Provided]

    def register(self, fetch: Callable[[], Provided]) -> None:
        self.get = fetch
