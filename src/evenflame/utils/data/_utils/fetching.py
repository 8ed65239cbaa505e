"""Making batches, in whichever process."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from evenflame._codegen.forking import cached_property
from evenflame._core.generator import Generator
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.utils.data._utils.collate import default_collate
from evenflame.utils.data._utils.seeding import SeededRequest, generators_restored
from evenflame.utils.data.datapipes.datapipe import IterDataPipe
from evenflame.utils.data.dataset import Subset, TensorDataset, _samples_at
from evenflame.utils.data.graph_settings import apply_random_seed, apply_sharding


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    is_stream: bool
    drop_last: bool
    ended: bool = False

    @cached_property
    def dataset_iter(self) -> Iterator[Any]:
        return iter(self.dataset)

    def restart(self, seed: int, worker: int = 0, workers: int = 1) -> None:
        """Begin an epoch. Every worker shuffles a data pipe alike, and then keeps its own share."""
        self.ended = False
        vars(self).pop("dataset_iter", None)
        if isinstance(self.dataset, IterDataPipe):
            apply_random_seed(self.dataset, Generator().manual_seed(seed))
            if workers > 1:
                apply_sharding(self.dataset, workers, worker)

    def fetch(self, indices: Any) -> Any:
        """A stream's indices only count: it gives its next batch, or raises StopIteration."""
        if isinstance(indices, SeededRequest):
            with generators_restored():
                return self._fetch_seeded(indices)
        if self.is_batched and self.collate is default_collate and (batch := _gathered(self.dataset, indices)):
            return batch
        if not self.is_stream:
            return self.collate(_samples_at(self.dataset, indices) if self.is_batched else self.dataset[indices])
        if not self.is_batched:
            return self.collate(next(self.dataset_iter))
        # Not `islice`, which calls `iter` again. A dataset that is its own iterator would start afresh at each batch.
        samples = [] if self.ended else list(map(next, itertools.repeat(self.dataset_iter, len(indices))))
        self.ended = len(samples) < len(indices)
        if not samples or (self.ended and self.drop_last):
            raise StopIteration
        return self.collate(samples)

    def _fetch_seeded(self, request: SeededRequest) -> Any:
        samples = []
        for offset, index in enumerate(request.indices if self.is_batched else [request.indices]):
            request.seed_sample(offset)
            fetched = _samples_at(self.dataset, [index]) if self.is_batched else [self.dataset[index]]
            if not isinstance(fetched, list) or len(fetched) != 1:
                raise TypeError("DataLoader: seed_per_sample needs __getitems__ to return a list of the samples.")
            samples += fetched
        request.seed_collation()
        return self.collate(samples if self.is_batched else samples[0])


def _gathered(dataset: Any, indices: Any) -> list[Tensor] | None:
    """The batch that collating a TensorDataset's samples would give, in one operator for each tensor."""
    if type(dataset) is Subset:
        return _gathered(dataset.dataset, [dataset.indices[at] for at in indices]) if type(indices) is list else None
    if type(dataset) is not TensorDataset or type(indices) is not list or set(map(type, indices)) != {int}:
        return None
    if not all(type(x) is Tensor and not x.requires_grad for x in dataset.tensors):
        return None
    rows = ops.tensor(indices, device="cpu")
    return [x[rows].contiguous() for x in dataset.tensors]
