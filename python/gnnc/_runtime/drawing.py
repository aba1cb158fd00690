"""Pictures of DAGs, laid out by Graphviz."""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from .. import _native
from .programs import Executable

_FORMATS = ("dot", "svg", "png", "pdf")
_MOST_LINES = 5000  # of DOT; the layout of more can take many minutes
_INSTALL = "install Graphviz, with `pip install 'gnnc[draw]'` or as the system's `dot` program"
_NAME = re.compile(r"\b(?:n|cluster_)[0-9]+\b")

_library_lock = threading.Lock()  # Graphviz keeps global state


class Drawing:
    """A picture of a DAG. A notebook shows it as SVG or, without Graphviz, as a list of nodes."""

    def __init__(self, dot: str, outline: str) -> None:
        self.dot = dot
        """The text for Graphviz."""
        self._outline = outline

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .dot, .svg, .png or .pdf file. All but the first need Graphviz."""
        kind = Path(path).suffix.lower().removeprefix(".")
        if kind not in _FORMATS:
            raise ValueError(f"{os.fspath(path)} must end in one of .{', .'.join(_FORMATS)}")
        if kind != "dot" and (obstacle := self._obstacle()):
            raise RuntimeError(obstacle)
        Path(path).write_bytes(self.dot.encode() if kind == "dot" else _render(self.dot, kind))

    def _repr_svg_(self) -> str | None:
        return None if self._obstacle() else _render(self.dot, "svg").decode()

    def __repr__(self) -> str:
        obstacle = self._obstacle()
        return f"{self._outline}\n({obstacle})" if obstacle else self._outline

    def _obstacle(self) -> str | None:
        if self.dot.count("\n") > _MOST_LINES:
            return f"this has over {_MOST_LINES} nodes and edges, too many to lay out; save a .dot"
        return None if _has_graphviz() else f"for a picture, {_INSTALL}"


def _has_graphviz() -> bool:
    if shutil.which("dot"):
        return True
    try:
        import pygraphviz  # noqa: F401
    except ImportError:
        return False
    return True


def _render(dot: str, kind: str) -> bytes:
    if program := shutil.which("dot"):
        done = subprocess.run([program, f"-T{kind}"], input=dot.encode(), capture_output=True)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout
    import pygraphviz

    with _library_lock:
        return bytes(pygraphviz.AGraph(string=dot).draw(format=kind, prog="dot"))


def _side_by_side(graphs: Sequence[str]) -> str:
    """One graph, with each of the runtime's as a cluster. The runtime writes a statement on each
    line, and no name after a label."""
    if len(graphs) == 1:
        return graphs[0]
    lines = ["digraph {", "  compound=true; pad=0.15; nodesep=0.3; ranksep=0.35;"]
    for number, graph in enumerate(graphs):
        lines += [f"  subgraph cluster_part{number} {{", '    style=rounded; color="#cbd5e1";']
        for line in graph.rstrip().split("\n")[1:]:
            names, *label = line.partition("label=")
            lines.append("  " + _NAME.sub(rf"\g<0>_{number}", names) + "".join(label))
    return "\n".join([*lines, "}\n"])


def draw_parts(parts: Sequence[tuple[str, Executable]]) -> Drawing:
    """Each part has a title."""
    outline = []
    for title, executable in parts:
        if executable.is_interpreted:
            raise ValueError("the reference target is interpreted, and has no DAG to draw")
        outline += [f"{title}:", *(f"  {step}" for step in executable.steps)]
    graphs = [_native.function_dot(executable.native) for _, executable in parts]
    return Drawing(_side_by_side(graphs), "\n".join(outline))
