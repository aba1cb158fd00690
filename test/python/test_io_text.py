"""Edge lists and tables as pandas, NumPy and NetworkX write them, in any encoding or archive."""

import bz2
import gzip
import lzma
import random
import tarfile
import zipfile

import networkx as nx
import numcodecs
import numpy as np
import pandas as pd
import pytest
from gnnc.io import FormatError, read_graph
from io_support import read, same, sample

pytestmark = pytest.mark.filterwarnings("error:.*(Left out|Windows-1252)")

ROADS = pd.DataFrame({"from": [0, 3, 12, 3], "to": [3, 12, 0, 3], "km": [0.5, -2, 1250, 0.25]})
FEATURES = pd.DataFrame(sample((6, 3), "float64"), columns=["a", "größe", "c d"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.csv"


def triples(data):
    ends = data.graph.edge_index if data.node_ids is None else data.node_ids[data.graph.edge_index]
    return [list(edge) for edge in zip(*ends.tolist(), data.edge_weight.tolist(), strict=True)]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sep": "\t"},
        {"sep": " "},
        {"sep": ";", "decimal": ","},
        {"quoting": 1},
        {"encoding": "utf-16"},
        {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
    ],
    ids=str,
)
def test_what_pandas_writes(path, options, index):
    for order in (["from", "to", "km"], ["km", "to", "from"]):
        ROADS[order].to_csv(path, index=index, **options)
        assert triples(read_graph(path)) == ROADS.values.tolist()
    FEATURES.to_csv(path, index=index, **options)
    same(read(path), FEATURES.values)
    same(read(path, name="größe"), FEATURES.values[:, 1])


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar", "tar.gz", "tar.bz2"])
def test_what_pandas_compresses(device, tmp_path, suffix):
    ROADS.to_csv(path := tmp_path / f"x.csv.{suffix}")
    assert triples(read_graph(path)) == ROADS.values.tolist()
    same(read(path, device, rows=slice(1, 3), dtype="float32"), np.float32(ROADS)[1:3])


@pytest.mark.parametrize(
    "compress", [gzip.compress, bz2.compress, lzma.compress, numcodecs.Zstd(checksum=True).encode]
)
def test_compressed_text_is_whole_or_refused(path, compress):
    edges = sample((2000, 2), "uint8")
    lines = "".join(f"{a} {b}\n" for a, b in edges).encode()
    path.write_bytes(compress(lines[:999]) + compress(lines[999:]))
    assert np.array_equal(read_graph(path).graph.edge_index, edges.T)
    whole = compress(lines)
    for at in [*range(20, len(whole), len(whole) // 9), len(whole) - 3]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(FormatError, match="truncated or damaged"):
                read_graph(path)


def test_an_archive_gives_its_one_file_of_data(tmp_path):
    (folder := tmp_path / "net").mkdir()
    for name in ("README.net", "meta.net", "out.net"):
        (folder / name).write_text("% asym posweighted\n1 2 3\n" if name == "out.net" else "words")
    with tarfile.open(path := tmp_path / "net.tar.bz2", "w:bz2") as archive:
        archive.add(folder, "net")
    assert triples(read_graph(path)) == [[0, 1, 3]]
    for names, words in [
        (["a.csv", "b.csv"], "holds 2 files"),
        (["xl/workbook.xml"], "save it as CSV"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            for name in names:
                archive.writestr(name, "0,1\n")
        with pytest.raises(FormatError, match=words):
            read_graph(path)


def test_names_in_windows_encodings(path):
    western = [["São Paulo", "Zoë", 1], ["Zoë", "O\u2019Hare", 2]]
    pd.DataFrame(western, columns=ROADS.columns).to_csv(path, encoding="cp1252")
    with pytest.warns(UserWarning, match="read as Windows-1252; give its encoding"):
        assert triples(read_graph(path, relabel=True)) == western
    for encoding, name in [
        ("cp1252", "Zoë"),
        ("cp1251", "Москва"),
        ("cp932", "東京、"),
        ("utf-16le", "ç"),
    ]:
        pd.DataFrame([["a", name, 1]], columns=ROADS.columns).to_csv(path, encoding=encoding)
        assert triples(read_graph(path, relabel=True, encoding=encoding)) == [["a", name, 1]]
    with pytest.raises(ValueError, match="does not know the encoding 'runes'"):
        read_graph(path, encoding="runes")
    path.write_bytes("a,東京、\n".encode("cp932"))
    with pytest.raises(FormatError, match="not UTF-8 or WINDOWS-1252 at offset 6"):
        read_graph(path, relabel=True)


@pytest.mark.parametrize("sep", ",;\t| ")
def test_any_names_that_pandas_quotes(path, sep):
    choose = random.Random(sep)
    names = ["".join(choose.choices('a1 ,;"\n\t#|', k=4)).join("xy") for _ in range(30)]
    names += ["a # b", "7 # c", "#"]
    for _ in range(20):
        edges = [[*choose.choices(names, k=2), choose.randrange(8) / 4] for _ in range(9)]
        frame = pd.DataFrame(edges, columns=ROADS.columns)
        frame["note"] = choose.choices([*names, *[""] * 9], k=9)
        frame = frame[choose.sample(list(frame), 4)]
        frame.to_csv(path, sep=sep, index=choose.random() < 0.5, quoting=choose.choice([1, 2]))
        with pytest.warns(UserWarning, match="column 'note'"):
            assert triples(read_graph(path, relabel=True)) == edges


def test_a_long_frame_with_its_index(path):
    frame = pd.DataFrame(sample((5000, 3), "uint16"), columns=ROADS.columns)
    frame.to_csv(path, lineterminator="\r\n")
    assert triples(read_graph(path)) == frame.values.tolist()
    assert (
        read_graph(path, columns=(1, 2)).graph.edge_index.T.tolist() == frame.values[:, :2].tolist()
    )


def test_quoted_line_breaks_across_passages(path):
    ends = sample((40_000, 2), "uint8")
    notes = pd.DataFrame({"note": 'a "b",\n\n# c\n1,2,3\n' * 4, "u": ends[:, 0], "v": ends[:, 1]})
    notes.to_csv(path, index=False)
    with pytest.warns(UserWarning, match="column 'note'"):
        assert np.array_equal(read_graph(path).graph.edge_index, ends.T)
    same(read(path, columns=[2, 1]), np.int64(ends[:, ::-1]))
    with path.open("a") as file:
        file.write("x,1,y\n")
    with pytest.raises(FormatError, match=f":{17 * len(ends) + 2}: 'y' is not"):
        read_graph(path)
    named = [["Main St\nNorth", 'the "end"', 1], ['the "end"', "a, b", 2]]
    pd.DataFrame(named, columns=ROADS.columns).to_csv(path)
    assert triples(read_graph(path, relabel=True)) == named


@pytest.mark.parametrize("delimiter", " ,\t")
def test_what_networkx_writes(path, delimiter):
    graph = nx.DiGraph()
    graph.add_edges_from((n, n + 1) for n in range(300))
    graph.add_edge(300, 0, note="it's {'weight': 9}, \"x\"", weight=np.float64(0.5), at=(1, 2))
    expected = [list(edge) for edge in graph.edges(data="weight", default=1)]
    nx.write_edgelist(graph, path, delimiter=delimiter)
    with pytest.warns(UserWarning, match="columns 'note', 'at'"):
        assert triples(read_graph(path)) == expected
    assert triples(read_graph(path, columns=(0, 1, 3))) == expected
    assert read_graph(path, columns=(0, 1)).edge_weight is None

    graph = nx.DiGraph([("a", "b", {"weight": 2.5}), ("b", "c", {"weight": 1e-30})])
    for write in (nx.write_edgelist, nx.write_weighted_edgelist):
        write(graph, packed := path.with_suffix(".bz2"), delimiter=delimiter)
        data = read_graph(packed, relabel=True, weight_dtype="float64")
        assert triples(data) == [["a", "b", 2.5], ["b", "c", 1e-30]]


@pytest.mark.parametrize("delimiter", " ,")
def test_what_numpy_writes(path, delimiter):
    header = delimiter.join(["target", "source", "weight"])
    np.savetxt(path, ROADS[["to", "from", "km"]], delimiter=delimiter, header=header)
    assert triples(read_graph(path)) == ROADS.values.tolist()
    for x in (sample((300, 500), "float64"), sample((1, 3), "float64"), sample(9, "float64")):
        np.savetxt(path, x, delimiter=delimiter, header="made up")
        same(read(path), x)
    np.savetxt(path, x := sample((5, 2), "int64"), "%d", delimiter)
    same(read(path), x)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(FEATURES.values),
        pd.DataFrame({"a": [np.nan, 2, np.nan], "b": [1, np.nan, -np.inf]}),
        pd.DataFrame({"a": [np.nan, 2, np.nan]}),
        pd.DataFrame({"label": [0, 1, 1]}),
        pd.get_dummies(["x", "y", "x"]),
    ],
    ids=["numbered", "missing", "one with missing", "labels", "bools"],
)
def test_a_table_keeps_its_type_and_its_gaps(path, frame):
    for index in (False, True):
        frame.to_csv(path, index=index)
        same(read(path), frame.values.squeeze())


def test_a_first_value_that_is_missing_keeps_its_row(path):
    pd.Series(values := np.array([np.nan, 1, 2])).to_csv(path, index=False, header=False)
    same(read(path), values)


@pytest.mark.parametrize(
    ("values", "delimiter"),
    [([3, 1], ","), ([0.5, 1.5], ","), ([[3, 4], [5, 6]], " "), ([[0.5, 1.5], [2.5, 3.5]], " ")],
)
def test_numbered_columns_never_pass_for_a_row(path, values, delimiter):
    pd.DataFrame(values).to_csv(path, sep=delimiter, index=False)
    with pytest.raises(FormatError, match=":1: it may be a header that numbers the columns"):
        read(path)
    assert read(path, header=True).tolist() == values
    assert read(path, header=False)[1:].tolist() == values


@pytest.mark.parametrize(
    ("contents", "words", "options"),
    [
        ("0,1\n3,4\n", ":1: it may be a header that numbers the columns", {"header": True}),
        (
            "id,2020\n3,4\n",
            ":1: 'id' in column 0 is not a number; say that there",
            {"header": True},
        ),
        (",a,b\n7,3,4\n", ":1: the first column labels the rows", {"columns": (1, 2)}),
        ("Title\n\nname,a,b\nx,3,4\n", ":4: 'x' in column 0 is not", {"columns": range(1, 3)}),
        ("1,2\n,\n3,4\n", ":2: a row of empty cells", None),
        (",\n1,2\n3,4\n", ":1: a row of empty cells", None),
        ("#DIV/0!\n1\n4\n", ":1: '#DIV/0!' in column 0 is not a number", None),
        ("y\n1\n\n3\n", ":3: a row of empty cells", None),
        ("a,b\n?,?\n1,2\n", ":2: a second row of words", None),
        ("1,2\n3,4\n5\n", ":3: expected 2 fields, but found 1", None),
        ("2 3\n1 2 3\n4 5 6\n", ":2: expected 2 fields, but found 3", None),
        ("1\t1,250\n", ":1: the comma in a number may mark", None),
        ("%%MatrixMarket matrix array real general\n1 1\n5\n", "only as a graph", None),
    ],
)
def test_an_ambiguous_table_is_refused(path, contents, words, options):
    path.write_text(contents)
    with pytest.raises(FormatError, match=words):
        read(path)
    if options:
        assert read(path, **options).tolist() == [[3, 4]]
