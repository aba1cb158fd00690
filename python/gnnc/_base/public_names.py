"""Has what gnnc exports go by its public name, in pickles and in reprs."""

import sys
from collections.abc import Iterable


def publish(module: str, names: Iterable[str]) -> None:
    """A pickle then stays valid wherever the definitions of these names of `module` move."""
    for name in names:
        value = getattr(sys.modules[module], name)
        value.__module__, value.__qualname__ = module, name
