"""Pipes that change the order of a stream."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any, Self

from evenflame.utils.data.datapipes.datapipe import IterDataPipe, functional_datapipe
from evenflame.utils.data.sampler import SequentialSampler, _draw_seed

__all__ = ["SamplerIterDataPipe", "ShufflerIterDataPipe"]


class SamplerIterDataPipe(IterDataPipe[Any]):
    """What `sampler(*sampler_args, data_source=datapipe, **sampler_kwargs)` yields."""

    def __init__(
        self, datapipe: Any, sampler: Any = SequentialSampler, sampler_args: Any = None, sampler_kwargs: Any = None
    ) -> None:
        self.datapipe = datapipe
        self.sampler = sampler(*sampler_args or (), data_source=datapipe, **sampler_kwargs or {})

    def __iter__(self) -> Iterator[Any]:
        return iter(self.sampler)

    def __len__(self) -> int:
        return len(self.sampler)


class _Shuffling:
    """The switch and the seed that a loader sets. A seed serves one pass; without one, a pass draws its own."""

    _enabled = True
    _seed: int | None = None

    def set_shuffle(self, shuffle: bool = True) -> Self:
        self._enabled = shuffle
        return self

    def set_seed(self, seed: int) -> Self:
        self._seed = seed
        return self

    def _next_generator(self) -> random.Random:
        seed, self._seed = self._seed, None
        return random.Random(_draw_seed(None) if seed is None else seed)


@functional_datapipe("shuffle")
class ShufflerIterDataPipe(_Shuffling, IterDataPipe[Any]):
    """The items in a random order, as far as a buffer of `buffer_size` allows."""

    def __init__(self, datapipe: Any, *, buffer_size: int = 10000, unbatch_level: int = 0) -> None:
        if buffer_size < 1:
            raise ValueError(f"shuffle: buffer_size must be positive, but got {buffer_size}.")
        self.datapipe = datapipe.unbatch(unbatch_level) if unbatch_level else datapipe
        self.buffer_size = buffer_size

    def __iter__(self) -> Iterator[Any]:
        if not self._enabled:
            yield from self.datapipe
            return
        generator, buffer = self._next_generator(), []
        for item in self.datapipe:
            buffer.append(item)
            if len(buffer) > self.buffer_size:
                chosen = generator.randrange(self.buffer_size)
                yield buffer[chosen]
                buffer[chosen] = buffer.pop()
        generator.shuffle(buffer)
        yield from buffer

    def __len__(self) -> int:
        return len(self.datapipe)
