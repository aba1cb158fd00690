"""Fetches a batch's features from host memory to the GPU, while the step before it runs."""

import copy
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The key of a store, which is None in a `Data`, and the name of an attribute.
Place = tuple[Any, str]


class Table(NamedTuple):
    """A tensor in host memory with a row for each node, or else for each edge."""

    rows: Tensor
    is_of_nodes: bool
    version: int

    def is_still(self, other: "Table | None") -> bool:
        return other is not None and self.rows is other.rows and self.version == other.version


Fetching = tuple[dict[Place, Table], "Future[dict[Place, Tensor]]"]


def store_of(data: Any, key: Any) -> Any:
    return data if key is None else data[key]


def tables_of(data: Any) -> dict[Place, Table]:
    tables = {}
    for store in data.stores:
        for name, value in store.items():
            if not (type(value) is Tensor and value.is_cpu and value.layout is torch.strided):
                continue
            is_of_nodes = hasattr(store, "is_node_attr") and store.is_node_attr(name)
            is_of_edges = hasattr(store, "is_edge_attr") and store.is_edge_attr(name)
            has_rows = data.__cat_dim__(name, value, store) == 0 and not value.requires_grad
            if has_rows and (is_of_nodes or is_of_edges):
                version = 0 if value.is_inference() else value._version
                tables[store._key, name] = Table(value, is_of_nodes, version)
    return tables


class Fetcher:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._thread, self._stream = ThreadPoolExecutor(1), torch.cuda.Stream(device)

    def begin(self, tables: dict[Place, Table], sample: Any) -> Fetching:
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        return tables, self._thread.submit(self._fetch, tables, sample)

    def _fetch(self, tables: dict[Place, Table], sample: Any) -> dict[Place, Tensor]:
        fetched, on_host = {}, {}
        with torch.cuda.stream(self._stream):
            for (key, name), (table, is_of_nodes, _) in tables.items():
                ids = sample.node if is_of_nodes else sample.edge
                ids = ids.get(key) if isinstance(ids, Mapping) else ids
                if ids is None:
                    continue
                if id(ids) not in on_host:
                    on_host[id(ids)] = ids.cpu()
                rows = table.new_empty((len(ids), *table.shape[1:]), pin_memory=True)
                torch.index_select(table, 0, on_host[id(ids)], out=rows)
                fetched[key, name] = rows.to(self._device, non_blocking=True)
        self._stream.synchronize()
        return fetched

    def finish(self, fetching: Fetching, sample: Any, data: Any, assemble: Any) -> Any:
        """The batch that `assemble(data, sample)` would give, with all its rows on the GPU."""
        (earlier, future), tables = fetching, tables_of(data)
        fetched = future.result()
        # The step may have written to a table meanwhile, as with historical embeddings.
        if changed := {at: now for at, now in tables.items() if not now.is_still(earlier.get(at))}:
            fetched |= self.begin(changed, sample)[1].result()

        # PyG takes the rows of stand-ins without columns. It sets some attributes itself.
        rest = copy.copy(data)
        for (key, name), table in tables.items():
            store_of(rest, key)[name] = torch.empty(len(table.rows), 0, device=self._device)
        batch = assemble(rest, sample)
        for key, name in tables.keys() & fetched.keys():
            store, rows = store_of(batch, key), fetched[key, name]
            if name in store and store[name].shape[1:] == (0,):
                rows.record_stream(torch.cuda.current_stream(self._device))
                store[name] = rows
        return batch
