from collections.abc import Callable

from evenflame.utils.data import get_worker_info
from evenflame.utils.data.graph_settings import apply_sharding


def _sharding_worker_init_fn(set_up: Callable[[int], None] | None, world_size: int, rank: int, worker: int) -> None:
    info = get_worker_info()
    assert info is not None
    apply_sharding(info.dataset, info.num_workers * world_size, worker * world_size + rank)
    if set_up is not None:
        set_up(worker)
