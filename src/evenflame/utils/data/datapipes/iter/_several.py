"""Pipes with several sources, or several results."""

from __future__ import annotations

import copy as copying
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from evenflame.utils.data.datapipes.datapipe import IterDataPipe, functional_datapipe


class _Joined(IterDataPipe[Any]):
    def __init__(self, *datapipes: Any) -> None:
        if not datapipes or not all(isinstance(x, IterDataPipe) for x in datapipes):
            raise TypeError(f"{type(self).__name__} takes one or more IterDataPipes.")
        self.datapipes = datapipes


@functional_datapipe("concat")
class Concater(_Joined):
    """Each source in turn."""

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain(*self.datapipes)

    def __len__(self) -> int:
        return sum(map(len, self.datapipes))


@functional_datapipe("zip")
class Zipper(_Joined):
    """Tuples of an item from each source, until the shortest ends."""

    def __iter__(self) -> Iterator[Any]:
        return zip(*self.datapipes, strict=False)

    def __len__(self) -> int:
        return min(map(len, self.datapipes))


@functional_datapipe("mux")
class Multiplexer(_Joined):
    """An item from each source in turn, until the shortest ends."""

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(zip(*self.datapipes, strict=False))

    def __len__(self) -> int:
        return len(self.datapipes) * min(map(len, self.datapipes))


class _Splitter:
    """One pass over a source, shared by several branches. A branch that starts again starts a new pass."""

    def __init__(self, datapipe: Any, count: int, buffer_size: int) -> None:
        if count < 1:
            raise ValueError(f"num_instances must be positive, but got {count}.")
        self.datapipe, self.count, self.buffer_size = datapipe, count, buffer_size
        self._started: set[int] = set()

    def _deal(self, item: Any) -> None:
        """Put an item in the queues of the branches that get it."""
        raise NotImplementedError

    def branch(self, number: int) -> Iterator[Any]:
        if not self._started or number in self._started:
            self._items, self._started = iter(self.datapipe), set()
            self._queues = [deque[Any]() for _ in range(self.count)]
        self._started.add(number)
        items, queue = self._items, self._queues[number]
        while True:
            while queue:
                yield queue.popleft()
            if items is not self._items:
                raise RuntimeError("another branch has started a new pass over the source that this one reads.")
            try:
                self._deal(next(items))
            except StopIteration:
                return
            if 0 <= self.buffer_size < max(map(len, self._queues)):
                raise BufferError(f"one branch is over buffer_size={self.buffer_size} items ahead of another.")


class _Branch(IterDataPipe[Any]):
    def __init__(self, main_datapipe: _Splitter, instance_id: int) -> None:
        self.main_datapipe, self.instance_id = main_datapipe, instance_id

    def __iter__(self) -> Iterator[Any]:
        return self.main_datapipe.branch(self.instance_id)

    def __len__(self) -> int:
        return len(self.main_datapipe)  # type: ignore[arg-type]


class _Copier(_Splitter):
    copy: Callable[[Any], Any] | None = None

    def _deal(self, item: Any) -> None:
        for queue in self._queues:
            queue.append(item if self.copy is None else self.copy(item))

    def __len__(self) -> int:
        return len(self.datapipe)


class _Sorter(_Splitter):
    classify: Callable[[Any], int | None]
    drop_none: bool

    def _deal(self, item: Any) -> None:
        number = self.classify(item)
        if number is not None and 0 <= number < self.count:
            self._queues[number].append(item)
        elif number is not None or not self.drop_none:
            raise ValueError(f"demux: the classifier must return a number below {self.count}, but returned {number}.")


@functional_datapipe("fork")
class Forker(IterDataPipe[Any]):
    """A list of pipes that each yield the whole source. `copy` may be "shallow" or "deep"."""

    def __new__(cls, datapipe: Any, num_instances: int, buffer_size: int = 1000, copy: str | None = None) -> Any:
        copiers: dict[str | None, Any] = {None: None, "shallow": copying.copy, "deep": copying.deepcopy}
        if copy not in copiers:
            raise ValueError(f"fork: copy must be None, 'shallow' or 'deep', but got {copy!r}.")
        shared = _Copier(datapipe, num_instances, buffer_size)
        shared.copy = copiers[copy]
        return datapipe if num_instances == 1 else [_Branch(shared, number) for number in range(num_instances)]


@functional_datapipe("demux")
class Demultiplexer(IterDataPipe[Any]):
    """A list of pipes, among which `classifier_fn` deals the source's items."""

    def __new__(
        cls,
        datapipe: Any,
        num_instances: int,
        classifier_fn: Callable[[Any], int | None],
        drop_none: bool = False,
        buffer_size: int = 1000,
    ) -> Any:
        shared = _Sorter(datapipe, num_instances, buffer_size)
        shared.classify, shared.drop_none = classifier_fn, drop_none
        return [_Branch(shared, number) for number in range(num_instances)]
