"""How a module uses something from a higher one, which it may not import."""

import functools
import importlib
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

    def register_name(self, module: str, name: str) -> None:
        """Has `module` imported at the first `get`. Not for a hook that Dynamo must trace."""
        self.get = functools.cache(lambda: getattr(importlib.import_module(module), name))
