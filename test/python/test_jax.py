"""gnnc under JAX, against the same formulas written with `jax.ops`."""

import dataclasses
import os
import pickle
import subprocess
import sys

import gnnc
import numpy as np
import pytest
import torch
from random_programs import TOLERANCE, generate
from support import awkward_edges, results_and_gradients, values

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy

NODES = 37
HOST_EDGES = awkward_edges(np.random.default_rng(0), hub=200).numpy().astype(np.int32)
EDGES = HOST_EDGES.shape[1]


@pytest.fixture
def place(device):
    """Makes `device` JAX's default, with exact products."""
    chosen = jax.devices(device)[0]
    with jax.default_device(chosen), jax.default_matmul_precision("highest"):
        yield chosen


@pytest.fixture
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def edges(place):
    return jnp.asarray(HOST_EDGES)


@pytest.fixture
def g(edges):
    return gnnc.CscGraph.from_edges(edges, NODES)


def normal(*shape, seed=0, dtype=np.float32):
    return jnp.asarray(np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype))


def assert_close(actual, expected, tolerance=2e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert isinstance(got, jax.Array)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
        scale = np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, equal_nan=False)


def summed(messages, edges=HOST_EDGES):
    return jax.ops.segment_sum(messages, edges[1], NODES)


@gnnc.jit
def attention(g, x, w, a):
    z = x @ w
    alpha = g.softmax(gnnc.tanh(g.src(z @ a) + g.dst(z @ a)))
    return g.sum(alpha[:, None] * g.src(z))


@jax.jit
def plain_attention(edges, x, w, a):
    z = x @ w
    weight = jnp.exp(jnp.tanh((z @ a)[edges[0]] + (z @ a)[edges[1]]))
    alpha = weight / summed(weight, edges)[edges[1]]
    return summed(alpha[:, None] * z[edges[0]], edges)


def attention_inputs():
    return normal(NODES, 5), normal(5, 4) / 2, normal(4)


def loss_of(layer):
    return lambda *arguments: (layer(*arguments) ** 2).mean()


def gradients_of(layer):
    return jax.value_and_grad(loss_of(layer), (1, 2, 3))


@gnnc.jit
def spread(g, x):
    return gnnc.tanh(g.sum(g.src(x)) / 16)


def plain_spread(edges, x):
    return jnp.tanh(summed(x[edges[0]], edges) / 16)


def test_results_are_jax_arrays_on_the_device(g, edges, place):
    y = attention(g, *attention_inputs())
    assert y.devices() == g.offsets.devices() == {place}
    assert_close(y, plain_attention(edges, *attention_inputs()))
    assert_close(g.edge_index, edges, 0)
    assert_close(g.in_degree(), summed(jnp.ones(EDGES, np.int32)), 0)


@pytest.mark.parametrize("way", ["eager", "closed over", "passed", "built", "grad of jit"])
def test_gradients(g, edges, way):
    step = gradients_of(attention)
    calls = {
        "eager": lambda *xs: step(g, *xs),
        "closed over": jax.jit(lambda *xs: step(g, *xs)),
        "passed": lambda *xs: jax.jit(step)(g, *xs),
        "built": lambda *xs: jax.jit(lambda e: step(gnnc.CscGraph.from_edges(e, NODES), *xs))(
            edges
        ),
        "grad of jit": lambda *xs: gradients_of(jax.jit(attention))(g, *xs),
    }
    expected = jax.jit(gradients_of(plain_attention))(edges, *attention_inputs())
    # A third call replays the CUDA graph that the second has made.
    results = [calls[way](*attention_inputs()) for _ in range(3 if way == "closed over" else 1)]
    assert_close(results[0], expected)
    assert_close(results[-1], results[0], 0)


def test_one_jitted_function_serves_each_choice_of_variables(g, edges):
    ours, inputs = jax.jit(loss_of(attention)), attention_inputs()
    _, expected = jax.jit(gradients_of(plain_attention))(edges, *inputs)
    for number in (1, 3, 1):
        assert_close(jax.grad(ours, number)(g, *inputs), expected[number - 1])


def test_vjp_with_unused_and_integer_results(g):
    @gnnc.jit
    def several(g, x):
        return {"top": g.max(g.src(x)), "root": gnnc.sqrt(x * 0), "best": x.argmax(1)}

    x = normal(NODES, 3)
    results, pull = jax.vjp(lambda x: several(g, x)["top"], x)
    has_edges = np.bincount(HOST_EDGES[1], minlength=NODES)[:, None] > 0
    expected, plain_pull = jax.vjp(
        lambda x: jnp.where(
            has_edges, jax.ops.segment_max(x[HOST_EDGES[0]], HOST_EDGES[1], NODES), 0
        ),
        x,
    )
    assert_close(results, expected)
    assert_close(pull(x), plain_pull(x))
    assert_close(several(g, x)["best"], x.argmax(1), 0)


def forward_over_reverse(f):
    return lambda x: jax.jvp(jax.grad(f), (x,), (x,))[1]


def reverse_twice(f):
    return jax.grad(lambda x: (jax.grad(f)(x) ** 2).sum())


def reverse_thrice(f):
    return jax.grad(lambda x: reverse_twice(f)(x).sum())


def forward_twice(f):
    return lambda x: jax.jvp(lambda x: jax.jvp(f, (x,), (x,))[1], (x,), (x,))[1]


def reverse_over_forward(f):
    return jax.grad(lambda x: jax.jvp(f, (x,), (x,))[1])


@pytest.mark.parametrize(
    "derivative",
    [reverse_twice, reverse_thrice, forward_over_reverse, forward_twice, reverse_over_forward],
)
def test_higher_derivatives(g, edges, derivative):
    x = normal(NODES, 2)
    ours = jax.jit(derivative(lambda x: (spread(g, x) ** 2).sum()))
    assert_close(ours(x), jax.jit(derivative(lambda x: (plain_spread(edges, x) ** 2).sum()))(x))


def test_forces_are_trained_through_a_checkpointed_loop(g, edges):
    def penalty(layer, graph):
        def energy(x, w):
            step = jax.checkpoint(lambda h, _: (layer(graph, h * w), None))
            return jax.lax.scan(step, x, length=3)[0].sum()

        return jax.jit(jax.value_and_grad(lambda w, x: (jax.grad(energy)(x, w) ** 2).sum()))

    w, x = normal(2), normal(NODES, 2)
    assert_close(penalty(spread, g)(w, x), penalty(plain_spread, edges)(w, x))


def test_a_traced_graph_keeps_nothing_from_inside_a_loop(edges):
    def ours(edges, x):
        g = gnnc.CscGraph.from_edges(edges, NODES)
        h = jax.lax.fori_loop(0, 2, lambda _, h: spread(g.add_self_loops(), h), x)
        return spread(g.add_self_loops(), h)

    looped = np.concatenate([HOST_EDGES, np.tile(np.arange(NODES), (2, 1))], axis=1)
    expected = x = normal(NODES, 2)
    for _ in range(3):
        expected = plain_spread(looped, expected)
    with jax.checking_leaks():
        assert_close(jax.jit(ours)(edges, x), expected)


def test_vmap_and_scan_over_arrays_and_graphs(edges):
    lists, xs = jnp.stack([edges, edges[::-1], NODES - 1 - edges]), normal(3, NODES, 2)
    graphs = jax.vmap(lambda e: gnnc.CscGraph.from_edges(e, NODES))(lists)
    graphs.check()
    expected = jax.jit(jax.vmap(plain_spread))(lists, xs)
    assert_close(jax.vmap(spread)(graphs, xs), expected)
    assert_close(jax.lax.map(lambda pair: spread(*pair), (graphs, xs)), expected)

    each = [gnnc.CscGraph.from_edges(e, NODES) for e in lists]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)
    for transform in (
        lambda f: jax.grad(loss_of(jax.vmap(f)), 1),
        lambda f: jax.vmap(jax.grad(loss_of(f), 1)),
    ):
        assert_close(
            jax.jit(transform(spread))(stacked, xs), jax.jit(transform(plain_spread))(lists, xs)
        )
    with pytest.raises(TypeError, match="a stack of graphs"):
        spread(stacked, xs[0])
    with pytest.raises(TypeError, match="a stack of graphs"):
        stacked.add_self_loops()


def test_jit_traces_once_for_graphs_of_one_size(g, edges):
    traces = []

    @jax.jit
    def step(g, x):
        traces.append(g.num_edges)
        return spread(g, x)

    x = normal(NODES, 2)
    step(g, x)
    g.add_self_loops(), g.edge_index, spread(g, x)
    step(g, x)
    other = gnnc.CscGraph.from_edges(edges[::-1], NODES)
    assert_close(step(other, x), plain_spread(edges[::-1], x))
    assert traces == [EDGES]
    gradient = jax.jit(jax.grad(loss_of(spread), 1))
    assert "gnnc_derive" not in gradient.lower(g, x).as_text()


@pytest.mark.parametrize("is_mapped", [False, True])
def test_graphs_from_csc_arrays_inside_jit(g, edges, is_mapped):
    @jax.jit
    def ours(offsets, indices, ids, x, e):
        built = gnnc.CscGraph(offsets, indices, NODES, ids if is_mapped else None)
        e = e if is_mapped else e[ids]
        return (
            gnnc.agg_simple(built, node_features=x, edge_features=e),
            built.reverse().reverse().sum(e),
            built.reverse().sum(e),
        )

    x, e = normal(NODES, 2), normal(EDGES, 3)
    expected = jnp.hstack([summed(x[edges[0]]), summed(e)]), summed(e), summed(e, edges[::-1])
    assert_close(ours(g.offsets, g.indices, g.map_csc_to_coo, x, e), expected)


def test_padding_can_be_checked(edges):
    wrong, x = edges.at[0, 5].set(NODES), normal(NODES, 2)
    problem = r"edge_index\[0, 5\] is 37, but there are 37 source nodes"
    with pytest.raises(ValueError, match=problem):
        gnnc.CscGraph.from_edges(wrong, NODES)

    @jax.jit
    def step(edges, x):
        g = gnnc.CscGraph.from_edges(edges, NODES)
        with pytest.raises(TypeError, match="return it from the traced function"):
            g.check()
        return g, jax.value_and_grad(lambda x: spread(g, x).sum())(x)

    g, results = step(wrong, x)
    real = gnnc.CscGraph.from_edges(jnp.delete(edges, 5, 1), NODES)
    assert_close(results, jax.value_and_grad(lambda x: spread(real, x).sum())(x))
    assert_close(spread(g, x), spread(real, x))
    for each in (g, g.to("cpu")):
        with pytest.raises(ValueError, match=problem):
            each.check()
    step(edges, x)[0].check()


@gnnc.jit
def every_reduction(g, x, w):
    m, looped = g.src(x) * w[:, None], g.add_self_loops()
    reduced = [each(m) for each in (g.sum, g.mean, g.max, g.min, g.var)]
    reduced += [g.sum(g.softmax(m) * m), g.reverse().mean(m), g.max(m, where=w > 0)]
    reduced += [looped.mean(looped.src(x) * looped.edge_data(w)[:, None])]
    return *reduced, g.in_degree() * 1.0, g.out_degree() * 1.0, g.out_degree(w)


@pytest.mark.parametrize("form", ["edges", "csc"])
def test_padding_is_dropped(edges, form):
    """With the node count, as jax-md pads, or with -1, and at one end or both."""
    x, w = normal(NODES, 2), normal(EDGES)
    padded = edges.at[0, 3::7].set(NODES).at[0, 4::11].set(-1)
    if form == "edges":
        padded = padded.at[1, 3::14].set(NODES).at[1, 5::13].set(10**6)
    is_real = np.asarray(((padded >= 0) & (padded < NODES)).all(0))
    whole = gnnc.CscGraph.from_edges(edges, NODES)

    def results(g, x, w):
        values, pull = jax.vjp(lambda x, w: every_reduction(g, x, w), x, w)
        return values, pull(tuple(jnp.cos(jnp.arange(v.size)).reshape(v.shape) for v in values))

    @jax.jit
    def traced(padded, x, w):
        if form == "edges":
            return results(gnnc.CscGraph.from_edges(padded, NODES), x, w)
        ids = whole.map_csc_to_coo
        return results(gnnc.CscGraph(whole.offsets, padded[0][ids], NODES, ids), x, w)

    values, (dx, dw) = results(gnnc.CscGraph.from_edges(edges[:, is_real], NODES), x, w[is_real])
    assert_close(traced(padded, x, w), (values, (dx, jnp.zeros_like(w).at[is_real].set(dw))))


def test_padding_of_a_batch_is_dropped(place):
    pooled = jax.jit(lambda batch, x: gnnc.CscGraph.from_batch(batch, 2).mean(x))
    assert pooled(jnp.array([0, 1, 1, 2]), jnp.array([1.0, 2, 4, jnp.nan])).tolist() == [1, 3]


def test_what_cannot_be_dropped_gives_nan(edges, tmp_path):
    x = normal(NODES, 2)
    broken = jax.jit(lambda offsets: spread(gnnc.CscGraph(offsets, edges[0, :2], NODES), x))
    assert jnp.isnan(broken(jnp.array([0, 3, 2]))).all()

    spread.export(tmp_path / "spread.gnnc", gnnc.CscGraph.from_edges(edges, NODES), x)
    loaded = gnnc.load(tmp_path / "spread.gnnc")
    run = jax.jit(lambda edges: loaded(gnnc.CscGraph.from_edges(edges, NODES), x))
    assert_close(run(edges), spread(gnnc.CscGraph.from_edges(edges, NODES), x))
    assert jnp.isnan(run(edges.at[0, 5].set(NODES))).all()


def test_a_scans_traced_index_is_clamped(place):
    picks = gnnc.jit(lambda x, ids: gnnc.scan(lambda h, at: (h, x[at]), gnnc.zeros(()), ids)[1])
    x, ids = jnp.array([1.0, 2, 4]), jnp.array([-1, 7, 1, -9])
    assert jax.jit(picks)(x, ids).tolist() == x[ids].tolist()


def test_self_loops_and_edge_data(g):
    @gnnc.jit
    def looped(g, w):
        h = g.add_self_loops(replace=True)
        return h.sum(h.edge_data(w, 2.0))

    w, is_kept = normal(EDGES), HOST_EDGES[0] != HOST_EDGES[1]
    expected = jax.value_and_grad(loss_of(lambda w: summed(w * is_kept) + 2))(w)
    assert_close(jax.jit(jax.value_and_grad(loss_of(lambda w: looped(g, w))))(w), expected)
    carried = jax.jit(lambda h, w: h.sum(h.edge_data(w, 2.0)))(g.add_self_loops(replace=True), w)
    assert_close(carried, summed(w * is_kept) + 2)
    with pytest.raises(TypeError, match="remove them before passing the graph"):
        jax.jit(looped)(g, w)


def test_pooling_and_graphs_without_edges(place):
    batch, x = jnp.array([2, 0, 2, 2]), normal(4, 3)

    def readout(batch, x):
        pool = gnnc.CscGraph.from_batch(batch, 3)
        return pool.sum(pool.src(x))

    for function in (readout, jax.jit(readout)):
        assert_close(function(batch, x), jax.ops.segment_sum(x, batch, 3))
    empty = gnnc.CscGraph.from_edges(jnp.zeros((2, 0), np.int32), 4)
    results = jax.value_and_grad(lambda x: spread(empty, x).sum())(x)
    assert_close(results, (jnp.zeros(()), jnp.zeros_like(x)), 0)


def test_scan_captures_what_jax_traces(g, edges):
    def ours(w, xs):
        def step(h, x):
            h = spread(g, h) * (2 * w) + x
            return h, h.sum(0)

        return (gnnc.scan(step, xs[0], xs)[1] ** 2).mean()

    def plain(w, xs):
        def step(h, x):
            h = plain_spread(edges, h) * (2 * w) + x
            return h, h.sum(0)

        return (jax.lax.scan(step, xs[0], xs)[1] ** 2).mean()

    w, xs = normal(4), normal(5, NODES, 4)
    expected = jax.jit(jax.value_and_grad(plain, (0, 1)))(w, xs)
    assert_close(jax.jit(jax.value_and_grad(ours, (0, 1)))(w, xs), expected)
    assert_close(jax.value_and_grad(ours, (0, 1))(w, xs), expected)


def test_snapshots(edges):
    lists = [edges, edges[::-1, :50], edges[:, :0]]
    days = gnnc.Snapshots([gnnc.CscGraph.from_edges(e, NODES) for e in lists])

    def step(h, day):
        g, w = day
        return h + gnnc.tanh(g.sum(w[:, None] * g.src(h)) / 16), None

    def plain(h, weights):
        for e, w in zip(lists, jnp.split(weights, [EDGES, EDGES + 50]), strict=True):
            h += jnp.tanh(summed(w[:, None] * h[e[0]], e) / 16)
        return h

    def ours(h, weights):
        return gnnc.scan(step, h, days.with_edges(weights))[0]

    inputs = normal(NODES, 2), normal(days.num_edges)
    expected = jax.jit(jax.value_and_grad(loss_of(plain), (0, 1)))(*inputs)
    for function in (ours, gnnc.jit(ours)):
        assert_close(jax.jit(jax.value_and_grad(loss_of(function), (0, 1)))(*inputs), expected)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layer:
    g: gnnc.CscGraph
    weight: jax.Array
    power: int = dataclasses.field(metadata={"static": True})


def test_registered_pytrees_are_arguments_and_results(g, edges):
    @gnnc.jit
    def apply(layer, x):
        return Layer(None, spread(layer.g, x) * layer.weight**layer.power, layer.power)

    x, w = normal(NODES, 2), normal(2)
    for power in (2, 3):
        expected = Layer(None, plain_spread(edges, x) * w**power, power)
        assert_close(apply(Layer(g, w, power), x), expected)
    assert_close(jax.jit(apply)(Layer(g, w, 3), x), expected)
    gradient = gnnc.grad(lambda layer: (layer.weight**layer.power).sum())
    assert_close(gradient(Layer(None, w, 3)), Layer(None, 3 * w**2, 3))
    wrapped = gnnc.jit(lambda x: Layer(None, x, 1))
    for _ in range(2):  # the second follows a plan
        assert wrapped(np.ones(2)).weight.tolist() == [1, 1]


def test_captured_arrays_stay_current(place):
    held = {"w": normal(3)}
    scaled = gnnc.jit(lambda x: x * jnp.exp(held["w"]) + held["w"])
    x = normal(2, 3)
    for seed in range(2):
        held["w"] = normal(3, seed=seed)
        expected = x * jnp.exp(held["w"]) + held["w"]
        assert_close(jax.jit(lambda x: scaled(x))(x), expected)
        assert_close(scaled(x), expected)


@gnnc.jit
def relational(g, x, table, kinds):
    return g.sum(g.src(x) * table[kinds])


def test_lookups(g, edges):
    def plain(edges, x, table, kinds):
        return summed(x[edges[0]] * table[kinds])

    x, table = normal(NODES, 2), normal(5, 2)
    kinds = jnp.asarray(np.random.default_rng(0).integers(-5, 5, EDGES))
    ours, theirs = (jax.value_and_grad(loss_of(f), (1, 2)) for f in (relational, plain))
    expected = jax.jit(theirs)(edges, x, table, kinds)
    assert_close(ours(g, x, table, kinds), expected)
    assert_close(jax.jit(ours)(g, x, table, kinds), expected)

    wrong = kinds.at[3].set(9)
    with pytest.raises(IndexError, match="index 9, at position 3, is out of bounds"):
        relational(g, x, table, wrong)
    assert_close(jax.jit(relational)(g, x, table, wrong), plain(edges, x, table, wrong))


def test_computed_indices(place):
    def nearest(x, codes):
        return codes[(x @ codes.T).argmax(1)] * x

    x, codes = normal(20, 3), normal(6, 3)
    ours, plain = (jax.value_and_grad(loss_of(f), (0, 1)) for f in (gnnc.jit(nearest), nearest))
    expected = jax.jit(plain)(x, codes)
    assert_close(ours(x, codes), expected)
    assert_close(jax.jit(ours)(x, codes), expected)


def test_dropout_takes_jax_keys(place):
    drop = gnnc.jit(lambda x, key: gnnc.dropout(x, 0.25, key=key))
    x, key = jnp.ones((200, 8)), jax.random.split(jax.random.key(7))[1]
    y = drop(x, key)
    words = np.asarray(jax.random.key_data(key), np.int64)
    assert_close(y, drop(np.asarray(x), words), 0)
    assert 0.2 < (y == 0).mean() < 0.3
    assert_close(jax.jit(drop)(x, jax.random.key_data(key)), y, 0)
    assert_close(jax.jit(jax.grad(lambda x, key: drop(x, key).sum()))(x, key), y, 0)
    captured = jax.jit(lambda key: gnnc.jit(lambda x: gnnc.dropout(x, 0.25, key=key))(x))
    assert_close(captured(key), y, 0)
    assert (drop(x, jax.random.key(8)) != y).any()
    assert_close(drop(x, 2**40 + 1), drop(np.asarray(x), 2**40 + 1), 0)
    with pytest.raises(ValueError, match="a JAX key"):
        gnnc.dropout(x, 0.5)


def test_numbers_are_run_time_values(g, edges, caplog):
    scaled = gnnc.jit(lambda g, x, scale: g.sum(g.src(x)) * scale)
    x = normal(NODES, 2)
    total = summed(x[edges[0]])
    scaled(g, x, 0.5)
    before = gnnc.stats().compilations
    with jax.log_compiles():
        y = scaled(g, x, 0.3)
    assert (gnnc.stats().compilations, caplog.records) == (before, [])
    assert_close(y, total * 0.3)
    assert_close(gnnc.tanh(jnp.float32(0.5)), jnp.tanh(jnp.float32(0.5)))
    assert_close(jax.jit(scaled)(g, x, 3), total * 3)
    gradient = jax.jit(jax.grad(lambda scale: scaled(g, x, scale).sum()))(0.3)
    assert_close(gradient, total.sum())
    assert jax.jit(scaled)(g, x.astype(jnp.bfloat16), 0.3).dtype == jnp.bfloat16


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bits(g, edges, dtype):
    x = normal(NODES, 8).astype(dtype)
    ours, plain = (jax.value_and_grad(loss_of(f), 1) for f in (spread, plain_spread))
    expected = jax.jit(plain)(edges, x.astype(np.float32))
    tolerance = 2 * float(jnp.finfo(dtype).eps)
    assert_close(jax.jit(ours)(g, x), jax.tree.map(lambda y: y.astype(dtype), expected), tolerance)


def test_64_bits(place):
    with jax.enable_x64(True):
        edges = jnp.asarray(HOST_EDGES, np.int64)
        inputs = [x.astype(np.float64) for x in attention_inputs()]
        ours = jax.jit(lambda e, *xs: gradients_of(attention)(gnnc.CscGraph.from_edges(e, 37), *xs))
        assert_close(
            ours(edges, *inputs), jax.jit(gradients_of(plain_attention))(edges, *inputs), 1e-12
        )
        assert gnnc.argmax(inputs[0], 1).dtype == np.int64


def test_64_bits_inside_a_program_stay_exact_without_x64(place):
    @gnnc.jit
    def precise(x, w):
        return ((x.astype("float64") @ w.astype("float64") + 1e9).sum(0) - 3e9) ** 2

    x, w = normal(3, 4), normal(4, 2)
    expected = jax.value_and_grad(lambda x: ((x @ w).sum(0) ** 2).sum())(x)
    assert_close(jax.jit(jax.value_and_grad(lambda x: precise(x, w).sum()))(x), expected)


def test_a_numpy_integer_is_not_narrowed_to_another(place):
    take, x = gnnc.jit(lambda x, ids: x[ids]), normal(3, 4)
    assert_close(take(x, np.array([2, 0])), x[::-2])
    with pytest.raises(ValueError, match="holds 4294967297, which JAX would narrow to int32"):
        take(x, np.array([0, 2**32 + 1]))


def test_a_graph_in_the_order_of_its_communities(g, place):
    x, total = normal(NODES, 2), gnnc.jit(lambda g, x: g.sum(g.src(x) * g.dst(x)).sum())
    slope = jax.jit(jax.grad(total, 1))
    assert_close(slope(g.by_community(), x), slope(g, x))


def test_numpy_arrays_and_graphs_join_in(g, edges, place):
    host_graph = gnnc.CscGraph.from_edges(HOST_EDGES.astype(np.int64), NODES)
    x = normal(NODES, 2)
    expected = plain_spread(edges, x)
    assert_close(spread(g, np.asarray(x, np.float64)), expected)
    assert_close(jax.jit(lambda x: spread(host_graph, x))(x), expected)
    assert_close(jax.jit(gnnc.jit(lambda x: spread(host_graph, x)))(x), expected)
    assert_close(jax.jit(spread)(host_graph.to(place), x), expected)
    assert_close(jax.jit(spread)(pickle.loads(pickle.dumps(g)), x), expected)
    assert_close(spread(jax.device_get(g), x), expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("default", "used"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_arguments_on_another_device_than_the_default(default, used):
    used = jax.devices(used)[0]
    with jax.default_device(jax.devices(default)[0]), jax.default_matmul_precision("highest"):
        edges, inputs = jax.device_put((HOST_EDGES, attention_inputs()), used)
        g, expected = gnnc.CscGraph.from_edges(edges, NODES), gradients_of(plain_attention)
        for step in (gradients_of(attention), jax.jit(gradients_of(attention))):
            value, gradients = step(g, *inputs)
            assert value.devices() == gradients[0].devices() == {used}
            assert_close((value, gradients), expected(edges, *inputs))


@pytest.mark.usefixtures("on_cpu")
def test_a_call_traced_for_a_gpu_is_lowered_for_the_cpu(monkeypatch):
    edges, inputs = jnp.asarray(HOST_EDGES), attention_inputs()
    g = gnnc.CscGraph.from_edges(edges, NODES)
    guessing, named = (gnnc.jit(attention, target=target) for target in (None, "cuda"))
    for function in (guessing, named):
        monkeypatch.setattr(function, "_target_for", lambda backend: "sm_90")
    expected = jax.jit(gradients_of(plain_attention))(edges, *inputs)
    assert_close(jax.jit(gradients_of(guessing))(g, *inputs), expected)
    with pytest.raises(ValueError, match="has target='cuda', but JAX runs it on the CPU"):
        named(g, *inputs)


@pytest.mark.usefixtures("on_cpu")
def test_gpu_kernels_in_emulation():
    edges, inputs = jnp.asarray(HOST_EDGES), attention_inputs()
    step = jax.jit(gradients_of(gnnc.jit(attention, target="simt")))
    expected = jax.jit(gradients_of(plain_attention))(edges, *inputs)
    assert_close(step(gnnc.CscGraph.from_edges(edges, NODES), *inputs), expected)


@pytest.mark.parametrize("seed", range(*map(int, os.getenv("GNNC_TEST_SEEDS", "4").split(":"))))
def test_random_programs_match_the_reference(place, seed):
    program = generate(seed)
    function, given = program._function_and_arguments()
    expected = results_and_gradients(function, "reference", given, torch.float64)
    learned = [at for at, x in enumerate(given) if getattr(x, "requires_grad", False)]

    def convert(x):
        if isinstance(x, gnnc.CscGraph):
            return x.to(place)
        return jnp.asarray(x.detach().numpy()) if isinstance(x, torch.Tensor) else x

    def ours(*xs):
        varied = dict(zip(learned, xs, strict=True))
        return list(gnnc.jit(function)(*(varied.get(at, x) for at, x in enumerate(arguments))))

    with jax.enable_x64(program.precision == "float64"):
        arguments, rng = [convert(x) for x in given], np.random.default_rng(0)
        inputs = [arguments[at] for at in learned]
        results, pull = jax.vjp(jax.jit(ours), *inputs)
        # The reference draws seeds only for the results that vary.
        varying = [y.requires_grad for y in gnnc.jit(function, target="reference")(*given)]
        seeds = [
            convert(values(rng, *y.shape, grad=False)).astype(y.dtype) if varies else 0 * y
            for y, varies in zip(results, varying, strict=True)
        ]
        actual = [*results, *(pull(seeds) if any(varying) else ())]
        wanted = [convert(y).astype(x.dtype) for x, y in zip(actual, expected, strict=True)]
        tolerance = TOLERANCE[program.precision.replace("tf32", "float32")]
        assert_close(actual, wanted, tolerance)

        if program.precision == "float64" and any(varying):
            tangents = jax.jvp(ours, inputs, inputs)[1]
            forward = sum(map(jnp.vdot, tangents, seeds))
            assert_close(forward, sum(map(jnp.vdot, inputs, wanted[len(results) :])), tolerance)


def test_exported_functions(g, edges, tmp_path):
    w = normal(2)
    gnnc.jit(lambda g, x, s: spread(g, x) * w * s).export(
        tmp_path / "f.gnnc", g, normal(37, 2), 1.0
    )
    loaded, x = gnnc.load(tmp_path / "f.gnnc"), normal(NODES, 2, seed=1)
    expected = plain_spread(edges, x) * w * 0.3
    assert_close(loaded(g, x, 0.3), expected)
    assert_close(jax.jit(lambda g, x: loaded(g, x, 0.3))(g, x), expected)
    with pytest.raises(TypeError, match="reads its numbers on the host"):
        jax.jit(lambda s: loaded(g, x, s))(0.3)
    with pytest.raises(TypeError, match="has no derivative"):
        jax.grad(lambda x: loaded(g, x, 0.3).sum())(x)


@pytest.mark.usefixtures("on_cpu")
def test_refusals():
    g, x = gnnc.CscGraph.from_edges(jnp.asarray(HOST_EDGES), NODES), normal(NODES, 2)
    with pytest.raises(TypeError, match="g is JAX's, but x is another library's"):
        spread(g, torch.ones(NODES, 2))
    with pytest.raises(ValueError, match="pass it NumPy arrays"):
        gnnc.jit(spread, target="reference")(g, x)
    with pytest.raises(ValueError, match="37"):
        jax.jit(spread)(g, x[1:])
    with pytest.raises(TypeError, match="has dtype complex64"):
        spread(g, x * 1j)
    with pytest.raises(TypeError, match="scan's length must be an int"):
        jax.jit(lambda n: gnnc.scan(lambda h, _: (h, None), x, length=n))(3)
    with pytest.raises(TypeError, match="JAX's functions cannot be applied"):
        gnnc.jit(lambda x: jnp.tanh(x))(x)
    with pytest.raises(IndexError, match=r"gnnc.take\(table, ids\)"):
        gnnc.jit(lambda ids: x[ids])(g.indices)
    with pytest.raises(TypeError, match="x has the symbolic shape"):
        jax.eval_shape(gnnc.tanh, jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32))
    with pytest.raises(TypeError, match="is traced by JAX"):
        jax.jit(lambda x: gnnc.knn_graph(x, 2))(x)


def test_search_borrows_jax_arrays(place):
    x, is_even = normal(200, 8), jnp.arange(200) % 2 == 0
    index = gnnc.cagra.build(gnnc.cagra.IndexParams(graph_degree=16), x)
    _, found = gnnc.cagra.search(
        gnnc.cagra.SearchParams(), index, x[:8:2], 1, filter=lambda query, row: is_even[row]
    )
    assert_close(found, jnp.arange(0, 8, 2)[:, None], 0)


SEVERAL_DEVICES = """
import sys, gnnc, numpy as np
assert "jax" not in sys.modules
import jax
jax.config.update("jax_num_cpu_devices", 2)
rng = np.random.default_rng(0)
lists, xs, w = rng.integers(0, 6, (2, 2, 20)), rng.normal(size=(2, 6, 3)), rng.normal(size=3)
layer = gnnc.jit(lambda g, x, w: g.sum(gnnc.tanh(g.src(x) * w)))

def ours(w, edges, x):
    return (layer(gnnc.CscGraph.from_edges(edges, 6), x, w) ** 2).sum()

def plain(w, edges, x):
    return (jax.ops.segment_sum(jax.numpy.tanh(x[edges[0]] * w), edges[1], 6) ** 2).sum()

def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * np.abs(expected).max())

def total(loss):
    return lambda *arguments: jax.vmap(loss, (None, 0, 0))(*arguments).sum()

expected = jax.jit(jax.grad(total(plain)))(w, lists, xs)
of_rows = jax.jit(jax.grad(plain, 2))(w, lists[0], xs[0])
of_shared = jax.jit(jax.grad(total(plain)))(w, lists[[0, 0]], xs)
real = jax.numpy.asarray(lists[0])

def sharded(loss, count):
    def local(w, *batch):
        return jax.lax.psum(loss(w, *(each[0] for each in batch)), "data")
    return jax.shard_map(local, in_specs=(jax.P(), *[jax.P("data")] * count), out_specs=jax.P())

for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    mapped, shared = sharded(ours, 2), sharded(lambda w, x: ours(w, real, x), 1)
    with jax.set_mesh(jax.make_mesh((2,), ("data",), (kind,))):
        *batch, rows = jax.device_put((lists, xs, xs[0]), jax.P("data"))
        for loss in (mapped, total(ours)):
            assert_close(jax.jit(jax.grad(loss))(w, *batch), expected)
        assert_close(jax.jit(jax.grad(shared))(w, batch[1]), of_shared)
        assert_close(jax.jit(jax.grad(ours, 2))(w, lists[0], rows), of_rows)
"""


def test_data_parallel_gradients_on_two_cpu_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SEVERAL_DEVICES], env=environment, check=True)
