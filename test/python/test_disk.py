"""The bound of the disk cache, and what killed writes leave behind."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import gnnc
import numpy as np
import pytest
from gnnc import _native, cagra
from gnnc._base.atomic_files import replacing

ENTRY = bytes(100_000)  # Ten of these fit a mebibyte.
PROGRAM = Path(__file__).parents[1] / "formats" / "scaled-sum.mlir"
COMPILER = Path(_native.__file__).parent / "bin" / "gnn-compile"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GNNC_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("GNNC_CACHE_MIB", "1")
    return tmp_path


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_the_entries_used_longest_ago_go_first(cache):
    for number in range(30):
        _native.cache_store(str(number), ENTRY)
        assert _native.cache_load("0") == ENTRY
        assert bytes_in(cache) <= 1 << 20
    kept = [number for number in range(1, 30) if _native.cache_load(str(number))]
    assert kept == list(range(30 - len(kept), 30))
    assert len(kept) >= 8


def test_entries_that_were_never_counted_are_bounded_and_other_files_stay(cache, monkeypatch):
    mine = [cache / "notes.txt", cache / ("a" * 32)]
    for path in mine:
        path.write_text("mine")
    with monkeypatch.context() as patch:
        patch.delenv("GNNC_CACHE_MIB")
        for number in range(30):
            _native.cache_store(str(number), ENTRY)
    assert bytes_in(cache) > 30 * len(ENTRY)
    (cache / ".gnnc-tally").unlink()
    _native.cache_store("new", ENTRY)
    _native.cache_store("too large", 11 * ENTRY)
    assert bytes_in(cache) <= 1 << 20
    assert (_native.cache_load("new"), _native.cache_load("too large")) == (ENTRY, None)
    assert [path.read_text() for path in mine] == ["mine", "mine"]


def test_a_bad_bound_is_named(cache, monkeypatch):
    monkeypatch.setenv("GNNC_CACHE_MIB", "4G")
    with pytest.raises(ValueError, match="GNNC_CACHE_MIB is '4G'"):
        _native.cache_store("key", b"value")


def test_processes_share_a_cache_and_a_folder(cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays")
    script = f"""
import sys, gnnc, numpy as np
for number in range(200):
    key, value = str(number % 40), bytes([number % 40]) * 100_000
    gnnc._native.cache_store(key, value)
    assert gnnc._native.cache_load(key) in (value, None)
    gnnc.io.write("{folder}/x.npy", np.arange(5))
"""
    writers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert bytes_in(cache) <= (1 << 20) + 3 * len(ENTRY)
    assert os.listdir(folder) == ["x.npy"]


def leave_a_draft(folder):
    script = f"""
import os, gnnc._base.atomic_files
with gnnc._base.atomic_files.replacing("{folder}/killed") as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert any(path.stat().st_size == 100_000 for path in folder.rglob("*"))


WRITERS = {
    "cache": lambda _: _native.cache_store("key", b"value"),
    "npy": lambda folder: gnnc.io.write(folder / "x.npy", np.arange(3)),
    "graph": lambda folder: gnnc.io.write(
        folder / "g.zarr", gnnc.CscGraph.from_edges(np.array([[0], [1]]), 2)
    ),
    "export": lambda folder: gnnc.jit(lambda x: x + x).export(folder / "f", np.ones((2, 2))),
    "index": lambda folder: cagra.save(
        folder / "index", cagra.from_graph(np.array([[1], [0]]), np.eye(2, dtype="float32"))
    ),
    "gnn-compile": lambda folder: subprocess.check_call([COMPILER, PROGRAM, "-o", folder / "f"]),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_removes_killed_writes_but_not_live_ones(writer, tmp_path, monkeypatch):
    if writer == "cache":
        monkeypatch.setenv("GNNC_CACHE_DIR", str(tmp_path))
    (tmp_path / ".gnnc-notes").write_text("mine")
    with replacing(tmp_path / "live") as live:
        live.write(b"whole")
        leave_a_draft(tmp_path)
        WRITERS[writer](tmp_path)
        assert not any(path.stat().st_size == 100_000 for path in tmp_path.rglob("*"))
    assert (tmp_path / "live").read_bytes() == b"whole"
    hidden = {path.name for path in tmp_path.glob(".*")}
    assert hidden - {".gnnc-tally"} == {".gnnc-notes"}


def test_another_hosts_draft_is_kept_for_a_day(tmp_path):
    leave_a_draft(tmp_path)
    (drafts,) = tmp_path.iterdir()
    for path in list(drafts.iterdir()):
        path.rename(path.with_name("other" + path.name))
    gnnc.io.write(tmp_path / "x.npy", np.arange(3))
    (lock,) = drafts.glob("*.lock")
    os.utime(lock, (0, lock.stat().st_mtime - 25 * 60 * 60))
    gnnc.io.write(tmp_path / "x.npy", np.arange(3))
    assert not drafts.exists()


def test_a_link_with_the_name_of_the_drafts_is_not_followed(tmp_path):
    (other := tmp_path / "other").mkdir()
    (lock := other / "mine.lock").touch()
    os.utime(lock, (0, 0))
    (tmp_path / f".gnnc-drafts-{os.geteuid()}").symlink_to(other)
    gnnc.io.write(tmp_path / "x.npy", np.arange(3))
    assert np.load(tmp_path / "x.npy").tolist() == [0, 1, 2]
    assert list(other.iterdir()) == [lock]


@pytest.mark.parametrize(
    ("writer", "name"), [("npy", "x.npy"), ("graph", "g.zarr"), ("export", "f")]
)
def test_permissions_are_the_usual_ones_and_then_kept(writer, name, tmp_path):
    usual, path = tmp_path / "usual", tmp_path / name
    usual.mkdir() if writer == "graph" else usual.touch()
    WRITERS[writer](tmp_path)
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o750)
    WRITERS[writer](tmp_path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o750
