"""Which entries of PyTorch's databases are run, and in which dtypes."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from tests.opinfo import measure, modules, optimizers


class Suite(NamedTuple):
    database: Callable[[], dict]
    dtypes: tuple[str, ...]
    required: tuple[str, ...]
    """An entry belongs to the suite if PyTorch runs it in any of these on a CPU."""
    most_samples: int | None = None
    """For each entry and dtype."""

    def entries(self):
        wanted = {getattr(torch, name) for name in self.required}
        return {name: entry for name, entry in self.database().items() if wanted & set(entry.supported_dtypes("cpu"))}


_HALVES = "float16", "bfloat16"

SUITES = {
    "operators": Suite(measure.entries, ("float32", "float64", "int64", "int32", "uint8", "bool"), ("float32",)),
    "16-bit": Suite(measure.entries, _HALVES, _HALVES, most_samples=16),
    "complex": Suite(measure.entries, ("complex64",), ("complex64",)),
    "modules": Suite(modules.entries, ("float32", "complex64"), ("float32",)),
    "optimizers": Suite(optimizers.entries, ("float32", "float64", "complex64"), ("float32",)),
}
