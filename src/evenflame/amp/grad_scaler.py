"""Scale the loss, so that small float16 gradients do not vanish."""

from __future__ import annotations

import warnings
from typing import Any

from evenflame._core import dtypes
from evenflame._core.grad_mode import no_grad
from evenflame._core.tensor import Tensor

__all__ = ["GradScaler"]

_SETTINGS = ("scale", "growth_factor", "backoff_factor", "growth_interval")
_LARGEST_SCALE = 3e38


class GradScaler:
    """Skips steps whose gradients overflowed, and adjusts the scale. For any device but "cpu" it is disabled."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and str(device) != "cpu":
            warnings.warn(f"GradScaler is for {device}, which is not available, so it is disabled.", stacklevel=2)
            enabled = False
        if enabled and not 0 < backoff_factor < 1 < growth_factor:
            raise AssertionError("GradScaler: growth_factor must be above 1, and backoff_factor between 0 and 1.")
        self._enabled, self._scale, self._growth_tracker = enabled, float(init_scale), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._overflowed: dict[int, bool] = {}
        """For each optimizer whose gradients were unscaled since the last update."""
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """Return a tensor, or each of several, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * outputs.new_full((), self._scale, dtype=dtypes.float32)
        return type(outputs)(map(self.scale, outputs))

    def unscale_(self, optimizer: Any) -> None:
        """Divide the optimizer's gradients by the scale, as clipping needs. `step` does it otherwise."""
        if not self._enabled:
            return
        if id(optimizer) in self._overflowed:
            raise RuntimeError("unscale_() has already been called on this optimizer since the last update().")
        grads = [x.grad for group in optimizer.param_groups for x in group["params"] if x.grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError("GradScaler cannot unscale float16 gradients. Keep the parameters in float32.")
        with no_grad():
            finite = [bool(grad.mul_(1 / self._scale).isfinite().all()) for grad in grads]
        self._overflowed[id(optimizer)] = not all(finite)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscale, and step unless a gradient is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("an enabled GradScaler cannot step with a closure.")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step() has already been called on this optimizer since the last update().")
        if id(optimizer) not in self._overflowed:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return None if self._overflowed[id(optimizer)] else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Shrink the scale after an overflow, and grow it after `growth_interval` steps without one."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._overflowed:
            raise AssertionError("GradScaler: update() needs a step() or unscale_() before it.")
        elif any(self._overflowed.values()):
            self._scale, self._growth_tracker = self._scale * self._backoff_factor, 0
        else:
            self._growth_tracker = (self._growth_tracker + 1) % self._growth_interval
            if not self._growth_tracker and self._scale * self._growth_factor < _LARGEST_SCALE:
                self._scale *= self._growth_factor
        self._overflowed, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        if not self._enabled:
            return {}
        return {**{name: getattr(self, f"_{name}") for name in _SETTINGS}, "_growth_tracker": self._growth_tracker}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("GradScaler: the state is empty. Perhaps it was saved from a disabled scaler.")
        vars(self).update({f"_{name}": state_dict[name] for name in _SETTINGS})
        self._growth_tracker = state_dict["_growth_tracker"]
