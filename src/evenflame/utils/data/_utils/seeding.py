"""A seed for each sample, so that random augmentation does not depend on which process makes it."""

from __future__ import annotations

import contextlib
import hashlib
import random
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from evenflame._core.generator import default_generator


class SeededRequest(NamedTuple):
    """What a sampler gave, and where that falls in the epoch."""

    indices: Any
    epoch_seed: int
    first_position: int
    """How many samples the epoch has had before these."""

    def seed_sample(self, offset: int) -> None:
        _seed_generators(f"sample {self.epoch_seed} {self.first_position + offset}")

    def seed_collation(self) -> None:
        _seed_generators(f"batch {self.epoch_seed} {self.first_position}")


def seeded_requests(sampled: Iterable[Any], epoch_seed: int, is_batched: bool) -> Iterator[SeededRequest]:
    position = 0
    for indices in sampled:
        listed = list(indices) if is_batched else indices
        yield SeededRequest(listed, epoch_seed, position)
        position += len(listed) if is_batched else 1


def _seed_generators(label: str) -> None:
    # Python and NumPy use one algorithm, so each gets bytes of its own, or they would draw the same numbers.
    key = hashlib.sha256(label.encode()).digest()
    default_generator.manual_seed(int.from_bytes(key[:8]))
    random.seed(int.from_bytes(key[8:16]))
    np.random.seed(np.frombuffer(key[16:], "<u4"))


@contextlib.contextmanager
def generators_restored() -> Iterator[None]:
    """Without workers, seeding a sample must not disturb the training loop's own streams."""
    own, pythons, numpys = default_generator.get_state(), random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        default_generator.set_state(own)
        random.setstate(pythons)
        np.random.set_state(numpys)
