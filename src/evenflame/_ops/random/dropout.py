"""Dropout, of elements and of whole channels."""

from __future__ import annotations

import math

from evenflame._core.generator import next_draw
from evenflame._core.operators import operator, overridable
from evenflame._core.tensor import Tensor
from evenflame._ops.activations.functions import SELU_DEPTH
from evenflame._ops.random.primitives import Dropout

DROPOUT = Dropout()


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}.")


def _drops_any(p: float, training: bool) -> bool:
    check_probability(p)
    return training and p > 0


@overridable
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p`, and divide the rest by `1 - p`.

    Args:
        training: pass the module's `training`, since the default is True.
        inplace: overwrite the input.

    Example:
        >>> F.dropout(ef.ones(1000), 0.5).unique()
        tensor([0., 2.])
    """
    if not _drops_any(p, training):
        return input
    return DROPOUT(input, float(p), *next_draw(), out=input if inplace else None)


def _mask(input: Tensor, p: float, leading: int) -> Tensor:
    """Dropout's factors, which vary along the `leading` dimensions only."""
    if input.ndim < leading:
        raise RuntimeError(f"dropout of channels needs {leading} dimensions or more, but got {list(input.shape)}.")
    return dropout(input.new_ones((*input.shape[:leading], *[1] * (input.ndim - leading))), p)


def _drop_channels(input: Tensor, p: float, training: bool, inplace: bool, leading: int) -> Tensor:
    if not _drops_any(p, training):
        return input
    return (input.mul_ if inplace else input.mul)(_mask(input, p, leading))


@overridable
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Apply dropout to whole channels of an (N, C, L) or (C, L) input."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected 2 or 3 dimensions, but got shape {list(input.shape)}.")
    return _drop_channels(input, p, training, inplace, input.ndim - 1)


@overridable
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Apply dropout to whole channels of an (N, C, H, W) or (N, C, L) input."""
    return _drop_channels(input, p, training, inplace, 2)


@overridable
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Apply dropout to whole channels of an (N, C, D, H, W) or (C, D, H, W) input."""
    return _drop_channels(input, p, training, inplace, 2 if input.ndim == 5 else 1)


def _drop_to_saturation(input: Tensor, p: float, training: bool, inplace: bool, leading: int) -> Tensor:
    if not _drops_any(p, training):
        return input
    scale = 0.0 if p == 1 else 1 / math.sqrt((1 - p) * (1 + p * SELU_DEPTH * SELU_DEPTH))
    kept = _mask(input, p, leading).sign()
    result = input * (kept * scale) + (kept + (p - 1)) * (SELU_DEPTH * scale)
    return input.copy_(result) if inplace else result


@overridable
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """In training, set elements to SELU's lower limit, and rescale so that mean 0 and variance 1 are kept."""
    return _drop_to_saturation(input, p, training, inplace, input.ndim)


@overridable
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Apply `alpha_dropout` to whole channels."""
    return _drop_to_saturation(input, p, training, inplace, 2)


@operator(method=False, in_place=True, name="dropout")
def _dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """If `train`, zero each element with probability `p`, and divide the rest by `1 - p`."""
    return dropout(input, p, train)


@operator(method=False, in_place=True, name="alpha_dropout")
def _alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """If `train`, apply the dropout that keeps SELU's mean and variance."""
    return alpha_dropout(input, p, train)


@operator(method=False, in_place=True)
def feature_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """If `train`, apply dropout to whole channels."""
    return dropout2d(input, p, train)


@operator(method=False, in_place=True, name="feature_alpha_dropout")
def _feature_alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """If `train`, apply `alpha_dropout` to whole channels."""
    return feature_alpha_dropout(input, p, train)


@operator(method=False)
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """Return `dropout`, and which elements it kept."""
    factors = _mask(input, 0 if train is False else p, input.ndim)
    return input * factors, factors != 0
