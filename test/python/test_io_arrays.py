"""Arrays in NumPy's files and in those of nearest-neighbour data sets."""

import concurrent.futures
import io
import os
import pickle
import threading
import zipfile
from pathlib import Path

import gnnc
import ml_dtypes
import numpy as np
import pytest
import torch
from gnnc.io import FormatError
from io_support import host, read, same, sample

WIDENED = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
STORED = ["float16", "float32", "float64", "bool", "int8", "uint8", "int32", "int64", *WIDENED]


@pytest.fixture
def saved(tmp_path):
    def save(x, name="x.npy"):
        np.save(tmp_path / name, x)
        return tmp_path / name

    return save


@pytest.mark.parametrize("dtype", STORED)
def test_every_type_is_read_in_either_order_of_bytes_and_axes(device, saved, dtype):
    x = sample((5, 3, 4), dtype)
    expected = x.astype(WIDENED.get(dtype, dtype))
    for stored in (x, x.astype(x.dtype.newbyteorder()), np.asfortranarray(x)):
        same(read(saved(stored), device), expected)
        same(read(saved(stored), device, rows=slice(1, 4)), expected[1:4])
        same(read(saved(stored), device, dtype="float64"), x.astype("float64"))


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0), (1,) * 8, (2, 700_001), (300_001, 5)])
@pytest.mark.parametrize("order", "CF")
def test_any_shape_is_read_whole_and_by_rows(device, saved, shape, order):
    x = np.array(sample(shape, "float32"), order=order)
    same(read(saved(x), device), x)
    for rows in [slice(1, None), slice(-1, None), slice(0, 0), slice(150_000, 10**30)] * bool(
        shape
    ):
        same(read(saved(x), device, rows=rows), x[rows])


def test_floats_round_as_in_torch_and_keep_what_is_not_finite(device, saved):
    x = np.r_[sample(1000, "float64") * 100, np.inf, -np.inf, np.nan, -0.0, 1e-7, 1e-42]
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        found = gnnc.io.read(saved(x), torch.device(device), dtype=dtype)
        assert found.dtype == dtype
        same(found, host(torch.tensor(x).float().to(dtype)))
    brain = x.astype(ml_dtypes.bfloat16)
    same(read(saved(brain), device, dtype="float32"), brain.astype("float32"))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.int64(2**31), "int32"),
        (np.int64(-(2**31) - 1), "int32"),
        (np.uint64(2**63), None),
        (np.int8(-1), "uint8"),
        (np.uint8(128), "int8"),
        (np.float64(1e39), "float32"),
        (np.int32(70_000), "float16"),
    ],
)
def test_a_number_that_does_not_fit_is_refused(device, saved, value, dtype):
    x = np.zeros(5000, value.dtype)
    x[4321] = value
    with pytest.raises(FormatError, match=r"x\.npy: tile \[0\], at offset \d+: .* does not fit"):
        read(saved(x), device, dtype=dtype)


def test_no_fraction_is_dropped(saved):
    with pytest.raises(ValueError, match="would lose something as int32"):
        read(saved(np.float32([0.5])), dtype="int32")


def test_a_truth_may_be_stored_as_any_byte(device, saved):
    path = saved(np.uint8([0, 1, 7]).view(bool))
    same(read(path, device).view("uint8"), np.uint8([0, 1, 1]))


def test_a_slice_of_the_callers_array_is_filled_and_nothing_else(device, saved):
    x = sample((6, 4), "float32")
    for choose in (lambda t: t[2:8, :4], lambda t: t[:12:2, 1:9:2], lambda t: t[:4, :6].T):
        table, expected = torch.zeros(12, 9, device=device), np.zeros((12, 9), "float32")
        out = choose(table)
        assert gnnc.io.read(saved(x), out=out) is out
        choose(expected)[:] = x
        same(table, expected)
        assert table._version == 1


def test_bad_arguments_are_named(saved):
    path, fixed = saved(np.zeros((4, 2), "float32")), np.zeros((4, 2), "float32")
    fixed.flags.writeable = False
    for error, words, options in [
        (ValueError, r"shape \(4, 2\), but has \(3, 2\)", {"out": np.zeros((3, 2), "float32")}),
        (ValueError, "read-only", {"out": fixed}),
        (ValueError, "overlap", {"out": torch.zeros(2).expand(4, 2)}),
        (ValueError, "negative stride", {"out": np.zeros((4, 2), "float32")[::-1]}),
        (ValueError, "requires a gradient", {"out": torch.zeros(4, 2, requires_grad=True)}),
        (TypeError, "dtype is float16, but out", {"out": torch.zeros(4, 2), "dtype": "float16"}),
        (TypeError, "out must be an array", {"out": [0]}),
        (ValueError, "step 2", {"rows": slice(0, 4, 2)}),
        (ValueError, "the file has 4", {"rows": range(2, 5)}),
        (TypeError, "slice or a range", {"rows": [0, 1]}),
        (ValueError, "no name", {"name": "x"}),
        (ValueError, "use 'cpu'", {"device": "tpu"}),
        (ValueError, "need a destination on a GPU", {"gpu_decoding": True}),
        (TypeError, "gnnc supports", {"dtype": "complex64"}),
    ]:
        with pytest.raises(error, match=words):
            gnnc.io.read(path, **options)
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        gnnc.io.read(path.with_name("absent.npy"))
    with pytest.raises(ValueError, match="is not a path"):
        gnnc.io.read(f"{path}\0.txt")
    with pytest.raises(TypeError, match="inside a jit function"):
        gnnc.jit(lambda x: x + gnnc.io.read(path))(fixed)


def test_a_batch_is_stacked_and_may_outnumber_open_files(device, saved):
    x = sample((300, 3, 2), "int32")
    paths = [saved(each, f"{number}.npy") for number, each in enumerate(x)]
    same(read(paths, device), x)
    assert gnnc.io.last_report().tiles == 300
    same(read(paths[:1], device, rows=range(1, 3)), x[:1, 1:3])

    out = torch.zeros(x.shape, dtype=torch.int32, device=device)
    for odd in (x[0, :2], x[0].astype("int64")):
        with pytest.raises(FormatError, match=r"must agree, but .*299\.npy"):
            gnnc.io.read([*paths[:-1], saved(odd, "299.npy")], out=out)
    assert not out.any()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_members_of_an_archive(device, tmp_path, save):
    path, big = tmp_path / "x.npz", sample((200_000, 3), "int32") % 5
    save(path, big=big, odd=np.int8([1, 2, 3]), words=np.array(["a"]), none=np.zeros((0, 2)))
    same(read(path, device, name="big", rows=slice(7, 190_000)), big[7:190_000])
    same(read(path, device, name="odd"), np.int8([1, 2, 3]))
    same(read(path, device, name="none"), np.zeros((0, 2)))
    with pytest.raises(FormatError, match="several arrays; name one of 'big', 'none', 'odd'"):
        read(path)
    with pytest.raises(FormatError, match="no array named 'bug'"):
        read(path, name="bug")
    with pytest.raises(FormatError, match="member 'words': it has the type '<U1'"):
        read(path, name="words")
    save(path, big)
    same(read(path, device), big)


def test_an_archive_in_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    np.savez(tmp_path / "x.npz", a=np.arange(3), b=np.arange(5))
    assert b"PK\6\6" in (tmp_path / "x.npz").read_bytes()
    same(read(tmp_path / "x.npz", name="b"), np.arange(5))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_no_damage_to_an_archive_changes_its_array(tmp_path, save):
    path, x = tmp_path / "x.npz", sample((7, 3), "float32")
    save(path, x=x)
    whole, refused = path.read_bytes(), 0
    flips = [
        whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole))
    ]
    for contents in [*flips, *(whole[:length] for length in range(0, len(whole), 7))]:
        path.write_bytes(contents)
        try:
            same(read(path), x)
        except FormatError:
            refused += 1
    assert refused > len(whole) / 2


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "f4"), ("ivecs", "i4"), ("bvecs", "u1")])
def test_rows_that_follow_their_lengths(device, tmp_path, suffix, dtype):
    x, path = sample((30_000, 75), dtype), tmp_path / f"x.{suffix}"
    lengths = np.full((len(x), 1), 75, "int32")
    rows = np.hstack([lengths.view("uint8"), x.view("uint8")])
    rows.tofile(path)
    same(read(path, device), x)
    same(read(path, device, rows=slice(29_999, None)), x[-1:])
    rows[29_000, 0] = 74
    rows.tofile(path)
    with pytest.raises(FormatError, match=f"offset {29_000 * rows.shape[1]} claims 74 elements"):
        read(path, device)
    rows.ravel()[:-1].tofile(path)
    with pytest.raises(FormatError, match="truncated"):
        read(path, device)


@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [("fbin", "f4"), ("f16bin", "f2"), ("ibin", "i4"), ("u8bin", "u1"), ("I8BIN", "i1")],
)
def test_rows_that_follow_their_shape(device, tmp_path, suffix, dtype):
    x, path = sample((9, 5), dtype), tmp_path / f"x.{suffix}"
    path.write_bytes(np.uint32(x.shape).tobytes() + x.tobytes())
    same(read(path, device), x)
    # Its size overflows 32 bits to the right one.
    path.write_bytes(np.uint32([2**31 + 4, 2]).tobytes() + x.ravel()[:8].tobytes())
    with pytest.raises(FormatError, match=r"header claims .*\[2147483652, 2\]"):
        read(path, device)


def header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def test_claims_are_refused_before_they_are_allocated(tmp_path):
    path = tmp_path / "x"
    path.write_bytes(header((10**7, 10**7)) + bytes(100))
    with pytest.raises(
        FormatError, match="400000000000000 bytes from offset 128, but it holds 100"
    ):
        read(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w", force_zip64=True) as member:
            member.write(header((10**13,)))
        archive.infolist()[0].file_size += 4 * 10**13
    with pytest.raises(FormatError, match="claims 40000000000128 bytes"):
        read(path)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def test_pickles_and_foreign_files_are_named(tmp_path):
    path = tmp_path / "x"
    for write, words in [
        (lambda file: np.save(file, np.array([Bomb()])), "pickled"),
        (lambda file: np.savez(file, np.array([Bomb()])), "pickled"),
        (lambda file: pickle.dump(Bomb(), file), "a pickle"),
        (lambda file: torch.save(Bomb(), file), "torch.save"),
        (lambda file: file.write(b"\x89HDF\r\n"), "HDF5"),
        (lambda file: None, "empty|no edges"),
    ]:
        with path.open("wb") as file:
            write(file)
        with pytest.raises(FormatError, match=words):
            gnnc.io.read(path)
        with pytest.raises(FormatError):
            gnnc.io.read_graph(path)


def test_a_pipe_and_a_name_that_is_not_utf8_are_read(tmp_path, saved):
    x, pipe = np.arange(5), tmp_path / "pipe"
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_bytes, args=[saved(x).read_bytes()])
    writer.start()
    same(read(pipe), x)
    writer.join()
    same(read(os.fsencode(saved(x, "\udcff.npy"))), x)


def test_an_open_file_is_read_in_batches_until_it_is_closed(device, saved):
    x = sample((10, 3), "uint16")
    with gnnc.io.ArrayFile(saved(x)) as file:
        assert (file.shape, file.dtype) == ((10, 3), "int32")
        parts = [host(file.read(device, rows=slice(at, at + 4))) for at in range(0, 10, 4)]
        same(np.concatenate(parts), x.astype("int32"))
        saved(np.arange(60))
        with pytest.raises(FormatError, match="has changed since it was opened"):
            file.read(device)
    with pytest.raises(ValueError, match="has been closed"):
        file.read()


def test_failures_leak_nothing_and_disturb_no_other_load(device, saved):
    x = np.arange(1_500_000)
    good, bad = saved(x), saved(np.r_[x, 2**40], "bad.npy")

    def work(_):
        with pytest.raises(FormatError, match="does not fit"):
            read(bad, device, dtype="int32")
        same(read(good, device, dtype="int32"), x.astype("int32"))

    def held():
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task")]

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(6)))
        before = held()
        list(pool.map(work, range(6)))
        assert held() == before


def test_progress_is_shown_and_can_cancel(saved, capsys):
    path, seen = saved(np.arange(10)), []
    read(path, progress=lambda *news: seen.append(news))
    assert seen == [("reading", 1)]
    read(path, progress=True)
    assert "reading, 100%" in capsys.readouterr().err
    with pytest.raises(ZeroDivisionError):
        read(path, progress=lambda *_: 1 / 0)
    assert gnnc.io.last_report().route == ("pread",)


def test_npy_is_written(device, tmp_path):
    x = sample((4, 3), "float32")
    gnnc.io.write(tmp_path / "x.npy", torch.tensor(x, device=device, requires_grad=True).T)
    same(np.load(tmp_path / "x.npy"), x.T)
    gnnc.io.write(tmp_path / "x.npy", x.astype(">f4"))
    same(np.load(tmp_path / "x.npy"), x)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_load_keeps_its_place_in_the_stream(saved, dtype):
    x = sample(3_000_000, "float32")
    with torch.cuda.stream(torch.cuda.Stream()):
        out = torch.zeros(x.shape, dtype=dtype, device="cuda")
        gnnc.io.read(saved(0 * x), out=out)
        path = saved(x)
        torch.cuda._sleep(400_000_000)
        before = out.add_(1).sum()
        gnnc.io.read(path, out=out)
        assert before.item() == len(x)
        same(out.float(), x)
    assert gnnc.io.last_report().route[:2] == ("pread", "pinned ring")


@pytest.mark.gpu
def test_a_load_refuses_a_capture_and_leaves_it_whole(saved):
    path, out = saved(np.float32([1, 2])), torch.zeros(2, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with pytest.raises(ValueError, match="cannot be captured"):
            gnnc.io.read(path, out=out)
        out += 1
    graph.replay()
    assert out.tolist() == [1, 1]


@pytest.mark.gpu
def test_cupy_arrays_are_made_and_filled(saved):
    cupy = pytest.importorskip("cupy")
    x = sample((5, 2), "float32")
    made = gnnc.io.read(saved(x), cupy.cuda.Device(0))
    same(made.get(), x)
    gnnc.io.read(saved(x[:, 0]), out=made[:, 1])
    same(made.get(), x[:, [0, 0]])


@pytest.mark.gpu
def test_cufile_reads_when_it_is_asked_to(saved, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # it writes a log
    x = sample((300_001, 5), "float32")
    with pytest.raises(ValueError, match="cuFile cannot read"):
        read(saved(x), "cuda", dtype="float16", cufile=True)
    try:
        rows = read(saved(x), "cuda", rows=slice(3, None), cufile=True)
    except RuntimeError as error:
        if "only some file systems" not in str(error):
            raise
        pytest.skip(f"{error}; --basetemp chooses another")
    same(rows, x[3:])
    assert gnnc.io.last_report().route in [("GPUDirect Storage",), ("cuFile through the host",)]
