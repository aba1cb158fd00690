"""A pass over a loader, which samples one batch ahead.

A batch's shapes need its counts on the host. By the time that it is asked for, those have arrived,
so the host does not wait for the step that the GPU is working on.
"""

import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from .._graph.edge_lists import trust
from .fetching import Fetcher, Fetching, store_of, tables_of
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


class _Begun(NamedTuple):
    pending: PendingSample
    # Only if features are fetched, which needs the finished sample.
    sample: Any = None
    fetching: Fetching | None = None


class Batches:
    """`begin` starts the sample of some positions among the loader's seeds."""

    def __init__(
        self, loader: Any, device: torch.device, begin: Callable[[torch.Tensor], PendingSample]
    ) -> None:
        self._loader, self._begin_sample = loader, begin
        is_mixed = device.type == "cuda" and tables_of(loader.data)
        self._fetcher = Fetcher(device) if is_mixed else None
        # For PyG's `filter_fn`. The transforms are applied here, on either side of the fetch.
        self._plain = types.SimpleNamespace(**vars(loader))
        self._plain.transform = self._plain.transform_sampler_output = None
        self._seeds: Iterator[Any] = iter(loader._index_sampler)
        # DataLoader draws a seed for its workers here, which the order of the seeds depends on.
        torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
        self._ahead: list[_Begun | Exception] = []

    def __iter__(self) -> "Batches":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        try:
            for seeds in itertools.islice(self._seeds, 2 - len(self._ahead)):
                self._ahead.append(self._begin(seeds))
        except Exception as error:  # which waits for its own batch's turn
            self._ahead.append(error)
        if not self._ahead:
            raise StopIteration
        if isinstance(begun := self._ahead.pop(0), Exception):
            raise begun
        batch = self._finish(*begun)
        return batch if self._loader.transform is None else self._loader.transform(batch)

    def _begin(self, seeds: Any) -> _Begun:
        if isinstance(seeds, list):  # which torch takes several times as long as NumPy to read
            seeds = torch.from_numpy(np.array(seeds, np.int64))
        pending = self._begin_sample(seeds)
        if self._fetcher is None:
            return _Begun(pending)
        sample = self._sample_of(pending)
        return _Begun(pending, sample, self._fetcher.begin(tables_of(self._loader.data), sample))

    def _sample_of(self, pending: PendingSample) -> Any:
        transform = self._loader.transform_sampler_output
        return transform(pending.finish()) if transform else pending.finish()

    def _assemble(self, data: Any, sample: Any) -> Any:
        self._plain.data = data
        return type(self._loader).filter_fn(self._plain, sample)

    def _finish(self, pending: PendingSample, sample: Any, fetching: Fetching | None) -> Any:
        if self._fetcher and fetching:
            batch = self._fetcher.finish(fetching, sample, self._loader.data, self._assemble)
        else:
            batch = self._assemble(self._loader.data, sample := self._sample_of(pending))
        if not (self._loader.transform_sampler_output or pending.is_bidirectional):
            _trust_edges(batch, sample)
        return batch
