"""NVIDIA's wheels put their libraries where the system does not look."""

import sys
from pathlib import Path


def nvidia_folders() -> list[Path]:
    places = ("cu13/lib", "cudnn/lib", "libnvcomp/lib64")
    folders = (Path(entry, "nvidia", place) for entry in sys.path for place in places)
    return [folder for folder in folders if folder.is_dir()]
