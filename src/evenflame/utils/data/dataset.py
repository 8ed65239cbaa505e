"""Collections of samples, and ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from evenflame._core.generator import Generator
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

_Sample = TypeVar("_Sample", covariant=True)


class Dataset(Generic[_Sample]):
    """Samples by index. Define `__getitem__` and `__len__`, and perhaps `__getitems__` to fetch a batch at once."""

    def __getitem__(self, index: Any) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__.")

    def __add__(self, other: Dataset[_Sample]) -> Dataset[_Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_Sample], Iterable[_Sample]):
    """A stream of samples. Each worker iterates over its own copy, and `get_worker_info` says which it is."""

    def __add__(self, other: Dataset[_Sample]) -> Dataset[_Sample]:
        return ChainDataset([self, other])


def _samples_at(dataset: Any, indices: Iterable[Any]) -> Any:
    fetch_all = getattr(dataset, "__getitems__", None)
    return fetch_all(indices) if fetch_all else [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Each sample is one row of every tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if len(set(lengths := [x.size(0) for x in tensors])) > 1:
            raise AssertionError(f"Size mismatch between tensors: their first dimensions are {lengths}.")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)

    def __len__(self) -> int:
        return self.tensors[0].size(0)


class StackDataset(Dataset[Any]):
    """Each sample is a tuple, or with keywords a dict, of one sample from every dataset."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset takes datasets either by position or by keyword.")
        if len(set(lengths := [len(dataset) for dataset in args or kwargs.values()])) > 1:
            raise ValueError(f"Size mismatch between datasets: their lengths are {lengths}.")
        self.datasets, self._length = args or kwargs, lengths[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[_Sample]):
    """Datasets end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise AssertionError("ConcatDataset needs one or more datasets with indices. ChainDataset joins streams.")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        return list(itertools.accumulate(map(len, sequence)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, idx: int) -> _Sample:
        if idx < -len(self):
            raise ValueError(f"index {idx} is out of range for {len(self)} samples.")
        idx = idx + len(self) if idx < 0 else idx
        which = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[which][idx - (self.cumulative_sizes[which - 1] if which else 0)]


class ChainDataset(IterableDataset[Any]):
    """Streams end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                raise AssertionError(f"ChainDataset only supports IterableDataset, but got {type(dataset).__name__}.")
            yield from dataset

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class Subset(Dataset[_Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> _Sample:
        return self.dataset[[self.indices[at] for at in idx] if isinstance(idx, list) else self.indices[idx]]

    def __getitems__(self, indices: Iterable[int]) -> Any:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[at] for at in indices]
        return _samples_at(self.dataset, [self.indices[at] for at in indices])

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Deal the samples at random into parts of `lengths`, which may be fractions that sum to 1."""
    counts: list[Any] = list(lengths)
    if math.isclose(math.fsum(lengths), 1) and all(0 <= fraction <= 1 for fraction in lengths):
        counts = [math.floor(len(dataset) * fraction) for fraction in lengths]
        for left_over in range(len(dataset) - sum(counts)):
            counts[left_over % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"random_split: the part at index {counts.index(0)} is empty.", stacklevel=2)
    if sum(counts) != len(dataset) or min(counts, default=0) < 0:
        raise ValueError(f"random_split: lengths {list(lengths)} do not add up to the {len(dataset)} samples, or to 1.")
    order = ops.randperm(len(dataset), generator=generator, device="cpu")
    return [Subset(dataset, part.tolist()) for part in order.split(counts)]
