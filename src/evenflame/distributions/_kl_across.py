"""Divergences between families, as the cross entropy less the first distribution's entropy.

The second's log density is linear in a few statistics, such as `x` and `log(x)`, so each rule needs only their means.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.distributions._families import LOG_ROOT_TAU
from evenflame.distributions.bernoulli import Bernoulli
from evenflame.distributions.beta import Beta
from evenflame.distributions.binomial import Binomial
from evenflame.distributions.continuous_bernoulli import ContinuousBernoulli
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.exponential import Exponential
from evenflame.distributions.gamma import Gamma
from evenflame.distributions.gumbel import Gumbel
from evenflame.distributions.kl import register_kl
from evenflame.distributions.laplace import Laplace
from evenflame.distributions.normal import Normal
from evenflame.distributions.pareto import Pareto
from evenflame.distributions.poisson import Poisson
from evenflame.distributions.uniform import Uniform
from evenflame.distributions.utils import broadcast_all, euler_constant


def _from(kinds: Sequence[type], kind_of_q: type) -> Callable[[Any], Any]:
    """Register a function that gives the mean of `q.log_prob` under `p`."""

    def register(mean_log_prob: Callable[[Any, Any], Tensor]) -> Any:
        def rule(p: Any, q: Any) -> Tensor:
            return (-mean_log_prob(p, q) - p.entropy()).masked_fill(_reaches_beyond(p, q), math.inf)

        for kind in kinds:
            register_kl(kind, kind_of_q)(rule)
        return mean_log_prob

    return register


def _reaches_beyond(p: Any, q: Any) -> Tensor:
    """Where `p` takes values that `q` cannot."""
    lows = broadcast_all(p.mean, *(getattr(x.support, "lower_bound", -math.inf) for x in (p, q)))[1:]
    highs = broadcast_all(p.mean, *(getattr(x.support, "upper_bound", math.inf) for x in (p, q)))[1:]
    return (lows[0] < lows[1]) | (highs[0] > highs[1])


def _mean_log(p: Any) -> Tensor:
    if isinstance(p, Beta):
        return p._dirichlet._mean_log()[..., 0]
    if isinstance(p, Exponential):
        return -euler_constant - p.rate.log()
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    return _mean_log_between(p.low, p.high)


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (ops.xlogy(high, high) - ops.xlogy(low, low)) / (high - low) - 1


def _log_mean_decay(p: Any, scale: Tensor) -> Tensor:
    """The logarithm of the mean of `exp(-x / scale)`."""
    if isinstance(p, Normal):
        return 0.5 * p.variance / scale.square() - p.loc / scale
    if isinstance(p, Uniform):
        width = (p.high - p.low) / scale
        return (-(-width).expm1() / width).log() - p.low / scale
    return -getattr(p, "concentration", 1) * (1 / (p.rate * scale)).log1p()


@_from([Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Pareto, Uniform], Normal)
def _normal(p: Any, q: Normal) -> Tensor:
    return -0.5 * (p.variance + (p.mean - q.loc).square()) / q.variance - q.scale.log() - LOG_ROOT_TAU


@_from([Beta, ContinuousBernoulli, Gamma, Pareto, Uniform], Exponential)
def _exponential(p: Any, q: Exponential) -> Tensor:
    return q.rate.log() - q.rate * p.mean


@_from([Beta, Exponential, Pareto, Uniform], Gamma)
def _gamma(p: Any, q: Gamma) -> Tensor:
    return (q.concentration - 1) * _mean_log(p) - q.rate * p.mean - q._log_normalizer(*q._natural_params)


@_from([Exponential, Gamma, Normal, Uniform], Gumbel)
def _gumbel(p: Any, q: Gumbel) -> Tensor:
    return (q.loc - p.mean) / q.scale - (q.loc / q.scale + _log_mean_decay(p, q.scale)).exp() - q.scale.log()


@_from([Beta, ContinuousBernoulli], Uniform)
def _uniform(p: Any, q: Uniform) -> Tensor:
    return -q.entropy()


@_from([Pareto, Uniform], Pareto)
def _pareto(p: Any, q: Pareto) -> Tensor:
    return q.alpha.log() + q.alpha * q.scale.log() - (q.alpha + 1) * _mean_log(p)


@_from([Beta, ContinuousBernoulli, Uniform], ContinuousBernoulli)
def _continuous_bernoulli(p: Any, q: ContinuousBernoulli) -> Tensor:
    return q.logits * p.mean - q._log_normalizer(q.logits)


@_from([Uniform], Beta)
def _beta(p: Uniform, q: Beta) -> Tensor:
    a, b = q._natural_params
    return (a - 1) * _mean_log(p) + (b - 1) * _mean_log_between(1 - p.high, 1 - p.low) - q._log_normalizer(a, b)


@_from([Normal], Laplace)
def _laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (math.sqrt(2) * p.scale)
    mean_distance = (p.loc - q.loc) * z.erf() + math.sqrt(2 / math.pi) * p.scale * (-z.square()).exp()
    return -mean_distance / q.scale - (2 * q.scale).log()


@register_kl(Bernoulli, Poisson)
def _bernoulli_from_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - ops.xlogy(p.probs, q.rate) - p.entropy()


def _infinite(p: Distribution, q: Distribution) -> Tensor:
    return p.mean.new_full(ops.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


# In these pairs the first takes values that the second cannot, whatever their parameters.
_NOT_FROM_ZERO_ON = [Beta, ContinuousBernoulli, Pareto, Uniform]
for _pair in (
    *itertools.product([Gumbel, Laplace, Normal], [*_NOT_FROM_ZERO_ON, Exponential, Gamma]),
    *itertools.product([Exponential, Gamma], _NOT_FROM_ZERO_ON),
    *itertools.product([Pareto], [Beta, ContinuousBernoulli, Uniform]),
    *itertools.product([Beta, ContinuousBernoulli], [Pareto]),
    *itertools.product([Poisson], [Bernoulli, Binomial]),
):
    register_kl(*_pair)(_infinite)
