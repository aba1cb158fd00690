"""A pass over a loader, which samples one batch ahead.

A batch's shapes need its counts on the host. By the time that it is asked for, those have arrived,
so the host does not wait for the step that the GPU is working on.
"""

import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from .._graph.edge_lists import trust
from .fetching import Fetcher, store_of
from .sampler import PendingSample


def _trust_edges(batch: Any, sample: Any) -> None:
    nodes, edges = sample.num_sampled_nodes, sample.num_sampled_edges
    if not isinstance(edges, dict):
        nodes, edges = {None: nodes}, {None: edges}
    for key, per_hop in edges.items():
        listed = getattr(store_of(batch, key), "edge_index", None)
        if listed is not None and listed.is_cuda and not listed.is_inference():
            ends = (key[0], key[-1]) if key else (None, None)
            src, dst = ([*itertools.accumulate(nodes[end])] for end in ends)
            hops = zip(itertools.accumulate(per_hop), zip(src[1:], dst, strict=False), strict=True)
            trust(listed, dict(reversed([*hops])))


class Batches:
    """`assemble` is PyG's `filter_fn`, as a function of a loader and a sample."""

    def __init__(self, loader: Any, device: torch.device, assemble: Callable[..., Any]) -> None:
        self._loader, self._assemble = loader, assemble
        self._fetcher = Fetcher(loader.data, device)
        # The transforms are applied here, before and after the features are fetched.
        self._plain = types.SimpleNamespace(**vars(loader))
        self._plain.transform = self._plain.transform_sampler_output = None
        self._plain.data = self._fetcher.rest if self._fetcher else loader.data
        self._seeds: Iterator[Any] = iter(loader._index_sampler)
        self._ahead: list[Callable[[], Any]] = []

    def __iter__(self) -> "Batches":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        for seeds in itertools.islice(self._seeds, 2 - len(self._ahead)):
            # torch takes several times as long as NumPy to read a list.
            pending = self._loader.collate_fn(torch.from_numpy(np.array(seeds)))
            self._ahead.append(self._begin(pending))
        if not self._ahead:
            raise StopIteration
        batch = self._ahead.pop(0)()
        return batch if self._loader.transform is None else self._loader.transform(batch)

    def _begin(self, pending: PendingSample) -> Callable[[], Any]:
        transform = self._loader.transform_sampler_output

        def sampled() -> Any:
            return transform(pending.finish()) if transform else pending.finish()

        # Not a method, or an abandoned pass would hold its samples until a collection.
        plain, assemble = self._plain, self._assemble
        early = sampled() if self._fetcher else None
        fetching = self._fetcher.begin(early) if self._fetcher else None

        def finish() -> Any:
            sample = sampled() if early is None else early
            batch = assemble(plain, sample)
            if fetching:
                Fetcher.finish(fetching, batch)
            if not (transform or pending.is_bidirectional):
                _trust_edges(batch, sample)
            return batch

        return finish
