"""Puts the command-line tools, which lie beside their libraries, on the PATH."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from . import _native


def _run(name: str) -> NoReturn:
    os.execv(Path(_native.__file__).parent / "bin" / name, [name, *sys.argv[1:]])


def opt() -> NoReturn:
    _run("gnn-opt")


def compile() -> NoReturn:
    _run("gnn-compile")
