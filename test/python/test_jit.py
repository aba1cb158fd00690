"""The tracer: what it accepts, what it specialises on, and what it says when it refuses."""

import pickle
import re
from typing import NamedTuple

import gnnc
import ml_dtypes
import numpy as np
import pytest
import torch

EDGES = np.array([[0, 1, 2, 2], [1, 1, 0, 2]])
G = gnnc.CscGraph.from_edges(EDGES, 3)
X = np.array([[1, 2], [3, 4], [5, 6]], np.float32)
SUMS = [[5, 6], [4, 6], [5, 6]]


@gnnc.jit
def neighbour_sum(g, x):
    return g.sum(g.src(x))


def compilations_during(action):
    before = gnnc.stats().compilations
    action()
    return gnnc.stats().compilations - before


class OtherLibrary:
    """An array that is known only through DLPack and the array API."""

    def __init__(self, array):
        self.array = array
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self):
        return OtherLibrary

    @staticmethod
    def from_dlpack(source):
        return OtherLibrary(np.from_dlpack(source))


def test_results_come_back_in_the_callers_library():
    assert isinstance(neighbour_sum(G, X), np.ndarray)
    assert neighbour_sum(G, torch.tensor(X)).equal(torch.tensor(SUMS).float())
    assert neighbour_sum(G, OtherLibrary(X)).array.tolist() == SUMS
    assert neighbour_sum(G, X.astype(ml_dtypes.bfloat16)).astype(int).tolist() == SUMS
    assert neighbour_sum(gnnc.CscGraph.from_edges(torch.tensor(EDGES), 3), X).tolist() == SUMS


def test_numpy_layouts():
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(3, 2)
    records = np.zeros(3, [("flag", "u1"), ("row", "f4", 2)])
    records["row"] = X
    for x in (X[::-1].copy()[::-1], np.asfortranarray(X), unaligned, records["row"]):
        assert neighbour_sum(G, x).tolist() == SUMS
    assert neighbour_sum(G, np.broadcast_to(X[0], (3, 2))).tolist() == [[1, 2], [2, 4], [1, 2]]


def test_operations_work_outside_jit():
    assert G.sum(G.src(X)).tolist() == SUMS
    assert gnnc.relu(X - 3).tolist() == [[0, 0], [0, 1], [2, 3]]


def test_new_counts_compile_nothing(target):
    def layer(g, x, w, bias):
        return g.mean(g.src(x / x.shape[1], 1) * w[:, None], 1) * 0.375 + bias / g.num_edges

    def call(nodes, edges, batch):
        device = "cuda" if target == "cuda" else "cpu"
        g = gnnc.CscGraph.from_edges(torch.randint(nodes, (2, edges), device=device), nodes)
        shapes = (batch, nodes, 4), (edges,), (4,)
        compiled(
            g, *(torch.ones(s, device=device, requires_grad=True) for s in shapes)
        ).sum().backward()

    compiled = gnnc.jit(layer, target=target)
    # Equal sizes in the first call must not tie axes together.
    assert compilations_during(lambda: call(4, 4, 4)) == 1
    assert (
        compilations_during(lambda: [call(*n) for n in [(1, 1, 1), (9, 0, 2), (300, 5000, 3)]]) == 0
    )


def test_numbers_are_run_time_values_unless_static():
    def scale(x, factor, negate=False):
        return -x * factor if negate else x * factor * 1.5

    dynamic, static = gnnc.jit(scale), gnnc.jit(scale, static_argnames="factor")
    assert (
        compilations_during(lambda: [dynamic(X, factor) for factor in (2, 0.5, np.float32(3))]) == 1
    )
    assert compilations_during(lambda: [static(X, factor) for factor in (2, 3, 2)]) == 2
    np.testing.assert_array_equal(dynamic(X, 3, negate=True), -3 * X)
    np.testing.assert_array_equal(static(X, 3, True), -3 * X)


def test_numpys_scalars_and_their_types_are_not_arrays():
    @gnnc.jit(static_argnames=("kind", "count"))
    def f(x, kind, count, factor):
        return (x.to(kind) * factor * np.float32(2)).reshape(count, -1)[np.int64(1)]

    y = f(X, np.float16, np.int64(2), np.float64(0.5))
    assert (y.dtype, y.tolist()) == (np.float16, [4, 5, 6])


def test_a_size_that_python_has_seen_is_not_reused():
    scaled = gnnc.jit(lambda g, x: g.sum(g.src(x)) * len(x) / x.shape[1])
    larger = gnnc.CscGraph.from_edges(EDGES, 4)
    assert scaled(G, X)[0].tolist() == [7.5, 9]
    assert scaled(larger, np.vstack([X, X[:1]]))[0].tolist() == [10, 12]


def test_an_axis_of_size_one_may_stretch_or_not():
    add = gnnc.jit(lambda a, b: a + b)
    for rows, other in [(1, 1), (3, 1), (3, 3), (1, 3), (1, 1)]:
        np.testing.assert_array_equal(add(X[:rows], X[:other]), X[:rows] + X[:other])


def test_a_graph_of_one_node_and_one_edge():
    layer = gnnc.jit(lambda g, x, shift: g.sum(g.src(x) + shift) + shift)
    loop = gnnc.CscGraph.from_edges(np.array([[0], [0]]), 1)
    assert layer(loop, X[:1], X[:1]).tolist() == [[3, 6]]
    centred = gnnc.jit(lambda g, x, b: g.sum(g.src(x + b[None] - x.mean(0, keepdims=True))))
    assert centred(loop, X[:1], X[1]).tolist() == [[3, 4]]
    basis = gnnc.jit(lambda g, d, centres: g.sum((d[:, None] - centres[None, :]) ** 2))
    assert basis(loop, X[0, :1], X[1]).tolist() == [[4, 9]]


@pytest.mark.parametrize(
    ("function", "dtype", "expected"),
    [
        (lambda g, x: x * g.in_degree()[:, None] ** -0.5, np.float16, np.float16),
        (lambda g, x: x + x.astype(np.float64), np.float32, np.float64),
        (lambda g, x: g.in_degree() * 2 - 1, np.float32, np.int64),
        (lambda g, x: g.in_degree() / 3, np.float32, np.float64),
        (lambda g, x: gnnc.zeros(3) / 3, np.float32, np.float32),
        (lambda g, x: gnnc.zeros(3) / 3, np.float64, np.float64),
    ],
)
def test_promotion(function, dtype, expected):
    assert gnnc.jit(function)(G, X.astype(dtype)).dtype == expected


def test_ints_and_numbers_keep_their_precision():
    ids = np.array([2**24, 2**24 + 1, -1])
    assert gnnc.jit(lambda ids, k: ids == k - 1)(ids, 2**24 + 2).tolist() == [False, True, False]
    clamped = gnnc.maximum(ids, 0)
    assert (clamped.dtype, clamped.tolist()) == (np.int64, [2**24, 2**24 + 1, 0])
    assert gnnc.jit(lambda x, a: x / (1 - a))(np.float32([1]), 0.999999)[0] == pytest.approx(1e6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_constants_beside_narrow_types(dtype):
    x = torch.tensor([-5, 0.1, 1], dtype=dtype, requires_grad=True)
    assert gnnc.jit(lambda x: x == 0.1)(x).tolist() == [False, True, False]
    for clamp, gradient in [(gnnc.maximum, [0, 1, 1]), (gnnc.minimum, [1, 0, 0])]:
        y = gnnc.jit(lambda x, clamp=clamp: clamp(x, 1e-3) + 0 * clamp(x, 0.03), target="cpu")(x)
        z = gnnc.jit(lambda x, clamp=clamp: clamp(x, 1e-3))(x)
        assert [torch.autograd.grad(r.sum(), x)[0].tolist() for r in (y, z)] == [gradient] * 2


@pytest.mark.parametrize(
    ("exponent", "at"), [(1.5, 0), (2, 0), (0, 0), (-2, 1e-10), (-8, 1e-3), (-0.5, 4)]
)
def test_gradients_of_powers_at_extremes(exponent, at):
    x = torch.tensor([float(at)], requires_grad=True)
    actual, expected = (
        torch.autograd.grad(f(x), x)
        for f in (gnnc.jit(lambda x: x**exponent), lambda x: x**exponent)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)


def test_dtypes_and_sizes_act_as_they_do_on_arrays():
    def probe(g, x):
        assert x.dtype == np.float32
        assert x.dtype != np.float64
        assert (x.dtype.kind, x.device, g.device) == ("f", "cpu", "cpu")
        assert f"{x.sum():.2f}" == "Traced(float32[])"
        return x / np.sqrt(x.shape[-1] * 2) / np.sqrt(x.shape[-1]) ** 2

    np.testing.assert_allclose(gnnc.jit(probe)(G, X), X / 4, rtol=1e-6)


def test_keywords_may_come_in_any_order():
    def function(x, *rest, scale=2.0, shift=3.0, **named):
        return x * scale - shift + sum(rest) + 10 * named.get("tens", 0) + named.get("ones", 0)

    compiled = gnnc.jit(function, static_argnames="shift")
    for names in [("scale", "shift"), ("shift", "scale"), ("tens", "ones"), ("ones", "tens")] * 2:
        options = dict(zip(names, (1.0, 5.0), strict=True))
        np.testing.assert_allclose(compiled(X, 1.0, X, **options), function(X, 1.0, X, **options))


@pytest.mark.parametrize("shape", [(3, 0, 2), (3, 2, 0), (0,)])
def test_empty_axes(shape):
    for target in ("cpu", "simt"):
        assert gnnc.jit(lambda x: x * 2, target=target)(np.ones(shape)).shape == shape


def test_a_trace_does_not_depend_on_how_its_first_graph_was_made():
    unmapped = gnnc.CscGraph(np.array([0, 1, 2, 3]), np.array([1, 2, 0]), 3)
    mapped = gnnc.CscGraph.from_edges(np.array([[2, 0, 1], [0, 1, 2]]), 3)
    out_weight, w = gnnc.jit(lambda g, w: g.reverse().sum(w)), np.float32([1, 10, 100])
    assert out_weight(unmapped.reverse(), w).tolist() == [1, 10, 100]
    assert out_weight(mapped, w).tolist() == [10, 100, 1]


def test_edge_data_where_graphs_have_equally_many_edges():
    def twice(g, w):
        looped = g.add_self_loops(replace=True)
        return looped.edge_data(looped.edge_data(w))

    w = np.float32([1, 10, 100])
    with_loops = gnnc.CscGraph.from_edges(np.array([[0, 1, 0], [0, 1, 1]]), 2)
    assert gnnc.jit(twice)(with_loops, w).tolist() == [100, 1, 1]

    def derived(g):
        return g.add_self_loops(replace=True).remove_self_loops()

    # The rows match only the third graph of one lineage, and the first and third of the other.
    assert derived(gnnc.CscGraph.from_edges(np.array([[0], [1]]), 2)).edge_data(w).tolist() == [1]
    assert derived(with_loops).edge_data(w).tolist() == [100]


def test_a_sum_of_integers_is_exact():
    assert gnnc.jit(lambda counts: counts.sum())(np.array([2**24, 1])) == 2**24 + 1


@pytest.mark.parametrize("exponent", [0, 1, 2, 5, -1, -2, 0.5, -0.5, 1.5, 3.0])
def test_powers(exponent):
    np.testing.assert_allclose(gnnc.jit(lambda x: x**exponent)(X), X**exponent, rtol=1e-6)


class Pair(NamedTuple):
    first: object
    second: object


def test_nested_arguments_and_results():
    @gnnc.jit
    def nested(g, inputs, *rest, scale=2.0):
        return {"pair": Pair(neighbour_sum(g, inputs["x"][0]) * scale, None), "rest": list(rest)}

    result = nested(G, {"x": [X]}, X, scale=1.0)
    assert result["pair"].first.tolist() == SUMS
    assert result["pair"].second is None
    assert result["rest"][0] is not X


def test_a_function_pickles():
    assert pickle.loads(pickle.dumps(neighbour_sum)) is neighbour_sum


def test_names_stay_text():
    def function(inputs):
        return inputs['"} // \\\n{0}'] * 2

    function.__name__ = 'a "name" {with}\nå and \0'
    for target in ("cpu", "simt", "reference"):
        assert gnnc.jit(function, target=target)({'"} // \\\n{0}': X}).tolist() == (2 * X).tolist()


def test_a_long_chain_is_split_into_kernels():
    @gnnc.jit
    def chain(x):
        for step in range(1500):
            x = x + step
        return x

    np.testing.assert_array_equal(chain(X), X + 1500 * 1499 / 2)


def test_stages_and_explanation():
    assert "gnn.gather src" in neighbour_sum.mlir(G, X, stage="traced")
    assert "gnn.accumulate sum" in neighbour_sum.mlir(G, X)
    assert re.search(r"gnn_neighbour_sum_L\d+_0_walk: walk by dst", neighbour_sum.explain(G, X))
    with pytest.raises(ValueError, match="unknown stage 'late'"):
        neighbour_sum.mlir(G, X, stage="late")


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda g, x: g.src(x) + x, ValueError, "mixes the nodes and the edges of g"),
        (
            lambda g, x: g.sum(x) + g.src(x),
            ValueError,
            "of x is 3 and the number of edges of g is 4",
        ),
        (lambda g, x: g.src(x)[2:], ValueError, "this slice needs an axis of fixed width"),
        (lambda g, x: g.src(x, axis=2), ValueError, "axis is 2, but the array has 2 axes"),
        (lambda g, x: g.softmax(g.src(x > 0)), TypeError, "needs floating-point values"),
        (
            lambda g, x: g.add_self_loops().edge_data(x),
            ValueError,
            r"one row for each edge .*\(4\)",
        ),
        (lambda g, x: x if x.sum() > 0 else -x, TypeError, "Use gnnc.where"),
        (lambda g, x: np.array([x]), TypeError, "cannot become a NumPy array"),
        (lambda g, x: g, TypeError, "returns only arrays"),
        (lambda g, x: None, TypeError, "returns no array"),
    ],
)
def test_mistakes_are_explained(function, error, message):
    with pytest.raises(error, match=message):
        gnnc.jit(function)(G, X)


def test_mixing_is_an_error_even_when_the_counts_agree():
    ring = gnnc.CscGraph.from_edges(np.array([[0, 1, 2], [1, 2, 0]]), 3)
    with pytest.raises(ValueError, match="mixes the nodes and the edges") as caught:
        gnnc.jit(lambda g, x: g.src(x) * x)(ring, X)
    assert "<lambda>" in [entry.name for entry in caught.traceback]


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="target is 'tpu'"):
        gnnc.jit(lambda x: x, target="tpu")
    with pytest.raises(ValueError, match=r"static_argnames has \['y'\]"):
        gnnc.jit(lambda x: x, static_argnames="y")
    with pytest.raises(ValueError, match="target='cuda', but its arguments are on cpu"):
        gnnc.jit(lambda x: x, target="cuda")(X)


def test_a_method_that_is_replaced_on_its_class_is_noticed():
    class Base:
        def scale(self, x):
            return 2 * x

    class Layer(Base):
        pass

    layer, x = Layer(), np.ones(1)
    function = gnnc.jit(lambda x: layer.scale(x))
    assert [function(x), function(x)] == [2, 2]
    Base.scale = lambda self, x: 3 * x
    assert function(x) == 3
    Layer.scale = lambda self, x: super(Layer, self).scale(x) + 1
    assert function(x) == 4
    Base.scale = lambda self, x: 5 * x
    assert function(x) == 6
