"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.distributions._families import EULER, log_beta
from evenflame.distributions.bernoulli import Bernoulli
from evenflame.distributions.beta import Beta
from evenflame.distributions.categorical import Categorical
from evenflame.distributions.cauchy import Cauchy
from evenflame.distributions.dirichlet import Dirichlet
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.exponential import Exponential
from evenflame.distributions.gamma import Gamma
from evenflame.distributions.gumbel import Gumbel
from evenflame.distributions.independent import Independent
from evenflame.distributions.laplace import Laplace
from evenflame.distributions.log_normal import LogNormal
from evenflame.distributions.multivariate_normal import MultivariateNormal
from evenflame.distributions.normal import Normal
from evenflame.distributions.one_hot_categorical import OneHotCategorical
from evenflame.distributions.poisson import Poisson
from evenflame.distributions.uniform import Uniform
from evenflame.distributions.utils import _sum_rightmost
from evenflame.nn.functional import logsigmoid

__all__ = ["kl_divergence", "register_kl"]


_RULES: dict[tuple[type, type], Callable[..., Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Any], Any]:
    """Decorate the function that gives the divergence between these two kinds, and their subclasses."""

    def register(rule: Any) -> Any:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return the expectation under `p` of `p.log_prob - q.log_prob`."""
    for kinds in itertools.product(type(p).__mro__, type(q).__mro__):
        if kinds in _RULES:
            return _RULES[kinds](p, q)
    raise NotImplementedError(f"kl_divergence of {type(p).__name__} from {type(q).__name__}. Use register_kl.")


def _weighted(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log_ratio`, with its limits where either probability is zero."""
    return (p * log_ratio.masked_fill((p == 0) | (q == 0), 0)).masked_fill((q == 0) & (p != 0), math.inf)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return 0.5 * (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) - ratio.log()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    distance, ratio = (p.loc - q.loc).abs(), p.scale / q.scale
    return ratio * (-distance / p.scale).exp() + distance / q.scale - 1 - ratio.log()


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return shift + EULER * (ratio - 1) + ((1 + ratio).lgamma() - shift).exp() - 1 - ratio.log()


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((p.low < q.low) | (p.high > q.high), math.inf)


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return _weighted(p.rate, q.rate, p.rate.log() - q.rate.log()) + q.rate - p.rate


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    won = _weighted(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return won + _weighted(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _weighted(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot_categorical(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categorical(p._categorical, q._categorical)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    spread = q._whitened_square(p._factor) + q._whitened_square((p.loc - q.loc).unsqueeze(-1))
    return 0.5 * (spread - p.event_shape[0]) + q._log_volume() - p._log_volume()


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the events of the two distributions differ in rank.")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(LogNormal, LogNormal)
def _log_normal(p: LogNormal, q: LogNormal) -> Tensor:
    return _normal(p.base_dist, q.base_dist)
