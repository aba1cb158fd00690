"""Finds the user's line among the frames of gnnc and torch."""

import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

Location = tuple[str, int]

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_LAYERS = (f"{_PACKAGE}_ops{os.sep}formulas", f"{_PACKAGE}nn{os.sep}")
_LIBRARIES = {"torch", "numpy", "cupy", "jax", "jaxlib", "gnnc", *sys.stdlib_module_names}


def is_layer(filename: str) -> bool:
    return filename.startswith(_LAYERS)


def is_gnnc(filename: str) -> bool:
    """The layers are written as a user would write them, and count as the user's."""
    return filename.startswith(_PACKAGE) and not is_layer(filename)


def is_library(package: str) -> bool:
    return package in _LIBRARIES


def asking_package() -> str:
    """The package whose code has asked the caller, a method of a stand-in, for an answer."""
    frame = sys._getframe(2)
    while frame.f_code.co_name in ("__instancecheck__", "isscalar") and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_users(frame: FrameType) -> bool:
    library = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_library = library in ("torch", "numpy", "jax", "contextlib")
    return not is_library and not is_gnnc(frame.f_code.co_filename)


def traced_frames() -> Iterator[FrameType]:
    """What is running inside the current trace, from the innermost frame out."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "gnnc._jit.first_call":
        yield frame
        frame = frame.f_back


def in_traced_function() -> Location | None:
    """The innermost line of the user's that is running inside the current trace."""
    frame = next(filter(_is_users, traced_frames()), None)
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def point_at(error: Exception, location: Location | None) -> None:
    if location is None:
        return
    text = linecache.getline(*location).strip()
    note = f"at {location[0]}:{location[1]}" + (f": {text}" if text else "")
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def note_raising_line(error: Exception) -> None:
    """Adds the user's innermost line on the way to `error`."""
    frames = [entry for entry in traceback.walk_tb(error.__traceback__) if _is_users(entry[0])]
    if frames:
        point_at(error, (frames[-1][0].f_code.co_filename, frames[-1][1]))


def note_diagnosed_lines(error: Exception) -> None:
    """Adds the text of the lines that the compiler's diagnostics name."""
    for filename, line in re.findall(r"^(.+?):(\d+):\d+: error", str(error), re.MULTILINE):
        if linecache.getline(filename, int(line)):
            point_at(error, (filename, int(line)))
