"""How a tensor lies along one dimension of a mesh."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace

__all__ = ["Partial", "Placement", "Replicate", "Shard"]

_REDUCTIONS = ("sum", "avg", "product", "min", "max")


class Placement:
    """The base of `Shard`, `Replicate` and `Partial`."""

    def is_shard(self, dim: int | None = None) -> bool:
        return isinstance(self, Shard) and dim in (None, self.dim)

    def is_replicate(self) -> bool:
        return isinstance(self, Replicate)

    def is_partial(self, reduce_op: str | None = None) -> bool:
        return isinstance(self, Partial) and reduce_op in (None, self.reduce_op)


@dataclass(frozen=True)
class Shard(Placement):
    """Each rank holds a run of dimension `dim`, as `chunk` would cut it. The last runs may be short or empty."""

    dim: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", operator.index(self.dim))

    def _run(self, size: int, ranks: int, rank: int) -> tuple[int, int]:
        step = -(-size // ranks)
        return min(step * rank, size), min(step * (rank + 1), size)

    @staticmethod
    def local_shard_size_and_offset(curr_local_size: int, num_chunks: int, rank: int) -> tuple[int, int]:
        """Return the length and the start of a rank's run, of a dimension that is cut into `num_chunks`."""
        start, stop = Shard(0)._run(curr_local_size, num_chunks, rank)
        return stop - start, start

    def _on(self, dim: int | None) -> Placement:
        """The same cut of another dimension, or of none."""
        return Replicate() if dim is None else replace(self, dim=dim)

    def __str__(self) -> str:
        return f"S({self.dim})"


@dataclass(frozen=True)
class _ShardAt(Shard):
    """A shard with other bounds than `chunk` gives, such as uneven shards of a batch have once it is flattened.

    It is the only cut of its dimension.
    """

    runs: tuple[tuple[int, int], ...]
    """Each rank's start and stop. They overlap only for operands on their way to a sum."""

    def _run(self, size: int, ranks: int, rank: int) -> tuple[int, int]:
        return self.runs[rank]

    def __str__(self) -> str:
        return f"S({self.dim} at {list(self.runs)})"


def _shard_at(dim: int, runs: Iterable[tuple[int, int]]) -> Shard:
    usual, listed = Shard(dim), tuple(runs)
    is_usual = all(usual._run(listed[-1][1], len(listed), rank) == run for rank, run in enumerate(listed))
    return usual if is_usual else _ShardAt(dim, listed)


@dataclass(frozen=True)
class Replicate(Placement):
    """Each rank holds the same values."""

    def __str__(self) -> str:
        return "R"


@dataclass(frozen=True)
class Partial(Placement):
    """The tensor is the "sum", "avg", "product", "min" or "max" of what the ranks hold, taken in rank order."""

    reduce_op: str = "sum"

    def __post_init__(self) -> None:
        if self.reduce_op not in _REDUCTIONS:
            raise ValueError(f"Partial: reduce_op must be one of {_REDUCTIONS}, but got {self.reduce_op!r}.")

    def __repr__(self) -> str:
        return f"Partial({self.reduce_op})"

    def __str__(self) -> str:
        return f"P({self.reduce_op})"


@dataclass(frozen=True)
class _DividedSum(Partial):
    """Gradients, averaged just as `DistributedDataParallel` does, even where all ranks agree."""

    reduce_op: str = "avg"
