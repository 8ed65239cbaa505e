"""The errors of distributed programs."""

from __future__ import annotations

from collections.abc import Iterable


class DistError(RuntimeError):
    """Ranks disagree, or one did not come."""

    __module__ = "evenflame.distributed"


class DistNetworkError(DistError):
    """An address could not be listened on or reached, or a connection broke."""

    __module__ = "evenflame.distributed"


class DistStoreError(DistError):
    """A store did not get a key in time."""

    __module__ = "evenflame.distributed"


def name_ranks(ranks: Iterable[int]) -> str:
    *others, last = sorted(ranks)
    return f"ranks {', '.join(map(str, others))} and {last}" if others else f"rank {last}"
