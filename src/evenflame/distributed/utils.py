"""What libraries that wrap `DistributedDataParallel` reach for."""

from __future__ import annotations

from collections.abc import Container

from evenflame.distributed._groups import ProcessGroup
from evenflame.distributed._replicas import broadcast_all
from evenflame.nn.modules.module import Module

__all__: list[str] = []


def _sync_module_states(
    module: Module,
    process_group: ProcessGroup,
    broadcast_bucket_size: int,
    src: int,
    params_and_buffers_to_ignore: Container[str],
    broadcast_buffers: bool = True,
) -> None:
    """Give every rank the parameters and buffers of the group's rank `src`. The size of buckets changes no result."""
    named = [*module.named_parameters(), *(module.named_buffers() if broadcast_buffers else ())]
    broadcast_all([x for name, x in named if name not in params_and_buffers_to_ignore], process_group, src)
