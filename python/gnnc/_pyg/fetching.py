"""Fetches a batch's features from host memory to the GPU, while the step before it runs."""

import copy
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

# By the key of a store, which is None in a `Data`, and the name of an attribute.
Fetched = dict[tuple[Any, str], Tensor]


def store_of(data: Any, key: Any) -> Any:
    return data if key is None else data[key]


class Fetcher:
    """Takes over the tensors of nodes and edges that `data` has in host memory."""

    def __init__(self, data: Any, device: torch.device) -> None:
        self.rest = copy.copy(data)
        """`data` with no columns in those tensors, so that PyG still counts their rows."""
        self._tables: dict[tuple[Any, str], tuple[Tensor, bool]] = {}
        for store in data.stores if device.type == "cuda" else ():
            for name, value in store.items():
                if not (type(value) is Tensor and value.is_cpu and value.layout is torch.strided):
                    continue
                is_of_nodes = hasattr(store, "is_node_attr") and store.is_node_attr(name)
                is_of_edges = hasattr(store, "is_edge_attr") and store.is_edge_attr(name)
                has_rows = data.__cat_dim__(name, value, store) == 0 and not value.requires_grad
                if has_rows and (is_of_nodes or is_of_edges):
                    self._tables[store._key, name] = value, is_of_nodes
                    store_of(self.rest, store._key)[name] = torch.empty(
                        len(value), 0, device=device
                    )
        if self._tables:
            self._thread, self._stream = ThreadPoolExecutor(1), torch.cuda.Stream(device)

    def __bool__(self) -> bool:
        return bool(self._tables)

    def begin(self, sample: Any) -> "Future[Fetched]":
        self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        return self._thread.submit(self._fetch, sample)

    def _fetch(self, sample: Any) -> Fetched:
        fetched, on_host = {}, {}
        with torch.cuda.stream(self._stream):
            for (key, name), (table, is_of_nodes) in self._tables.items():
                ids = sample.node if is_of_nodes else sample.edge
                ids = ids.get(key) if isinstance(ids, Mapping) else ids
                if ids is None:
                    continue
                if id(ids) not in on_host:
                    on_host[id(ids)] = ids.cpu()
                rows = table.new_empty((len(ids), *table.shape[1:]), pin_memory=True)
                torch.index_select(table, 0, on_host[id(ids)], out=rows)
                fetched[key, name] = rows.to(self._stream.device, non_blocking=True)
        self._stream.synchronize()
        return fetched

    @staticmethod
    def finish(fetching: "Future[Fetched]", batch: Any) -> None:
        for (key, name), rows in fetching.result().items():
            rows.record_stream(torch.cuda.current_stream(rows.device))
            store_of(batch, key)[name] = rows
