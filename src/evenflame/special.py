"""Special functions."""

from __future__ import annotations

from evenflame._core.tensor import Tensor
from evenflame._functions import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    lgamma,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    mvlgamma,
    polygamma,
    round,
    sigmoid,
    sinc,
    softmax,
    xlogy,
)
from evenflame._ops.elementary import exponentials as _exponentials
from evenflame._ops.elementary import gamma as _gamma
from evenflame._ops.elementary import gaussian as _gaussian

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammaln",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
    "zeta",
]

expit, gammaln, multigammaln, psi = sigmoid, lgamma, mvlgamma, digamma


def entr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `-input * log(input)`: 0 at 0, and minus infinity below."""
    return _exponentials.ENTROPY(input, out=out)


def xlog1py(input: Tensor | float, other: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `input * log1p(other)`, or 0 where `input` is 0."""
    return _exponentials.XLOG1PY(input, other, out=out)


def erfcx(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `exp(input ** 2) * erfc(input)`, without overflow."""
    return _gaussian.ERFCX(input, out=out)


def ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the standard normal distribution's mass below `input`."""
    return _gaussian.NDTR(input, out=out)


def log_ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `log(ndtr(input))`, accurately in both tails."""
    return _gaussian.LOG_NDTR(input, out=out)


def ndtri(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse of `ndtr`."""
    return _gaussian.NDTRI(input, out=out)


def zeta(input: Tensor | float, other: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the sum of `(other + k) ** -input` over k = 0, 1, 2 and so on."""
    return _gamma.ZETA(input, other, out=out)
