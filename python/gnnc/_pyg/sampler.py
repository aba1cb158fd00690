"""The runtime's neighbour sampler, in the form that PyG's loaders call."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, NumNeighbors, SamplerOutput
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from .. import _native
from .._graph.csc import CscGraph
from .._runtime.backend import backend_of
from .graphs import is_edge_list, new_graphs

_MOST_HOPS, _WIDEST_FAN_OUT = 64, 2**31 - 1


def _checked_fan_outs(given: Any, subject: str) -> list[int]:
    try:
        counts = [operator.index(count) for count in given]
    except TypeError:
        raise TypeError(f"{subject} must be a list of ints, one for each hop: {given!r}") from None
    if not 1 <= len(counts) <= _MOST_HOPS:
        raise ValueError(f"{subject} has {len(counts)} hops, but needs 1 to {_MOST_HOPS}")
    if not all(-1 <= count <= _WIDEST_FAN_OUT for count in counts):
        raise ValueError(f"{subject} is {counts}; each must be -1, for all, or from 0 to 2^31 - 1")
    return counts


def _fan_outs(given: Any, relations: list[Any]) -> tuple[list[list[int]], int]:
    """Those of each relation, and the number of hops."""
    default = None
    if isinstance(given, NumNeighbors):
        given, default = given.values, given.default
    if not isinstance(given, Mapping):
        counts = _checked_fan_outs(given, "num_neighbors")
        return [counts] * len(relations), len(counts)
    if relations == [None]:
        raise TypeError("num_neighbors may be a dict only for a HeteroData")
    named = {name.to_tuple(): counts for name, counts in NumNeighbors(dict(given)).values.items()}
    if unknown := [name for name in named if name not in relations]:
        raise ValueError(f"num_neighbors names {unknown}, but the relations are {relations}")
    if default is None and (missing := [name for name in relations if name not in named]):
        raise ValueError(f"num_neighbors has no entry for {missing}")
    lists = {
        name: _checked_fan_outs(named.get(name, default), f"num_neighbors[{name}]")
        for name in relations
    }
    hops = {name: len(counts) for name, counts in lists.items()}
    if len(set(hops.values())) != 1:
        raise ValueError(f"num_neighbors needs equally many hops for each relation, but has {hops}")
    return list(lists.values()), max(hops.values())


def _edges_of(store: Any, subject: str) -> torch.Tensor | None:
    for name in ("adj_t", "adj"):
        if name in store:
            raise NotImplementedError(f"gnnc does not sample {subject}.{name}; use an edge_index")
    edges = store.get("edge_index")
    if edges is not None and not (isinstance(edges, torch.Tensor) and is_edge_list(edges)):
        raise TypeError(f"{subject}.edge_index must be a [2, E] tensor of int64 or int32")
    return edges


def _uploaded(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """From pageable memory, the copy might wait for the device."""
    is_upload = tensor.is_cpu and device.type == "cuda"
    return (tensor.pin_memory() if is_upload else tensor).to(device, non_blocking=is_upload)


class PendingSample:
    """A sample whose counts may not have reached the host yet."""

    metadata: tuple[Any, ...]
    """PyG sets it to the seeds' ids and labels."""

    def __init__(self, sampler: "NeighborSampler", sampling: _native.Sampling) -> None:
        self._sampler, self._sampling = sampler, sampling
        self.is_bidirectional = sampler.is_bidirectional
        self._counts = sampling.counts().to("cpu", non_blocking=True)
        self._stream = None
        if sampler.device.type == "cuda":
            self._stream = torch.cuda.current_stream(sampler.device)
            self._arrival = self._stream.record_event()

    def finish(self) -> Any:
        if self._stream:
            self._arrival.synchronize()
        nodes, edges = self._sampling.collect(self._counts.tolist())
        device = self._sampler.device
        if self._stream and self._stream != (current := torch.cuda.current_stream(device)):
            # Or else the first stream could use their memory again too soon.
            self._stream.wait_stream(current)
            for ids, _ in nodes:
                ids.record_stream(current)
        sample = self._sampler.output_of(nodes, edges)
        sample.metadata = tuple(x if x is None else _uploaded(x, device) for x in self.metadata)
        return sample.to_bidirectional() if self.is_bidirectional else sample


class NeighborSampler(BaseSampler):
    """Nodes have the type None, and so has the one relation, unless the data is heterogeneous."""

    def __init__(
        self, data: Any, num_neighbors: Any, replace: bool, is_bidirectional: bool
    ) -> None:
        if not isinstance(data, Data | HeteroData):
            raise NotImplementedError(
                f"gnnc samples a Data or a HeteroData, not a {type(data).__name__}"
            )
        self._is_hetero = isinstance(data, HeteroData)
        nodes = dict(data.node_items()) if self._is_hetero else {None: data}
        stores = dict(data.edge_items()) if self._is_hetero else {None: data}
        self.num_nodes = {name: store.num_nodes for name, store in nodes.items()}
        self._ends = {name: (name[0], name[-1]) if name else (None, None) for name in stores}
        for name in [*nodes, *(end for ends in self._ends.values() for end in ends)]:
            if self.num_nodes.get(name) is None:
                raise ValueError(f"set {_subject(name)}.num_nodes, since nothing else tells it")
        self._fan_outs, self._hops = _fan_outs(num_neighbors, list(stores))
        self._replace, self.is_bidirectional = bool(replace), is_bidirectional

        edges = {name: _edges_of(store, _subject(name)) for name, store in stores.items()}
        devices = {each.device for each in edges.values() if each is not None}
        if len(devices) > 1:
            raise ValueError(f"all edges must be on one device, not {sorted(map(str, devices))}")
        self.device = devices.pop() if devices else torch.device("cpu")
        self._graphs = [self._graph_of(name, each) for name, each in edges.items()]

    def _graph_of(self, name: Any, edges: torch.Tensor | None) -> CscGraph:
        if edges is None:
            edges = torch.zeros(2, 0, dtype=torch.int64, device=self.device)
        src, dst = self._ends[name]
        try:
            return new_graphs([edges], [(self.num_nodes[src], self.num_nodes[dst])])[0]
        except IndexError as error:
            error.add_note(f"in {_subject(name)}")
            raise

    def sample_from_nodes(self, inputs: Any, **_: Any) -> Any:
        return self.begin_from_nodes(inputs).finish()

    def sample_from_edges(self, inputs: Any, neg_sampling: Any = None) -> Any:
        return self.begin_from_edges(inputs, neg_sampling).finish()

    def begin_from_nodes(self, inputs: Any) -> PendingSample:
        pending: PendingSample = node_sample(inputs, self._sample)
        return pending

    def begin_from_edges(self, inputs: Any, neg_sampling: Any) -> PendingSample:
        counts = self.num_nodes if self._is_hetero else self.num_nodes[None]
        pending: PendingSample = edge_sample(
            inputs, self._sample, counts, False, None, neg_sampling
        )
        return pending

    def _sample(self, seeds: Any, _times: None) -> PendingSample:
        seeds = seeds if self._is_hetero else {None: seeds}
        if any(ids.ndim != 1 for ids in seeds.values()):
            raise ValueError("a batch's seeds must be a list; give the loader a batch_size")
        seeds = {
            name: _uploaded(ids.long().contiguous(), self.device) for name, ids in seeds.items()
        }
        numbers = {name: number for number, name in enumerate(self.num_nodes)}
        relations = [
            (numbers[src], numbers[dst], graph.offsets, graph.indices, graph.map_csc_to_coo, counts)
            for (src, dst), graph, counts in zip(
                self._ends.values(), self._graphs, self._fan_outs, strict=True
            )
        ]
        # From the host's generator, so that a seed gives one sample on every device.
        key = int(torch.randint(2**63 - 1, (), device="cpu"))
        sampling = backend_of(next(iter(seeds.values()))).host.begin_sampling(
            [(count, seeds.get(name)) for name, count in self.num_nodes.items()],
            relations,
            self._hops,
            self._replace,
            key,
        )
        return PendingSample(self, sampling)

    def output_of(self, nodes: list[Any], edges: list[Any]) -> Any:
        by_type = dict(zip(self.num_nodes, nodes, strict=True))
        by_relation = dict(zip(self._ends, edges, strict=True))
        fields: dict[str, dict[Any, Any]] = {
            "node": {name: ids[: sum(counts)] for name, (ids, counts) in by_type.items()},
            "num_sampled_nodes": {name: counts for name, (_, counts) in by_type.items()},
            "row": {name: ends[0] for name, (ends, _, _) in by_relation.items()},
            "col": {name: ends[1] for name, (ends, _, _) in by_relation.items()},
            "edge": {name: ids for name, (_, ids, _) in by_relation.items()},
            "num_sampled_edges": {name: counts for name, (_, _, counts) in by_relation.items()},
        }
        if self._is_hetero:
            return HeteroSamplerOutput(**fields)
        return SamplerOutput(**{field: values[None] for field, values in fields.items()})


def _subject(name: Any) -> str:
    return "data" if name is None else f"data[{name!r}]"
