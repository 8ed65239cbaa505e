"""The few names that libraries take from PyTorch's compiled core."""

import contextlib
import enum
from types import SimpleNamespace
from typing import Any

from evenflame._core.devices import get_default_device
from evenflame._core.generator import Generator
from evenflame._core.modes import modes
from evenflame._core.operators import ops
from evenflame._core.overrides import DisableTorchFunction, DisableTorchFunctionSubclass, disabled_torch_function
from evenflame._core.tensor import Tensor
from evenflame._ops.conversion import parse_to_arguments
from evenflame.overrides import _get_current_function_mode_stack

__all__ = ["DisableTorchFunction", "DisableTorchFunctionSubclass", "DispatchKey", "Generator", "TensorBase"]

TensorBase = _TensorBase = Tensor
_TensorMeta = type(Tensor)
_VariableFunctionsClass = ops  # Pickles find the functions of `torch` through it.
_disabled_torch_function_impl = disabled_torch_function

# Only the wrappers of compiled operators use these.
DispatchKey = enum.Flag("DispatchKey", ["AutocastCPU", "AutocastCUDA", "AutocastXPU"])
DispatchKeySet = DispatchKey
_ExcludeDispatchKeyGuard = contextlib.nullcontext


def _parse_to(*arguments: Any, **keywords: Any) -> tuple[Any, ...]:
    device, dtype, _, memory_format = parse_to_arguments(*arguments, **keywords)
    return device, dtype, False, memory_format


_nn = SimpleNamespace(_parse_to=_parse_to)


def _log_api_usage_once(event: str) -> None:
    """Keep no record."""


def _get_tracing_state() -> None:
    """Return None: TorchScript never traces."""


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"


def _get_accelerator() -> Any:
    return Tensor().device


def _get_default_device() -> str:
    return get_default_device().type


def _are_functorch_transforms_active() -> bool:
    return bool(modes.stack.transforms)


def _len_torch_dispatch_stack() -> int:
    return 0


def _is_alias_of(self: Tensor, other: Tensor) -> bool:
    return self._storage is other._storage


def _is_torch_function_mode_enabled() -> bool:
    return bool(_get_current_function_mode_stack())


def _jit_set_profiling_mode(enabled: bool) -> bool:
    """Return the old setting. It tunes TorchScript's executor, which never runs."""
    return False


_jit_set_profiling_executor = _jit_set_texpr_fuser_enabled = _jit_set_profiling_mode
