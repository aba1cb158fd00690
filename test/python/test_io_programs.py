"""`gpugraph.load`, and the examples of the manual."""

import re
import subprocess
from pathlib import Path

import gnnc
import numpy as np
import pytest
import torch
from gnnc.io import ArrayFile, FormatError
from io_support import chunk_files, same

PAGE = (Path(__file__).parents[2] / "docs" / "io.md").read_text()
(STREAMING,) = re.findall(r"```mlir\n(.*?)```", PAGE, re.DOTALL)
COMPILER = Path(gnnc._native.__file__).parent / "bin" / "gnn-compile"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "scores.gnnc"
    command = [COMPILER, "-", "--target=sm_80,simt", "-o", path]
    subprocess.run(command, input=STREAMING, text=True, check=True)
    return path


def streamed(program, table, rows, device):
    query = torch.ones(64, device=device)
    loaded = gnnc.load(program, bind={"table": ArrayFile(table)})
    return loaded(query, torch.zeros(rows, device=device))


@pytest.mark.parametrize("rows", [0, 5, 4096, 9000])
def test_a_program_streams_a_table(program, device, tmp_path, rows):
    x = np.arange(9000 * 64, dtype="int32").reshape(-1, 64) % 11
    gnnc.io.write(path := tmp_path / "x.zarr", x)
    same(streamed(program, path, rows, device), x[:rows].sum(1).astype("float32"))


def test_a_load_that_cannot_be_done_fails_the_call(program, device, tmp_path):
    path = tmp_path / "x.zarr"
    gnnc.io.write(path, np.ones((9, 3)))
    with pytest.raises(ValueError, match=r"loads rows of shape \[64\], but .* \[9, 3\]"):
        streamed(program, path, 9, device)
    gnnc.io.write(path, np.ones((9, 64)))
    with pytest.raises(ValueError, match="cannot read 10 rows"):
        streamed(program, path, 10, device)
    with chunk_files(path)[0].open("r+b") as shard:
        shard.write(b"?")
    with pytest.raises(FormatError, match="checksum does not match"):
        streamed(program, path, 9, device)
    with pytest.raises(ValueError, match="needs the file 'table'"):
        gnnc.load(program)(torch.ones(64, device=device), torch.zeros(9, device=device))


def test_a_load_is_no_node_of_a_dag(program, tmp_path):
    gnnc.io.write(path := tmp_path / "x.npy", np.ones((9, 64)))
    loaded = gnnc.load(program, bind={"table": ArrayFile(path)})
    with pytest.raises(ValueError, match="cannot be part of a DAG"):
        gnnc.dag.Call(loaded, torch.ones(64), torch.zeros(9))


def test_the_examples_in_the_manual_run(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scores.gnnc").write_bytes(program.read_bytes())
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    np.testing.assert_allclose(names["scores"], names["x"] @ names["query"], rtol=1e-4, atol=1e-4)
