"""`ShardedIndex`."""

import weakref
from typing import Any

import torch

from .. import cagra
from .._arrays.exchange import export_like
from .._runtime.backend import backend_of
from .._search.arrays import as_real_array, as_vectors, moved, refuse_inside_jit
from .._search.params import MOST_LISTED, checked_int
from .building import as_tensor
from .team import Team, Tensor, Traffic


def _merged(distances: Tensor, ids: Tensor, k: int, largest_first: bool) -> tuple[Tensor, Tensor]:
    """The best `k` of each row, with ties in the order of their ids and unfilled places last."""
    by_id = ids.where(ids >= 0, torch.iinfo(torch.int64).max).argsort(dim=1, stable=True)
    # Starting from 0 leaves no minus zero, which a radix sort might put first.
    keys = 0.0 - distances if largest_first else 0.0 + distances
    best = by_id.gather(1, keys.gather(1, by_id).argsort(dim=1, stable=True)[:, :k])
    return distances.gather(1, best), ids.gather(1, best)


class ShardedIndex:
    """The indexes of all the ranks of a group, searched as one.

    Each rank passes its own `cagra.Index`, which may be empty. They must have the same metric and
    dimension, and no id in common. `local` is this rank's, and may be updated or saved as usual.
    """

    def __init__(self, index: cagra.Index, *, group: Any = None) -> None:
        refuse_inside_jit("a sharded index")
        self._team, self._local = Team(group), index
        self._checked: Any = lambda: None  # the graph of the contents that were last checked
        with self._team.together():
            cagra._require(index, cagra.Index, "index")
            self._check_shards()

    @classmethod
    def build(
        cls, index_params: cagra.IndexParams, dataset: Any, ids: Any = None, *, group: Any = None
    ) -> "ShardedIndex":
        """From each rank's own rows. By default they are numbered in the order of the ranks."""
        refuse_inside_jit("a sharded index")
        team = Team(group)
        with team.together():
            rows = as_vectors(dataset, "dataset")
            counts = team.agree(f"builds an index with{'out' * (ids is None)} ids", len(rows))
            if ids is None:
                ids = torch.arange(len(rows), device="cpu") + sum(counts[: team.rank])
            index = cagra.build(index_params, rows, ids, progress=None if team.rank == 0 else False)
        return cls(index, group=group)

    @property
    def local(self) -> cagra.Index:
        return self._local

    def __repr__(self) -> str:
        return f"ShardedIndex(rank {self._team.rank} of {self._team.size}: {self._local})"

    def search(
        self, search_params: cagra.SearchParams, queries: Any, k: int, *, filter: Any = None
    ) -> tuple[Any, Any]:
        """As `cagra.search`, over all shards, each on its own device. Each rank passes its own
        queries, which may be no rows, and gets their results.

        A rank's `filter` decides on its own rows, for the queries of all ranks, which it sees
        numbered in the order of the ranks.
        """
        refuse_inside_jit("a sharded index")
        team = self._team
        with team.together():
            k, array = checked_int(k, "k", 1, MOST_LISTED), as_real_array(queries, "queries")
            if array.ndim != 2 or array.shape[1] != self._local.dim:
                raise ValueError(
                    f"queries must have shape [queries, {self._local.dim}], "
                    f"but has {tuple(array.shape)}"
                )
            self._check_shards()
            own = as_tensor(array).to(self._local.device)
            asked, counts = team.concatenate(f"asks for {k} neighbours", own)
            found = cagra.search(search_params, self._local, asked, k, filter=filter)
            traffic = Traffic(counts, [len(array)] * team.size)
            distances, ids = (
                team.trade("returns neighbours", each, traffic)
                .view(team.size, len(array), k)
                .transpose(0, 1)
                .flatten(1)
                for each in found
            )
            merged = _merged(distances, ids, k, self._local.metric == "inner_product")
            distances, ids = (moved(each, backend_of(array)) for each in merged)
        if array is queries or isinstance(queries, torch.Tensor):
            return distances, ids
        return export_like(queries, distances), export_like(queries, ids)

    def _check_shards(self) -> None:
        """Ids are compared only if some shard has been given new rows."""
        team, index, contents = self._team, self._local, self._local._filled()
        metric = index.metric if isinstance(index.metric, str) else "a function"
        action = f"has a shard of {index.dim} dimensions, whose metric is {metric}"
        if not any(team.agree(action, self._checked() is not contents.graph)):
            return
        ids = torch.tensor(contents.host_ids()[contents.host_live()], device="cpu")
        judges = ids % team.size
        traffic = team.plan("compares ids", judges.bincount(minlength=team.size).tolist())
        judged, counts = team.trade("compares ids", ids[judges.argsort()], traffic).unique(
            return_counts=True
        )
        if len(repeated := judged[counts > 1]):
            raise ValueError(
                f"id {repeated[0].item()} is in several shards; give each rank's rows their own ids"
            )
        team.agree("has compared ids")
        self._checked = weakref.ref(contents.graph)
