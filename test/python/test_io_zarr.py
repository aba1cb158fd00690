"""Zarr stores, exchanged with zarr-python, damaged, and replaced."""

import json
import random
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gnnc
import numpy as np
import pytest
import torch
from gnnc.io import FormatError
from io_support import chunk_files, has_nvcomp, host, read, same, sample, write_by_zarr

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")
codecs = zarr.codecs

FORMATS = Path(__file__).parents[1] / "formats"
COMPRESSIONS = [None, "gzip", "zstd"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.zarr"


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((5000, 33), "float32"),
        ((2, 50_001), "int64"),
        ((7, 3, 9001), "float16"),
        ((100_000,), "bool"),
        ((), "float64"),
        ((0, 4), "uint8"),
        ((3, 0), "int32"),
    ],
)
def test_what_is_written_is_read_here_and_by_zarr(device, path, shape, dtype, compression):
    x = sample(shape, dtype)
    gnnc.io.write(path, torch.tensor(x, device=device), compression=compression)
    same(np.asarray(zarr.open_array(path)[...]), x)
    same(read(path, device), x)
    if shape:
        same(read(path, device, rows=slice(1, 4001), dtype="float64"), x[1:4001].astype("float64"))


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_several_shards_and_the_route(device, path, compression):
    x = (np.arange(17_000_000, dtype="int32") % 1009).reshape(-1, 100)
    gnnc.io.write(path, x, compression=compression)
    assert len(chunk_files(path)) == 2
    same(zarr.open_array(path)[-5000:], x[-5000:])
    assert np.array_equal(read(path, device, trusted=True), x)
    report, on_gpu = gnnc.io.last_report(), device == "cuda"
    assert "checksums" in report.route
    assert ("nvCOMP" in report.route) == bool(compression and on_gpu and has_nvcomp())
    assert ("placing kernel" in report.route) == on_gpu
    for options in ({}, {"trusted": True, "gpu_decoding": False}):
        assert np.array_equal(read(path, device, **options), x)
        assert ("CPU decoding" in gnnc.io.last_report().route) == bool(compression)
        assert "nvCOMP" not in gnnc.io.last_report().route


def test_a_gpu_decodes_a_graph_only_if_it_is_trusted(device, path):
    edges = np.random.default_rng(0).integers(100, size=(2, 5000))
    gnnc.io.write(path, gnnc.CscGraph.from_edges(edges, 100))
    for trusted in (False, True):
        same(gnnc.io.read_graph(path, device=device, trusted=trusted).graph.edge_index, edges)
        is_expected = trusted and device == "cuda" and has_nvcomp()
        assert ("nvCOMP" in gnnc.io.last_report().route) == is_expected


def test_bfloat16_is_kept(device, path):
    x = torch.randn(100, 3).bfloat16()
    gnnc.io.write(path, x)
    assert torch.equal(gnnc.io.read(path, torch.device(device)).cpu(), x)


@pytest.mark.parametrize("seed", range(40))
def test_what_zarr_writes_is_read(device, path, seed):
    choose = random.Random(seed)
    rank = choose.randint(1, 3)
    x = sample([choose.randint(1, 12) for _ in range(rank)], choose.choice("efdqihHIbB?"), seed)
    chunks = [choose.randint(1, 7) for _ in range(rank)]
    shards = {
        "shape": tuple(size * choose.randint(1, 3) for size in chunks),
        "index_location": choose.choice(["start", "end"]),
    }
    compressors = choose.choice(
        [[], [codecs.GzipCodec()], [codecs.ZstdCodec(checksum=seed % 2 > 0)], [codecs.BloscCodec()]]
    )
    write_by_zarr(
        path,
        x,
        chunks=tuple(chunks),
        shards=choose.choice([None, shards]),
        filters=choose.choice(
            [[], [codecs.TransposeCodec(order=choose.sample(range(rank), rank))]]
        ),
        serializer=codecs.BytesCodec(endian=choose.choice(["little", "big"])),
        compressors=compressors + choose.choice([[], [codecs.Crc32cCodec()]]),
        chunk_key_encoding={
            "name": choose.choice(["default", "v2"]),
            "separator": choose.choice("/."),
        },
    )
    rows = slice(choose.randrange(len(x)), choose.randint(1, 14))
    np.testing.assert_array_equal(read(path, device), x)
    np.testing.assert_array_equal(read(path, device, rows=rows, trusted=True), x[rows])


@pytest.mark.gpu
def test_a_tile_larger_than_the_ring_and_one_that_is_not_trusted(path):
    x = sample((3, 2_000_000), "int32") % 3
    same(read(write_by_zarr(path, x, chunks=(2, 2_000_000)), "cuda"), x)
    assert "above 1 MiB" in gnnc.io.last_report().why_cpu_decoding
    same(read(write_by_zarr(path, x, chunks=(1, 100_000)), "cuda"), x)
    assert "not declared trusted" in gnnc.io.last_report().why_cpu_decoding


@pytest.mark.parametrize("shards", [None, (4, 6)])
@pytest.mark.parametrize("fill", [0, 2.5, np.nan, -np.inf])
def test_tiles_that_zarr_leaves_out_hold_the_fill_value(device, path, shards, fill):
    x = np.full((12, 5), fill, "float16")
    x[2, 4] = 7
    big_endian = codecs.BytesCodec(endian="big")
    write_by_zarr(
        path, x, chunks=(2, 3), shards=shards, fill_value=fill, serializer=big_endian, config={}
    )
    same(read(path, device), x)


def test_a_tile_that_gnnc_wrote_is_missed(path):
    def lose_tile():
        chunk_files(path)[0].unlink()
        with pytest.raises(FormatError, match=r"is missing.*fill_absent"):
            read(path)
        assert not read(path, fill_absent=True).any()

    shutil.copytree(FORMATS / "array-v1.zarr", path)
    lose_tile()
    for x in (np.arange(1, 9), np.array(3.5)):
        gnnc.io.write(path, x)
        zarr.open_array(path).attrs["note"] = "zarr-python writes the metadata again"
        lose_tile()


@pytest.mark.parametrize("seed", range(20))
def test_version_2_is_read(device, path, seed):
    choose = random.Random(seed)
    dtype = choose.choice("<>") + choose.choice(["f2", "f4", "f8", "i8", "i2", "u1", "b1"])
    x = sample([choose.randint(1, 40) for _ in range(choose.randint(1, 3))], dtype, seed)
    x[: len(x) // 2] = 1
    compressors = [None, numcodecs.Zlib(), numcodecs.GZip(), numcodecs.Zstd(), numcodecs.LZ4()]
    compressors += [
        numcodecs.Blosc(name, shuffle=seed % 3)
        for name in ("lz4", "lz4hc", "blosclz", "zlib", "zstd")
    ]
    write_by_zarr(
        path,
        x,
        zarr_format=2,
        chunks=tuple(choose.randint(4, 20) for _ in x.shape),
        compressors=compressors[seed % 10],
        order=choose.choice("CF"),
        fill_value=choose.choice([None, 1]),
        chunk_key_encoding={"name": "v2", "separator": choose.choice("/.")},
        config={},
    )
    np.testing.assert_array_equal(read(path, device, trusted=True), x)
    metadata = json.loads((path / ".zarray").read_text())
    del metadata["dimension_separator"]
    (path / ".zarray").write_text(json.dumps(metadata))
    np.testing.assert_array_equal(read(path, device, rows=slice(3, 30)), x[3:30])


def test_blosc_that_is_damaged_and_filters_are_refused(path):
    write_by_zarr(path, np.arange(5000), chunks=(5000,), compressors=codecs.BloscCodec())
    (chunk,) = chunk_files(path)
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(FormatError, match="compressed bytes are damaged"):
        read(path)
    write_by_zarr(path, np.arange(5), zarr_format=2, filters=numcodecs.Delta("i8"))
    with pytest.raises(FormatError, match="the filter 'delta'"):
        read(path)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("version", [2, 3])
def test_zipped_stores(device, path, tmp_path, version):
    x = sample((50, 7), "float32")
    x[10:20] = 0
    with zarr.storage.ZipStore(zipped := tmp_path / "x.zip", mode="w") as store:
        group = zarr.create_group(store, zarr_format=version)
        group.create_array("deep/x", data=x, chunks=(10, 4), compressors=None).attrs["a"] = 1
    same(read(zipped, device, name="deep/x", rows=slice(5, 45)), x[5:45])
    whole = zipped.read_bytes()
    for old, new, words in [
        (x[0, :4].tobytes(), bytes(16), "checksum"),
        (b"deep/x/", b"deep/y/", "damaged"),
    ]:
        zipped.write_bytes(whole.replace(old, new, 1))
        with pytest.raises(FormatError, match=words):
            read(zipped, device, name="deep/x")
    write_by_zarr(path, x, zarr_format=version, chunks=(10, 4))
    same(read(shutil.make_archive(tmp_path / "y", "zip", tmp_path, path.name), device), x)
    gnnc.io.write(graph := tmp_path / "g", gnnc.CscGraph.from_edges(np.array([[0], [1]]), 2))
    data = gnnc.io.read_graph(shutil.make_archive(graph, "zip", graph), device=device)
    assert host(data.graph.edge_index).tolist() == [[0], [1]]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_no_flipped_bit_changes_an_array(device, path, compression):
    x = np.arange(40_000, dtype="int32") // 100
    gnnc.io.write(path, x, compression=compression)
    (shard,) = chunk_files(path)
    whole, choose = shard.read_bytes(), random.Random(0)
    # The last bits are the index's.
    bits = [choose.randrange(8 * len(whole)) for _ in range(1000)] + list(range(-416, 0, 3))
    with shard.open("r+b", buffering=0) as file:
        for bit in bits:
            at = bit // 8 % len(whole)
            for byte in (whole[at] ^ 1 << bit % 8, whole[at]):
                file.seek(at)
                file.write(bytes([byte]))
                if byte != whole[at]:
                    with pytest.raises(
                        FormatError, match=r"x\.zarr.*at offset \d+.*does not match"
                    ):
                        read(path, device)
    same(read(path, device), x)


def test_a_shard_that_is_cut_lost_or_replaced_is_noticed(path):
    gnnc.io.write(path, np.arange(40_000))
    (shard,) = chunk_files(path)
    whole, file = shard.read_bytes(), gnnc.io.ArrayFile(path)
    file.read()
    for length in (0, 10, len(whole) - 1):
        shard.write_bytes(whole[:length])
        with pytest.raises(FormatError, match="c/0: it is truncated"):
            read(path)
    with pytest.raises(FormatError, match="has changed since"):
        file.read()
    shard.unlink()
    with pytest.raises(FormatError, match="missing, with all of c/0"):
        read(path)
    file = gnnc.io.ArrayFile(path, fill_absent=True)
    gnnc.io.write(path, np.arange(3))
    with pytest.raises(FormatError, match="has been replaced"):
        file.read()


def grid(*shape):
    return {"name": "regular", "configuration": {"chunk_shape": shape}}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"shape": [10**15]}, "one read takes at most"),
        ({"shape": [10**18]}, "too large"),
        ({"shape": [10**30]}, "whole number"),
        ({"shape": [-1]}, "whole number"),
        ({"shape": [10**8], "chunk_grid": grid(10**8)}, "cannot be a tile of 800000000"),
        ({"shape": [5], "chunk_grid": grid(5)}, "more bytes"),
        ({"shape": [20], "chunk_grid": grid(20)}, "fewer bytes"),
        ({"chunk_grid": grid(0)}, "from 1 up"),
        ({"chunk_grid": grid(5, 2)}, "another number of axes"),
        ({"data_type": "complex64"}, "the type 'complex64'"),
        ({"codecs": ["bytes", "zfpy"]}, "the codec 'zfpy'"),
        ({"codecs": []}, "lacks the codec 'bytes'"),
        ({"zarr_format": 4}, "only versions 2 and 3"),
        ({"storage_transformers": [{"name": "x"}]}, "storage transformer"),
        ({"novel": 1}, "the extension 'novel'"),
        ({"chunk_grid": 3}, "malformed"),
        ({"attributes": json.loads("[" * 100 + "]" * 100)}, "nested more than 64"),
    ],
)
def test_metadata_that_is_wrong_or_unknown_is_named(path, changes, words):
    metadata = write_by_zarr(path, np.arange(10), chunks=(10,)) / "zarr.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | changes))
    with pytest.raises(FormatError, match=words):
        read(path)


def test_attributes_may_be_what_python_writes(path):
    write_by_zarr(path, np.arange(3), attributes={'"NaN\\': [np.nan, -np.inf], "NaN": np.inf})
    same(read(path), np.arange(3))


def test_groups_and_other_folders(path, tmp_path):
    group = zarr.create_group(path)
    for name in ("a", "deep/b"):
        group.create_array(name, data=np.arange(1, 4))
    same(read(path, name="deep/b"), np.arange(1, 4))
    for options, words in [({}, "name one of 'a', 'deep'"), ({"name": "deep"}, "is a group")]:
        with pytest.raises(FormatError, match=words):
            read(path, **options)
    with pytest.raises(ValueError, match="not the name of an array"):
        read(path, name="../x.zarr/a")
    with pytest.raises(FormatError, match=r"without a zarr\.json"):
        read(tmp_path)
    zarr.create_group(path, zarr_format=2, overwrite=True).create_array("a", data=np.arange(3))
    same(read(path), np.arange(3))


def test_a_failed_write_leaves_the_old_data_and_no_litter(path):
    old, new = np.arange(5), sample(300_000, "float32")
    gnnc.io.write(path, old)
    gnnc.io.write(plain := path.with_suffix(".npy"), old)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        for target in (path, plain):
            with pytest.raises(OSError, match="File too large"):
                gnnc.io.write(target, new)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    # A shell starts its background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        gnnc.io.write(path, new, progress=lambda *_: signal.raise_signal(signal.SIGINT))
    assert sorted(path.parent.iterdir()) == [plain, path]
    same(read([path, plain]), np.stack([old, old]))


def test_a_killed_write_leaves_the_old_data(path):
    gnnc.io.write(path, np.arange(5))
    script = f"""import gnnc, numpy, os
gnnc.io.write({str(path)!r}, numpy.ones(100_000), progress=lambda *_: os.kill(os.getpid(), 9))"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    same(read(path), np.arange(5))
    gnnc.io.write(path, np.arange(6))
    same(read(path), np.arange(6))


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_nothing_else_is_replaced(path, tmp_path):
    x, graph = np.arange(3), gnnc.CscGraph.from_edges(np.array([[0], [1]]), 2)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="not a Zarr v3 store"):
        gnnc.io.write(tmp_path, x)
    with pytest.raises(FileExistsError):
        gnnc.io.write(tmp_path / "notes", x)
    with pytest.raises(FileNotFoundError):
        gnnc.io.write(tmp_path / "absent" / "x.zarr", x)
    with pytest.raises(ValueError, match=r"writes only \.npy files and Zarr folders"):
        gnnc.io.write(tmp_path / "g.mtx", graph)
    gnnc.io.write(path, graph)
    gnnc.io.write(path / "features", x)
    with pytest.raises(ValueError, match="'features' would be lost"):
        gnnc.io.write(path, graph)
    same(read(path, name="features"), x)
    zarr.create_group(path, overwrite=True).create_array("0", data=x)
    with pytest.raises(ValueError, match="'0' would be lost"):
        gnnc.io.write(path, x)
    zarr.consolidate_metadata(path)
    with pytest.raises(ValueError, match="consolidated metadata"):
        gnnc.io.write(path / "0", x[:2])
    gnnc.io.write(other := tmp_path / "other", x)
    (other / "2024").mkdir()
    with pytest.raises(ValueError, match="'2024' would be lost"):
        gnnc.io.write(other, x)
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_link_is_followed(path, tmp_path):
    gnnc.io.write(path, np.arange(3))
    (link := tmp_path / "link").symlink_to(path)
    gnnc.io.write(f"{link}/", np.arange(4))
    assert link.is_symlink()
    same(read(path), np.arange(4))


def test_version_1_opens(device):
    same(read(FORMATS / "array-v1.zarr", device), np.arange(12, dtype="int32").reshape(4, 3))
    data = gnnc.io.read_graph(FORMATS / "graph-v1.zarr", device=device)
    assert host(data.graph.edge_index).tolist() == [[2, 0, 1], [1, 2, 0]]
    assert data.edge_weight.tolist() == [0.5, 1.5, 2.5]
    assert data.node_ids.tolist() == ["a", "b", "ç"]
