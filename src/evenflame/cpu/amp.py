"""`amp` for the "cpu" device, under its older name."""

import functools
from typing import Any

from evenflame import amp as _amp

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]

custom_fwd = functools.partial(_amp.custom_fwd, device_type="cpu")
custom_bwd = functools.partial(_amp.custom_bwd, device_type="cpu")


class autocast(_amp.autocast):
    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)


class GradScaler(_amp.GradScaler):
    def __init__(self, *settings: Any, **named_settings: Any) -> None:
        super().__init__("cpu", *settings, **named_settings)
