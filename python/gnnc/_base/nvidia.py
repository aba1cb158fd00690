"""NVIDIA's wheels put their libraries where the system does not look."""

import functools
import os
import sys
from pathlib import Path

from .. import _native


def nvidia_folders() -> list[Path]:
    places = ("cu13/lib", "cudnn/lib", "libnvcomp/lib64")
    folders = (Path(entry, "nvidia", place) for entry in sys.path for place in places)
    return [folder for folder in folders if folder.is_dir()]


@functools.cache
def add_nvidia_folders() -> None:
    for folder in nvidia_folders():
        _native.add_library_folder(os.fsencode(folder))
