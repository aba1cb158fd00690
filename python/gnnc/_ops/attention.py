"""`mha_gat`, `mha_gat_v2` and `mha_simple`, with the interfaces of `cudnn.gnn`."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

from .._base.dtypes import DType, computed_in
from .._graph.csc import CscGraph
from .._jit.function import jit
from .._trace.record.backend_choice import checked_backend, using_backend
from .._trace.record.tracer import Tracer
from . import functions as fn
from .gnn_arguments import (
    check_flags,
    check_graph,
    checked_array,
    checked_count,
    common_dtype,
    edge_ids,
    in_edge_order,
)
from .wide_gradients import Widened, with_wide_gradient

_ACTIVATIONS: dict[str, Callable[[Any, float], Any]] = {
    "linear": lambda x, _: x,
    "relu": lambda x, _: fn.relu(x),
    "sigmoid": lambda x, _: fn.sigmoid(x),
    "tanh": lambda x, _: fn.tanh(x),
    "elu": lambda x, _: fn.elu(x),
    "scalar": lambda x, alpha: x * alpha,
    "leaky_relu": lambda x, alpha: fn.leaky_relu(x, alpha),
}
_BY_HEAD_AND_EDGE = ("score_bias", "score_weight", "dropout_mask")

Arrays = dict[str, Any]
"""By the names of their arguments, and without those that are None."""


class _Options(NamedTuple):
    heads: int
    concat_heads: bool
    returns_weights: bool
    deterministic: bool
    backend: str | None
    activation: str = "linear"
    alpha: float = 0.0
    norm_by_dim: bool = False

    def activate(self, x: Any) -> Any:
        return _ACTIVATIONS[self.activation](x, self.alpha)


def _options(heads: Any, concat: Any, returns: Any, deterministic: Any, backend: Any) -> _Options:
    check_flags(concat_heads=concat, return_attention_weights=returns, deterministic=deterministic)
    heads = checked_count(heads, "num_heads")
    return _Options(heads, concat, returns, deterministic, checked_backend(backend))


def _with_activation(options: _Options, activation: Any, alpha: Any) -> _Options:
    if activation not in _ACTIVATIONS:
        raise ValueError(f"activation is {activation!r}; use one of {', '.join(_ACTIVATIONS)}")
    if not isinstance(alpha, Real):
        raise TypeError(
            "activation_alpha must be a number, and a static one inside jit, "
            f"not {type(alpha).__name__}"
        )
    return options._replace(activation=activation, alpha=float(alpha))


def _given(has_wide_gradients: bool, **arrays: Any) -> Arrays:
    optional = ("edge_features", *_BY_HEAD_AND_EDGE)
    return {
        name: with_wide_gradient(array, has_wide_gradients)
        for name, array in arrays.items()
        if array is not None or name not in optional
    }


def _both_ends(features: Any) -> Arrays:
    if not isinstance(features, tuple):
        return {"features": features}
    if len(features) != 2:
        raise TypeError(f"features must be an array or a pair, not a tuple of {len(features)}")
    return {"features": features[0], "features[1]": features[1]}


def _prepared(given: Arrays, heads: int) -> tuple[Arrays, DType]:
    """The arrays, and the result's type. Features become [rows, heads, width], and what is given
    by head and edge becomes [edges, heads]."""
    arrays, dtypes = {}, {}
    for name, value in given.items():
        array, narrow = value if isinstance(value, Widened) else (value, None)
        arrays[name] = checked_array(array, name, 1 if name == "attn_weights" else 2)
        if name not in _BY_HEAD_AND_EDGE:
            dtypes[name] = narrow or arrays[name].node.dtype
    dtype = common_dtype(dtypes)
    for name, array in arrays.items():
        if name in _BY_HEAD_AND_EDGE:
            if int(array.shape[0]) != heads:
                raise ValueError(f"{name} must have shape [{heads}, edges], but has {array.shape}")
            array = array.T.astype(computed_in(dtype))
        elif name != "attn_weights":
            if (width := int(array.shape[1])) == 0 or width % heads:
                raise ValueError(
                    f"{name} has {width} columns, but needs a positive multiple of num_heads, "
                    f"which is {heads}"
                )
            array = array.reshape(-1, heads, width // heads)
        arrays[name] = array
    return arrays, dtype


def _wide(x: Any) -> Any:
    """After a gather rather than before it, so that a walk fetches 16-bit rows."""
    return x.astype(computed_in(x.node.dtype))


def _columns(features: Any) -> int:
    return int(features.shape[1]) * int(features.shape[2])


def _check_widths(arrays: Arrays, first: str, *others: str) -> None:
    for name in others:
        if name in arrays and _columns(arrays[name]) != _columns(arrays[first]):
            raise ValueError(
                f"{name} has {_columns(arrays[name])} columns, but {first} has "
                f"{_columns(arrays[first])}"
            )


def _ends(graph: Any, arrays: Arrays) -> tuple[Any, Any]:
    _check_widths(arrays, "features", "features[1]")
    src = arrays["features"]
    return src, arrays["features[1]"] if "features[1]" in arrays else src[: graph.num_dst_nodes]


def _weights_for(arrays: Arrays, *parts: Any) -> list[Any]:
    """`attn_weights`, cut into a [heads, width] for each of these features."""
    weights, total = _wide(arrays["attn_weights"]), sum(map(_columns, parts))
    if int(weights.shape[0]) != total:
        raise ValueError(f"attn_weights must have shape [{total}], but has {weights.shape}")
    pieces, start = [], 0
    for part in parts:
        pieces.append(weights[start : start + _columns(part)].reshape(int(part.shape[1]), -1))
        start += _columns(part)
    return pieces


def _gat(graph: Any, _ids: Any, arrays: Arrays, options: _Options) -> tuple[Any, Any]:
    src, dst = _ends(graph, arrays)
    parts = [src, dst, *([arrays["edge_features"]] if "edge_features" in arrays else [])]
    weights = _weights_for(arrays, *parts)
    terms = [(part * weight).sum(-1) for part, weight in zip(parts, weights, strict=True)]
    scores = graph.src(terms[0]) + graph.dst(terms[1])
    if "edge_features" in arrays:
        scores = scores + graph.edge(terms[2])
    return options.activate(scores), _wide(graph.src(src))


def _gat_v2(graph: Any, _ids: Any, arrays: Arrays, options: _Options) -> tuple[Any, Any]:
    _check_widths(arrays, "features", "edge_features")
    src, dst = _ends(graph, arrays)
    messages = _wide(graph.src(src))
    hidden = messages + _wide(graph.dst(dst))
    if "edge_features" in arrays:
        hidden = hidden + graph.edge(arrays["edge_features"])
    return (options.activate(hidden) * _weights_for(arrays, src)[0]).sum(-1), messages


def _dot(graph: Any, ids: Any, arrays: Arrays, options: _Options) -> tuple[Any, Any]:
    _check_widths(arrays, "key_features", "query_features", "value_features", "edge_features")
    keys, values = (_wide(graph.src(arrays[name])) for name in ("key_features", "value_features"))
    if "edge_features" in arrays:
        edges = graph.edge(arrays["edge_features"])
        keys, values = keys + edges, values + edges
    scores = (keys * graph.dst(arrays["query_features"])).sum(-1)
    if "score_weight" in arrays:
        scores = scores * in_edge_order(graph, ids, arrays["score_weight"])
    if options.norm_by_dim:
        scores = scores / int(keys.shape[2]) ** 0.5
    if "score_bias" in arrays:
        scores = scores + in_edge_order(graph, ids, arrays["score_bias"])
    return scores, values


_SCORES_AND_MESSAGES = {"mha_gat": _gat, "mha_gat_v2": _gat_v2, "mha_simple": _dot}


def _check_for_cudnn(arrays: Arrays, options: _Options) -> None:
    """The compiler would refuse most of these too, but cannot name the argument."""
    refused = [name for name in ("edge_features", *_BY_HEAD_AND_EDGE) if name in arrays]
    if options.deterministic:
        refused.append("deterministic=True")
    if options.activation not in ("linear", "relu", "leaky_relu"):
        refused.append(f"activation={options.activation!r}")
    if options.activation == "leaky_relu" and options.alpha < 0:
        refused.append("a negative activation_alpha")
    if refused:
        raise ValueError(f'gnnc does not pass {" or ".join(refused)} to cuDNN; use backend="gnnc"')


@jit(static_argnames="options")
def _attend(function: str, graph: Any, ids: Any, given: Arrays, options: _Options) -> Any:
    arrays, dtype = _prepared(given, options.heads)
    with using_backend(options.backend):
        if Tracer.current().asks_for_cudnn:
            _check_for_cudnn(arrays, options)
        scores, messages = _SCORES_AND_MESSAGES[function](graph, ids, arrays, options)
        kept = weights = graph.softmax(scores)
        if "dropout_mask" in arrays:
            kept = weights * graph.edge(arrays["dropout_mask"])
        heads = graph.sum(kept[..., None] * messages)
    result = (heads.flatten(1) if options.concat_heads else heads.mean(1)).astype(dtype)
    if not options.returns_weights:
        return result
    return result, (weights if function == "mha_simple" else kept).T


def mha_gat(
    graph: CscGraph,
    features: Any,
    attn_weights: Any,
    *,
    edge_features: Any = None,
    dropout_mask: Any = None,
    num_heads: int = 1,
    concat_heads: bool = True,
    activation: str = "leaky_relu",
    activation_alpha: float = 0.2,
    return_attention_weights: bool = False,
    deterministic: bool = False,
    high_precision_dgrad: bool = False,
    high_precision_wgrad: bool = False,
    backend: str | None = None,
) -> Any:
    """GAT. Each head scores an edge by `activation(a · source + b · destination + c · edge)`, and
    sums the sources' features by the softmax of the scores.

    `features` is [sources, F], whose first rows are the destinations', or a pair of that and
    [destinations, F]. `edge_features` is [edges, Fe]. `attn_weights` is `a`, `b` and any `c`, end
    to end: [2 F + Fe]. Each head has an equal run of F and of Fe.

    `activation` is "leaky_relu" with the slope `activation_alpha`, "scalar" with that factor,
    "linear", "relu", "elu", "sigmoid" or "tanh". `dropout_mask` is [heads, edges], and multiplies
    the softmax.

    The result is [destinations, F], or without `concat_heads` the heads' mean.
    `return_attention_weights` adds the [heads, edges] weights, after the mask.

    A 16-bit leaf tensor whose `grad_dtype` is float32 gets an unrounded gradient with
    `high_precision_dgrad` (features) or `high_precision_wgrad` (weights). gnnc's own kernels are
    always `deterministic`. `backend` is as in `agg_simple`.
    """
    check_graph(graph)
    check_flags(
        high_precision_dgrad=high_precision_dgrad, high_precision_wgrad=high_precision_wgrad
    )
    options = _options(num_heads, concat_heads, return_attention_weights, deterministic, backend)
    options = _with_activation(options, activation, activation_alpha)
    arrays = {
        **_given(high_precision_dgrad, **_both_ends(features), edge_features=edge_features),
        **_given(high_precision_wgrad, attn_weights=attn_weights),
        **_given(False, dropout_mask=dropout_mask),
    }
    return _attend("mha_gat", graph, None, arrays, options)


def mha_gat_v2(
    graph: CscGraph,
    features: Any,
    attn_weights: Any,
    *,
    edge_features: Any = None,
    dropout_mask: Any = None,
    num_heads: int = 1,
    concat_heads: bool = True,
    activation: str = "leaky_relu",
    activation_alpha: float = 0.2,
    return_attention_weights: bool = False,
    deterministic: bool = False,
    high_precision_grad: bool = False,
    backend: str | None = None,
) -> Any:
    """GATv2: as `mha_gat`, with the score `attn_weights · activation(source + destination + edge)`.

    `attn_weights` is [F], and `edge_features` [edges, F]. `high_precision_grad` is for both
    features and weights.
    """
    check_graph(graph)
    check_flags(high_precision_grad=high_precision_grad)
    options = _options(num_heads, concat_heads, return_attention_weights, deterministic, backend)
    options = _with_activation(options, activation, activation_alpha)
    arrays = _given(
        high_precision_grad,
        **_both_ends(features),
        attn_weights=attn_weights,
        edge_features=edge_features,
        dropout_mask=dropout_mask,
    )
    return _attend("mha_gat_v2", graph, None, arrays, options)


def mha_simple(
    graph: CscGraph,
    key_features: Any,
    query_features: Any,
    value_features: Any,
    *,
    edge_features: Any = None,
    score_bias: Any = None,
    score_weight: Any = None,
    dropout_mask: Any = None,
    num_heads: int = 1,
    concat_heads: bool = True,
    norm_by_dim: bool = True,
    return_attention_weights: bool = False,
    deterministic: bool = False,
    high_precision_dgrad: bool = False,
    backend: str | None = None,
) -> Any:
    """Dot-product attention. Each head sums `value + edge` by the softmax of
    `score_weight * query · (key + edge) / √width + score_bias`; `norm_by_dim=False` drops the root.

    Keys and values are [sources, F], queries [destinations, F] and `edge_features` [edges, F].
    `score_bias` and `score_weight` are [heads, edges] in CSC order, whatever the graph's
    `map_csc_to_coo`. The returned weights are those before `dropout_mask`. The rest is as in
    `mha_gat`.
    """
    check_graph(graph)
    check_flags(norm_by_dim=norm_by_dim, high_precision_dgrad=high_precision_dgrad)
    options = _options(num_heads, concat_heads, return_attention_weights, deterministic, backend)
    arrays = _given(
        high_precision_dgrad,
        key_features=key_features,
        query_features=query_features,
        value_features=value_features,
        edge_features=edge_features,
        score_bias=score_bias,
        score_weight=score_weight,
        dropout_mask=dropout_mask,
    )
    ids = None if score_bias is None and score_weight is None else edge_ids(graph)
    return _attend("mha_simple", graph, ids, arrays, options._replace(norm_by_dim=norm_by_dim))
