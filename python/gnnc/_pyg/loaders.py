"""PyG's loaders with gnnc's sampler. PyG's own code picks the seeds and assembles each batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch_geometric import loader as pyg
from torch_geometric.data import HeteroData
from torch_geometric.loader.utils import get_edge_label_index, get_input_nodes
from torch_geometric.sampler.base import SubgraphType

from .batches import Batches
from .sampler import NeighborSampler
from .shares import RankShare, has_other_ranks

# Options of PyG's that are taken only at these defaults.
_UNSUPPORTED = {
    "input_time": None,
    "edge_label_time": None,
    "time_attr": None,
    "temporal_strategy": "uniform",
    "weight_attr": None,
    "disjoint": False,
    "directed": True,
    "neighbor_sampler": None,
}


def _sampler(data: Any, num_neighbors: Any, replace: bool, options: dict[str, Any]) -> Any:
    """Removes the sampler's own from `options`."""
    for name, default in _UNSUPPORTED.items():
        given = options.pop(name, default)
        if isinstance(given, torch.Tensor) or given != default:
            raise NotImplementedError(f"gnnc's loaders do not support {name}")
    kind = SubgraphType(options.pop("subgraph_type", "directional"))
    if kind is SubgraphType.induced:
        raise NotImplementedError('gnnc\'s loaders do not support subgraph_type="induced"')
    sampler = NeighborSampler(data, num_neighbors, replace, kind is SubgraphType.bidirectional)
    if options.get("num_workers") and sampler.device.type != "cpu":
        raise NotImplementedError("num_workers must be 0 for a graph on a GPU, which samples it")
    return sampler


def _checked_seeds(ids: torch.Tensor, count: int, subject: str) -> torch.Tensor:
    """A copy on the host, which no later edit can take out of range."""
    if ids.ndim != 1 or ids.dtype not in (torch.int64, torch.int32):
        raise TypeError(
            f"{subject} must be a vector of int64 or int32, not {ids.dtype} of {list(ids.shape)}"
        )
    ids = ids.to("cpu", torch.int64, copy=True)
    if len(bad := ((ids < 0) | (ids >= count)).nonzero()):
        position = int(bad[0])
        raise IndexError(
            f"{subject} has {int(ids[position])} at position {position}, "
            f"but there are {count} nodes"
        )
    return ids


def _order(
    seeds: Sequence[torch.Tensor], shuffle: bool, distributed: bool | None, options: dict[str, Any]
) -> dict[str, Any]:
    has_own = options.get("sampler") is not None or options.get("batch_sampler") is not None
    if distributed and has_own:
        raise ValueError("distributed=True chooses the seeds' order, so it cannot have a sampler")
    if has_own or distributed is False or not has_other_ranks():
        return {"shuffle": shuffle}
    return {"sampler": RankShare(seeds, shuffle, is_confirmed=bool(distributed))}


def _on_host(value: Any) -> Any:
    return value.cpu() if isinstance(value, torch.Tensor) else value


def _can_sample_ahead(loader: Any, base: Any) -> bool:
    """Not with torch's own workers or pinning, nor if a user has changed how batches are made."""
    methods = loader.collate_fn, loader.filter_fn
    is_plain = [getattr(each, "__func__", None) for each in methods] == [
        base.collate_fn,
        base.filter_fn,
    ]
    return is_plain and not (loader.num_workers or loader.pin_memory)


class NeighborLoader(pyg.NeighborLoader):
    """PyG's `NeighborLoader`, which samples on the device that holds the edges.

    `num_neighbors` has a fan-out for each hop, or such a list for each relation; -1 takes all.
    Under `torch.distributed` each rank takes a share of the seeds, unless `distributed=False`.
    Other options are PyG's and `DataLoader`'s.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        replace: bool = False,
        *,
        distributed: bool | None = None,
        **options: Any,
    ) -> None:
        sampler = _sampler(data, num_neighbors, replace, options)
        if isinstance(data, HeteroData):
            is_pair = isinstance(input_nodes, list | tuple) and len(input_nodes) == 2
            name = input_nodes[0] if is_pair else input_nodes
            if not isinstance(name, str) or name not in data.node_types:
                raise ValueError(
                    f"input_nodes must be one of {data.node_types}, or a pair of that and its seeds"
                )
        name, seeds, ids = get_input_nodes(data, input_nodes, options.pop("input_id", None))
        given = input_nodes[1] if name and not isinstance(input_nodes, str) else input_nodes
        count = sampler.num_nodes[name]
        if getattr(given, "dtype", None) is torch.bool and given.shape != (count,):
            raise ValueError(f"input_nodes is a mask of {list(given.shape)}, not of {count} nodes")
        seeds = _checked_seeds(seeds, count, "input_nodes")
        super().__init__(
            data,
            num_neighbors,
            seeds if name is None else (name, seeds),
            neighbor_sampler=sampler,
            input_id=_on_host(ids),
            batch_size=batch_size,
            **options | _order([seeds], shuffle, distributed, options),
        )

    def _get_iterator(self) -> Any:
        if not _can_sample_ahead(self, pyg.NodeLoader):
            return super()._get_iterator()
        sampler = self.node_sampler
        return Batches(
            self, sampler.device, lambda at: sampler.begin_from_nodes(self.input_data[at])
        )


class LinkNeighborLoader(pyg.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader`, which samples around both ends of each edge in
    `edge_label_index`, and of `neg_sampling_ratio` times as many random pairs. The rest is as in
    `NeighborLoader`."""

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        neg_sampling_ratio: float | None = 0.0,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        replace: bool = False,
        distributed: bool | None = None,
        **options: Any,
    ) -> None:
        sampler = _sampler(data, num_neighbors, replace, options)
        if isinstance(data, HeteroData):
            is_listed = isinstance(edge_label_index, list | tuple) and len(edge_label_index) > 0
            is_pair = is_listed and not isinstance(edge_label_index[0], str)
            name = edge_label_index[0] if is_pair else edge_label_index
            if not is_listed or data._to_canonical(*name) not in data.edge_types:
                raise ValueError(
                    f"edge_label_index must be one of {data.edge_types}, "
                    "or a pair of that and its edges"
                )
        name, edges = get_edge_label_index(data, edge_label_index)
        if not isinstance(edges, torch.Tensor) or edges.ndim != 2 or len(edges) != 2:
            raise TypeError("edge_label_index must be a [2, E] tensor")
        ends = [
            _checked_seeds(edges[row], sampler.num_nodes[end], f"edge_label_index[{row}]")
            for row, end in enumerate((name[0], name[-1]) if name else (None, None))
        ]
        labels = _on_host(options.pop("edge_label", None))
        if labels is not None and len(labels) != len(ends[0]):
            raise ValueError(f"edge_label has {len(labels)} entries, for {len(ends[0])} edges")
        super().__init__(
            data,
            num_neighbors,
            torch.stack(ends) if name is None else (name, torch.stack(ends)),
            edge_label=labels,
            neg_sampling_ratio=neg_sampling_ratio,
            neighbor_sampler=sampler,
            input_id=_on_host(options.pop("input_id", None)),
            batch_size=batch_size,
            **options | _order(ends, shuffle, distributed, options),
        )

    def _get_iterator(self) -> Any:
        if not _can_sample_ahead(self, pyg.LinkLoader):
            return super()._get_iterator()
        sampler = self.link_sampler
        return Batches(
            self,
            sampler.device,
            lambda at: sampler.begin_from_edges(self.input_data[at], self.neg_sampling),
        )
