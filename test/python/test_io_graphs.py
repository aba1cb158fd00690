"""Graphs in text, in Matrix Market, in NumPy's files and in gnnc's own."""

import gzip
import json
import shutil

import gnnc
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from conftest import DATA
from gnnc.io import FormatError, GraphData, read_graph
from io_support import host, same

pytestmark = pytest.mark.filterwarnings("error:.*Left out")

EDGES = [[0, 3, 12, 3, 7], [3, 12, 0, 3, 12]]
WEIGHTS = [0.5, -2.0, 1250.0, 0.25, 3.0]


@pytest.fixture
def text(tmp_path):
    def load(contents, name="edges", **options):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return read_graph(path, **options)

    return load


def edges_of(data):
    return host(data.graph.edge_index).tolist()


def lines(form):
    return "".join(form.format(*row) for row in zip(*EDGES, WEIGHTS, strict=True))


@pytest.mark.parametrize(
    ("name", "nodes", "edges"),
    [
        ("bcspwr10.mtx", 5300, 21_842),
        ("rajat01.mtx", 6833, 43_250),
        ("p2p-Gnutella08.txt.gz", 6301, 20_777),
        ("cora.npz", 2708, 10_556),
    ],
)
def test_real_graphs_have_their_known_counts(device, name, nodes, edges):
    path = DATA / name
    if not path.exists():
        pytest.skip(f"{path} is absent; GNNC_TEST_DATA names another folder")
    data = read_graph(path, device=device)
    graph = data.graph
    assert (graph.num_src_nodes, graph.num_dst_nodes, graph.num_edges) == (nodes, nodes, edges)
    assert graph.device.startswith(device)
    if name.endswith("mtx"):
        matrix = scipy.io.mmread(path, spmatrix=False)
        assert sorted(zip(*edges_of(data), strict=True)) == sorted(zip(*matrix.coords, strict=True))
    elif name.endswith("gz"):
        assert edges_of(data) == np.loadtxt(path, int).T.tolist()


PLAIN, WEIGHTED = lines("{},{}\n"), lines("{},{},{}\n")
SAVINGS = {
    "spaces": lines("{} {}\n"),
    "tabs": lines("{}\t{}\n"),
    "aligned": lines("  {:4}  {:4} \n"),
    "tabs and spaces": lines("{}\t{}\n").replace("7\t", "7 "),
    "bars": lines("{}|{}\n"),
    "comma and space": lines("{}, {}\n"),
    "quoted": '"from","to"\n' + lines('"{}","{}"\n'),
    "no last newline": PLAIN[:-1],
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "bom": "\ufeff" + PLAIN,
    "utf-16": ("a\tb\r\n" + lines("{}\t{}\r\n")).encode("utf-16"),
    "gzip": gzip.compress(PLAIN.encode()),
    "gzip members": gzip.compress(PLAIN[:6].encode())
    + gzip.compress(PLAIN[6:].encode() + b"\n" * 9999),
    "comments": "# 13 nodes, 5 edges\n% 1 2\n" + lines("{} {} # an edge\n// 4 4\n"),
    "blank rows": "\n\n" + lines("{},{}\n,\n \n"),
    "trailing delimiters": lines("{};{};;\n"),
    "header": "a,b\n" + PLAIN,
    "header the other way": "Target,Source\n" + lines("{1},{0}\n"),
    "title": "Roads of 2024\n\n" + PLAIN,
    "title and header": "Roads, as surveyed;\n;\nFromNodeId;ToNodeId\n" + lines("{};{}\n"),
    "title of two words": "My graph\nsrc dst\n" + lines("{} {}\n"),
    "excel's hint": "sep=;\n" + lines("{};{}\n"),
    "pandas": pd.DataFrame({"a": EDGES[0], "b": EDGES[1]}).to_csv(),
    "pandas with tabs": pd.DataFrame({"a": EDGES[0], "b": EDGES[1]}).to_csv(sep="\t"),
    "pandas with spaces": pd.DataFrame({"source": EDGES[0], "target": EDGES[1]}).to_csv(sep=" "),
    "pandas without names": pd.DataFrame(np.transpose(EDGES)).to_csv(),
    "pandas twice": pd.DataFrame({"Unnamed: 0": range(5), "a": EDGES[0], "b": EDGES[1]}).to_csv(
        index=False
    ),
    "numpy": lines("{:.18e} {:.18e}\n"),
    "networkx": lines("{} {} {{}}\n"),
    "direction in part of a name": "to_station,from_station\n" + lines("{1},{0}\n"),
    "header in a comment": "# Nodes: 13 Edges: 5\n# ToNodeId\tFromNodeId\n" + lines("{1}\t{0}\n"),
    "more names than cells": "# target,source,note\n" + lines("{1},{0},\n"),
    "format in a comment": "% Format: target -> source\n" + lines("{1},{0}\n"),
}
WEIGHTED_SAVINGS = {
    "plain": WEIGHTED,
    "exponents": lines("{} {} {:+E}\n"),
    "header": "u,v,km\n" + WEIGHTED,
    "ids of nodes": "node_id,neighbor_id,score\n" + WEIGHTED,
    "id first": "id,friend_id,strength\n" + WEIGHTED,
    "prose in a comment": "# source to target\n# distance in km\n" + lines("{} {} {}\n"),
    "a comment that names two": "# target source\n" + lines("{1} {0} {2}\n"),
    "weight first": "weight\tdst\tsrc\n" + lines("{2}\t{1}\t{0}\n"),
    "decimal commas": lines("{};{};{}\r\n").replace(".", ","),
    "thousands": lines("{}\t{}\t{:,}\n").replace("-", "\u2212"),
    "thousands by points": lines("{};{};{:_}\n").replace(".", ",").replace("_", "."),
    "thousands by spaces": lines("{};{};{:_}\n").replace(".", ",").replace("_", "\u00a0"),
    "decimal commas and spaces": lines("{} {} {}\n").replace(".", ","),
    "pandas": pd.DataFrame({"a": EDGES[0], "b": EDGES[1], "c": WEIGHTS}).to_csv(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_ordinary_savings_give_the_same_graph(text, saving):
    data = text(SAVINGS[saving])
    assert (edges_of(data), data.graph.num_dst_nodes) == (EDGES, 13)
    assert data.edge_weight is data.node_ids is None
    data = text(SAVINGS[saving], relabel=True)
    assert data.node_ids[edges_of(data)].tolist() == EDGES


@pytest.mark.parametrize("saving", WEIGHTED_SAVINGS)
def test_weights_follow_their_edges(text, device, saving):
    data = text(WEIGHTED_SAVINGS[saving], device=device)
    assert edges_of(data) == EDGES
    same(data.edge_weight, np.float32(WEIGHTS))


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (PLAIN + "4\n", ":6: expected 2 fields, but found 1"),
        (PLAIN + "4,5,6\n", ":6: expected 2 fields, but found 3"),
        (WEIGHTED + "4,5\n", ":6: expected 3 fields"),
        ("4\n" + PLAIN, ":1: it has 1 fields"),
        ("13 13 5\n" + lines("{} {}\n"), ":1: it has 3 fields, but most lines have 2"),
        ("4,x\n" + PLAIN, ":1: 'x' is not a node's number"),
        (",4\n" + PLAIN, ":1: it has 1 fields"),
        (PLAIN + "#N/A,4\n", ":6: '#N/A' is not"),
        ("#REF!,4\n" + PLAIN, ":1: '#REF!' is not"),
        ("#\n\n" + PLAIN + "4,5.5\n", ":8: '5.5' is not a node's number"),
        (PLAIN + "4,-1\n", ":6: '-1' is not a node's number"),
        (PLAIN + "4,1.23457E+11\n", ":6: '1.23457E.11' is not"),
        (PLAIN + "4,99999999999999999999\n", ":6: .* ask for relabel"),
        (PLAIN + '4,"5\n', ":6: a quote is not closed"),
        (WEIGHTED + "4,5,n/a\n", ":6: expected a weight"),
        (WEIGHTED + "4,,1\n", ":6: an id is empty"),
        ("a,b\nb,c\n", ":1: 'a' is not a node's number; if the ids are names, ask for relabel"),
        ("a,b\nb,c\nc,d\n1,2\n", ":1: 'a' is not a node's number"),
        (lines("{} {} {} 99\n"), "which of 4 columns"),
        (lines("{} {} likes\n"), "third column is not a weight"),
        ("weight,a,b\n" + WEIGHTED, ":1: the header does not say"),
        ("0\t1\t1,250\n", ":1: the comma in a number may mark decimals or thousands"),
        ("0;1;1,5\n1;2;1.250\n", "use one decimal mark"),
        ("0 1000000000\n", "1000000001 nodes for only 1 edges; ask for relabel"),
        ("source target\n" + lines("{} {} {}\n"), ":1: the header has 2 names for 3 columns"),
        ('"a" "b"\n"1" 5 6\n"2" 6 7\n', ":1: the first column may number the rows"),
        ("id,a,b\n1,5,6\n2,6,7\n", ":1: the first column may number the rows"),
        (",5,0.5\n" + WEIGHTED, ":1: an id is empty"),
        ("source,source,target\n1,2,3\n", ":1: the header does not say"),
        ("from,to,km,minutes\n" + lines("{},{},{},9\n"), ":1: the weight may be 'km' or 'minutes'"),
        ("from,to,km\n0,1,\n1,2,1.5\n", ":2: .* fill in its weight"),
        ("year,exporter,importer\n" + lines("2010,{},{}\n"), ":1: the header does not say"),
        ("# year exporter importer\n" + lines("2010 {} {}\n"), ":1: the header does not say"),
        ("# h,r,t\n" + lines("{},1,{}\n"), ":1: the header does not say"),
        ("0,5,6\n1,6,7\n2,5,7\n", ":1: the first column may number the rows"),
        ("".join(f"{3 * n},5,6\n" for n in range(40)), ":1: the first column may number the rows"),
        ("0,1,2\n" + WEIGHTED, ":1: it may be a header that numbers the columns"),
        (lines("{} {} 1700000000\n"), ":1: the column 2 may hold times"),
        ("src,dst,seen\n" + lines("{},{},1700000000123\n"), ":2: the column 'seen' may hold times"),
        (lines("{},{},20240131\n"), "may hold times"),
        ("% sym unweighted\n0 1\n", "ids begin at 1"),
        ("% sym unweighted\n% 3 4 4\n1 2\n", "ends after 1 of the 3 edges"),
        ("p sp 3 2\na 1 2 5\n", "has 1 edges, but declares 2"),
        ("p sp 3 1\na 1 4 5\n", ":2: nodes are numbered from 1 to 3"),
        ("p cnf 3 1\n1 -3 0\n", "not 'cnf'"),
        ("(0, 0) (0, 1) {}\n", ":1: expected 2 fields, but found 4"),
        ("0 1 {'km': 2, 'lanes': 3}\n", "the weight may be 'km' or 'lanes'"),
        ("0 1 {'km': 2}\n1 2 {}\n", ":2: .* fill in its weight"),
        ("# nothing\n", "holds no edges"),
        ("words\n", "expected two ids"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-3], "truncated or damaged"),
        (b"\0\1\2", "zero byte at offset 0"),
        pytest.param("1 " * 50_000, "one edge on each line", id="long"),
    ],
)
def test_damage_and_ambiguity_are_named(text, contents, words):
    with pytest.raises(FormatError, match=f"edges.*{words}"):
        text(contents)


@pytest.mark.parametrize(
    ("contents", "is_weighted", "left_out"),
    [
        ("from,to,km,note\n" + lines("{},{},{},x\n"), True, "column 'note'"),
        ("source,target,distance,weight\n" + lines("{},{},9,{}\n"), True, "column 'distance'"),
        ("time,src,dst,km\n" + lines("1700000000,{},{},{}\n"), True, "column 'time'"),
        ("id,source,label,target\n" + lines("9,{},x y,{}\n"), False, "columns 'id', 'label'"),
        ("row,source,target\n" + lines("x,{},{}\n"), False, "column 'row'"),
        ("subject,predicate,object\n" + lines("{},1,{}\n"), False, "column 'predicate'"),
        ("user,item,timestamp\n" + lines("{},{},7\n"), False, "column 'timestamp'"),
        ("u,v,edge_type\n" + lines("{},{},2\n"), False, "column 'edge_type'"),
        (",a,b\n" + lines("9,{},{}\n"), False, "column 0"),
    ],
)
def test_no_column_is_left_out_silently(text, contents, is_weighted, left_out):
    with pytest.warns(UserWarning, match=f"edges: Left out the {left_out}; give the columns"):
        data = text(contents)
    assert edges_of(data) == EDGES
    assert (data.edge_weight.tolist() == WEIGHTS) if is_weighted else (data.edge_weight is None)


def test_konect_is_read_as_its_first_lines_say(text):
    data = text("% sym positive\n% 3 5 5\n1 2 7\n3 3 8\n2 3 9\n")
    assert (edges_of(data), data.graph.num_dst_nodes) == ([[0, 2, 1, 1, 2], [1, 2, 2, 0, 1]], 5)
    assert data.edge_weight.tolist() == [7, 8, 9, 7, 9]
    assert text("% asym unweighted\n4\t2\n", relabel=True).node_ids.tolist() == [2, 4]
    graph = text("% bip unweighted\n1 1\n3 2\n").graph
    assert (graph.num_src_nodes, graph.num_dst_nodes, graph.num_edges) == (3, 2, 2)
    with pytest.raises(ValueError, match="is bipartite"):
        text("% bip unweighted\n1 1\n", relabel=True)
    with pytest.warns(UserWarning, match="column 3, which holds times"):
        assert text("% asym posweighted\n1 2 .5 1700000001\n").edge_weight.tolist() == [0.5]


def test_dimacs_counts_from_one(text):
    data = text("c roads\np sp 4 2\nc arcs\na 1 2 7\na 3 1 9\n")
    assert (edges_of(data), data.graph.num_dst_nodes) == ([[0, 2], [1, 0]], 4)
    assert data.edge_weight.tolist() == [7, 9]
    for contents in ("p edge 3 1\ne 1 3\n", "p col 3 2\ne 1 3\ne 3 1\n"):
        assert edges_of(text(contents)) == [[0, 2], [2, 0]]
    assert text("c d\np q\n", relabel=True).graph.num_edges == 2


def test_options_settle_ambiguity(text):
    data = text(lines("{} {} 1700000001\n"), columns=(0, 1, 2), weight_dtype="int64")
    assert data.edge_weight.tolist() == [1700000001] * 5
    assert edges_of(text("# target,source\n" + PLAIN, header=False)) == EDGES
    data = text(lines("9 {1} {0} {2} x\n"), columns=(2, 1, 3), weight_dtype="float64")
    assert (edges_of(data), data.edge_weight.dtype) == (EDGES, np.float64)
    assert edges_of(text("0,1\n" + PLAIN, header=True)) == EDGES
    assert text("from,to\nto,b\n", relabel=True, header=False).graph.num_edges == 2
    assert text("from,to\nto,b\n", relabel=True, header=True).graph.num_edges == 1
    assert edges_of(text(",1,2\nx,3,4\n", columns=(1, 2))) == [[1, 3], [2, 4]]
    assert text("", num_nodes=3).graph.num_edges == 0
    assert text(PLAIN, num_nodes=(13, 20)).graph.num_dst_nodes == 20
    with pytest.raises(FormatError, match="edge 2 has the source 12, but there are 12 nodes"):
        text(PLAIN, num_nodes=12)
    with pytest.raises(ValueError, match="cannot be given too"):
        text(PLAIN, num_nodes=13, relabel=True)
    with pytest.raises(ValueError, match="different positions"):
        text(PLAIN, columns=(1, 1))


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ("source,target\nZoë,New York\nb,Zoë\n", [["Zoë", "b"], ["New York", "Zoë"]]),
        ('"a,""x""",b\nb,"#c"\n', [['a,"x"', "b"], ["b", "#c"]]),
        ("who,whom,how\na,b,1\nb,c,2\n", [["a", "b"], ["b", "c"]]),
        ("Ann,Bob\nBob,Nan\n", [["Ann", "Bob"], ["Bob", "Nan"]]),
        ("b,Apt # 4\nb,Apt # 5\n", [["b", "b"], ["Apt # 4", "Apt # 5"]]),
        ('a\t5" disk\n5" disk\t"Al" B\n', [["a", '5" disk'], ['5" disk', '"Al" B']]),
        ("a b\nc d\n", [["a", "c"], ["b", "d"]]),
        ("7 007\n7 8\n", [["7", "7"], ["007", "8"]]),
        ("1 2\n2 x\n", [["1", "2"], ["2", "x"]]),
        ("-5 9000000000000000001\n10 -5\n", [[-5, 10], [9000000000000000001, -5]]),
    ],
)
def test_names_and_sparse_numbers_are_relabelled(text, contents, expected):
    data = text(contents, relabel=True)
    assert data.node_ids[edges_of(data)].tolist() == expected
    assert data.node_ids.tolist() == sorted({*expected[0], *expected[1]})


@pytest.mark.parametrize(
    ("contents", "options", "words"),
    [
        ("user,friend\na,b\nc,d\nc,e\n", {}, ":1: it may be a header or an edge"),
        ("a,b\n#tag,a\n", {}, ":2: '#tag,a' may be a comment or an edge"),
        ("a,b,1\n#tag,a,2\n", {"columns": (0, 1)}, ":2: '#tag,a,2' may be a comment"),
        ("#x,b\na,b\n", {}, ":1: .* since 'b' is a node"),
        ("New York Boston\nBoston Miami\nMiami Austin\n", {}, ":1: .* since 'Boston' is a node"),
        ("alice,bob\nbob,1\nalice,2\n", {}, ":1: .* since 'bob' is a node"),
        ("node1 node2\nnode2 node3\n", {}, ":1: .* since 'node2' is a node"),
        ("a,b,\nx,y,1\ny,z,2\n", {"header": False}, ":1: it has 2 fields"),
    ],
)
def test_names_that_could_be_something_else_are_refused(text, contents, options, words):
    with pytest.raises(FormatError, match=words):
        text(contents, relabel=True, **options)


def test_a_long_file_keeps_its_order_and_its_line_numbers(text):
    rng = np.random.default_rng(0)
    edges = rng.integers(10**5, size=(300_000, 2))
    rows = [f"{a} {b}" + "\n# note" * (a % 1000 == 0) for a, b in edges.tolist()]
    contents = "\n".join(rows) + "\n"
    assert np.array_equal(text(contents).graph.edge_index, edges.T)
    with pytest.raises(FormatError, match=f":{contents.count(chr(10)) + 1}: 'x' is not"):
        text(contents + "1 x\n")
    for head in ("\ufeffsource target\n", "# " + "-" * 70 + "\n" * 2**21):
        graph = text(f"{head}{contents}{2**31} 1", num_nodes=(2**31 + 1, 10**5)).graph
        assert np.array_equal(graph.edge_index, np.vstack([edges, [2**31, 1]]).T)
    data = text(contents + "1 x\n", relabel=True)
    assert data.node_ids[data.graph.edge_index[:, -2]].tolist() == list(map(str, edges[-1]))


def test_ids_of_every_length_keep_their_digits(text):
    ids = [int("9081726354453627189"[-length:]) for length in range(1, 20)] + [10**8, 10**16, 0]
    pairs = [[a, b] for a in ids for b in ids]
    data = text("".join(f"{a} {b}\n" for a, b in pairs), relabel=True)
    assert data.node_ids[edges_of(data)].T.tolist() == pairs
    for mark in ":/é":
        with pytest.raises(FormatError, match=f"'2{mark}' is not"):
            text(f"{PLAIN}1,2{mark}\n{PLAIN * 9}")


def test_undirected_adds_only_the_reverses_that_are_missing(text):
    data = text("0 1 1\n1 0 2\n2 2 3\n1 2 4\n0 1 5\n", undirected=True)
    assert edges_of(data) == [[0, 1, 2, 1, 0, 2, 1], [1, 0, 2, 2, 1, 1, 0]]
    assert data.edge_weight.tolist() == [1, 2, 3, 4, 5, 4, 5]


def dense(data):
    graph = data.graph
    matrix = np.zeros((graph.num_src_nodes, graph.num_dst_nodes))
    weights = 1 if data.edge_weight is None else host(data.edge_weight)
    np.add.at(matrix, tuple(edges_of(data)), weights)
    return matrix


def random_matrix(shape):
    rng = np.random.default_rng(0)
    return rng.integers(-9, 9, shape) * (rng.random(shape) < 0.3)


@pytest.mark.parametrize("field", ["real", "integer", "pattern"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_what_scipy_writes_as_matrix_market(text, tmp_path, field, symmetry):
    x = random_matrix((9, 9 if symmetry == "symmetric" else 14))
    x = x + x.T if symmetry == "symmetric" else x
    scipy.io.mmwrite(tmp_path / "m.mtx", scipy.sparse.coo_array(x), field=field, symmetry=symmetry)
    contents = (tmp_path / "m.mtx").read_bytes()
    for saved in (
        contents,
        gzip.compress(contents),
        b"\xef\xbb\xbf" + contents.replace(b"\n", b"\r\n"),
    ):
        data = text(saved)
        np.testing.assert_array_equal(dense(data), x != 0 if field == "pattern" else x)
        assert (data.edge_weight is None) == (field == "pattern")


def test_a_matrix_is_never_taken_for_an_edge_list(text):
    with pytest.raises(FormatError, match="begins with '%%MatrixMarket"):
        text("3 3 1\n1 2 0.5\n", "m.mtx")
    banner = "%%MatrixMarket matrix coordinate pattern general\n"
    with pytest.raises(FormatError, match="1000000000000 nodes for only 1 edges"):
        text(f"{banner}{10**12} {10**12} 1\n1 2\n")
    unsigned = banner.replace("pattern", "unsigned-integer")
    assert text(f"{unsigned}2 2 1\n1 2 7\n", weight_dtype="uint8").edge_weight.tolist() == [7]
    with pytest.raises(ValueError, match="neither relabelled nor undirected"):
        text(f"{banner}2 3 1\n1 2\n", undirected=True)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("compressed", [False, True])
def test_what_scipy_saves(device, tmp_path, layout, compressed):
    x, path = random_matrix((9, 14)), tmp_path / "m.npz"
    scipy.sparse.save_npz(path, scipy.sparse.coo_array(x).asformat(layout), compressed)
    np.testing.assert_array_equal(dense(read_graph(path, device=device)), x)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"indptr": [0, 3, 2]}, "decrease"),
        ({"indptr": [1, 1, 2]}, "from 1 to 2"),
        ({"indices": [0, 2]}, "edge 1 has the destination 2"),
        ({"indices": [0.0, 1.0]}, "must hold whole numbers"),
        ({"data": [1.0]}, "there are 2 edges"),
        ({"format": "dia"}, "'dia' form"),
        ({"shape": [2, 2**50]}, "from 0 to 2.40"),
    ],
)
def test_a_sparse_matrix_that_makes_no_sense_is_refused(tmp_path, changes, words):
    arrays = {
        "format": b"csr",
        "shape": [2, 2],
        "indptr": [0, 1, 2],
        "indices": [0, 1],
        "data": [1, 1],
    }
    np.savez(tmp_path / "m.npz", **arrays | changes)
    with pytest.raises(FormatError, match=words):
        read_graph(tmp_path / "m.npz")


def test_arrays_of_edges(tmp_path):
    for array in (np.array(EDGES), np.uint16(EDGES).T.copy()):
        np.save(tmp_path / "e.npy", array)
        assert edges_of(read_graph(tmp_path / "e.npy")) == EDGES
    np.savez(tmp_path / "e.npz", edge_index=EDGES, edge_weight=WEIGHTS)
    assert read_graph(tmp_path / "e.npz").edge_weight.tolist() == WEIGHTS
    np.savez(tmp_path / "e.npz", edge_index=EDGES, edge_attr=np.c_[WEIGHTS])
    assert read_graph(tmp_path / "e.npz").edge_weight.tolist() == WEIGHTS
    np.savez(tmp_path / "e.npz", edge_index=EDGES, edge_attr=np.ones((5, 3)))
    with pytest.warns(UserWarning, match="Left out 'edge_attr'"):
        assert read_graph(tmp_path / "e.npz").edge_weight is None
    np.savez(tmp_path / "e.npz", edge_index=EDGES, edge_weight=np.arange(5) + 2**40, num_nodes=20)
    data = read_graph(tmp_path / "e.npz", weight_dtype="int64")
    assert (data.graph.num_dst_nodes, data.edge_weight[1]) == (20, 2**40 + 1)


@pytest.mark.parametrize("compression", ["auto", "gzip", None])
def test_a_stored_graph_comes_back_whole(text, device, tmp_path, compression):
    path = tmp_path / "g.zarr"
    for contents in (WEIGHTED, "é,b,1\nb,c,2\n"):
        data = text(contents, relabel=True, device=device, weight_dtype="float64")
        gnnc.io.write(path, data, compression=compression)
        again = read_graph(path, device=device)
        assert edges_of(again) == edges_of(data)
        same(again.edge_weight, host(data.edge_weight))
        same(again.node_ids, data.node_ids)
    both_ways = read_graph(path, undirected=True, relabel=True)
    assert both_ways.edge_weight.tolist() == [1, 2, 1, 2]
    assert both_ways.node_ids[edges_of(both_ways)[0]].tolist() == ["é", "b", "b", "c"]

    for graph in (
        gnnc.CscGraph(np.array([0, 2, 2]), np.array([4, 0]), 7),
        gnnc.CscGraph.from_edges(np.zeros((2, 0), "int32"), 0),
    ):
        gnnc.io.write(path, graph, compression=compression)
        again = read_graph(path, device=device).graph
        assert again._counts() == graph._counts()
        same(again.edge_index, graph.edge_index)


@pytest.mark.parametrize(
    ("member", "values", "words"),
    [
        ("offsets", [1, 1, 2], "offsets"),
        ("offsets", [0, 3, 2], "offsets"),
        ("offsets", [0, 1, 1], "offsets"),
        ("indices", [0, 2], "2"),
        ("indices", [-1, 0], "-1"),
        ("indices", np.int32([0, 1]), "does not suit"),
        ("map_csc_to_coo", [1, 1], "map_csc_to_coo"),
        ("map_csc_to_coo", None, "is missing"),
        ("edge_weight", [1.0], "does not suit"),
    ],
)
def test_a_stored_graph_is_checked(device, tmp_path, member, values, words):
    path, graph = tmp_path / "g.zarr", gnnc.CscGraph.from_edges(np.array([[0, 1], [1, 0]]), 2)
    gnnc.io.write(path, GraphData(graph, np.ones(2)))
    shutil.rmtree(path / member)
    if values is not None:
        gnnc.io.write(path / member, np.array(values))
    for undirected in (False, True):
        with pytest.raises(FormatError, match=rf"g\.zarr.*{words}"):
            read_graph(path, device=device, undirected=undirected)


def test_a_newer_graph_is_refused(tmp_path):
    gnnc.io.write(path := tmp_path / "g", gnnc.CscGraph.from_edges(np.array([[0], [1]]), 2))
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["gnnc"]["version"] = 2
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(FormatError, match="a newer gnnc"):
        read_graph(path)
