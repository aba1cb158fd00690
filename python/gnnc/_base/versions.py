"""The oldest releases of the frameworks that gnnc works with."""

import re

# As in the extras of pyproject.toml, which bind only those who install with them.
_OLDEST = {"torch": "2.9", "jax": "0.10.2"}


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def too_old(package: str, version: str) -> str | None:
    """What to tell the user, if it is."""
    oldest = _OLDEST[package]
    if _numbers(version) >= _numbers(oldest):
        return None
    return (
        f"gnnc needs {package} {oldest} or later, but this is {version}; "
        f"run pip install '{package}>={oldest}'"
    )
