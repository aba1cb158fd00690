"""Runs the command-line tools on programs in MLIR."""

import os
import subprocess
import sys
from pathlib import Path

import gnnc
import torch

TOOLS = Path(gnnc.__file__).parent / "bin"


def tool(name, *arguments, **options):
    folders = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/cu*/lib")]
    environment = {**os.environ, "GNNC_LIBRARY_PATH": ":".join(map(str, folders))}
    command = [TOOLS / name, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=environment, **options
    )


def output_of(name, source, *options):
    finished = tool(name, "-", *options, input=source)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def optimised(source, *options):
    return output_of("gnn-opt", source, *options)


def compiled(source, folder, targets=None):
    targets = targets or ("cpu,sm_80" if torch.cuda.is_available() else "cpu")
    output_of("gnn-compile", source, f"--target={targets}", "-o", folder / "program.gnnc")
    return gnnc.load(folder / "program.gnnc")


def refusal(source):
    finished = tool("gnn-compile", "-", "--stage=fused", input=source)
    assert finished.returncode == 1
    return finished.stderr


def edges_and_graph(device, nodes=9):
    """Unsorted edges, none of which ends at the last node."""
    edges = torch.randint(nodes - 1, (2, 20), generator=torch.Generator().manual_seed(0))
    return edges, gnnc.CscGraph.from_edges(edges.to(device), nodes)


def summed(edges, messages, nodes):
    return messages.new_zeros(nodes, *messages.shape[1:]).index_add(0, edges[1], messages)
