"""Making batches, in whichever process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from evenflame.utils.data.dataset import IterableDataset, _samples_at
from evenflame.utils.data.sampler import BatchSampler


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    batch_size: int | None
    drop_last: bool
    _stream: Iterator[Any] | None = None

    def restart(self) -> None:
        self._stream = None

    def fetch(self, indices: Any) -> Any:
        """A stream has no indices: it gives its next batch, or raises StopIteration."""
        if not isinstance(self.dataset, IterableDataset):
            return self.collate(_samples_at(self.dataset, indices) if self.is_batched else self.dataset[indices])
        if self._stream is None:
            source = BatchSampler(self.dataset, self.batch_size, self.drop_last) if self.batch_size else self.dataset
            self._stream = iter(source)
        return self.collate(next(self._stream))
