import math
import pickle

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
    "HalfNormal": lambda d, a, b: d.HalfNormal(a),
    "HalfCauchy": lambda d, a, b: d.HalfCauchy(a),
    "FisherSnedecor": lambda d, a, b: d.FisherSnedecor(4 * b, 20 + 4 * a),
    "GeneralizedPareto": lambda d, a, b: d.GeneralizedPareto(a, b, (a - 1.5) / 12),
    "Geometric": lambda d, a, b: d.Geometric(logits=a - b),
    "ContinuousBernoulli": lambda d, a, b: d.ContinuousBernoulli(logits=(a - 1.499) * b),
    "InverseGamma": lambda d, a, b: d.InverseGamma(a + 12, b),
    "Kumaraswamy": lambda d, a, b: d.Kumaraswamy(a, b),
    "Pareto": lambda d, a, b: d.Pareto(a, b + 20),
    "Weibull": lambda d, a, b: d.Weibull(a, b),
    "VonMises": lambda d, a, b: d.VonMises(a, b),
    "LogisticNormal": lambda d, a, b: d.LogisticNormal(a, b),
    "RelaxedBernoulli": lambda d, a, b: d.RelaxedBernoulli(b[0], logits=a),
    "RelaxedOneHotCategorical": lambda d, a, b: d.RelaxedOneHotCategorical(b[0], logits=a),
    "LKJCholesky": lambda d, a, b: d.LKJCholesky(4, a),
    "LowRankMultivariateNormal": lambda d, a, b: d.LowRankMultivariateNormal(a, a.outer(b)[:, :2].sin(), b),
    "Wishart": lambda d, a, b: d.Wishart(a + 4, covariance(b)),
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


# PyTorch rounds the first to the uniform one's near one half, gives NaN for the second, and sums the third's batch.
WRONG_IN_PYTORCH = {"ContinuousBernoulli": {"cdf", "icdf"}, "Kumaraswamy": {"mode"}, "Wishart": {"kl"}}


@pytest.mark.peers
@pytest.mark.parametrize("name", sorted(MAKERS.keys() - {"GeneralizedPareto"}))  # PyTorch's refuses float64.
def test_formulas_match_pytorch(name, torch):
    ef.manual_seed(0)
    sample = MAKERS[name](distributions, *parameters(ef)).sample((4,)).numpy()
    ours, theirs = (dict(answers(t, MAKERS[name], sample)) for t in (ef, torch))
    assert theirs.keys() <= ours.keys()
    for question in theirs.keys() - WRONG_IN_PYTORCH.get(name, set()):
        assert_matches(ours[question], theirs[question], 1e-6)


@pytest.mark.peers
def test_every_name_base_class_and_divergence_of_pytorch_is_there(torch):
    theirs = torch.distributions
    for name in theirs.__all__:
        mine, other = getattr(distributions, name), getattr(theirs, name)
        if isinstance(other, type):
            assert {x.__name__ for x in other.__mro__} - {"Generic"} <= {x.__name__ for x in mine.__mro__}
    assert set(theirs.constraints.__all__) <= set(distributions.constraints.__all__)
    pairs = [{(p.__name__, q.__name__) for p, q in d.kl._KL_REGISTRY} for d in (theirs, distributions)]
    assert pairs[0] <= pairs[1]


PAIRS = [(p.__name__, q.__name__) for p, q in distributions.kl._KL_REGISTRY if p.__name__ in MAKERS]
PAIRS.append(("Wishart", "Wishart"))
WITHIN_THE_UNIT = {
    "Uniform": lambda d, a, b: d.Uniform(a / 10, 0.3 + b / 5),
    "Pareto": lambda d, a, b: d.Pareto(a / 20, b + 20),
}


@pytest.mark.parametrize(("first", "second"), [pair for pair in PAIRS if "TransformedDistribution" not in pair])
def test_a_divergence_is_the_mean_log_ratio_of_samples(first, second, monkeypatch):
    monkeypatch.setattr(distributions.Distribution, "_validate_args", False)
    ef.manual_seed(0)
    a, b = (x.detach() for x in parameters(ef))
    p = {**MAKERS, **WITHIN_THE_UNIT}[first](distributions, a, b)
    q = {**MAKERS, "Pareto": WITHIN_THE_UNIT["Pareto"]}[second](distributions, b, a)
    divergence, sample = distributions.kl_divergence(p, q), p.sample((20000,))
    is_finite = divergence.isfinite()
    assert not divergence.isnan().any() and not (is_finite & ~q.support.check(sample).all(0)).any()
    if is_finite.any():
        ratios = p.log_prob(sample) - q.log_prob(sample)
        assert ((ratios.mean(0) - divergence).abs() < 0.04 * ratios.std(0) + 1e-9)[is_finite].all()


def test_an_exponential_family_gets_its_entropy_and_divergence_from_its_normalizer():
    family = distributions.ExponentialFamily
    for name in ("Normal", "Gamma", "Exponential", "Bernoulli", "ContinuousBernoulli", "Wishart"):
        p, q = (MAKERS[name](distributions, *parameters(ef)[::step]) for step in (1, -1))
        assert ef.allclose(family.entropy(p), p.entropy())
        if name != "Wishart":
            assert ef.allclose(distributions.kl._KL_REGISTRY[family, family](p, q), distributions.kl_divergence(p, q))


@pytest.mark.parametrize("name", ["ContinuousBernoulli", "GeneralizedPareto", "Kumaraswamy", "Weibull", "HalfNormal"])
def test_the_density_is_the_slope_of_the_distribution_function(name):
    p = MAKERS[name](distributions, *parameters(ef))
    shares = ef.tensor([[0.1], [0.5], [0.8]], dtype=ef.float64)
    x = p.icdf(shares).detach().requires_grad_()
    assert ef.allclose(p.cdf(x), shares) and ef.allclose(ef.autograd.grad(p.cdf(x).sum(), x)[0], p.log_prob(x).exp())


def test_angles_and_correlations_have_their_moments():
    ef.manual_seed(0)
    p = distributions.VonMises(ef.tensor(2.0), ef.tensor([1e-6, 0.5, 4.0, 900.0]))
    offsets = p.sample((20000,)) - p.mean
    assert ef.allclose(1 - offsets.cos().mean(0), p.variance, rtol=0.04) and offsets.sin().mean(0).abs().max() < 0.02
    factors = distributions.LKJCholesky(4, 1.5).sample((20000,))
    assert distributions.constraints.corr_cholesky.check(factors).all()
    correlations = distributions.utils.tril_matrix_to_vec(factors @ factors.mT, -1)
    assert ef.allclose(correlations.var(0), ef.tensor(1 / (2 * 1.5 + 4 - 1)), rtol=0.04)


def test_relaxed_draws_round_to_the_discrete_ones():
    ef.manual_seed(0)
    probs, temperature = ef.tensor([0.1, 0.3, 0.6]), ef.tensor(0.7)
    rounded = distributions.RelaxedBernoulli(temperature, probs).sample((20000,)).round()
    chosen = distributions.RelaxedOneHotCategorical(temperature, probs).sample((20000,)).argmax(-1)
    assert ef.allclose(rounded.mean(0), probs, atol=0.015) and ef.allclose(chosen.bincount() / 20000, probs, atol=0.015)


def sets(t):
    c = t.distributions.constraints
    return [
        *(c.real, c.positive, c.less_than(2.0), c.unit_interval, c.half_open_interval(-1.0, t.tensor(3.0))),
        *(c.simplex, c.corr_cholesky, c.lower_cholesky, c.positive_definite, c.independent(c.positive, 2)),
        c.cat([c.real, c.positive], -1, [2, 4]),
        c.stack([c.real, c.positive] * 3, 0),
    ]


def mapped(t, at, registry):
    transform = getattr(t.distributions, registry)(sets(t)[at])
    x = t.arange(36, dtype=t.float64).reshape(6, 6).sin()
    return transform, x, transform(x)


@pytest.mark.parametrize("at", range(len(sets(ef))))
def test_transforms_reach_their_sets_and_come_back(at):
    transform, _, y = mapped(ef, at, "transform_to")
    assert sets(ef)[at].check(y).all() and ef.allclose(transform(transform.inv(y)), y)
    assert pickle.loads(pickle.dumps(transform)) == transform and transform.inv.inv == transform


@pytest.mark.peers
@pytest.mark.parametrize("registry", ["biject_to", "transform_to"])
def test_transforms_match_pytorch(registry, torch):
    for at in range(len(sets(ef))):
        if type(sets(torch)[at]) in getattr(torch.distributions, registry)._registry:
            (mine, x, y), (other, their_x, their_y) = (mapped(t, at, registry) for t in (ef, torch))
            assert_matches(y, their_y, 1e-9)
            assert mine.forward_shape(x.shape) == y.shape and mine.inv.forward_shape(y.shape) == x.shape
            if other.bijective:
                assert_matches(mine.log_abs_det_jacobian(x, y), other.log_abs_det_jacobian(their_x, their_y), 1e-9)


def test_a_transform_may_change_the_shape_of_an_event_and_be_a_module():
    class Shift(distributions.Transform, ef.nn.Module):
        domain = codomain = distributions.constraints.real

        def __init__(self):
            super().__init__()
            self.by = ef.nn.Parameter(ef.ones(()))

        def _inverse(self, y):
            return y - self.by

        def log_abs_det_jacobian(self, x, y):
            return ef.zeros_like(x)

    normal = distributions.Normal(ef.zeros(5, 6), 1)
    p = distributions.TransformedDistribution(normal, [distributions.ReshapeTransform([6], [2, 3]), shift := Shift()])
    assert (p.batch_shape, p.event_shape, len(list(shift.parameters()))) == ((5,), (2, 3), 1)
    assert ef.allclose(p.log_prob(ef.ones(5, 2, 3)), normal.log_prob(ef.zeros(6)).sum(-1))


WITHOUT_MOMENTS = {
    *("Cauchy", "HalfCauchy", "Categorical", "TransformedDistribution", "VonMises", "LogisticNormal", "LKJCholesky"),
    *("RelaxedBernoulli", "RelaxedOneHotCategorical"),
}


@pytest.mark.parametrize("name", sorted(MAKERS.keys() - WITHOUT_MOMENTS))
def test_samples_have_the_stated_moments_and_gradient(name):
    ef.manual_seed(0)
    a, b = parameters(ef)
    p, count = MAKERS[name](distributions, a, b), 20000
    sample = p.rsample((count,)) if p.has_rsample else p.sample((count,))
    assert ((sample.mean(0) - p.mean).abs() < 5 * p.stddev / math.sqrt(count)).all()
    assert ((sample.var(0) / p.variance - 1).abs() < 0.1).all()
    if p.has_rsample:
        found, true = (
            ef.autograd.grad(mean.flatten()[0], a, retain_graph=True)[0] for mean in (sample.mean(0), p.mean)
        )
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
