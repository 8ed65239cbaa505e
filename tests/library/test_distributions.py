import math

import pytest

import evenflame as ef
from evenflame import distributions
from tests.compare import assert_matches


def covariance(a):
    return a.diag() + 0.3


def squashed(d, a, b):
    return d.TransformedDistribution(d.Normal(a - 1, b / 4), [d.TanhTransform(), d.AffineTransform(b, -a)])


MAKERS = {
    **{
        name: lambda d, a, b, name=name: getattr(d, name)(a, b)
        for name in ("Normal", "Laplace", "Gumbel", "Gamma", "Beta", "Cauchy")
    },
    **{
        name: lambda d, a, b, name=name: getattr(d, name)(a * b)
        for name in ("Exponential", "Chi2", "Poisson", "Dirichlet", "Categorical", "OneHotCategorical")
    },
    "LogNormal": lambda d, a, b: d.LogNormal(a, b / 8),
    "Uniform": lambda d, a, b: d.Uniform(-a, b),
    "StudentT": lambda d, a, b: d.StudentT(a + 9, a, b),
    "Bernoulli": lambda d, a, b: d.Bernoulli(logits=a - b),
    "Binomial": lambda d, a, b: d.Binomial(40, logits=a - b),
    "NegativeBinomial": lambda d, a, b: d.NegativeBinomial(3 * a, b / 5),
    "Multinomial": lambda d, a, b: d.Multinomial(5, logits=a - b),
    "MultivariateNormal": lambda d, a, b: d.MultivariateNormal(a, covariance(b)),
    "precision": lambda d, a, b: d.MultivariateNormal(a, precision_matrix=covariance(b)),
    "Independent": lambda d, a, b: d.Independent(d.Normal(a, b), 1),
    "MixtureSameFamily": lambda d, a, b: d.MixtureSameFamily(d.Categorical(b), d.Normal(a, b)),
    "TransformedDistribution": squashed,
}


def parameters(t):
    return [t.tensor(x, dtype=t.float64, requires_grad=True) for x in ([0.7, 1.5, 2.5], [2.6, 1.2, 0.9])]


def answers(t, make, sample):
    a, b = parameters(t)
    p, q = make(t.distributions, a, b), make(t.distributions, b, a)
    value = t.tensor(sample)
    questions = {
        "mean": lambda: p.mean,
        "mode": lambda: p.mode,
        "variance": lambda: p.variance,
        "entropy": p.entropy,
        "log_prob": lambda: p.log_prob(value),
        "expanded": lambda: p.expand((4, *p.batch_shape)).log_prob(value),
        "gradient": lambda: t.autograd.grad(p.log_prob(value).sum(), a, retain_graph=True, materialize_grads=True)[0],
        "cdf": lambda: p.cdf(value),
        "icdf": lambda: p.icdf(b / 3),
        "kl": lambda: t.distributions.kl_divergence(p, q),
    }
    for name, ask in questions.items():
        try:
            yield name, ask()
        except NotImplementedError:
            continue


@pytest.mark.peers
@pytest.mark.parametrize("name", MAKERS)
def test_formulas_match_pytorch(name, torch):
    ef.manual_seed(0)
    sample = MAKERS[name](distributions, *parameters(ef)).sample((4,)).numpy()
    ours, theirs = (dict(answers(t, MAKERS[name], sample)) for t in (ef, torch))
    assert theirs.keys() - ours.keys() <= ({"kl"} if name == "Binomial" else set())
    for question in ours.keys() & theirs.keys():
        assert_matches(ours[question], theirs[question], 1e-6)


@pytest.mark.parametrize("name", sorted(MAKERS.keys() - {"Cauchy", "Categorical", "TransformedDistribution"}))
def test_samples_have_the_stated_moments_and_gradient(name):
    ef.manual_seed(0)
    a, b = parameters(ef)
    p, count = MAKERS[name](distributions, a, b), 20000
    sample = p.rsample((count,)) if p.has_rsample else p.sample((count,))
    assert ((sample.mean(0) - p.mean).abs() < 5 * p.stddev / math.sqrt(count)).all()
    assert ((sample.var(0) / p.variance - 1).abs() < 0.1).all()
    if p.has_rsample:
        found, true = (ef.autograd.grad(mean[0], a, retain_graph=True)[0] for mean in (sample.mean(0), p.mean))
        assert ef.allclose(found, true, rtol=0.03, atol=0.01)


def test_bad_parameters_and_values_are_refused():
    with pytest.raises(ValueError, match="parameter scale"):
        distributions.Normal(0.0, -1.0)
    with pytest.raises(ValueError, match="the value"):
        distributions.Poisson(2.0).log_prob(ef.tensor(0.5))
    with pytest.raises(ValueError, match="either probs or logits"):
        distributions.Bernoulli()
    with pytest.raises(ValueError, match="covariance_matrix"):
        distributions.MultivariateNormal(ef.zeros(2), -ef.eye(2))
