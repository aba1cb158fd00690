"""The layers and losses of `torch.nn.functional`, with its signatures. torch is not imported."""

from __future__ import annotations

import math
from typing import Any

from ..._base.current_trace import state
from ..._base.dtypes import FLOATS
from ..arrays import (
    activations,
    creation,
    edits,
    elementwise,
    indexing,
    lookup,
    products,
    reductions,
    reshaping,
    session,
    shaping,
)
from ..arrays.value import Traced, as_array, recording_gradients
from .dispatch import editable


def linear(input: Any, weight: Any, bias: Any = None) -> Traced:
    product = products.matmul(input, shaping.transpose(weight))
    if bias is None:
        return product
    # Under autocast the product is narrower than the bias, and the sum keeps its type.
    narrow = elementwise.convert(as_array(bias), product.node.dtype, product.weak)
    return elementwise.arithmetic("add", product, narrow)


def bilinear(input1: Any, input2: Any, weight: Any, bias: Any = None) -> Traced:
    product = products.einsum("...i,oij,...j->...o", input1, weight, input2)
    return product if bias is None else product + bias


def embedding(
    input: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: Any = None,
    norm_type: Any = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Traced:
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise ValueError(
            "an embedding with max_norm, scale_grad_by_freq or sparse cannot be traced; call it "
            "outside the function and pass its result in"
        )
    table, ids = as_array(weight), as_array(input)
    rows = indexing.take(table, ids)
    lookup.refuse_negative(ids, "an embedding got a negative index; clamp it, and mask its row")
    if padding_idx is None:
        return rows
    is_padding = ids == (padding_idx if padding_idx >= 0 else padding_idx + len(table))
    return elementwise.where(is_padding[..., None], elementwise.stop_gradient(rows), rows)


def gru_cell(
    input: Any, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None
) -> Traced:
    reset, update, new = shaping.split(linear(input, w_ih, b_ih), 3, -1)
    h_reset, h_update, h_new = shaping.split(linear(hx, w_hh, b_hh), 3, -1)
    candidate = activations.tanh(new + activations.sigmoid(reset + h_reset) * h_new)
    state: Traced = candidate + activations.sigmoid(update + h_update) * (hx - candidate)
    return state


def pad(input: Any, pad: Any, mode: str = "constant", value: Any = 0) -> Traced:
    x = as_array(input)
    if mode != "constant":
        raise ValueError(f"only constant padding can be traced; build {mode!r} with gnnc.concat")
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(f"pad needs two sizes for each of up to {x.ndim} axes, not {tuple(pad)}")
    for axis, before, after in zip(range(x.ndim)[::-1], pad[::2], pad[1::2], strict=False):
        start, end = (
            [creation.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), value, x.node.dtype)]
            if size
            else []
            for size in (before, after)
        )
        x = shaping.concat([*start, x, *end], axis, "pad")
    return x


def _by_channel(parameter: Any, x: Traced) -> Any:
    """One value for each entry of axis 1, in a shape that broadcasts with `x`."""
    if parameter is None:
        return None
    return shaping.padded(as_array(parameter), after=max(x.ndim - 2, 0))


def _affine(x: Traced, weight: Any, bias: Any) -> Traced:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def moments(x: Traced, axes: list[int]) -> tuple[Traced, Traced]:
    """The mean and the population variance, with the rank of `x`."""
    mean = reductions.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, reductions.mean(centred * centred, axes, keepdims=True)


def normalized(
    x: Traced, mean: Any, variance: Any, eps: Any, weight: Any = None, bias: Any = None
) -> Traced:
    """`weight` and `bias` have one value for each entry of axis 1."""
    result = (x - mean) * activations.rsqrt(variance + eps)
    return _affine(result, _by_channel(weight, x), _by_channel(bias, x))


def _standardized(x: Traced, axes: list[int], eps: Any) -> Traced:
    return normalized(x, *moments(x, axes), eps)


def _last_axes(x: Traced, normalized_shape: Any, purpose: str) -> list[int]:
    sizes = [int(size) for size in shaping.as_shape([normalized_shape])]
    axes = list(range(x.ndim - len(sizes), x.ndim))
    if len(sizes) > x.ndim or [x.dims[axis].width(purpose) for axis in axes] != sizes:
        raise ValueError(f"{purpose} needs a shape that ends in {sizes}, but has {x.shape}")
    return axes


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Traced:
    x, restore = elementwise.widened(input)
    axes = _last_axes(x, normalized_shape, "layer_norm")
    return restore(_affine(_standardized(x, axes, eps), weight, bias))


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Traced:
    x, restore = elementwise.widened(input)
    if eps is None:
        eps = 2.0**-52 if x.node.dtype == "float64" else 2.0**-23
    power = reductions.mean(x * x, _last_axes(x, normalized_shape, "rms_norm"), keepdims=True)
    return restore(_affine(x * activations.rsqrt(power + eps), weight, None))


def group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Traced:
    x, restore = elementwise.widened(input)
    groups = reshaping.unflatten(x, 1, [num_groups, -1])
    result = reshaping.flatten(_standardized(groups, list(range(2, groups.ndim)), eps), 1, 2)
    return restore(_affine(result, _by_channel(weight, x), _by_channel(bias, x)))


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Traced:
    x, restore = elementwise.widened(input)
    if not training:
        statistics = [as_array(each) for each in (running_mean, running_var)]
        session.current().statistics.update(each.node for each in statistics)
        mean, variance = (_by_channel(each, x) for each in statistics)
        return restore(normalized(x, mean, variance, eps, weight, bias))
    axes = [axis for axis in range(x.ndim) if axis != 1]
    mean, variance = moments(x, axes)
    is_checked = running_mean is not None or session.current().follows_torch
    if is_checked and not state.is_on_partition and x.ndim == 2 and x.shape[0] <= 1:
        raise ValueError("a batch norm needs at least two rows to train")
    if running_mean is not None:
        count = reductions.count_of(x, axes, False, None)
        for buffer, now in (running_mean, mean), (running_var, variance * (count / (count - 1))):
            statistic, old = reductions.sum(elementwise.stop_gradient(now), axes), editable(buffer)
            with recording_gradients(False):
                edits.overwrite(old, old + momentum * (statistic - old), is_counted=False)
    return restore(normalized(x, mean, variance, eps, weight, bias))


def prelu(input: Any, weight: Any) -> Traced:
    x, slopes = as_array(input), as_array(weight)
    slope = _by_channel(slopes, x) if x.ndim > 1 else reshaping.reshape(slopes, ())
    return activations.leaky_relu(x, slope)


def glu(input: Any, dim: int = -1) -> Traced:
    value, gate = shaping.split(input, 2, dim)
    return elementwise.arithmetic("mul", value, activations.sigmoid(gate))


def normalize(input: Any, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12) -> Traced:
    x, restore = elementwise.widened(input)
    return restore(x / elementwise.clip(reductions.norm(x, p, dim, keepdims=True), min=eps))


def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: Any = 1e-8) -> Traced:
    a, b = as_array(x1), as_array(x2)
    shape = (a * b).shape
    a, b = (normalize(shaping.broadcast_to(x, shape), 2, dim, eps) for x in (a, b))
    return reductions.sum(a * b, dim)


def pairwise_distance(
    x1: Any, x2: Any, p: Any = 2.0, eps: Any = 1e-6, keepdim: bool = False
) -> Traced:
    return reductions.norm(as_array(x1) - x2 + eps, p, -1, keepdim)


def one_hot(tensor: Any, num_classes: Any = -1) -> Traced:
    if isinstance(num_classes, int) and num_classes == -1:
        raise ValueError("a traced one_hot needs num_classes, since its shape must be known")
    ids = creation.as_indices(tensor, "one_hot")
    reductions.require(
        (ids >= 0) & (ids < num_classes),
        "one_hot got a class that is negative, or not below num_classes; gnnc.one_hot gives zeros",
    )
    return creation.one_hot(ids, num_classes, "int64")


def _reduced(losses: Traced, reduction: str, total_weight: Traced | None = None) -> Traced:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction is {reduction!r}; use 'none', 'mean' or 'sum'")
    if reduction == "mean" and total_weight is None:
        return reductions.mean(losses)
    total = losses if reduction == "none" else reductions.sum(losses)
    return total / total_weight if reduction == "mean" else total


def _classes_last(input: Any) -> Traced:
    x = as_array(input)
    return shaping.moveaxis(x, 1, -1) if x.ndim > 1 else x


def _label_loss(
    log_p: Traced, target: Any, weight: Any, ignore_index: int, reduction: str, smoothing: float
) -> Traced:
    labels = creation.as_indices(target, "the loss")
    if labels.ndim != log_p.ndim - 1:
        raise ValueError(f"the labels have shape {labels.shape}, but the scores {log_p.shape}")
    for ours, theirs in zip(labels.dims, log_p.dims, strict=False):
        ours.join(theirs, "the loss")
    is_counted = labels != ignore_index
    is_label = labels[..., None] == creation.iota(log_p.dims[-1])
    weighted = log_p if weight is None else log_p * weight
    losses = -reductions.pick(weighted, is_label, labels.ndim)
    if smoothing:
        losses = losses * (1 - smoothing) - reductions.mean(weighted, -1) * smoothing
    classes = log_p.dims[-1].width("the loss")
    is_known = (labels >= 0) & (labels < classes)
    reductions.require(
        is_known | ~is_counted,
        f"a label is not from 0 to {classes - 1}; to leave it out, pass it as ignore_index",
    )
    losses = elementwise.where(is_counted, elementwise.where(is_known, losses, math.nan), 0)
    weights = 1.0 if weight is None else elementwise.where(is_label, weight, 0).sum(-1)
    counted = elementwise.convert(elementwise.where(is_counted, weights, 0), log_p.node.dtype)
    return _reduced(losses, reduction, reductions.sum(counted))


def nll_loss(
    input: Any, target: Any, weight: Any = None, ignore_index: int = -100, reduction: str = "mean"
) -> Traced:
    log_p, restore = elementwise.widened(_classes_last(input))
    return restore(_label_loss(log_p, target, weight, ignore_index, reduction, 0))


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Traced:
    scores, restore = elementwise.widened(_classes_last(input))
    log_p = reductions.log_softmax(scores, -1)
    if as_array(target).node.dtype not in FLOATS:
        return restore(_label_loss(log_p, target, weight, ignore_index, reduction, label_smoothing))
    p = _classes_last(target)
    if label_smoothing:
        p = p * (1 - label_smoothing) + label_smoothing / scores.dims[-1].width("the loss")
    return restore(_reduced(-reductions.sum(_affine(log_p * p, weight, None), -1), reduction))


def mse_loss(input: Any, target: Any, reduction: str = "mean") -> Traced:
    return _reduced(activations.square(as_array(input) - target), reduction)


def l1_loss(input: Any, target: Any, reduction: str = "mean") -> Traced:
    return _reduced(abs(as_array(input) - target), reduction)


def _huber(input: Any, target: Any, delta: Any) -> Traced:
    error = as_array(input) - target
    size = abs(error)
    return elementwise.where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta))


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: Any = 1.0) -> Traced:
    return _reduced(_huber(input, target, delta), reduction)


def smooth_l1_loss(input: Any, target: Any, reduction: str = "mean", beta: float = 1.0) -> Traced:
    if beta == 0:
        return l1_loss(input, target, reduction)
    return _reduced(_huber(input, target, beta) / beta, reduction)


def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, reduction: str = "mean", pos_weight: Any = None
) -> Traced:
    x, restore = elementwise.widened(input)
    y = as_array(target)
    positive = _affine(y * activations.softplus(-x), pos_weight, None)
    losses = positive + (1 - y) * activations.softplus(x)
    return restore(_reduced(_affine(losses, weight, None), reduction))
