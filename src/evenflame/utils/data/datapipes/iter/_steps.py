"""Pipes with one source and one result."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from evenflame.utils.data._utils.collate import default_collate
from evenflame.utils.data.datapipes.datapipe import DataChunk, IterDataPipe, functional_datapipe


class IterableWrapper(IterDataPipe[Any]):
    """Any iterable as a pipe. With `deepcopy`, each pass reads a copy, so later steps may change the items."""

    def __init__(self, iterable: Any, deepcopy: bool = True) -> None:
        self.iterable, self.deepcopy = iterable, deepcopy

    def __iter__(self) -> Iterator[Any]:
        try:
            return iter(copy.deepcopy(self.iterable) if self.deepcopy else self.iterable)
        except TypeError:
            warnings.warn("this iterable cannot be copied, so later steps may change its items.", stacklevel=2)
            return iter(self.iterable)

    def __len__(self) -> int:
        return len(self.iterable)


def _call_on_columns(function: Callable[..., Any], item: Any, columns: Any) -> Any:
    if columns is None:
        return function(item)
    return function(*(item[x] for x in columns)) if isinstance(columns, (list, tuple)) else function(item[columns])


@functional_datapipe("map")
class Mapper(IterDataPipe[Any]):
    """`fn` of each item, or of its `input_col`. That result replaces those columns, unless `output_col` is given."""

    def __init__(self, datapipe: Any, fn: Callable[..., Any], input_col: Any = None, output_col: Any = None) -> None:
        if isinstance(output_col, (list, tuple)):
            (output_col,) = output_col
        if input_col is None and output_col is not None:
            raise ValueError("map: output_col needs input_col.")
        self.datapipe, self.fn, self.input_col, self.output_col = datapipe, fn, input_col, output_col

    def _mapped(self, item: Any) -> Any:
        result = _call_on_columns(self.fn, item, self.input_col)
        if self.input_col is None:
            return result
        row = list(item) if isinstance(item, tuple) else copy.copy(item)
        if self.output_col is None:
            first, *others = self.input_col if isinstance(self.input_col, (list, tuple)) else [self.input_col]
            row[first] = result
            for column in sorted(others, reverse=True):
                del row[column]
        elif self.output_col == -1 and isinstance(row, list):
            row.append(result)
        else:
            row[self.output_col] = result
        return tuple(row) if isinstance(item, tuple) else row

    def __iter__(self) -> Iterator[Any]:
        return map(self._mapped, self.datapipe)

    def __len__(self) -> int:
        return len(self.datapipe)


@functional_datapipe("collate")
class Collator(Mapper):
    """Each batch as tensors."""

    def __init__(
        self,
        datapipe: Any,
        conversion: Callable[..., Any] = default_collate,
        collate_fn: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(datapipe, collate_fn or conversion)


@functional_datapipe("filter")
class Filter(IterDataPipe[Any]):
    """The items that `filter_fn` accepts."""

    def __init__(self, datapipe: Any, filter_fn: Callable[..., Any], input_col: Any = None) -> None:
        self.datapipe, self.filter_fn, self.input_col = datapipe, filter_fn, input_col

    def __iter__(self) -> Iterator[Any]:
        return (item for item in self.datapipe if _call_on_columns(self.filter_fn, item, self.input_col))


@functional_datapipe("batch")
class Batcher(IterDataPipe[Any]):
    """Lists of `batch_size` items."""

    def __init__(self, datapipe: Any, batch_size: int, drop_last: bool = False, wrapper_class: Any = DataChunk) -> None:
        if batch_size < 1:
            raise ValueError(f"batch: batch_size must be positive, but got {batch_size}.")
        self.datapipe, self.batch_size, self.drop_last = datapipe, batch_size, drop_last
        self.wrapper_class = wrapper_class

    def __iter__(self) -> Iterator[Any]:
        items = (item for item in self.datapipe)  # `islice` calls `iter` again, which must not restart the source.
        while batch := list(itertools.islice(items, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield self.wrapper_class(batch)

    def __len__(self) -> int:
        count = len(self.datapipe)
        return count // self.batch_size if self.drop_last else -(-count // self.batch_size)


@functional_datapipe("unbatch")
class UnBatcher(IterDataPipe[Any]):
    """The items of batches, `unbatch_level` lists deep, or with -1 as deep as they go."""

    def __init__(self, datapipe: Any, unbatch_level: int = 1) -> None:
        if unbatch_level < -1:
            raise ValueError(f"unbatch: unbatch_level must be -1 or more, but got {unbatch_level}.")
        self.datapipe, self.unbatch_level = datapipe, unbatch_level

    def _opened(self, items: Iterable[Any], levels: int) -> Iterator[Any]:
        for item in items:
            if levels and isinstance(item, list):
                yield from self._opened(item, levels - 1)
            elif levels > 0:
                raise IndexError(f"unbatch: the batches are not {self.unbatch_level} levels deep.")
            else:
                yield item

    def __iter__(self) -> Iterator[Any]:
        return self._opened(self.datapipe, self.unbatch_level)


@functional_datapipe("groupby")
class Grouper(IterDataPipe[Any]):
    """Lists of items with one key. A list leaves when it has `group_size` items, or is the largest in a full buffer."""

    def __init__(
        self,
        datapipe: Any,
        group_key_fn: Callable[[Any], Hashable],
        *,
        keep_key: bool = False,
        buffer_size: int = 10000,
        group_size: int | None = None,
        guaranteed_group_size: int | None = None,
        drop_remaining: bool = False,
    ) -> None:
        self.datapipe, self.group_key_fn, self.keep_key = datapipe, group_key_fn, keep_key
        self.buffer_size, self.group_size, self.drop_remaining = buffer_size, group_size, drop_remaining
        self.guaranteed_group_size = guaranteed_group_size or group_size or 0

    def __iter__(self) -> Iterator[Any]:
        for key, group in self._groups():
            yield (key, group) if self.keep_key else group

    def _groups(self) -> Iterator[tuple[Hashable, DataChunk]]:
        groups: dict[Hashable, DataChunk] = {}
        held = 0
        for item in self.datapipe:
            key = self.group_key_fn(item)
            groups.setdefault(key, DataChunk()).append(item)
            held += 1
            if len(groups[key]) != self.group_size:
                if held < self.buffer_size:
                    continue
                key = max(groups, key=lambda key: len(groups[key]))
            group = groups.pop(key)
            held -= len(group)
            if len(group) >= self.guaranteed_group_size:
                yield key, group
            elif not self.drop_remaining:
                raise RuntimeError(f"groupby: the buffer is full, and its largest group has only {len(group)} items.")
        yield from groups.items()


@functional_datapipe("sharding_filter")
class ShardingFilter(IterDataPipe[Any]):
    """Every n-th item, so that a loader's workers each take their own."""

    def __init__(self, source_datapipe: Any) -> None:
        self.source_datapipe = source_datapipe
        self.num_of_instances, self.instance_id = 1, 0

    def apply_sharding(self, num_of_instances: int, instance_id: int) -> None:
        if not 0 <= instance_id < num_of_instances:
            raise ValueError(f"there is no shard {instance_id} of {num_of_instances}.")
        self.num_of_instances, self.instance_id = num_of_instances, instance_id

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.source_datapipe, self.instance_id, None, self.num_of_instances)

    def __len__(self) -> int:
        return len(range(self.instance_id, len(self.source_datapipe), self.num_of_instances))
