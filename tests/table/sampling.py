"""Random operators, for their bits alone. tests/operators/test_random.py tests their distributions."""

from tests.table.case import Case, floats, uniform


def drawing(name, run, *inputs, grad=0):
    return Case(name, run, *inputs, like_torch=False, grad=grad)


def filling(name, *parameters):
    return drawing(f"{name}-fills", lambda t, x: getattr(x.clone(), name)(*parameters), floats(1100))


def dropping(name, *shape):
    return drawing(f"{name}-training", lambda t, x: getattr(t.nn, name)(0.3)(x), floats(*shape), grad=2)


CASES = [
    drawing("rand-precisions", lambda t: [t.rand(2100, dtype=x) for x in (t.float32, t.float64, t.bfloat16)]),
    drawing("randn-precisions", lambda t: [t.randn(2100, dtype=x) for x in (t.float32, t.float64)]),
    drawing("randn_like-any_layout", lambda t, x: t.randn_like(x), floats(3, 5, 37)),
    drawing("randint-ranges", lambda t: [t.randint(7, (37,)), t.randint(-(2**63), 2**63 - 1, (37,))]),
    drawing("randperm-long", lambda t: t.randperm(1100)),
    drawing("normal-broadcast", lambda t, mean, std: t.normal(mean, std), floats(3, 37), uniform(0, 2, 37)),
    drawing("bernoulli-tensor", lambda t, p: p.bernoulli(), uniform(0, 1, 37)),
    drawing("poisson-both_methods", lambda t, rate: t.poisson(rate), uniform(0, 30, 137)),
    drawing("standard_gamma-shapes", lambda t, shape: t._standard_gamma(shape), uniform(0.1, 3, 137)),
    drawing("multinomial-rows", lambda t, p: [p.multinomial(9), p.multinomial(50, True)], uniform(0, 1, 3, 37)),
    drawing("rrelu-training", lambda t, x: t.nn.RReLU()(x), floats(37), grad=2),
    drawing("gumbel_softmax-soft", lambda t, x: t.nn.functional.gumbel_softmax(x, 0.7), floats(37), grad=2),
    filling("uniform_", -1, 3),
    filling("exponential_", 2),
    filling("cauchy_"),
    filling("log_normal_"),
    filling("geometric_", 0.2),
    dropping("Dropout", 3, 5, 137),
    dropping("Dropout2d", 3, 5, 2, 3),
    dropping("AlphaDropout", 37),
]
