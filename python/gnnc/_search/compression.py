"""VPQ: each row as its nearest centre, and a byte for each few dimensions of what is left."""

import math
from typing import Any

import numpy as np

from .._arrays.library import Array
from .._base.progress import Progress
from .._graph.csc import CscGraph
from .._jit.function import jit
from .._ops import functions as fn
from .._runtime.backend import backend_of
from .._trace.arrays.search import Plan
from .arrays import HostArray, joined, like, on_host, rows_at
from .knn import spread_over
from .params import CompressionParams
from .space import Compressed, Space, nearest

CODES = 256
LENGTHS = (2, 4, 8)
_POINTS_FOR_A_CENTRE = 128
_ELEMENTS_AT_ONCE = 1 << 26


@jit(static_argnames="dtype")
def _converted(x: Any, dtype: str) -> Any:
    return x.astype(dtype)


@jit
def _moved_to_means(groups: Any, points: Any, centres: Any) -> Any:
    return fn.where(groups.in_degree()[:, None] > 0, groups.mean(groups.src(points)), centres)


def _nearest_of(centres: Array, points: Array) -> Array:
    plan = Plan(1, id_dtype="int32")
    return nearest(plan, Space("sqeuclidean", centres), points)[1].reshape(-1)


def _sample(points: Array, centres: int, share: float = 0.0) -> Array:
    """To train this many centres on: a share of the points, or if that is 0 enough for each."""
    wanted = math.ceil(share * len(points)) or centres * _POINTS_FOR_A_CENTRE
    return rows_at(points, spread_over(len(points), wanted))


def _k_means(points: Array, count: int, rounds: int, stage: str, progress: Progress) -> Array:
    """In float16, by Lloyd's rounds."""
    points = _converted(points, "float32")
    centres = rows_at(points, np.resize(spread_over(len(points), count), count))
    for number in range(rounds):
        progress(stage, number / rounds)
        groups = CscGraph.from_batch(_nearest_of(centres, points), count)
        centres = _moved_to_means(groups, points, centres)
    centres = _converted(centres, "float16")
    if not np.isfinite(on_host(centres)).all():
        raise ValueError("compression keeps its centres in float16, and the data exceed that range")
    return centres


def _remainders(rows: Array, centres: Array) -> tuple[Array, Array]:
    labels = _nearest_of(centres, rows)
    return labels, _converted(rows, "float32") - _converted(centres, "float32")[labels]


def split_centres(centres: Array, length: int) -> tuple[Array, ...]:
    return tuple(backend_of(centres).copy(centres[:, at::length]) for at in range(length))


def centres_of(compressed: Compressed) -> Array:
    first, length = compressed.coarse[0], len(compressed.coarse)
    centres = backend_of(first).empty((first.shape[0], first.shape[1] * length), "float16")
    for at, part in enumerate(compressed.coarse):
        centres[:, at::length] = part
    return centres


def encoded(rows: Array, centres: Array, fine: Array) -> Compressed:
    length, step = fine.shape[1], max(_ELEMENTS_AT_ONCE // rows.shape[1], 1)
    labels, codes = [], []
    for start in range(0, max(len(rows), 1), step):
        label, rest = _remainders(rows[start : start + step], centres)
        code = _converted(_nearest_of(fine, rest.reshape(-1, length)), "uint8")
        labels.append(label)
        codes.append(code.reshape(len(rest), rows.shape[1] // length))
    return Compressed(joined(*labels), joined(*codes), split_centres(centres, length), fine)


def code_length(params: CompressionParams, dim: int) -> int:
    parts = params.pq_dim or dim // (4 if dim % 4 == 0 else 2)
    if not any(parts * length == dim for length in LENGTHS):
        raise ValueError(
            f"compression needs 2, 4 or 8 dimensions for each code, but there are {dim} "
            f"dimensions and pq_dim is {parts}"
        )
    return dim // parts


def compress(params: CompressionParams, rows: Array, progress: Progress) -> Compressed:
    length, rounds = code_length(params, rows.shape[1]), params.kmeans_n_iters
    if len(rows) == 0:
        raise ValueError("compression needs rows to train on, but the dataset has none")
    count = min(params.vq_n_centers or 8 * math.ceil(len(rows) ** 0.5 / 8), len(rows))
    sample = _sample(rows, count, params.vq_kmeans_trainset_fraction)
    centres = _k_means(sample, count, rounds, "training centres", progress)
    codes, share = 1 << params.pq_bits, params.pq_kmeans_trainset_fraction
    parts = _remainders(_sample(rows, codes, share), centres)[1].reshape(-1, length)
    parts = parts if share else _sample(parts, codes)
    fine = _k_means(parts, codes, rounds, "training codes", progress)
    # A shorter table repeats to fill a byte. Of equal entries, a search gives the first.
    return encoded(rows, centres, rows_at(fine, np.arange(CODES) % codes))


def vectors_at(space: Space, positions: HostArray | None = None) -> Array:
    """The rows of a space, or some of them. Compressed ones are decoded to float32."""
    if not space.compressed:
        return space.rows if positions is None else rows_at(space.rows, positions)
    labels, codes, _, fine = space.compressed
    if positions is not None:
        at = like(positions, "int64", codes)
        labels, codes = labels[at], codes[at]
    centres = _converted(centres_of(space.compressed), "float32")
    rest = _converted(fine, "float32")[_converted(codes, "int32")]
    return centres[labels] + rest.reshape(len(codes), space.dim)
