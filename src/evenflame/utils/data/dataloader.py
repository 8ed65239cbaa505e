"""Iterating over a dataset in batches."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from evenflame._codegen.forking import cached_property
from evenflame._core.generator import Generator
from evenflame.utils.data._utils.collate import default_collate, default_convert
from evenflame.utils.data._utils.fetching import Fetcher
from evenflame.utils.data._utils.pool import WorkerPool
from evenflame.utils.data._utils.seeding import seeded_requests
from evenflame.utils.data._utils.worker import Kind, get_worker_info
from evenflame.utils.data.datapipes.datapipe import IterDataPipe
from evenflame.utils.data.dataset import IterableDataset
from evenflame.utils.data.graph_settings import apply_shuffle_settings
from evenflame.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, _draw_seed

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_Sample = TypeVar("_Sample", covariant=True)
_collate_fn_t = Callable[[list[_Sample]], Any]
_worker_init_fn_t = Callable[[int], None]
_FIXED = ("batch_size", "batch_sampler", "sampler", "drop_last", "dataset", "persistent_workers")


def _refuse(conflict: Any, message: str) -> None:
    if conflict:
        raise ValueError(f"DataLoader: {message}.")


class DataLoader(Generic[_Sample]):
    """Batches of `dataset`, made in this process or by `num_workers` others, and always in the sampler's order.

    With `seed_per_sample`, which PyTorch lacks, the default generators of evenflame, `random` and NumPy are seeded
    for each sample by its place in the epoch. Random augmentation is then the same with any number of workers.

    Args:
        dataset: anything with `__getitem__` and `__len__`, or an `IterableDataset`.
        batch_size: how many samples a batch has. None yields them one by one.
        shuffle: take a new random order for each epoch.
        sampler: yields indices, in place of `shuffle`.
        batch_sampler: yields lists of indices, in place of `batch_size`, `shuffle`, `sampler` and `drop_last`.
        num_workers: how many processes make batches. With 0, this one does.
        collate_fn: turns a list of samples into a batch.
        drop_last: leave out a last batch that is not full.
        prefetch_factor: how many batches each worker makes ahead.
        persistent_workers: keep the workers between epochs.

    Example:
        >>> dataset = ef.utils.data.TensorDataset(ef.arange(5))
        >>> [batch.tolist() for (batch,) in ef.utils.data.DataLoader(dataset, batch_size=2)]
        [[0, 1], [2, 3], [4]]
    """

    seed_per_sample = False
    _IterableDataset_len_called = None
    __initialized = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed_per_sample: bool = False,
    ) -> None:
        if isinstance(dataset, IterDataPipe):
            dataset, shuffle = apply_shuffle_settings(dataset, shuffle), None
        is_ordered, is_stream = shuffle or sampler is not None, isinstance(dataset, IterableDataset)
        _refuse(num_workers < 0 or timeout < 0, "num_workers and timeout must not be negative")
        _refuse(prefetch_factor is not None and prefetch_factor < 1, "prefetch_factor must be positive")
        _refuse(
            not num_workers and (prefetch_factor or persistent_workers or multiprocessing_context),
            "prefetch_factor, persistent_workers and multiprocessing_context need num_workers > 0",
        )
        _refuse(
            is_stream and (is_ordered or batch_sampler is not None), "an IterableDataset takes no shuffle or sampler"
        )
        _refuse(shuffle and sampler is not None, "sampler option is mutually exclusive with shuffle")
        _refuse(
            batch_sampler is not None and (batch_size != 1 or is_ordered or drop_last),
            "batch_sampler option is mutually exclusive with batch_size, shuffle, sampler, and drop_last",
        )
        _refuse(batch_size is None and drop_last, "drop_last needs a batch_size")
        _refuse(is_stream and seed_per_sample, "seed_per_sample needs indices, which an IterableDataset lacks")

        if is_stream:
            sampler = _InfiniteConstantSampler()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)

        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.persistent_workers, self.timeout = num_workers, persistent_workers, timeout
        self.worker_init_fn, self.multiprocessing_context = worker_init_fn, multiprocessing_context
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.pin_memory, self.pin_memory_device, self.in_order = pin_memory, pin_memory_device, in_order
        self.seed_per_sample = seed_per_sample
        self._iterator: _BaseDataLoaderIter | None = None
        self.__initialized = True
        self.check_worker_number_rationality()

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse(self.__initialized and name in _FIXED, f"{name} should not be set after it is initialized")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None}

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self._index_sampler)
        return len(BatchSampler(self.dataset, self.batch_size or 1, self.drop_last))

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @cached_property
    def _dataset_kind(self) -> int:
        return _DatasetKind.Iterable if isinstance(self.dataset, IterableDataset) else _DatasetKind.Map

    def check_worker_number_rationality(self) -> None:
        """Warn if there are more workers than CPUs."""
        if self.num_workers > (count := os.cpu_count() or 1):
            warnings.warn(f"DataLoader: {self.num_workers} workers will share {count} CPUs.", stacklevel=2)

    def _get_iterator(self) -> _BaseDataLoaderIter:
        return (_MultiProcessingDataLoaderIter if self.num_workers else _SingleProcessDataLoaderIter)(self)

    def __iter__(self) -> _BaseDataLoaderIter:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        if isinstance(self._iterator, _MultiProcessingDataLoaderIter) and self._iterator.pool.close.alive:
            self._iterator._reset(self)
        else:
            self._iterator = self._get_iterator()
        return self._iterator


class _InfiniteConstantSampler:
    """Stands for the sampler of a stream, which ends by itself."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class _DatasetKind:
    Map = 0
    Iterable = 1

    @staticmethod
    def create_fetcher(kind: int, dataset: Any, is_batched: bool, collate_fn: Any, drop_last: bool) -> Fetcher:
        return Fetcher(dataset, collate_fn, is_batched, kind == _DatasetKind.Iterable, drop_last)


class _BaseDataLoaderIter(Iterator[Any]):
    """Libraries subclass and patch this to resume an epoch, so its methods and attributes have PyTorch's names."""

    _pin_memory, _pin_memory_device = False, None
    _world_size, _rank = 1, 0
    """A data pipe is shared among workers only. Among ranks, the program calls `apply_sharding` itself."""

    def __init__(self, loader: Any) -> None:
        self._dataset, self._dataset_kind = loader.dataset, loader._dataset_kind
        self._index_sampler, self._auto_collation = loader._index_sampler, loader._auto_collation
        self._collate_fn, self._drop_last, self._timeout = loader.collate_fn, loader.drop_last, loader.timeout
        self._num_workers, self._persistent_workers = loader.num_workers, loader.persistent_workers
        self._IterableDataset_len_called = None
        # Drawn with or without workers, so that their number changes none of the program's other draws.
        self._base_seed = self._shared_seed = _draw_seed(loader.generator)
        self._begin_epoch(loader)

    def _begin_epoch(self, loader: Any) -> None:
        self._sampler_iter, self._num_yielded = iter(self._index_sampler), 0
        if getattr(loader, "seed_per_sample", False):
            self._sampler_iter = seeded_requests(self._sampler_iter, self._base_seed, self._auto_collation)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        if not first_iter:
            self._begin_epoch(loader)

    def _new_fetcher(self) -> Fetcher:
        settings = self._auto_collation, self._collate_fn, self._drop_last
        return _DatasetKind.create_fetcher(self._dataset_kind, self._dataset, *settings)

    def _next_index(self) -> Any:
        return next(self._sampler_iter)

    def _next_data(self) -> Any:
        raise NotImplementedError

    def __next__(self) -> Any:
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> Any:
        raise NotImplementedError("a DataLoader's iterator cannot be pickled. Pickle the loader.")


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._dataset_fetcher = self._new_fetcher()
        self._dataset_fetcher.restart(self._base_seed)

    def _next_data(self) -> Any:
        return self._dataset_fetcher.fetch(self._next_index())


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    """Workers take turns, and each answers in order, so timing decides nothing."""

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self.pool = WorkerPool(
            self._new_fetcher(), self._num_workers, loader.worker_init_fn, loader.multiprocessing_context, self._timeout
        )
        self._asked = deque[int]()
        self._reset(loader, first_iter=True)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        if not first_iter:
            self._base_seed = _draw_seed(loader.generator)
        super()._reset(loader, first_iter)
        while self._asked:  # What an abandoned epoch had asked for.
            self.pool.receive(self._asked.popleft())
        workers = list(range(len(self.pool)))
        for worker in workers:
            self.pool.send(worker, Kind.EPOCH, self._base_seed)
        for worker in workers * (loader.prefetch_factor or 2):
            self._ask(worker)

    def _shutdown_workers(self) -> None:
        self.pool.close()

    def _ask(self, worker: int) -> None:
        try:
            indices = self._next_index()
        except StopIteration:
            self._sampler_iter = iter(())
        else:
            self.pool.send(worker, Kind.FETCH, indices)
            self._asked.append(worker)

    def _next_data(self) -> Any:
        while self._asked:
            kind, value = self.pool.receive(worker := self._asked.popleft())
            if kind is Kind.END:
                continue
            self._ask(worker)
            if kind is Kind.FAILURE:
                raise value
            return value
        if not self._persistent_workers:
            self.pool.close()
        raise StopIteration
