"""Special functions."""

from __future__ import annotations

from evenflame._core.operators import make_overridable as _make_overridable
from evenflame._core.tensor import Tensor
from evenflame._functions import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    i0,
    igamma,
    igammac,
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
from evenflame._ops.elementary import bessel as _bessel
from evenflame._ops.elementary import exponentials as _exponentials
from evenflame._ops.elementary import gamma as _gamma
from evenflame._ops.elementary import gaussian as _gaussian
from evenflame._ops.elementary.polynomials import (
    chebyshev_polynomial_t,
    chebyshev_polynomial_u,
    chebyshev_polynomial_v,
    chebyshev_polynomial_w,
    hermite_polynomial_h,
    hermite_polynomial_he,
    laguerre_polynomial_l,
    legendre_polynomial_p,
    shifted_chebyshev_polynomial_t,
    shifted_chebyshev_polynomial_u,
    shifted_chebyshev_polynomial_v,
    shifted_chebyshev_polynomial_w,
)

__all__ = [
    "airy_ai",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
    "sinc",
    "softmax",
    "spherical_bessel_j0",
    "xlog1py",
    "xlogy",
    "zeta",
]

expit, gammaln, multigammaln, psi = sigmoid, lgamma, mvlgamma, digamma
gammainc, gammaincc = igamma, igammac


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


def airy_ai(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return Airy's function of the first kind."""
    return _bessel.AIRY_AI(input, out=out)


def bessel_j0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the Bessel function of the first kind and order 0."""
    return _bessel.J0(input, out=out)


def bessel_j1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the Bessel function of the first kind and order 1."""
    return _bessel.J1(input, out=out)


def bessel_y0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the Bessel function of the second kind and order 0."""
    return _bessel.Y0(input, out=out)


def bessel_y1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the Bessel function of the second kind and order 1."""
    return _bessel.Y1(input, out=out)


def i0e(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `exp(-abs(input)) * i0(input)`."""
    return _bessel.I0E(input, out=out)


def i1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the modified Bessel function of the first kind and order 1."""
    return _bessel.I1(input, out=out)


def i1e(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `exp(-abs(input)) * i1(input)`."""
    return _bessel.I1E(input, out=out)


def modified_bessel_k0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the modified Bessel function of the second kind and order 0."""
    return _bessel.K0(input, out=out)


def modified_bessel_k1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the modified Bessel function of the second kind and order 1."""
    return _bessel.K1(input, out=out)


def scaled_modified_bessel_k0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `exp(input) * modified_bessel_k0(input)`."""
    return _bessel.K0E(input, out=out)


def scaled_modified_bessel_k1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `exp(input) * modified_bessel_k1(input)`."""
    return _bessel.K1E(input, out=out)


def spherical_bessel_j0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `sin(input) / input`, and 1 at 0."""
    return _bessel.SPHERICAL_J0(input, out=out)


modified_bessel_i0, modified_bessel_i1 = i0, i1

_make_overridable(globals())
