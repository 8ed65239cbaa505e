"""The wrapper that programs use for several GPUs."""

from __future__ import annotations

from typing import Any

from evenflame.nn.modules.module import Module

__all__ = ["DataParallel"]


class DataParallel(Module):
    """Call `module` on the whole batch, as PyTorch does where there is no GPU. State dict keys gain "module.".

    Args:
        module: the module to call.
        device_ids: of no use on a CPU, as `output_device` and `dim` are.

    Example:
        >>> list(nn.DataParallel(nn.Linear(2, 2)).state_dict())
        ['module.weight', 'module.bias']
    """

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        super().__init__()
        self.module, self.device_ids = module, list[int]()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
