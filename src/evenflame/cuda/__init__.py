"""What programs ask about GPUs before they choose the CPU. There never is one."""

from collections.abc import Sequence
from typing import Any, NoReturn

from evenflame.cuda import amp

__all__ = [
    "amp",
    "current_device",
    "current_stream",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state_all",
    "synchronize",
]


def is_available() -> bool:
    """Return False."""
    return False


def device_count() -> int:
    """Return 0."""
    return 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Return False."""
    return False


def get_rng_state_all() -> list[Any]:
    """Return the state of each GPU's generator: an empty list."""
    return []


def set_rng_state_all(new_states: Sequence[Any]) -> None:
    """Take back what `get_rng_state_all` returned."""
    if new_states:
        _refuse()


def manual_seed(seed: int) -> None:
    """Seed the generators of no GPUs."""


def empty_cache() -> None:
    """Free the memory of no GPUs."""


def memory_allocated(device: Any = None) -> int:
    """Return 0."""
    return 0


def _refuse(*arguments: Any, **keywords: Any) -> NoReturn:
    raise RuntimeError("evenflame runs on CPUs only, so there is no CUDA device. Check cuda.is_available() first.")


is_initialized = is_current_stream_capturing = is_available
memory_reserved = max_memory_allocated = max_memory_reserved = memory_allocated
manual_seed_all = manual_seed
current_device = set_device = synchronize = current_stream = mem_get_info = _refuse
reset_peak_memory_stats = reset_max_memory_allocated = _refuse
get_device_name = get_device_capability = get_device_properties = _refuse
