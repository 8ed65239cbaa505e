"""Run products in 16 bits, and what needs the range in float32."""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any

from evenflame._core import dtypes
from evenflame._core.autocast import call_in_dtype
from evenflame._core.dtypes import dtype as DType
from evenflame._core.modes import changed_modes, modes
from evenflame._core.scopes import Scope
from evenflame._ops.settings import get_autocast_dtype, is_autocast_enabled

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]


class autocast(Scope, contextlib.ContextDecorator):
    """In this block, products and convolutions take and give `dtype`, and losses and `linalg` float32.

    Sums inside a product stay float32, so this saves memory, and the time of reading weights. A weight that stays
    the same keeps its 16-bit copy, unless `cache_enabled` is False. For another device it is off.

    Args:
        device_type: "cpu".
        dtype: bfloat16, which is the default, or float16.
        enabled: False turns it off inside an outer block.

    Example:
        >>> with ef.autocast("cpu"):
        ...     y = ef.ones(2, 3) @ ef.ones(3, 2)
        >>> y.dtype
        torch.bfloat16
    """

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type must be a string such as 'cpu', but got {device_type!r}.")
        self.device, self.fast_dtype = device_type, dtype or get_autocast_dtype(device_type)
        if enabled and (device_type != "cpu" or self.fast_dtype not in (dtypes.bfloat16, dtypes.float16)):
            warnings.warn(f"autocast to {self.fast_dtype} on {device_type} is not available, so is off.", stacklevel=2)
            enabled = False
        self._enabled, self._cache_enabled = enabled, cache_enabled
        self._undo = None

    def __enter__(self) -> autocast:
        chosen: dict[str, Any] = {"autocast": self.fast_dtype if self._enabled else None}
        if self._cache_enabled is not None:
            chosen["autocast_keeps_weights"] = bool(self._cache_enabled)
        self._change(modes.__dict__, chosen if self.device == "cpu" else {})
        return self

    def _recreate_cm(self) -> autocast:
        """A copy for each call of a decorated function, since several threads may be inside it."""
        twin = copy.copy(self)
        twin._undo = None
        return twin


def is_autocast_available(device_type: str) -> bool:
    """Return whether `autocast` does anything on this kind of device."""
    return device_type == "cpu"


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """Decorate a `Function`'s forward. With `cast_inputs`, it gets that dtype and runs outside autocast."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *arguments: Any, **keywords: Any) -> Any:
        casts = cast_inputs is not None and is_autocast_enabled(device_type)
        ctx._autocast = None if casts else modes.autocast
        if cast_inputs is not None and casts:
            return call_in_dtype(cast_inputs, fwd, (ctx, *arguments), keywords)
        return fwd(ctx, *arguments, **keywords)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate a `Function`'s backward, so that it runs under the autocast that its `custom_fwd` did."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with changed_modes(autocast=ctx._autocast):
            return bwd(ctx, *grads)

    return backward
