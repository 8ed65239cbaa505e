import os
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class _IterableDatasetStopIteration:
    worker_id: int


@dataclass(frozen=True)
class _ResumeIteration:
    seed: int | None = None


class ManagerWatchdog:
    def __init__(self) -> None:
        self._first_parent = os.getppid()

    def is_alive(self) -> bool:
        return os.getppid() == self._first_parent


def _generate_state(base_seed: int, worker_id: int) -> list[int]:
    """A seed for NumPy."""
    return np.random.SeedSequence([worker_id, base_seed % (1 << 64)]).generate_state(4).tolist()
