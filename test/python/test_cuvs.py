"""Scripts for `cuvs.neighbors.cagra` 26.06 and 26.10, against brute force."""

import io
import sys
from types import SimpleNamespace

import gnnc
import numpy as np
import pytest
import torch
from gnnc import cagra, filters
from search_support import all_distances, clustered, recall

ROWS, QUERIES = clustered(400, 16)
SEARCH, EXTEND = cagra.SearchParams(), cagra.ExtendParams(max_chunk_size=None)
# One shape of index serves most tests, so that few kernels are compiled.
INDEX = {"graph_degree": 16, "intermediate_graph_degree": 32}
NONE = 2**32 - 1


def build(rows=ROWS, ids=None, **params):
    return cagra.build(cagra.IndexParams(**INDEX, **params), rows, ids)


def search(index, **arguments):
    return cagra.search(SEARCH, index, QUERIES, 10, **arguments)


def assert_finds(index, rows):
    assert recall("sqeuclidean", QUERIES, rows, search(index)) >= 0.99


def assert_same_results(index, other):
    np.testing.assert_equal(search(index), search(other))


def saved(index, **options):
    cagra.save(file := io.BytesIO(), index, **options)
    return io.BytesIO(file.getvalue())


@pytest.fixture(scope="module")
def index():
    return build()


class OnlyCudaInterface:
    """As RAFT's `device_ndarray`, whose `__array_interface__` describes stale host memory."""

    def __init__(self, array, interface):
        self.array, self.__cuda_array_interface__ = array, interface
        self._stale = np.zeros(array.shape, array.dtype)
        self.__array_interface__ = self._stale.__array_interface__


def test_the_examples_of_cuvs_manual(tmp_path):
    rng = np.random.default_rng(0)
    rows, queries = rng.random((400, 16), np.float32), rng.random((20, 16), np.float32)
    index = cagra.build(cagra.IndexParams(metric="sqeuclidean"), rows)
    params = cagra.SearchParams(max_queries=100, itopk_size=64)
    found = cagra.search(params, index, queries, 10)
    assert recall("sqeuclidean", queries, rows, found) >= 0.99

    cagra.save(path := str(tmp_path / "my_index.bin"), index)
    filled, dataset = cagra.Index(), cagra.Dataset()
    assert not filled.trained
    assert (dataset.layout, dataset.memory_type, dataset.is_owning, dataset.dtype) == (None,) * 4
    cagra.load(filled, path, out_dataset=dataset)
    assert filled.trained
    for each in dataset, cagra.make_device_padded_dataset(rows):
        assert (each.layout, each.memory_type, each.dtype) == ("padded", "host", (2, 32, 1))
    by_name = cagra.load(cagra.Index(), filename=path), cagra.load(filename=path)
    for loaded in filled, cagra.load(path), *by_name, cagra.build(cagra.IndexParams(), dataset):
        np.testing.assert_equal(cagra.search(params, loaded, queries, 10), found)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_neighbors_may_be_uint32(index, convert):
    allowed = np.arange(416) % 60 == 0
    bitset = filters.from_bitset(np.packbits(allowed, bitorder="little").view(np.uint32))
    memory = np.zeros((20, 20), np.uint32)[:, ::2]
    distances, neighbors = search(index, neighbors=(given := convert(memory)), filter=bitset)
    assert neighbors is given
    assert (memory[:, 7:] == NONE).all()
    found = np.where(memory == NONE, -1, memory.astype(np.int64))
    assert recall("sqeuclidean", QUERIES, ROWS, (distances, found), allowed[:400]) == 1


def test_uint32_holds_high_ids_or_is_refused(index):
    neighbors, ids = np.zeros((20, 10), np.uint32), NONE - 400 + np.arange(400)
    search(cagra.from_graph(index.graph, ROWS, ids=ids), neighbors=neighbors)
    np.testing.assert_equal(neighbors, ids[search(index)[1]])
    with pytest.raises(ValueError, match=f"the index has had the id {NONE}; use int64"):
        search(cagra.from_graph(index.graph, ROWS, ids=ids + 1), neighbors=neighbors)
    with pytest.raises(ValueError, match=r"must be int64\[20, 10\] or uint32\[20, 10\], but is"):
        search(index, neighbors=neighbors.view(np.int32))


def test_the_cuda_array_interface_goes_through_cupy(index, monkeypatch):
    def lent(array):
        return OnlyCudaInterface(array, {})

    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(TypeError, match=r"dataset has only __cuda_array_interface__.*install CuPy"):
        build(lent(ROWS))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(asarray=lambda given: given.array))
    graph, ids = lent(index.graph.view(np.uint32)), lent(np.arange(400))
    neighbors, distances = (lent(np.zeros((20, 10), dtype)) for dtype in ("uint32", "float32"))
    remade = cagra.from_graph(graph, lent(ROWS), ids=ids)
    results = cagra.search(SEARCH, remade, lent(QUERIES), 10, neighbors, distances)
    assert results == (distances, neighbors)
    np.testing.assert_equal((distances.array, neighbors.array), search(index))


def test_each_call_waits_for_its_resources(index):
    waits = []
    given = {"resources": SimpleNamespace(sync=lambda: waits.append(1))}
    dataset = cagra.make_device_padded_dataset(ROWS, **given)
    other = cagra.from_graph(index.graph, ROWS, **given)
    other = cagra.update_dataset(cagra.load(saved(other, **given), **given), dataset, **given)
    cagra.extend(EXTEND, other, ROWS[:0], **given)
    np.testing.assert_equal(search(other, **given), search(index, resources=cagra.Resources()))
    assert len(waits) == 7
    with pytest.raises(TypeError, match=r"resources must be a cagra\.Resources, not int"):
        search(index, resources=0)


def test_a_graph_is_loaded_and_then_given_its_rows(index):
    loaded = cagra.Index()
    with pytest.raises(ValueError, match="the index is empty"):
        search(loaded)
    with pytest.raises(ValueError, match="the file has no dataset for out_dataset"):
        cagra.load(loaded, saved(index, include_dataset=False), cagra.Dataset())
    with pytest.raises(ValueError, match="out_dataset must be empty"):
        cagra.load(loaded, saved(index), cagra.make_device_padded_dataset(ROWS))
    cagra.load(loaded, saved(index))
    traced = gnnc.jit(lambda: search(loaded), target="reference")
    np.testing.assert_equal(traced()[1], search(index)[1])

    cagra.load(loaded, saved(index, include_dataset=False))
    assert (loaded.trained, len(loaded), loaded.dim, loaded.graph_degree) == (True, 400, 16, 16)
    np.testing.assert_equal(loaded.graph, index.graph)
    for call in traced, lambda: search(loaded), lambda: cagra.extend(EXTEND, loaded, ROWS):
        with pytest.raises(ValueError, match=r"has no rows.*update_dataset"):
            call()
    with pytest.raises(ValueError, match=r"shape \(399, 16\), but the index has \(400, 16\)"):
        cagra.update_dataset(loaded, ROWS[1:])
    rows = ROWS.copy()
    assert cagra.update_dataset(loaded, rows) is loaded
    rows[:] = 0
    assert_same_results(loaded, index)


def test_other_rows_replace_those_of_an_index(index):
    other = cagra.update_dataset(cagra.load(saved(index)), rows := ROWS * 3)
    rows[:] = 0
    np.testing.assert_equal(other.graph, index.graph)
    assert_finds(other, ROWS * 3)


def test_the_forms_of_extend():
    def extended(*arguments, **named):
        return cagra.extend(EXTEND, build(ROWS[:200]), *arguments, **named)

    assert_finds(expected := extended(ROWS[200:]), ROWS)
    assert_same_results(extended(additional_dataset=ROWS[200:]), expected)
    assert_same_results(extended(cagra.make_device_padded_dataset(ROWS), 200), expected)
    assert_finds(extended(extended_dataset=ROWS * 3, new_start_row=200), ROWS * 3)
    for arguments, named, message in [
        ((ROWS, 199), {}, "new_start_row is 199, but the index stores 400 rows"),
        ((ROWS[:9], 400), {}, "extended_dataset has 9 rows, fewer than the index's 400"),
        ((), {"extended_dataset": ROWS}, "needs new_start_row"),
        ((ROWS,), {"additional_dataset": ROWS}, "give exactly one of"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            cagra.extend(EXTEND, expected, *arguments, **named)
    assert_finds(expected, ROWS)


def test_compression_in_both_releases(index):
    params = {"pq_dim": 8, "kmeans_n_iters": 4}
    compressed = build(compression=cagra.CompressionParams(**params))
    theirs = SimpleNamespace(**vars(cagra.CompressionParams(**params)))
    dataset = cagra.make_device_pq_dataset(theirs, ROWS)
    assert dataset.layout == "pq"
    true = all_distances("sqeuclidean", QUERIES, ROWS)
    attached = cagra.update_dataset(cagra.load(saved(index, include_dataset=False)), dataset)
    for each in compressed, attached, build(dataset, build_algo="iterative_cagra_search"):
        distances, found = search(each)
        assert each.traversal == "vpq"
        assert np.mean(np.take_along_axis(true, found, 1) <= np.sort(true)[:, 9:10]) >= 0.9
        np.testing.assert_equal(distances[:, 0], search(compressed)[0][:, 0])
    assert_finds(cagra.update_dataset(compressed, ROWS), ROWS)
    with pytest.raises(ValueError, match='compression needs metric="sqeuclidean"'):
        build(dataset, metric="cosine")
    with pytest.raises(TypeError, match="extended_dataset must hold rows"):
        cagra.extend(EXTEND, attached, dataset, 400)


def test_compression_parameters_are_honoured():
    def codes(**params):
        settings = cagra.CompressionParams(pq_dim=8, kmeans_n_iters=2, **params)
        return cagra.make_device_pq_dataset(settings, ROWS)._space.compressed

    assert np.unique(codes(pq_bits=4).codes).tolist() == list(range(16))
    # Two rows can train only two centres, and only as many codes as they have parts.
    assert len(np.unique(codes(vq_kmeans_trainset_fraction=1 / 200).labels)) == 2
    assert len(np.unique(codes(pq_kmeans_trainset_fraction=1 / 200).codes)) == 16
    with pytest.raises(ValueError, match="pq_kmeans_trainset_fraction is 2, but must be from 0"):
        codes(pq_kmeans_trainset_fraction=2)


def test_the_parameters_of_cuvs_own_builders():
    with pytest.warns(UserWarning, match="ace_params has no effect") as caught:
        assert_finds(build(build_algo="ace", ace_params=cagra.AceParams(npartitions=2)), ROWS)
    assert caught[0].filename == __file__
    for name in "ivf_pq_build_params", "ivf_pq_search_params":
        with pytest.warns(UserWarning, match=f"{name} has no effect"):
            cagra.IndexParams(build_algo="ivf_pq", refinement_rate=1.2, **{name: object()})
    with pytest.raises(ValueError, match="use_disk is not supported"):
        cagra.IndexParams(build_algo="ace", ace_params=cagra.AceParams(use_disk=True))


@pytest.mark.gpu
def test_a_script_on_a_gpu():
    cupy = pytest.importorskip("cupy")

    def lent(host):
        array = cupy.asarray(host)
        return OnlyCudaInterface(array, array.__cuda_array_interface__)

    stream = cupy.cuda.Stream(non_blocking=True)
    given = {"resources": cagra.Resources(stream=stream.ptr)}
    index = cagra.build(cagra.IndexParams(**INDEX), lent(ROWS[:200]), **given)
    dataset = cagra.make_device_padded_dataset(lent(ROWS), **given)
    assert (dataset.memory_type, index.device) == ("device", "cuda:0")
    cagra.extend(EXTEND, index, dataset, 200, **given)
    loaded = cagra.load(cagra.Index(), saved(index, include_dataset=False), **given)
    for each in index, cagra.update_dataset(loaded, dataset, **given):
        neighbors = lent(np.zeros((20, 10), np.uint32))
        distances, _ = cagra.search(SEARCH, each, lent(QUERIES), 10, neighbors, **given)
        found = distances.get(), neighbors.array.get().astype(np.int64)
        assert recall("sqeuclidean", QUERIES, ROWS, found) >= 0.99

    neighbors = torch.zeros(20, 10, dtype=torch.int32, device="cuda").view(torch.uint32)
    only_one = torch.arange(400, device="cuda") == 3
    cagra.search(
        SEARCH, index, torch.tensor(QUERIES, device="cuda"), 10, neighbors, filter=only_one
    )
    assert neighbors.view(torch.int32).tolist() == [[3] + [-1] * 9] * 20
