"""Why a layer cannot be compiled."""

import sys
from typing import NoReturn

from .._base.locations import is_library
from .._trace.arrays import session
from .._trace.record.tracer import Tracer


class Refusal(TypeError):
    """Its text is a clause for `explain`."""

    def bare(self) -> "Refusal":
        """Without its frames, which would hold the arguments in a cycle."""
        self.__traceback__ = self.__cause__ = self.__context__ = None
        return self


@session.noting_failure
def refuse(reason: str) -> NoReturn:
    raise Refusal(reason)


def is_accelerating() -> bool:
    """False on other threads, inside `jit`, and while gnnc itself works on real tensors."""
    return Tracer.is_active() and session.current().follows_torch


def is_users(module: str) -> bool:
    """PyG names the modules that it generates after the layer's."""
    package, is_generated = (
        module.partition(".")[0],
        module.endswith(("_propagate", "_edge_updater")),
    )
    return not (is_generated or is_library(package) or package == "torch_geometric")


def is_asked_by_user() -> bool:
    """Whether the caller's caller is a layer's own code. PyG's code does the same for each kind of
    graph, so only that of others must not be misled by a stand-in."""
    return is_users(str(sys._getframe(2).f_globals.get("__name__")))
