"""Divides a loader's seeds among the ranks of a job."""

import datetime
import hashlib
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist

_PATIENCE = datetime.timedelta(seconds=60)


def has_other_ranks() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


class RankShare(torch.utils.data.DistributedSampler):
    """Each pass is the next epoch, unless `set_epoch` names another."""

    def __init__(self, seeds: Sequence[torch.Tensor], shuffle: bool, is_confirmed: bool) -> None:
        super().__init__(range(len(seeds[0])), shuffle=shuffle)
        self._unconfirmed = None if is_confirmed else seeds

    def __iter__(self) -> Iterator[int]:
        if self._unconfirmed is not None:
            self._meet_other_ranks(self._unconfirmed)
            self._unconfirmed = None
        # As a generator, since a loader may ask for an iterator that it never reads.
        order = super().__iter__()
        self.set_epoch(self.epoch + 1)
        yield from order

    def _meet_other_ranks(self, seeds: Sequence[torch.Tensor]) -> None:
        """Otherwise seeds that the caller has divided already, or that one rank evaluates alone,
        would silently be left out. A collective could hang here; the store can time out."""
        digest = hashlib.blake2b(torch.cat(list(seeds)).numpy().tobytes()).hexdigest()
        keys = [f"gnnc/seeds/{digest}/{rank}" for rank in range(self.num_replicas)]
        store = dist.group.WORLD.get_group_store()
        store.set(keys[self.rank], "")
        try:
            store.wait(keys, _PATIENCE)
        except RuntimeError:
            absent = [rank for rank, key in enumerate(keys) if not store.check([key])]
            raise RuntimeError(
                f"each rank takes a share of a loader's seeds, but the ranks {absent} have not "
                f"begun a loader with the same seeds within {_PATIENCE.total_seconds():.0f} s. "
                "Pass distributed=False to take all of them here, or True to skip this check"
            ) from None
