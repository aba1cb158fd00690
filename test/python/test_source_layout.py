"""The folders of the C++ sources depend on each other in one direction."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each may include those before it. "." stands for the files beside the folders.
ORDERS = {
    "runtime": "include format base cpu driver task cuda dag graph io exec api",
    "lib/Dialect/GNN/Transforms": (
        ". Scan Fusion Unroll Blocks Rewrite Autodiff Schedule Search Stages Partition"
    ),
    "lib/Kernels": "Builder Rows Products Block Search .",
}


@pytest.mark.parametrize("tree", ORDERS)
def test_includes_go_one_way(tree):
    root = (ROOT / tree).resolve()

    def rank(path):
        parts = path.relative_to(root).parts
        return ORDERS[tree].split().index(parts[0] if len(parts) > 1 else ".")

    includes = [
        (source, header)
        for source in root.rglob("*")
        if source.suffix in (".h", ".cpp", ".cu")
        for name in re.findall(r'#include "(.+)"', source.read_text())
        for header in ((source.parent / name).resolve(), root / name)
        if header.exists()
    ]
    assert includes
    assert not [(source, header) for source, header in includes if rank(header) > rank(source)]
