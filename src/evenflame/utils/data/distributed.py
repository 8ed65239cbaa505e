"""Give each rank its own samples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized

import evenflame
from evenflame.utils.data.sampler import Sampler

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """Yields every `num_replicas`-th index, from `rank`. Call `set_epoch` before each epoch for a new shuffle.

    So that ranks get equally many, the first indices come again at the end, or with `drop_last` the last are left out.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = evenflame.distributed.get_world_size() if num_replicas is None else num_replicas
        self.rank = evenflame.distributed.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"Invalid rank {self.rank}: it must be from 0 to {self.num_replicas - 1}.")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_samples = (len(dataset) + (0 if drop_last else self.num_replicas - 1)) // self.num_replicas
        self.total_size = self.num_samples * self.num_replicas

    def __iter__(self) -> Iterator[int]:
        order = range(len(self.dataset))
        if self.shuffle:
            generator = evenflame.Generator().manual_seed(self.seed + self.epoch)
            order = evenflame.randperm(len(order), generator=generator, device="cpu").tolist()
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle of the next pass."""
        self.epoch = epoch
