"""Probability distributions."""

from evenflame.distributions import constraints, transforms, utils
from evenflame.distributions.bernoulli import Bernoulli
from evenflame.distributions.beta import Beta
from evenflame.distributions.binomial import Binomial
from evenflame.distributions.categorical import Categorical
from evenflame.distributions.cauchy import Cauchy
from evenflame.distributions.chi2 import Chi2
from evenflame.distributions.dirichlet import Dirichlet
from evenflame.distributions.distribution import Distribution
from evenflame.distributions.exponential import Exponential
from evenflame.distributions.gamma import Gamma
from evenflame.distributions.gumbel import Gumbel
from evenflame.distributions.independent import Independent
from evenflame.distributions.kl import kl_divergence, register_kl
from evenflame.distributions.laplace import Laplace
from evenflame.distributions.log_normal import LogNormal
from evenflame.distributions.mixture_same_family import MixtureSameFamily
from evenflame.distributions.multinomial import Multinomial
from evenflame.distributions.multivariate_normal import MultivariateNormal
from evenflame.distributions.negative_binomial import NegativeBinomial
from evenflame.distributions.normal import Normal
from evenflame.distributions.one_hot_categorical import OneHotCategorical, OneHotCategoricalStraightThrough
from evenflame.distributions.poisson import Poisson
from evenflame.distributions.studentT import StudentT
from evenflame.distributions.transformed_distribution import TransformedDistribution
from evenflame.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    PowerTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from evenflame.distributions.uniform import Uniform

__all__ = [
    "AffineTransform", "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "ComposeTransform",
    "Dirichlet", "Distribution", "ExpTransform", "Exponential", "Gamma", "Gumbel", "Independent", "Laplace",
    "LogNormal", "MixtureSameFamily", "Multinomial", "MultivariateNormal", "NegativeBinomial", "Normal",
    "OneHotCategorical", "OneHotCategoricalStraightThrough", "Poisson", "PowerTransform", "SigmoidTransform",
    "SoftplusTransform", "StudentT", "TanhTransform",
    "Transform", "TransformedDistribution",
    "Uniform", "constraints",
    "identity_transform", "kl_divergence", "register_kl", "transforms", "utils",
]  # fmt: skip
