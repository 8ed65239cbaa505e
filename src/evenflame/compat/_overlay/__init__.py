"""What exists only under the name `torch`, laid out as it is there.

Where evenflame has a module of the same name, the one here adds names to it.
"""

from __future__ import annotations

import importlib
import math
import re
from collections.abc import Callable
from typing import Any

import evenflame
from evenflame import Tensor
from evenflame._core.devices import contiguous_format as legacy_contiguous_format
from evenflame.compat._foreach import FOREACH
from evenflame.futures import Future

globals().update(FOREACH)

has_mkl = has_openmp = False
has_lapack = has_spectral = True  # Programs read these as whether `linalg` and `fft` work.


class OutOfMemoryError(RuntimeError):
    """What an accelerator would raise."""


def get_device_module(device: Any = None) -> Any:
    return importlib.import_module(f"torch.{evenflame.device(device or 'cpu').type}")


def is_autocast_cpu_enabled() -> bool:
    return evenflame.is_autocast_enabled("cpu")


def set_default_tensor_type(t: Any, /) -> None:
    evenflame.set_default_dtype(evenflame.empty(0).type(t).dtype)


def _check_with(error_type: type[Exception], cond: Any, message: Callable[[], str] | str | None = None) -> None:
    if not cond:
        raise error_type(message() if callable(message) else message or "a condition that must hold is False.")


def _check(cond: Any, message: Callable[[], str] | str | None = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_is_size(i: int, message: Callable[[], str] | str | None = None, *, max: int | None = None) -> None:
    _check(i >= 0 and (max is None or i <= max), message)


def sym_constrain_range(size: int, *, min: int | None = None, max: int | None = None) -> None:
    is_within = (min is None or size >= min) and (max is None or size <= max)
    _check(is_within, lambda: f"sym_constrain_range: {size} is not from {min} to {max}.")


def _check_tensor_all_with(error_type: type[Exception], cond: Any, message: Callable[[], str] | None = None) -> None:
    _check_with(error_type, cond.all(), message)


def _check_tensor_all(cond: Any, message: Callable[[], str] | None = None) -> None:
    _check(cond.all(), message)


def typename(obj: Any, /) -> str:
    if isinstance(obj, evenflame.Tensor):
        return obj.type()
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    home = re.sub(r"^evenflame\b", "torch", getattr(obj, "__module__", None) or "builtins")
    return named.__qualname__ if home == "builtins" else f"{home}.{named.__qualname__}"


def get_autocast_cpu_dtype() -> evenflame.dtype:
    return evenflame.get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> evenflame.dtype:
    return evenflame.get_autocast_dtype("cuda")


def set_autocast_cpu_enabled(enabled: bool) -> None:
    evenflame.set_autocast_enabled("cpu", enabled)


def set_autocast_cpu_dtype(dtype: evenflame.dtype) -> None:
    evenflame.set_autocast_dtype("cpu", dtype)


def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    others = [other for other in range(v.ndim) if other != range(v.ndim)[dim]]
    return v.norm(pow) if dim == -1 else v.norm(pow, others, keepdim=True) if others else v.abs()


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / norm_except_dim(v, 2, dim))


def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of `(time, batch, channels)`, with a weight of `(width, in, out)`."""
    return evenflame.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad).permute(2, 0, 1).contiguous()


def _shape_as_tensor(input: Tensor) -> Tensor:
    return evenflame.tensor(input.shape, dtype=evenflame.int64)


def _sample_dirichlet(input: Tensor) -> Tensor:
    return evenflame.distributions.Dirichlet(input, validate_args=False).sample()


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: evenflame.dtype) -> Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)


def set_vital(name: str, attr: str, value: str) -> bool:
    """Keep no record."""
    return False


def _convert_indices_from_coo_to_csr(input: Tensor, size: int, *, out_int32: bool = False) -> Tensor:
    rows = evenflame.arange(size + 1, dtype=input.dtype, device=input.device)
    return evenflame.searchsorted(input.contiguous(), rows, out_int32=out_int32)


def _convert_indices_from_csr_to_coo(
    crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Tensor:
    pair = [evenflame.repeat_interleave(crow_indices.diff().long()), col_indices.long()]
    return evenflame.stack(pair[::-1] if transpose else pair).to(evenflame.int32 if out_int32 else evenflame.int64)


def _segment_reduce(data: Tensor, reduce: str, *, offsets: Tensor, initial: float | None = None) -> Tensor:
    """Reduce the runs of rows between `offsets`, as graph networks ask."""
    usual = {"sum": 0, "prod": 1, "mean": 0, "max": -math.inf, "min": math.inf}[reduce]
    lengths, column = offsets.diff().long(), [-1] + [1] * (data.ndim - 1)
    rows = data[int(offsets[0]) : int(offsets[-1])]
    index = evenflame.repeat_interleave(lengths).view(column).expand_as(rows)
    start = data.new_full((len(lengths), *data.shape[1:]), usual if initial is None else initial)
    result = start.scatter_reduce(0, index, rows, {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce))
    return result / lengths.clamp_min(int(initial is not None)).view(column) if reduce == "mean" else result
