import copy
import itertools
import math
import pickle
from collections import Counter
from pathlib import Path

import mpmath
import numpy as np
import pytest

import evenflame as ef
from evenflame._core.generator import next_draw
from evenflame._ops.random.primitives import Dropout, Sample
from evenflame.nn import functional as F
from tests.compare import as_array

COUNT = 100_000


def normal_mass(x):
    return math.erfc(-x / math.sqrt(2)) / 2


def gamma_mass(shape):
    return lambda x: float(mpmath.gammainc(shape, 0, x, regularized=True))


def assert_frequencies(observed, probabilities):
    """Pearson's test, which a true sampler fails for one seed in a hundred thousand."""
    expected = np.array(probabilities) * sum(observed)
    statistic = ((np.array(observed) - expected) ** 2 / expected).sum()
    assert gamma_mass((len(observed) - 1) / 2)(statistic / 2) < 1 - 1e-5


def assert_follows(sample, mass_up_to):
    """Bins end at quantiles of the first tenth of the sample, far into both tails, and are filled by the rest."""
    first, rest = np.split(as_array(sample).ravel(), [sample.numel() // 10])
    edges = np.unique(np.quantile(first, [0.001, *np.linspace(0.01, 0.99, 30), 0.999], method="lower"))
    edges = edges[edges < first.max()]
    observed = np.bincount(np.searchsorted(edges, rest), minlength=len(edges) + 1)
    assert_frequencies(observed, np.diff([0, *(mass_up_to(float(x)) for x in edges), 1]))


def poisson(rate):
    return lambda x: ef.poisson(x.fill_(rate)), lambda k: 1 - gamma_mass(k + 1)(rate)


LAWS = {
    "rand": (ef.rand_like, lambda x: x),
    "randn": (ef.randn_like, normal_mass),
    "randn in float64": (lambda x: ef.randn_like(x.double()), normal_mass),
    "uniform_": (lambda x: x.uniform_(-2, 6), lambda x: (x + 2) / 8),
    "normal": (lambda x: ef.normal(x + 3, 0.5), lambda x: normal_mass((x - 3) / 0.5)),
    "log_normal_": (lambda x: x.log_normal_(1, 0.5), lambda x: normal_mass((math.log(x) - 1) / 0.5)),
    "exponential_": (lambda x: x.exponential_(3), lambda x: -math.expm1(-3 * x)),
    "cauchy_": (lambda x: x.cauchy_(1, 2), lambda x: 0.5 + math.atan((x - 1) / 2) / math.pi),
    "geometric_": (lambda x: x.geometric_(0.2), lambda k: 1 - 0.8**k),
    "bernoulli_": (lambda x: x.bernoulli_(0.3), lambda k: 0.7),
    "randint": (lambda x: ef.randint(-3, 9, x.shape), lambda k: (k + 4) / 12),
    "randint of a huge range": (lambda x: ef.randint(3 << 61, x.shape), lambda k: k / (3 << 61)),
    "random_": (lambda x: x.byte().random_(), lambda k: (k + 1) / 256),
    "poisson by inversion": poisson(3.5),
    "poisson by rejection": poisson(40),
    "gamma below one": (lambda x: ef._standard_gamma(x + 0.4), gamma_mass(0.4)),
    "gamma": (lambda x: ef._standard_gamma(x + 3), gamma_mass(3)),
}


@pytest.mark.parametrize("name", LAWS)
def test_samples_follow_their_law(name):
    draw, mass_up_to = LAWS[name]
    assert_follows(draw(ef.zeros(COUNT)), mass_up_to)


def test_neighbours_calls_and_seeds_are_independent():
    ef.manual_seed(0)
    first, second = ef.randint(8, (COUNT,)), ef.randint(8, (COUNT,))
    reseeded = ef.randint(8, (COUNT,), generator=ef.Generator().manual_seed(1))
    for x, y in ((first[::2], first[1::2]), (first, second), (first, reseeded)):
        assert_frequencies(np.bincount(as_array(x * 8 + y)), [1 / 64] * 64)


def test_words_are_philox():
    """The published answer of Philox4x32-10 for a key and a counter of zero."""
    ef.manual_seed(0)
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    assert ef.rand(4).tolist() == ((words >> 8) / 2**24).tolist()


def test_every_order_is_equally_likely():
    orders = Counter(tuple(ef.randperm(4).tolist()) for _ in range(3000))
    assert_frequencies([orders[order] for order in itertools.permutations(range(4))], [1 / 24] * 24)


def test_multinomial_follows_the_weights():
    weights = np.array([1, 0, 2, 3, 4]) / 10
    counts = np.bincount(as_array(ef.tensor(weights * 7).multinomial(COUNT, replacement=True)))
    assert counts[1] == 0
    assert_frequencies(counts[weights > 0], weights[weights > 0])

    pairs = Counter(map(tuple, ef.tensor(weights).expand(20_000, 5).multinomial(2).tolist()))
    chances = {(a, b): weights[a] * weights[b] / (1 - weights[a]) for a, b in itertools.permutations((0, 2, 3, 4), 2)}
    assert pairs.keys() == chances.keys()
    assert_frequencies([pairs[pair] for pair in chances], list(chances.values()))


def test_hard_gumbel_softmax_picks_by_softmax():
    picks = F.gumbel_softmax(ef.tensor([0.1, 0.2, 0.7]).log().expand(20_000, 3), hard=True)
    assert set(picks.flatten().tolist()) == {0, 1}
    assert_frequencies(as_array(picks).sum(0), [0.1, 0.2, 0.7])


def test_rounding_never_reaches_the_upper_end():
    assert ef.rand(COUNT, dtype=ef.bfloat16).max() < 1


def test_dropout_zeroes_and_rescales():
    counts = Counter(F.dropout(ef.ones(COUNT), 0.75).tolist())
    assert counts.keys() == {0, 4}
    assert_frequencies([counts[0], counts[4]], [0.75, 0.25])
    assert not F.dropout(ef.ones(37), 1).any()


@pytest.mark.parametrize(
    ("drop", "shape", "leading"),
    [(F.dropout1d, (40, 6), 1), (F.dropout2d, (5, 8, 2, 3), 2), (F.dropout3d, (40, 2, 3, 1), 1)],
)
def test_channels_are_dropped_whole(drop, shape, leading):
    channels = as_array(drop(ef.ones(shape))).reshape(math.prod(shape[:leading]), -1)
    assert set(map(tuple, channels)) == {(0,) * 6, (2,) * 6}


def test_alpha_dropout_keeps_mean_and_variance():
    dropped = as_array(F.alpha_dropout(ef.randn(COUNT), 0.3, training=True))
    assert (dropped.mean(), dropped.var()) == pytest.approx((0, 1), abs=0.02)


def test_dropout_outside_training_draws_nothing():
    x, state = ef.ones(3), ef.get_rng_state()
    assert ef.nn.Dropout().eval()(x) is x
    assert ef.equal(state, ef.get_rng_state())


def test_a_part_draws_what_the_whole_would():
    x, draw, box = ef.randn(5, 7, 37), next_draw(), (slice(1, 4), slice(2, 7), slice(3, 22))
    place = x.shape, [side.start for side in box], x[box].shape
    normal = Sample("normal", x._type)
    assert ef.equal(normal.part(*place)(0.0, 1.0, *draw), normal(0.0, 1.0, *draw)[box])
    assert ef.equal(Dropout().part(*place)(x[box], 0.5, *draw), Dropout()(x, 0.5, *draw)[box])


def test_a_state_continues_the_stream():
    generator = ef.Generator().manual_seed(-5)
    ef.rand(3, generator=generator)
    twins = [ef.Generator().set_state(generator.get_state()), generator.clone_state(), copy.deepcopy(generator)]
    twins.append(pickle.loads(pickle.dumps(generator)))
    expected = ef.rand(9, generator=generator)
    assert all(ef.equal(ef.rand(9, generator=twin), expected) for twin in twins)
    assert generator.initial_seed() == 2**64 - 5


def test_a_stored_state_still_opens():
    stored = (Path(__file__).parents[1] / "fixtures" / "generator-v1.state").read_bytes()
    restored = ef.Generator().set_state(ef.tensor(list(stored), dtype=ef.uint8))
    ef.manual_seed(2024)
    ef.rand(1)
    assert ef.equal(ef.rand(9, generator=restored), ef.rand(9))


def test_fork_rng_restores_after_an_error():
    state = ef.get_rng_state()
    with pytest.raises(KeyError), ef.random.fork_rng():
        ef.rand(3)
        raise KeyError
    assert ef.equal(ef.get_rng_state(), state)


def test_filling_a_tensor_with_a_history_stops_its_gradient():
    x = ef.ones(4, requires_grad=True)
    y = x * 2
    y[:2].normal_()
    y.sum().backward()
    assert x.grad.tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ef.manual_seed(1 << 64), ValueError, "64 bits"),
        (lambda: ef.Generator("cuda"), RuntimeError, "CPUs only"),
        (lambda: ef.set_rng_state(ef.zeros(5056, dtype=ef.uint8)), RuntimeError, "not the state"),
        (lambda: ef.set_rng_state(ef.zeros(24)), TypeError, "uint8"),
        (lambda: ef.rand(3, generator=7), TypeError, "Generator"),
        (lambda: ef.rand(3, dtype=ef.int64), NotImplementedError, "floating-point"),
        (lambda: ef.randint(5, 5, (2,)), RuntimeError, "below"),
        (lambda: ef.randint(300, (2,), dtype=ef.uint8), RuntimeError, "must fit"),
        (lambda: ef.randint(3, 5), TypeError, "size"),
        (lambda: ef.randperm(-1), RuntimeError, "negative"),
        (lambda: ef.randperm(300, dtype=ef.uint8), RuntimeError, "apart"),
        (lambda: ef.ones(2).uniform_(1, 0), RuntimeError, "reversed"),
        (lambda: ef.ones(2, requires_grad=True).uniform_(), RuntimeError, "leaf"),
        (lambda: ef.normal(0, ef.tensor([1.0, -1])), RuntimeError, "negative"),
        (lambda: ef.tensor([0.5, math.nan]).bernoulli(), RuntimeError, "between 0 and 1"),
        (lambda: ef.poisson(ef.tensor([-1.0])), RuntimeError, "negative"),
        (lambda: ef.tensor([1.0, -1]).multinomial(1), RuntimeError, "element < 0"),
        (lambda: ef.zeros(3).multinomial(1), RuntimeError, "sum"),
        (lambda: ef.ones(3).multinomial(4), RuntimeError, "without replacement"),
        (lambda: F.dropout(ef.ones(3), 1.5), ValueError, "between 0 and 1"),
        (lambda: F.dropout(ef.arange(3)), RuntimeError, "floating-point"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
