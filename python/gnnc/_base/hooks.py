"""How a layer uses something from a higher one, which it may not import."""

from collections.abc import Callable
from typing import Generic, TypeVar

Provided = TypeVar("Provided")


class Hook(Generic[Provided]):
    """The lower layer makes a hook, and the higher one registers a function that fetches the thing.

    That function does the importing, so a framework is imported only once its arrays are seen.
    """

    get: Callable[[], Provided]

    def register(self, fetch: Callable[[], Provided]) -> None:
        self.get = fetch
