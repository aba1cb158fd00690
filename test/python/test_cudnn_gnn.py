"""`cudnn.gnn`'s attention and typed aggregation, against dense formulas in float64 and PyG."""

import functools

import gnnc
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_close, awkward_edges, device_of, sorted_graph
from test_cudnn import skip_without

SOURCES, DESTINATIONS, EDGES, HEADS = 13, 9, 40, 2
ACTIVATIONS = {
    "linear": lambda x, _: x,
    "scalar": torch.mul,
    "leaky_relu": F.leaky_relu,
    "relu": lambda x, _: x.relu(),
    "elu": lambda x, _: F.elu(x),
    "sigmoid": lambda x, _: x.sigmoid(),
    "tanh": lambda x, _: x.tanh(),
}


def make_graph(mapped=True):
    edges = awkward_edges(np.random.default_rng(0), SOURCES, DESTINATIONS, EDGES)
    if mapped:
        return gnnc.CscGraph.from_edges(edges, (SOURCES, DESTINATIONS))
    return sorted_graph(edges.int(), SOURCES, DESTINATIONS)


def randoms(dtype=torch.float32, **shapes):
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(shape, generator=generator).to(dtype).requires_grad_()
        for name, shape in shapes.items()
    }


def dropout_mask():
    return 2.0 * (torch.rand(HEADS, EDGES, generator=torch.Generator().manual_seed(1)) < 0.5)


def incidence(g):
    """Matrices that give each CSC position its source's, its destination's and its edge's row."""
    ends = torch.arange(g.num_dst_nodes).repeat_interleave(g.offsets.diff())
    ids = torch.arange(g.num_edges) if g.map_csc_to_coo is None else g.map_csc_to_coo
    tables = (g.indices, g.num_src_nodes), (ends, g.num_dst_nodes), (ids, g.num_edges)
    return [torch.eye(count, dtype=torch.float64)[rows.long()] for rows, count in tables]


def by_heads(x, heads):
    return x.unflatten(-1, (heads, x.shape[-1] // heads))


def dense_attention(g, scores, messages, returns_masked, **options):
    _, dst, edge = incidence(g)
    weights = scores.exp() / (dst @ dst.T @ scores.exp())
    mask = options.get("dropout_mask")
    masked = weights if mask is None else weights * (edge @ mask.T.double())
    y = torch.einsum("kn,kh,khc->nhc", dst, masked, by_heads(messages, scores.shape[1]))
    y = y.flatten(1) if options.get("concat_heads", True) else y.mean(1)
    returned = (masked if returns_masked else weights).T @ edge
    return (y, returned) if options.get("return_attention_weights") else y


def dense_gat(version, g, features, attn_weights, *, edge_features=None, num_heads=1, **options):
    src, dst, edge = incidence(g)
    x, y = features if isinstance(features, tuple) else (features, features[: g.num_dst_nodes])
    parts = [src @ x, dst @ y, *([] if edge_features is None else [edge @ edge_features])]
    activation = ACTIVATIONS[options.get("activation", "leaky_relu")]
    alpha = options.get("activation_alpha", 0.2)
    if version == 1:
        terms = (torch.cat(parts, 1) * attn_weights).split([part.shape[1] for part in parts], 1)
        scores = activation(sum(by_heads(term, num_heads).sum(-1) for term in terms), alpha)
    else:
        scores = by_heads(activation(sum(parts), alpha) * attn_weights, num_heads).sum(-1)
    return dense_attention(g, scores, parts[0], True, **options)


def dense_dot(g, key_features, query_features, value_features, *, num_heads=1, **options):
    src, dst, edge = incidence(g)
    added = edge @ options["edge_features"] if "edge_features" in options else 0
    products = by_heads((src @ key_features + added) * (dst @ query_features), num_heads)
    root = products.shape[-1] ** 0.5 if options.get("norm_by_dim", True) else 1
    scores = products.sum(-1).T * options.get("score_weight", 1) / root
    scores = scores + options.get("score_bias", 0)
    return dense_attention(g, scores.T, src @ value_features + added, False, **options)


def dense_bases(g, *, node_features, edge_types, num_edge_types, weights_comb=None, **options):
    src, dst, _ = incidence(g)
    kinds = torch.eye(num_edge_types, dtype=torch.float64)[edge_types.long()]
    adjacency = torch.einsum("kt,kn,ks->tns", kinds, dst, src)
    if options.get("norm_by_edge_type"):
        adjacency = adjacency / adjacency.sum(-1, keepdim=True).clamp(min=1)
    bases = adjacency @ node_features
    if weights_comb is not None:
        bases = torch.einsum("tb,tnf->bnf", weights_comb, bases)
    own = [node_features[: g.num_dst_nodes]] if options.get("concat_own") else []
    return torch.cat([*bases, *own], 1)


DENSE = {
    gnnc.mha_gat: functools.partial(dense_gat, 1),
    gnnc.mha_gat_v2: functools.partial(dense_gat, 2),
    gnnc.mha_simple: dense_dot,
    gnnc.agg_hg_basis_post: dense_bases,
}


def outputs_and_gradients(function, g, arrays, device="cpu", dtype=None):
    """`destinations` among the arrays makes `features` a pair."""
    arrays = {
        name: x.detach()
        .to(device, dtype if x.requires_grad else None)
        .requires_grad_(x.requires_grad)
        for name, x in arrays.items()
    }
    leaves = [x for x in arrays.values() if x.requires_grad]
    if "destinations" in arrays:
        arrays["features"] = arrays["features"], arrays.pop("destinations")
    outputs = function(g.to(device), **arrays)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    seeds = [(torch.arange(y.numel()) % 7 / 4 - 0.75).view(y.shape).to(y) for y in outputs]
    return [x.detach().cpu() for x in (*outputs, *torch.autograd.grad(outputs, leaves, seeds))]


def assert_like(function, dense, g, arrays, device="cpu"):
    actual = outputs_and_gradients(function, g, arrays, device)
    expected = outputs_and_gradients(dense, g, arrays, dtype=torch.float64)
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)
    return actual


def check(function, g, arrays, target="reference", **options):
    """The targets "eager" and "cuda" call the function outside jit."""
    call, dense = (functools.partial(each, **options) for each in (function, DENSE[function]))
    call = call if target in ("eager", "cuda") else gnnc.jit(call, target=target)
    return assert_like(call, dense, g, arrays, device_of(target))


def plain_arrays(function, dtype=torch.float32):
    nodes = (SOURCES, 6)
    if function is gnnc.mha_simple:
        queries = (DESTINATIONS, 6)
        return randoms(dtype, key_features=nodes, query_features=queries, value_features=nodes)
    if function is gnnc.agg_hg_basis_post:
        types = torch.tensor(np.random.default_rng(0).choice([0, 1, 3], EDGES), dtype=torch.int32)
        return randoms(dtype, node_features=nodes) | {"edge_types": types}
    return randoms(dtype, features=nodes, attn_weights=12 if function is gnnc.mha_gat else 6)


def all_arrays(function):
    plain, by_edge = plain_arrays(function), (HEADS, EDGES)
    shapes = {name: x.shape for name, x in plain.items() if x.requires_grad}
    if function is gnnc.agg_hg_basis_post:
        return plain | randoms(**shapes, weights_comb=(4, 3))
    if function is gnnc.mha_simple:
        shapes |= {"edge_features": (EDGES, 6), "score_bias": by_edge, "score_weight": by_edge}
    else:
        shapes |= {"destinations": (DESTINATIONS, 6), "edge_features": (EDGES, 6)}
    if function is gnnc.mha_gat:
        shapes |= {"edge_features": (EDGES, 4), "attn_weights": 16}
    return randoms(**shapes) | {"dropout_mask": dropout_mask()}


ATTENTION = [gnnc.mha_gat, gnnc.mha_gat_v2, gnnc.mha_simple]
ALL_OPTIONS = {
    **{function: {"num_heads": HEADS, "return_attention_weights": True} for function in ATTENTION},
    gnnc.agg_hg_basis_post: {"num_edge_types": 4, "concat_own": True, "norm_by_edge_type": True},
}


def test_the_examples_of_cudnn_frontends_manual():
    offsets, indices = torch.tensor([0, 2, 4]).int(), torch.tensor([0, 1, 1, 2]).int()
    g = gnnc.CscGraph(offsets, indices, num_src_nodes=3)
    x = randoms(x=(3, 16))["x"]
    mean = gnnc.agg_simple(g, node_features=x, aggr="mean")
    mean.sum().backward()
    assert_close(mean, (x[:2] + x[1:]) / 2)
    assert x.grad.tolist() == [[0.5] * 16, [1] * 16, [0.5] * 16]
    captured = gnnc.jit(
        lambda: gnnc.agg_simple(g, node_features=x, aggr="mean"), target="reference"
    )
    assert_close(captured(), mean)

    arrays = randoms(features=(3, 16), attn_weights=32)
    check(gnnc.mha_gat, g, arrays, "eager", num_heads=2, return_attention_weights=True)
    check(gnnc.mha_gat, g.with_reverse_csc(), arrays, deterministic=True)
    arrays = randoms(
        key_features=(3, 16), query_features=(2, 16), value_features=(3, 16), edge_features=(4, 16)
    )
    check(gnnc.mha_simple, g, arrays, num_heads=4, return_attention_weights=True)
    arrays = randoms(node_features=(3, 16), weights_comb=(2, 3))
    arrays["edge_types"] = torch.tensor([0, 1, 1, 0]).int()
    options = {"num_edge_types": 2, "concat_own": True, "norm_by_edge_type": True}
    assert check(gnnc.agg_hg_basis_post, g, arrays, **options)[0].shape == (2, 64)


@pytest.mark.parametrize("target", ["eager", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("function", DENSE)
def test_all_arguments_on_a_graph_with_a_map(function, target):
    check(function, make_graph(), all_arrays(function), target, **ALL_OPTIONS[function])


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("function", ATTENTION[:2])
def test_activations(function, activation):
    options = {"activation": activation, "activation_alpha": 0.7, "concat_heads": False}
    check(function, make_graph(False), plain_arrays(function), num_heads=3, **options)


@pytest.mark.parametrize("mapped", [False, True])
def test_scores_are_in_csc_order_inside_jit_too(mapped):
    options = {"num_heads": HEADS, "norm_by_dim": False, "concat_heads": False}
    check(gnnc.mha_simple, make_graph(mapped), all_arrays(gnnc.mha_simple), **options)


@pytest.mark.parametrize("is_mean", [False, True])
@pytest.mark.parametrize("arrays_of", [plain_arrays, all_arrays])
def test_bases(arrays_of, is_mean):
    function = gnnc.agg_hg_basis_post
    check(function, make_graph(), arrays_of(function), num_edge_types=4, norm_by_edge_type=is_mean)


@pytest.mark.parametrize("function", DENSE)
def test_a_jit_function_may_capture_the_graph_and_the_arrays(function):
    def captured(g, **arrays):
        return gnnc.jit(
            lambda: function(g, **arrays, **ALL_OPTIONS[function]), target="reference"
        )()

    dense = functools.partial(DENSE[function], **ALL_OPTIONS[function])
    assert_like(captured, dense, make_graph(), all_arrays(function))


@pytest.mark.parametrize("function", [gnnc.mha_gat_v2, gnnc.mha_simple])
def test_16_bit_features_have_float32_weights(function):
    arrays = plain_arrays(function, torch.float16)
    y, weights, *_ = check(function, make_graph(False), arrays, "simt", **ALL_OPTIONS[function])
    assert (y.dtype, weights.dtype) == (torch.float16, torch.float32)


def test_an_export_never_takes_csc_order_for_another(tmp_path):
    bases = gnnc.jit(
        lambda g, x, t: gnnc.agg_hg_basis_post(g, node_features=x, edge_types=t, num_edge_types=4)
    )
    x, types = (each.detach() for each in plain_arrays(gnnc.agg_hg_basis_post).values())
    mapped = make_graph()
    plain = gnnc.CscGraph(mapped.offsets, mapped.indices, SOURCES)
    with pytest.raises(ValueError, match="give the example a graph that has none"):
        bases.export(tmp_path / "bases.gnnc", mapped, x, types)
    bases.export(tmp_path / "bases.gnnc", plain, x, types)
    loaded = gnnc.load(tmp_path / "bases.gnnc")
    expected = dense_bases(plain, node_features=x.double(), edge_types=types, num_edge_types=4)
    assert_close(loaded(plain, x, types), expected)
    with pytest.raises(ValueError, match="must be sorted by destination"):
        loaded(mapped, x, types)


def test_an_infinite_row_stays_within_its_type():
    g = gnnc.CscGraph(np.array([0, 2]), np.array([0, 1]), 2)
    bases = gnnc.jit(
        functools.partial(gnnc.agg_hg_basis_post, num_edge_types=2), target="reference"
    )
    y = bases(g, node_features=np.float32([[np.inf], [3]]), edge_types=np.array([1, 0]))
    assert y.tolist() == [[3, np.inf]]


@pytest.mark.parametrize("function", DENSE)
def test_a_graph_without_edges(function):
    g = gnnc.CscGraph.from_edges(torch.zeros(2, 0, dtype=torch.int64), (SOURCES, DESTINATIONS))
    arrays = plain_arrays(function)
    arrays |= {"edge_types": arrays["edge_types"][:0]} if "edge_types" in arrays else {}
    check(function, g, arrays, **ALL_OPTIONS[function])


def test_gat_is_pygs():
    layer = pytest.importorskip("torch_geometric.nn").GATConv(6, 3, HEADS, add_self_loops=False)
    edges, x = awkward_edges(np.random.default_rng(0), 9, 9, EDGES), randoms(x=(9, 6))["x"]
    shapes = {"source": (1, HEADS, 3), "destination": (1, HEADS, 3), "linear": (6, 6)}
    layer.att_src.data, layer.att_dst.data, layer.lin.weight.data = randoms(**shapes).values()
    expected, (_, alpha) = layer(x, edges, return_attention_weights=True)
    gat = functools.partial(gnnc.mha_gat, **ALL_OPTIONS[gnnc.mha_gat])
    weights = torch.cat([layer.att_src, layer.att_dst]).flatten()
    g = gnnc.CscGraph.from_edges(edges, 9)
    y, attention = gnnc.jit(gat, target="reference")(g, layer.lin(x), weights)
    assert_close(y, expected)
    assert_close(attention, alpha.T)


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="torch has no grad_dtype")
def test_16_bit_leaves_can_keep_float32_gradients():
    g, arrays = make_graph(False), plain_arrays(gnnc.mha_gat, torch.bfloat16)
    for x in arrays.values():
        x.grad_dtype = torch.float32
    y, attention = gnnc.mha_gat(
        g,
        **arrays,
        return_attention_weights=True,
        high_precision_dgrad=True,
        high_precision_wgrad=True,
    )
    assert (y.dtype, attention.dtype) == (torch.bfloat16, torch.float32)
    y.sum().backward()
    exact = {name: x.detach().double().requires_grad_() for name, x in arrays.items()}
    (expected := dense_gat(1, g, **exact)).sum().backward()
    assert_close(y, expected)
    for name, x in arrays.items():
        assert x.grad.dtype == torch.float32
        assert_close(x.grad, exact[name].grad)


@pytest.mark.parametrize("target", ["simt", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("function", ATTENTION)
def test_cudnn_computes_attention(function, target):
    skip_without("cudnn.dot", target)
    g, arrays = make_graph(), plain_arrays(function)
    options = {"num_heads": HEADS, "backend": "cudnn"}
    check(function, g, arrays, target, **options)
    traced = gnnc.jit(functools.partial(function, **options), target="simt")
    assert traced.mlir(g, **arrays, stage="simplified").count("= gnn.cudnn_attention") == 2


def test_the_reversed_graph_has_cudnns_form():
    g = make_graph()
    arguments = g.offsets, g.indices, SOURCES, g.map_csc_to_coo
    assert (g.has_reverse_csc, g.csc_rev_offsets, g.map_rev_to_coo) == (False, None, None)
    offsets = F.pad(g.indices.bincount(minlength=SOURCES).cumsum(0), (1, 0))
    ids = g.map_csc_to_coo[g.indices.argsort(stable=True)]
    for both_ways in g.with_reverse_csc(), gnnc.CscGraph(*arguments, offsets, ids):
        assert both_ways.has_reverse_csc
        assert torch.equal(both_ways.csc_rev_offsets, offsets)
        assert torch.equal(both_ways.map_rev_to_coo, ids)
    with pytest.raises(ValueError, match="give both csc_rev_offsets and map_rev_to_coo"):
        gnnc.CscGraph(*arguments, csc_rev_offsets=offsets)
    with pytest.raises(ValueError, match="csc_rev_offsets has 13 entries, but needs 14"):
        gnnc.CscGraph(*arguments, offsets[1:], ids)
    with pytest.raises(ValueError, match="map_rev_to_coo has 39 entries, but indices has 40"):
        gnnc.CscGraph(*arguments, offsets, ids[1:])


GAT, GAT_V2, DOT, BASES = DENSE
CUDNN = {"backend": "cudnn"}


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [
        (GAT, {"num_heads": 4}, "features has 6 columns, but needs a positive multiple"),
        (GAT, {"num_heads": 0}, "num_heads is 0"),
        (GAT, {"concat_heads": 1}, "concat_heads must be a bool"),
        (GAT, {"activation": "gelu"}, "activation is 'gelu'"),
        (GAT, {"attn_weights": torch.ones(13)}, r"attn_weights must have shape \[12\]"),
        (GAT, {"attn_weights": torch.ones(12).half()}, "attn_weights has dtype float16, but"),
        (GAT, {"attn_weights": None}, "attn_weights must be an array"),
        (GAT, {"dropout_mask": torch.ones(EDGES, 1)}, r"dropout_mask must have shape \[1, edges"),
        (GAT, {"dropout_mask": torch.ones(1, 7)}, "dropout_mask.* 7"),
        (GAT, {"features": torch.ones(SOURCES + 1, 6)}, "features.* 14"),
        (GAT_V2, {"edge_features": torch.ones(EDGES, 1)}, "edge_features has 1 columns, but"),
        (DOT, {"query_features": torch.ones(DESTINATIONS, 1)}, "query_features has 1 columns"),
        (DOT, {"score_bias": torch.ones(1, 1)}, "score_bias.* 1"),
        (BASES, {"num_edge_types": 3}, "edge_types must be from 0 to 2"),
        (BASES, {"edge_types": torch.full((EDGES,), -1)}, "edge_types must be from 0 to 3"),
        (BASES, {"edge_types": torch.zeros(EDGES)}, "edge_types has dtype float32"),
        (BASES, {"weights_comb": torch.ones(5, 2)}, r"weights_comb must have shape \[4, bases"),
        (BASES, CUDNN, "does not call cuDNN for agg_hg_basis_post"),
        (GAT, CUDNN | {"deterministic": True}, "does not pass deterministic=True to cuDNN"),
        (GAT_V2, CUDNN | {"activation": "elu"}, "does not pass activation='elu' to cuDNN"),
        (DOT, CUDNN | {"score_bias": torch.ones(1, EDGES)}, "does not pass score_bias to cuDNN"),
    ],
)
def test_bad_arguments_are_named(function, changes, message):
    arguments = plain_arrays(function) | ({"num_edge_types": 4} if function is BASES else {})
    with pytest.raises((TypeError, ValueError), match=message):
        function(make_graph(), **arguments | changes)
