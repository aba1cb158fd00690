"""Brute force in float64, and searches on any target."""

import gnnc
import numpy as np
import torch
from gnnc import cagra
from support import device_of

METRICS = ("sqeuclidean", "inner_product", "cosine", "l1", "hamming")


def clustered(rows, dim, seed=0, queries=20, dtype="float32"):
    """Overlapping clusters of a low intrinsic dimension, as embeddings are."""
    rng = np.random.default_rng(seed)
    total = rows + queries
    latent = rng.normal(size=(30, 8))[rng.integers(30, size=total)] + rng.normal(size=(total, 8))
    x = np.tanh(latent @ rng.normal(size=(8, dim)) / 4) + 0.02 * rng.normal(size=(total, dim))
    if dtype in ("int8", "uint8"):
        x = np.round(x * 115 + 128 * (dtype == "uint8"))
    return x[:rows].astype(dtype), x[rows:].astype(dtype)


def all_distances(metric, queries, rows):
    """As a search reports them."""
    if metric == "hamming":
        a, b = (np.unpackbits(x, axis=1).astype(np.float64) for x in (queries, rows))
        return a @ (1 - b).T + (1 - a) @ b.T
    a, b = (torch.tensor(np.asarray(x, np.float64)) for x in (queries, rows))
    if metric == "inner_product":
        return (a @ b.T).numpy()
    if metric == "cosine":
        # A matrix product may round the same row differently in two places.
        a, b = (torch.nn.functional.normalize(x, eps=1e-300) for x in (a, b))
        is_zero = (a == 0).all(1)[:, None] | (b == 0).all(1)
        return np.where(is_zero, 1, all_distances("sqeuclidean", a, b) / 2)
    if metric == "l1":
        return torch.cdist(a, b, p=1).numpy()
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist").square().numpy()


def recall(metric, queries, rows, result, allowed=None, ids=None):
    """Checks all that a result promises, and returns the share of its rows that are as near as the
    true ones. `ids` are those of `rows`, and `allowed` says which of them may be found."""
    distances, found = (np.asarray(torch.as_tensor(each).cpu()) for each in result)
    assert (distances.dtype, found.dtype) == (np.float32, np.int64)
    sign = -1 if metric == "inner_product" else 1
    true = sign * all_distances(metric, queries, rows)
    if allowed is not None:
        true = np.where(allowed, true, np.inf)
    names = np.arange(len(rows)) if ids is None else ids
    position = {name: at for at, name in enumerate(names.tolist())}
    scale = np.abs(true[np.isfinite(true)]).mean() if np.isfinite(true).any() else 1
    hits, wanted = 0, 0
    for own, reported, named in zip(true, sign * distances, found, strict=True):
        count = min(np.isfinite(own).sum(), len(named))
        assert (named[count:] == -1).all()
        assert (reported[count:] == np.inf).all()
        assert len(set(named[:count])) == count
        actual = own[[position[name] for name in named[:count]]]
        np.testing.assert_allclose(reported[:count], actual, rtol=2e-5, atol=2e-6 * min(scale, 1e3))
        order = list(zip(reported[:count], named[:count], strict=True))
        assert order == sorted(order)
        limit = np.sort(own)[count - 1] if count else 0
        hits, wanted = hits + (actual <= limit + 1e-6 * abs(limit)).sum(), wanted + count
    return hits / wanted if wanted else 1.0


def on(device, array):
    """NumPy stands for the CPU."""
    return array if device == "cpu" else torch.tensor(array, device=device)


def search_on(target, index, queries, k, filter=None, **params):
    """On the host, for comparing."""
    settings = cagra.SearchParams(**params)

    def search(queries, filter):
        return cagra.search(settings, index, queries, k, filter=filter)

    if isinstance(filter, np.ndarray):
        filter = on(device_of(target), filter)
    run = search if target in ("cpu", "cuda") else gnnc.jit(search, target=target)
    results = run(on(device_of(target), queries), filter)
    return [np.asarray(torch.as_tensor(each).cpu()) for each in results]


def build(rows, ids=None, device="cpu", **params):
    return cagra.build(cagra.IndexParams(**params), on(device, rows), ids)


def reached(index):
    """How many rows a path leads to from the entries."""
    graph, seen = np.array(index.graph.tolist()), set(index._contents.entries.tolist())
    front = seen
    while front := set(graph[list(front)].ravel().tolist()) - seen - {-1}:
        seen |= front
    return len(seen)
