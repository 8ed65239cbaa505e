"""Devices, layouts and memory formats, as programs name them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from evenflame._core.mode_blocks import enter_mode, leave_mode
from evenflame._core.modes import changed_modes, modes
from evenflame._core.overrides import TorchFunctionMode
from evenflame._core.purity import pure

_ACCELERATORS = ("cuda", "mps", "xpu", "hip", "xla", "hpu", "mtia", "ipu", "vulkan")


@pure
class device:
    """Where a tensor lives: "cpu", or "meta" for shapes without data. As a context, the default for new tensors."""

    __module__ = "evenflame"
    type: str
    index: int | None

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        name, _, number = (f"cuda:{type}" if isinstance(type, int) else str(type)).partition(":")
        if name not in ("cpu", "meta", *_ACCELERATORS) or (number and not number.isdecimal()):
            raise RuntimeError(f"device: expected 'cpu' or 'meta', but got {type!r}.")
        self.type, self.index = name, int(number) if number else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and str(other) == str(self)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)

    def __enter__(self) -> device:
        enter_mode(DefaultDeviceMode(self))
        return self

    __exit__ = leave_mode


class DefaultDeviceMode(TorchFunctionMode):
    """Factories use `device`. The tensors that another operator makes for its own use are not affected."""

    def __init__(self, device: device) -> None:
        self.device = self._manager = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The blocks further out have no say, so they are off for the call too.
        others = tuple(mode for mode in modes.function_modes if type(mode) is not DefaultDeviceMode)
        with changed_modes(function_modes=others, device=self.device if _takes_device(func) else CPU_DEVICE):
            return func(*args, **kwargs)


@functools.lru_cache(4096)
def _takes_device(function: Any) -> bool:
    if not inspect.isfunction(function):
        return False
    return not inspect.signature(function).parameters.keys().isdisjoint(("device", "options"))


CPU_DEVICE: device = device("cpu")
META_DEVICE: device = device("meta")
_default = CPU_DEVICE
default_device_listeners: list[Callable[[], None]] = []


def usable_device(given: str | int | device | None) -> device:
    """Read a `device=` argument. None means the default."""
    chosen = get_default_device() if given is None else given if isinstance(given, device) else device(given)
    if chosen.type in _ACCELERATORS:
        raise RuntimeError(f"evenflame runs on CPUs only, so it cannot use device '{chosen}'. Use 'cpu'.")
    return META_DEVICE if chosen.type == "meta" else CPU_DEVICE


@pure
def get_default_device() -> device:
    """Return the device that new tensors get."""
    for mode in reversed(modes.function_modes):
        if type(mode) is DefaultDeviceMode:
            return mode.device
    return modes.device or _default


def set_default_device(device: str | device | None) -> None:
    """Set the device that new tensors get."""
    global _default
    _default = usable_device(device or "cpu")
    for listener in default_device_listeners:
        listener()


class _Named:
    __module__ = "evenflame"

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class layout(_Named):
    """How elements are stored: `strided`, which is dense, one of the sparse ways, or as `to_mkldnn` does."""

    __module__ = "evenflame"


class memory_format(_Named):
    """An order of dimensions in memory."""

    __module__ = "evenflame"


strided: layout = layout("strided")
_mkldnn = layout("_mkldnn")
sparse_coo, sparse_csr, sparse_csc = layout("sparse_coo"), layout("sparse_csr"), layout("sparse_csc")
sparse_bsr, sparse_bsc = layout("sparse_bsr"), layout("sparse_bsc")
"""No tensor has these two, but programs compare with them."""
contiguous_format: memory_format = memory_format("contiguous_format")
preserve_format: memory_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
