"""Whether the process launches through CUDA graphs, and how often it has."""

from dataclasses import dataclass

from .. import _native

_MODES = ("auto", "graph", "plain")  # gnnc_launch_mode_t


def get_launch_mode() -> str:
    return _MODES[_native.get_launch_mode()]


def set_launch_mode(mode: str) -> None:
    """Whether the process uses CUDA graphs: "graph" wherever it can, "plain" never, and "auto"
    where they cost less. This covers compiled functions too. Results never differ."""
    if mode not in _MODES:
        raise ValueError(f"mode is {mode!r}; use one of {', '.join(_MODES)}")
    _native.set_launch_mode(_MODES.index(mode))


@dataclass(frozen=True)
class Stats:
    """What this process has done with CUDA graphs."""

    graphs: int
    """Instantiated."""
    graph_launches: int
    node_updates: int
    """Nodes that were changed in place."""
    captures: int
    """Library calls that were captured."""


def stats() -> Stats:
    return Stats(*map(_native.count, range(4)))
