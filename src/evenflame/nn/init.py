"""Filling a tensor with its first values, in place and unseen by autograd."""

from __future__ import annotations

import math
from typing import Any

from evenflame._core import dtypes
from evenflame._core.grad_mode import no_grad
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = ["linear", "sigmoid", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))]
_GAINS = {**dict.fromkeys(_LINEAR, 1), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor that keeps a signal's variance through `nonlinearity`. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, (int, float)):
            raise ValueError(f"calculate_gain: the negative slope must be a number, but got {param!r}.")
        return math.sqrt(2 / (1 + slope * slope))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unsupported nonlinearity {nonlinearity!r}.")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"fan in and fan out need at least 2 dimensions, but got shape {list(tensor.shape)}.")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', but got {mode!r}.")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """The default for linear and convolutional layers: both uniform within 1 / sqrt(fan in)."""
    kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in = _calculate_fan_in_and_fan_out(weight)[0]
        bound = 1 / math.sqrt(fan_in) if fan_in else 0
        uniform_(bias, -bound, bound)


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Draw uniformly from [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Draw from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: Any = None
) -> Tensor:
    """Draw from a normal distribution cut off outside [a, b]."""
    if tensor.is_meta:
        return tensor
    edges = ops.tensor([a - mean, b - mean], dtype=dtypes.float64, device="cpu") / (std * math.sqrt(2))
    # In float64, so that neither a tail nor a 16-bit tensor is left with only a few distinct values.
    draws = ops.empty_like(tensor, dtype=dtypes.float64).uniform_(*edges.erf().tolist(), generator=generator)
    return tensor.copy_(draws.erfinv_().mul_(std * math.sqrt(2)).add_(mean).clamp_(a, b))


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    return tensor.fill_(val)


@no_grad()
def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return tensor.fill_(1)


@no_grad()
def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return tensor.zero_()


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Make a matrix the identity."""
    _check_rank("eye_", tensor, 2)
    tensor.zero_().diagonal().fill_(1)
    return tensor


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Make a convolution's weight pass its input channels through."""
    _check_rank("dirac_", tensor, 3, 4, 5)
    if len(tensor) % groups:
        raise ValueError(f"dirac_: {len(tensor)} output channels do not divide into {groups} groups.")
    centre = tensor.zero_()[:, :, *(size // 2 for size in tensor.shape[2:])]
    centre.unflatten(0, (groups, -1)).diagonal(dim1=1, dim2=2).fill_(1)
    return tensor


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


@no_grad()
def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Draw uniformly, with variance `2 gain^2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return tensor.uniform_(-bound, bound, generator=generator)


@no_grad()
def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Draw normally, with variance `2 gain^2 / (fan_in + fan_out)`."""
    return tensor.normal_(0, _xavier_std(tensor, gain), generator=generator)


@no_grad()
def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    """Draw uniformly, with variance `gain^2 / fan`."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return tensor.uniform_(-bound, bound, generator=generator)


@no_grad()
def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    """Draw normally, with variance `gain^2 / fan`."""
    return tensor.normal_(0, _kaiming_std(tensor, a, mode, nonlinearity), generator=generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """Draw a matrix with orthonormal rows or columns. Dimensions after the first count as one."""
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: expected at least 2 dimensions, but got shape {list(tensor.shape)}.")
    if tensor.is_meta or not tensor.numel():
        return tensor
    shape = len(tensor), tensor.numel() // len(tensor)
    q, r = ops.qr(ops.empty(sorted(shape), dtype=dtypes.float64, device="cpu").normal_(generator=generator).T)
    rows = (q * r.diagonal().sign()).T  # With these signs, every such matrix is equally likely.
    return tensor.copy_((gain * (rows if rows.shape == shape else rows.T)).reshape(tensor.shape))


@no_grad()
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Draw normally, and then zero the fraction `sparsity` of each column."""
    _check_rank("sparse_", tensor, 2)
    for column in tensor.normal_(0, std, generator=generator).T:
        column[ops.randperm(len(column), generator=generator)[: math.ceil(sparsity * len(column))]] = 0
    return tensor


def _check_rank(name: str, tensor: Tensor, *ranks: int) -> None:
    if tensor.ndim not in ranks:
        raise ValueError(f"{name}: expected {' or '.join(map(str, ranks))} dimensions, got shape {list(tensor.shape)}.")
