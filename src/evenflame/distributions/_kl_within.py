"""Divergences between two distributions of one family."""

from __future__ import annotations

import math
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.distributions._families import log_beta
from evenflame.distributions.bernoulli import Bernoulli
from evenflame.distributions.beta import Beta
from evenflame.distributions.binomial import Binomial
from evenflame.distributions.categorical import Categorical
from evenflame.distributions.cauchy import Cauchy
from evenflame.distributions.dirichlet import Dirichlet
from evenflame.distributions.exp_family import ExponentialFamily
from evenflame.distributions.exponential import Exponential
from evenflame.distributions.gamma import Gamma
from evenflame.distributions.geometric import Geometric
from evenflame.distributions.gumbel import Gumbel
from evenflame.distributions.half_normal import HalfNormal
from evenflame.distributions.independent import Independent
from evenflame.distributions.kl import kl_divergence, register_kl
from evenflame.distributions.laplace import Laplace
from evenflame.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from evenflame.distributions.multivariate_normal import MultivariateNormal
from evenflame.distributions.normal import Normal
from evenflame.distributions.one_hot_categorical import OneHotCategorical
from evenflame.distributions.poisson import Poisson
from evenflame.distributions.transformed_distribution import TransformedDistribution
from evenflame.distributions.uniform import Uniform
from evenflame.distributions.utils import _sum_rightmost, euler_constant
from evenflame.nn.functional import logsigmoid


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
    return shift + euler_constant * (ratio - 1) + ((1 + ratio).lgamma() - shift).exp() - 1 - ratio.log()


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
@register_kl(MultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
def _multivariate_normal(p: Any, q: Any) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: events of shapes {list(p.event_shape)} and {list(q.event_shape)} differ.")
    if isinstance(p, LowRankMultivariateNormal):
        trace = q._whitened_square(p.cov_factor) + (q._precision_diagonal() * p.cov_diag).sum(-1)
    else:
        trace = q._whitened_square(p._unbroadcasted_scale_tril)
    spread = trace + q._whitened_square((p.loc - q.loc).unsqueeze(-1))
    return 0.5 * (spread - p._event_shape[0]) + q._log_volume() - p._log_volume()


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the events of the two distributions differ in rank.")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError(
            f"kl_divergence: {type(p).__name__} and {type(q).__name__} differ in their transforms."
        )
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(HalfNormal, HalfNormal)
def _half_normal(p: HalfNormal, q: HalfNormal) -> Tensor:
    return _normal(p.base_dist, q.base_dist)


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: there is no closed form if the second Binomial has more trials.")
    return (p.total_count * _bernoulli(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _bernoulli(p, q) / p.probs


@register_kl(ExponentialFamily, ExponentialFamily)
def _exponential_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise NotImplementedError(f"kl_divergence of {type(p).__name__} from {type(q).__name__}. Use register_kl.")
    return q._log_normalizer(*q._natural_params) - p._tangent_plane(q._natural_params)
