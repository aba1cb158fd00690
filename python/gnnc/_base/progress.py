"""Tells a waiting user how far some work has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str, float], None]
"""Takes the name of a stage, and the share of it that is done."""

_QUIET_SECONDS = 1.0


def silent(_stage: str, _share: float) -> None:
    pass


@contextmanager
def reporting(progress: Progress | bool | None) -> Iterator[Progress]:
    """None shows a line on a terminal once the work has taken a while; True does so anywhere."""
    if callable(progress):
        yield progress
        return
    if progress not in (None, True, False):
        raise TypeError(f"progress must be a bool or a function, not {type(progress).__name__}")
    is_wanted = sys.stderr is not None and sys.stderr.isatty() if progress is None else progress
    start, has_shown = time.monotonic(), False

    def show(stage: str, share: float) -> None:
        nonlocal has_shown
        seconds = time.monotonic() - start
        if is_wanted and (progress or seconds > _QUIET_SECONDS):
            line = f"gnnc: {stage}, {share:.0%}, {seconds:.0f} s"
            print(f"\r{line:50}", end="", file=sys.stderr, flush=True)
            has_shown = True

    try:
        yield show
    finally:
        if has_shown:
            print(file=sys.stderr)
