"""Probability distributions."""

from evenflame.distributions import _kl_across, _kl_within, constraints, transforms, utils
from evenflame.distributions.bernoulli import Bernoulli
from evenflame.distributions.beta import Beta
from evenflame.distributions.binomial import Binomial
from evenflame.distributions.categorical import Categorical
from evenflame.distributions.cauchy import Cauchy
from evenflame.distributions.chi2 import Chi2
from evenflame.distributions.constraint_registry import biject_to, transform_to
from evenflame.distributions.continuous_bernoulli import ContinuousBernoulli
from evenflame.distributions.dirichlet import Dirichlet
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.exp_family import ExponentialFamily
from evenflame.distributions.exponential import Exponential
from evenflame.distributions.fishersnedecor import FisherSnedecor
from evenflame.distributions.gamma import Gamma
from evenflame.distributions.generalized_pareto import GeneralizedPareto
from evenflame.distributions.geometric import Geometric
from evenflame.distributions.gumbel import Gumbel
from evenflame.distributions.half_cauchy import HalfCauchy
from evenflame.distributions.half_normal import HalfNormal
from evenflame.distributions.independent import Independent
from evenflame.distributions.inverse_gamma import InverseGamma
from evenflame.distributions.kl import kl_divergence, register_kl
from evenflame.distributions.kumaraswamy import Kumaraswamy
from evenflame.distributions.laplace import Laplace
from evenflame.distributions.lkj_cholesky import LKJCholesky
from evenflame.distributions.log_normal import LogNormal
from evenflame.distributions.logistic_normal import LogisticNormal
from evenflame.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from evenflame.distributions.mixture_same_family import MixtureSameFamily
from evenflame.distributions.multinomial import Multinomial
from evenflame.distributions.multivariate_normal import MultivariateNormal
from evenflame.distributions.negative_binomial import NegativeBinomial
from evenflame.distributions.normal import Normal
from evenflame.distributions.one_hot_categorical import OneHotCategorical, OneHotCategoricalStraightThrough
from evenflame.distributions.pareto import Pareto
from evenflame.distributions.poisson import Poisson
from evenflame.distributions.relaxed_bernoulli import RelaxedBernoulli
from evenflame.distributions.relaxed_categorical import RelaxedOneHotCategorical
from evenflame.distributions.studentT import StudentT
from evenflame.distributions.transformed_distribution import TransformedDistribution
from evenflame.distributions.transforms import *
from evenflame.distributions.uniform import Uniform
from evenflame.distributions.von_mises import VonMises
from evenflame.distributions.weibull import Weibull
from evenflame.distributions.wishart import Wishart

__all__ = [
    "AbsTransform", "AffineTransform", "Bernoulli", "Beta", "Binomial", "CatTransform", "Categorical", "Cauchy", "Chi2",
    "ComposeTransform", "ContinuousBernoulli", "CorrCholeskyTransform", "CumulativeDistributionTransform", "Dirichlet",
    "Distribution", "ExpTransform", "Exponential", "ExponentialFamily", "FisherSnedecor", "Gamma", "GeneralizedPareto",
    "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Independent", "IndependentTransform", "InverseGamma",
    "Kumaraswamy", "LKJCholesky", "Laplace", "LogNormal", "LogisticNormal", "LowRankMultivariateNormal",
    "LowerCholeskyTransform", "MixtureSameFamily", "Multinomial", "MultivariateNormal", "NegativeBinomial", "Normal",
    "OneHotCategorical", "OneHotCategoricalStraightThrough", "Pareto", "Poisson", "PositiveDefiniteTransform",
    "PowerTransform", "RelaxedBernoulli", "RelaxedOneHotCategorical", "ReshapeTransform", "SigmoidTransform",
    "SoftmaxTransform", "SoftplusTransform", "StackTransform", "StickBreakingTransform", "StudentT", "TanhTransform",
    "Transform", "TransformedDistribution", "Uniform", "VonMises", "Weibull", "Wishart", "biject_to", "constraints",
    "identity_transform", "kl_divergence", "register_kl", "transform_to", "transforms", "utils",
]  # fmt: skip
