"""The forms that `nn.functional` gives these operators, where its arguments differ from the top level's."""

from __future__ import annotations

import warnings

from evenflame._core import dtypes
from evenflame._core.operators import overridable
from evenflame._core.tensor import Tensor
from evenflame._ops.normalization import channels


def _given_or_guessed(name: str, x: Tensor, dim: int | None, stacklevel: int) -> int:
    if dim is not None:
        return dim
    warnings.warn(f"Implicit dimension choice for {name} is deprecated. Pass dim.", UserWarning, stacklevel=stacklevel)
    return 0 if x.ndim in (0, 1, 3) else 1


@overridable
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return `exp(input) / sum(exp(input))` along `dim`."""
    return input.softmax(_given_or_guessed("softmax", input, dim, _stacklevel), dtype)


@overridable
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return `softmax(-input)`."""
    return (-input).softmax(_given_or_guessed("softmin", input, dim, _stacklevel), dtype)


@overridable
def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """Return `input - log(sum(exp(input)))` along `dim`."""
    return input.log_softmax(_given_or_guessed("log_softmax", input, dim, _stacklevel), dtype)


@overridable
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel: if `training` by the batch's statistics, which update the running ones in place.

    Args:
        input: `(N, C, *)`.
        running_mean: `(C,)`, as `running_var`, `weight` and `bias` are. In training it may be None.
        momentum: the weight of each batch in the running statistics.

    Example:
        >>> F.batch_norm(ef.tensor([[1.0], [3.0]]), None, None, training=True)
        tensor([[-1.0000],
                [ 1.0000]])
    """
    return channels.batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)


@overridable
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `batch_norm`, with each sample's own statistics."""
    return channels.instance_norm(input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps)
