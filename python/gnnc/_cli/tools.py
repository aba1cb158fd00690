"""Puts the command-line tools, which lie beside their libraries, on the PATH."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from .. import _native
from .._base.nvidia import nvidia_folders


def _run(name: str) -> NoReturn:
    # Python ignores this signal, and the tool would inherit that and fail loudly before `head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(_native.__file__).parent / "bin" / name, [name, *sys.argv[1:]])


def opt() -> NoReturn:
    _run("gnn-opt")


def compile() -> NoReturn:
    _run("gnn-compile")


def run() -> NoReturn:
    listed = [*filter(None, [os.environ.get("GNNC_LIBRARY_PATH")]), *map(str, nvidia_folders())]
    os.environ["GNNC_LIBRARY_PATH"] = os.pathsep.join(listed)
    _run("gnn-run")
