import copy
import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from gnnc import cagra
from gnnc.io import FormatError
from search_support import build, clustered, recall, search_on

FORMATS = Path(__file__).parents[1] / "formats"
L2, PARAMS = "sqeuclidean", cagra.SearchParams()


def edited(count=300, **params):
    rows, queries = clustered(count, 8)
    ids = np.arange(count)[::-1] * 3
    index = cagra.remove(build(rows, ids, graph_degree=8, **params), ids[:10])
    cagra.extend(cagra.ExtendParams(), index, rows[5:10], ids[5:10])
    return index, rows[5:], ids[5:], queries


@pytest.mark.parametrize(
    "params",
    [{}, {"metric": "cosine", "traversal": "float16"}, {"compression": cagra.CompressionParams()}],
)
def test_all_of_an_index_survives_a_save(device, tmp_path, params):
    index, rows, ids, queries = edited(**params)
    cagra.save(tmp_path / "index", index)
    loaded = cagra.load(tmp_path / "index", device=device)
    assert loaded.device.startswith(device)
    assert (len(loaded), loaded.metric, loaded.traversal) == (
        len(ids),
        index.metric,
        index.traversal,
    )
    np.testing.assert_array_equal(*(search_on(device, i, queries, 10)[1] for i in (index, loaded)))
    # The highest id was removed, and is not given out again.
    assert cagra.extend(cagra.ExtendParams(), loaded, rows[:1]).ids[-1] == 299 * 3 + 1


def test_what_a_file_lacks_is_asked_for(tmp_path):
    def metric(query, row):
        return abs(query - row).sum()

    index, rows, ids, queries = edited(metric=metric)
    cagra.save(path := tmp_path / "index", index, include_dataset=False)
    with pytest.raises(ValueError, match="pass it as metric"):
        cagra.load(path)
    with pytest.raises(ValueError, match="pass them as dataset"):
        cagra.search(PARAMS, cagra.load(path, metric=metric), queries, 5)
    loaded = cagra.load(path, metric=metric, dataset=index.dataset)
    assert recall("l1", queries, rows, cagra.search(PARAMS, loaded, queries, 5), ids=ids) == 1


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "index").write_bytes(b"old")
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(OSError, match="No space"):
        cagra.save(path, edited(40)[0])
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_version_1_opens():
    """Its rows are (i, -i) for i below 20, with ids 100 + i, of which 103 is removed."""
    for name, traversal in (("index-v1.cagra", "int8"), ("compressed-v1.cagra", "vpq")):
        index = cagra.load(FORMATS / name)
        distances, found = cagra.search(PARAMS, index, np.float32([[3.25, -3.25]]), 3)
        assert (index.traversal, found.tolist()) == (traversal, [[104, 102, 105]])
        np.testing.assert_allclose(distances, [[1.125, 3.125, 6.125]], rtol=1e-2)


def rewritten(path, header=(), **arrays):
    """With right checksums."""
    with zipfile.ZipFile(FORMATS / "index-v1.cagra") as old, zipfile.ZipFile(path, "w") as new:
        new.writestr("index.json", json.dumps(json.loads(old.read("index.json")) | dict(header)))
        for name in old.namelist()[1:]:
            array = arrays.get(name.removesuffix(".npy"))
            new.writestr(name, old.read(name) if array is None else record(array))
    return path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": 2}}, "version 2, and this gnnc reads 1"),
        ({"header": {"metric": "hamming"}}, "uint8"),
        ({"header": {"dim": 3}}, "shape"),
        ({"header": {"arrays": ["rows"]}}, "lacks 'graph'"),
        ({"graph": np.full((20, 4), 20, "int32")}, "is 20, but there are 20 rows"),
        ({"entries": np.int32([20])}, "entries"),
        ({"ids": np.zeros(20, "int64")}, "one id"),
        ({"live": np.ones(19, bool)}, "number of ids"),
        ({"rows": np.full((20, 2), np.nan, "float32")}, "NaN"),
    ],
)
def test_contents_that_make_no_sense_are_refused(tmp_path, changes, message):
    with pytest.raises(FormatError, match=message):
        cagra.load(rewritten(tmp_path / "index", **changes))


def record(value, dtype=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asarray(value, dtype), (1, 0))
    return file.getvalue()


def cuvs_file(version, metric, graph, rows, ids=None, codes=None):
    """As cuVS's serialize.cuh lays it out."""

    def u32(*numbers):
        return b"".join(record(number, "<u4") for number in numbers)

    element = {"float32": b"<f4", "float16": b"<e2", "int8": b"|i1", "uint8": b"|u1"}
    parts = [element[rows.dtype.name] + b"\0", record(version, "<i4"), u32(1) * (version == 6)]
    parts += [u32(*rows.shape, graph.shape[1]), record(metric, "<i4"), record(graph, "<u4")]
    parts.append(record(True) if version == 4 else u32(1 + 2 * (ids is not None)))
    parts += [u32(3 if codes else 2, 0), record(len(rows), "<i8"), u32(rows.shape[1])]
    if codes:
        centres, fine, packed = codes
        parts += [u32(len(centres), *fine.shape, packed.shape[1]), *map(record, codes)]
    else:
        parts += [u32(rows.shape[1]), record(rows)]
    parts += [record(ids, "<u4")] if ids is not None else []
    return b"".join(parts).replace(b"'<f2'", b"'<e2'")


@pytest.mark.parametrize(
    ("version", "metric", "code", "dtype"),
    [(4, L2, 0, "float32"), (5, "inner_product", 6, "float16"), (6, "hamming", 20, "uint8")],
)
def test_cuvs_files_open(tmp_path, version, metric, code, dtype):
    rows, queries = clustered(300, 12, dtype=dtype)
    ids = None if version == 4 else np.random.default_rng(0).permutation(300) * 2
    graph = build(rows, metric=metric, graph_degree=16).graph
    (path := tmp_path / "index").write_bytes(cuvs_file(version, code, graph, rows, ids))
    index = cagra.load(path)
    assert (index.metric, index.dtype) == (metric, dtype)
    assert recall(metric, queries, rows, cagra.search(PARAMS, index, queries, 5), ids=ids) >= 0.99


def compressed_cuvs_file():
    rng = np.random.default_rng(0)
    centres, fine = (rng.normal(size=shape).astype("float16") for shape in ((3, 6), (256, 2)))
    labels, codes = rng.integers(3, size=(30, 1), dtype="<u4"), rng.integers(256, size=(30, 4))
    packed = np.concatenate([labels.view("uint8"), codes.astype("uint8")], 1)
    rows = centres[labels[:, 0]].astype("float32") + fine[codes[:, :3]].reshape(30, 6)
    return cuvs_file(5, 0, np.zeros((30, 2)), rows, codes=(centres, fine, packed)), rows


def test_a_compressed_cuvs_file_opens(tmp_path):
    contents, rows = compressed_cuvs_file()
    (path := tmp_path / "index").write_bytes(contents)
    queries = rows[:5] + 0.5
    assert recall(L2, queries, rows, cagra.search(PARAMS, cagra.load(path), queries, 5)) == 1


@pytest.fixture
def hnswlib():
    return pytest.importorskip("hnswlib")


SPACES = [("l2", L2), ("ip", "inner_product"), ("cosine", "cosine")]


@pytest.mark.parametrize(("space", "metric"), SPACES)
def test_hnswlibs_files_open_with_labels_and_deletions(hnswlib, tmp_path, space, metric):
    rows, queries = clustered(500, 10)
    ids, theirs = np.arange(500)[::-1] + 2**40, hnswlib.Index(space, 10)
    theirs.init_index(600, M=12)
    theirs.add_items(rows, ids, num_threads=1)
    for name in ids[:50]:
        theirs.mark_deleted(name)
    theirs.save_index(path := str(tmp_path / "index"))
    result = cagra.search(PARAMS, cagra.from_hnswlib(path, space), queries, 10)
    assert recall(metric, queries, rows[50:], result, ids=ids[50:]) >= 0.99


@pytest.mark.parametrize(("space", "metric"), SPACES)
def test_hnswlib_searches_and_extends_what_is_written(hnswlib, tmp_path, space, metric):
    index, rows, ids, queries = edited(metric=metric)
    cagra.to_hnswlib(path := str(tmp_path / "index"), index)
    theirs = hnswlib.Index(space, 8)
    theirs.load_index(path, max_elements=400)
    theirs.set_ef(100)
    distances, found = cagra.search(PARAMS, index, queries, 5)
    labels, apart = theirs.knn_query(queries, 5)
    np.testing.assert_array_equal(labels, found)
    np.testing.assert_allclose(1 - apart if space == "ip" else apart, distances, atol=1e-5)
    theirs.add_items(queries[:1] * 9, [7])
    assert theirs.knn_query(queries[:1] * 9, 1)[0] == 7
    again = cagra.search(PARAMS, cagra.from_hnswlib(path, metric), queries, 5)
    assert recall(metric, queries, rows, again, ids=ids) == 1


def test_the_highest_degree_comes_back_from_hnswlibs_format(tmp_path):
    rows, queries = clustered(80, 4)
    graph = np.random.default_rng(0).integers(80, size=(80, 1023))
    cagra.to_hnswlib(path := tmp_path / "index", cagra.from_graph(graph, rows))
    assert (
        recall(L2, queries, rows, cagra.search(PARAMS, cagra.from_hnswlib(path, L2), queries, 3))
        == 1
    )


@pytest.mark.parametrize("kind", ["own", "compressed", "cuvs", "cuvs-compressed", "hnswlib"])
def test_damaged_files_are_refused_or_searched_safely(tmp_path, kind):
    """Only gnnc's own files have checksums, so damage to another's numbers may go unseen."""
    path = tmp_path / "index"
    index = cagra.load(
        FORMATS / ("compressed-v1.cagra" if kind == "compressed" else "index-v1.cagra")
    )
    (cagra.to_hnswlib if kind == "hnswlib" else cagra.save)(path, index)
    whole = {
        "cuvs": lambda: cuvs_file(6, 0, index.graph, index.dataset, index.ids),
        "cuvs-compressed": lambda: compressed_cuvs_file()[0],
    }.get(kind, path.read_bytes)()

    def search(contents):
        path.write_bytes(contents)
        opened = cagra.from_hnswlib(path, "l2") if kind == "hnswlib" else cagra.load(path)
        return cagra.search(PARAMS, opened, np.ones((1, opened.dim), opened.dtype), 20)

    rng, expected, refused = np.random.default_rng(0), search(whole), 0
    for length in rng.integers(len(whole), size=40):
        with pytest.raises(FormatError, match="cannot read"):
            search(whole[:length])
    for _ in range(400):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] ^= rng.choice(
            [1 << rng.integers(8), rng.integers(1, 256)]
        )
        try:
            result = search(damaged)
        except FormatError:
            refused += 1
        else:
            assert kind not in ("own", "compressed") or np.array_equal(result, expected)
    assert refused > 40


@pytest.mark.parametrize("library", [np.asarray, torch.tensor])
def test_an_index_is_pickled_and_copied_whole(library):
    rows, queries = clustered(300, 8)
    rows[100:200] = 0
    index = cagra.build(cagra.IndexParams(graph_degree=8), library(rows))
    cagra.remove(index, [1, 100])
    for twin in (pickle.loads(pickle.dumps(index)), copy.deepcopy(index)):
        assert type(twin.dataset) is type(index.dataset)
        assert twin._contents.space.hidden.sum() == 99
        np.testing.assert_array_equal(*(search_on("cpu", i, queries, 10) for i in (index, twin)))
        assert len(cagra.extend(cagra.ExtendParams(), twin, rows[:1])) == len(index) + 1


def test_file_objects_serve_as_paths_do():
    index, _, _, queries = edited()
    expected = search_on("cpu", index, queries, 10)[1]
    for write, read in (
        (cagra.save, cagra.load),
        (cagra.to_hnswlib, lambda file: cagra.from_hnswlib(file, L2)),
    ):
        (file := io.BytesIO()).write(b"before")
        write(file, index)
        file.seek(6)
        np.testing.assert_array_equal(search_on("cpu", read(file), queries, 10)[1], expected)
        with pytest.raises(TypeError, match="binary file"):
            write(io.StringIO(), index)
    with pytest.raises(FormatError, match="cannot read the file"):
        cagra.load(io.BytesIO(b"no index"))


def test_rows_of_bfloat16_are_searched_updated_and_stored(device):
    rows, queries = (torch.tensor(x, device=device).bfloat16() for x in clustered(300, 8))
    index = cagra.build(cagra.IndexParams(graph_degree=8), rows[:290])
    cagra.save(file := io.BytesIO(), cagra.extend(cagra.ExtendParams(), index, rows[290:]))
    exact, wide = (x.float().cpu().numpy() for x in (rows, queries))
    for each in (index, cagra.load(io.BytesIO(file.getvalue()))):
        assert each.dtype == "bfloat16"
        for asked in (queries, wide):
            assert recall(L2, wide, exact, cagra.search(PARAMS, each, asked, 10)) >= 0.99
