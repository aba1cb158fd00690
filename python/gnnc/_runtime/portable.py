"""A compiled function as an artifact that a framework stores in its own programs."""

import functools
import re

from .. import _native
from . import programs
from .programs import Executable

BASELINE = "x86-64-v2"


def for_later_gpus(target: str) -> str:
    return re.sub(r"(sm_\d+)a", r"\1", target)


@functools.cache
def variants_of(executable: Executable) -> tuple[Executable, ...]:
    """Itself, and its twin for the baseline CPU or for later GPUs. A stored call fixes the ports,
    so a twin that has other ones is left out."""
    target = BASELINE if executable.target == "cpu" else for_later_gpus(executable.target)
    if target == executable.target or not executable.source:
        return (executable,)
    twin = programs.load(executable.source, target, executable.name, executable.allows_tf32)
    ports = [(each.size_names, each.inputs, each.outputs) for each in (executable, twin)]
    return (executable, twin) if ports[0] == ports[1] else (executable,)


@functools.cache
def artifact_of(executable: Executable) -> bytes:
    return _native.join_artifacts([(v.artifact, None) for v in variants_of(executable)], [], "")


def function_in(artifact: bytes, name: str, tf32: bool, device: int | None) -> Executable:
    """The variant that suits `device`. Any variant tells the ports, and `None` asks for no more."""
    stored = _native.Artifact(artifact)
    number = 0 if device is None else stored.choose(device)
    return Executable("", stored.part(number), name, stored.targets()[number], tf32)
