"""PyTorch's switches for determinism and precision. Only `autocast` changes a result of ours."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from evenflame._core import dtypes
from evenflame._core.modes import modes
from evenflame._core.operators import plain_function
from evenflame._core.purity import pure

_DEBUG_MODES = ("default", "warn", "error")
_PRECISIONS = ("highest", "high", "medium")


@dataclass
class _Settings:
    deterministic: bool = False
    warn_only: bool = False
    matmul_precision: str = "highest"
    interop_threads: int = 1


_settings = _Settings()


@plain_function
def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Refuse foreign back ends, or only warn of them. Our own operators are always deterministic."""
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms: expected a bool, but got {mode!r}.")
    _settings.deterministic, _settings.warn_only = mode, warn_only


@plain_function
def are_deterministic_algorithms_enabled() -> bool:
    """Return what `use_deterministic_algorithms` set."""
    return _settings.deterministic


@plain_function
def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """Return the `warn_only` that `use_deterministic_algorithms` set."""
    return _settings.warn_only


@plain_function
def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """Set `use_deterministic_algorithms` by one of "default", "warn" and "error", or 0, 1 and 2."""
    if debug_mode not in (*_DEBUG_MODES, 0, 1, 2):
        raise RuntimeError(f"set_deterministic_debug_mode: expected one of {_DEBUG_MODES}, but got {debug_mode!r}.")
    level = _DEBUG_MODES.index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    use_deterministic_algorithms(level > 0, warn_only=level == 1)


@plain_function
def get_deterministic_debug_mode() -> int:
    """Return 0, 1 or 2, as `set_deterministic_debug_mode` takes them."""
    return 0 if not _settings.deterministic else 1 if _settings.warn_only else 2


@plain_function
def set_float32_matmul_precision(precision: str) -> None:
    """Allow a lower precision. Products never use the allowance."""
    if precision not in _PRECISIONS:
        raise RuntimeError(f"set_float32_matmul_precision: expected one of {_PRECISIONS}, but got {precision!r}.")
    _settings.matmul_precision = precision


@plain_function
def get_float32_matmul_precision() -> str:
    """Return what `set_float32_matmul_precision` set."""
    return _settings.matmul_precision


@plain_function
def set_flush_denormal(mode: bool) -> bool:
    """Return whether the mode now holds, which flushing never does: it would change bits."""
    return not mode


@plain_function
def set_num_interop_threads(count: int, /) -> None:
    """Set a limit that is never reached, since operators run on the thread that calls them."""
    if count < 1:
        raise RuntimeError(f"set_num_interop_threads: expected a positive number, but got {count}.")
    _settings.interop_threads = count


@plain_function
def get_num_interop_threads() -> int:
    """Return what `set_num_interop_threads` set."""
    return _settings.interop_threads


@plain_function
def is_anomaly_enabled() -> bool:
    """Return whether this thread's backward passes raise at a NaN."""
    return modes.detect_anomaly


@plain_function
@pure
def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Return whether this thread is inside an enabled `autocast` for this kind of device."""
    return device_type == "cpu" and modes.autocast is not None


@plain_function
@pure
def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """Return the dtype that `autocast` gives products on this kind of device."""
    return (modes.autocast or dtypes.bfloat16) if device_type == "cpu" else dtypes.float16


class _PausedAutocast(threading.local):
    dtype = dtypes.bfloat16
    """What `set_autocast_enabled` goes back to."""


_paused = _PausedAutocast()


@plain_function
def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None, /) -> None:
    """Turn this thread's `autocast` on or off. A bool alone is for "cuda", where there is nothing to cast."""
    if device_type == "cpu":
        _paused.dtype = modes.autocast or _paused.dtype
        modes.autocast = _paused.dtype if enabled else None


@plain_function
def set_autocast_dtype(device_type: str, dtype: dtypes.dtype, /) -> None:
    """Set the dtype that an enabled `autocast` gives products."""
    if device_type != "cpu" or dtype is get_autocast_dtype("cpu"):
        return
    if modes.autocast is None or dtype not in (dtypes.bfloat16, dtypes.float16):
        raise NotImplementedError(f"set_autocast_dtype: autocast must be on, and {dtype} bfloat16 or float16.")
    modes.autocast = dtype


@plain_function
def is_autocast_cache_enabled() -> bool:
    """Return whether `autocast` keeps the 16-bit copies of weights."""
    return modes.autocast_keeps_weights


@plain_function
def set_autocast_cache_enabled(enabled: bool, /) -> None:
    """Say whether `autocast` keeps the 16-bit copies of weights."""
    modes.autocast_keeps_weights = bool(enabled)


@plain_function
def clear_autocast_cache() -> None:
    """Do nothing: a weight's 16-bit copy is dropped when the weight changes, so none is ever stale."""
