"""Samplers of probability distributions. Each `Law` turns a random word and its parameters into one number."""

from __future__ import annotations

from collections.abc import Callable

from evenflame._codegen.builder import (
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    Scalar,
    Value,
    Variable,
    any_lane,
    constant,
    floor,
    fma,
    maximum,
    minimum,
    repeat_while,
    select,
    sqrt,
)
from evenflame._codegen.records import record
from evenflame._kernels.functions import exp, lgamma, log, log1p
from evenflame._kernels.functions.floats import INFINITY, NAN, SQRT_HALF, format_of, two_to_the
from evenflame._kernels.functions.gaussian import inverse_of_erf
from evenflame._kernels.functions.trigonometric import tan_pi
from evenflame._kernels.philox import Draw, blocks, is_kept, unit_float32


@record
class Law:
    formula: Callable[..., Value]
    element: Scalar

    @property
    def word(self) -> Scalar:
        return U64 if self.element is F64 or self.formula in (integer, poisson, binomial, gamma) else U32

    def __call__(self, word: Value, *parameters: Value) -> Value:
        real = F32 if self.word is U32 else F64
        return self.formula(self.element, word, *(x.to(real) if x.element.is_float else x for x in parameters))


def unit(word: Value) -> Value:
    """Uniform on [0, 1): a float32 from a uint32, and a float64 from a uint64."""
    return unit_float32(word) if word.element is U32 else (word >> 11).to(I64).to(F64) * two_to_the(-53)


def _open_unit(word: Value) -> Value:
    """Uniform on (0, 1), and finer near 0. It leaves the lowest bit unused."""
    whole, real = (I32, F32) if word.element is U32 else (I64, F64)
    fraction = ((word >> 1).to(whole).to(real) + 0.5) * two_to_the(1 - word.element.bits)
    return minimum(fraction, 1 - two_to_the(-1 - format_of(fraction).fraction_bits))


def _standard_normal(word: Value) -> Value:
    """By inverting the distribution, so that one word makes one number."""
    tail = _open_unit(word)
    size = inverse_of_erf(1 - tail, tail) * (2 * SQRT_HALF)
    return select((word & 1) == 0, size, -size)


def below(word: Value, bound: Value) -> Value:
    """The upper half of `word * bound`: uniform on [0, bound) to within `bound / 2^64`."""
    (a, b), (c, d) = ((x >> 32, x & 0xFFFFFFFF) for x in (word, bound.to(U64)))
    middle = a * d + (b * d >> 32)
    return a * c + (middle >> 32) + (b * c + (middle & 0xFFFFFFFF) >> 32)


def integer(element: Scalar, word: Value, first: Value, last: Value) -> Value:
    count = last - first + 1
    return first + select(count == 0, word, below(word, count)).to(I64)


def uniform(element: Scalar, word: Value, low: Value, high: Value) -> Value:
    number = fma(unit(word), high - low, low).to(element)
    return select(number < high.to(element), number, low)


def normal(element: Scalar, word: Value, mean: Value, deviation: Value) -> Value:
    return fma(_standard_normal(word), deviation, mean)


def log_normal(element: Scalar, word: Value, mean: Value, deviation: Value) -> Value:
    return exp(normal(element, word, mean, deviation))


def exponential(element: Scalar, word: Value, rate: Value) -> Value:
    return -log(_open_unit(word)) / rate


def cauchy(element: Scalar, word: Value, median: Value, width: Value) -> Value:
    size = 1 / tan_pi(0.5 * _open_unit(word))
    return fma(select((word & 1) == 0, size, -size), width, median)


def geometric(element: Scalar, word: Value, p: Value) -> Value:
    return floor(log(_open_unit(word)) / log1p(-p)) + 1


def bernoulli(element: Scalar, word: Value, p: Value) -> Value:
    return unit(word) < p


def dropout(word: Value, x: Value, p: Value) -> Value:
    """Not a `Law`: it takes a uint32 for any type, so that the mask does not depend on the precision."""
    return x * select(is_kept(word, p), 1 / (1 - p.to(x.element)), 0)


def _by_rejection(word: Value, is_wanted: Value, attempt: Callable[[Value, Value], tuple[Value, Value]]) -> Value:
    """The first accepted `attempt` of each wanted lane, on words from a stream that its own word seeds."""
    result, is_waiting, count = Variable(constant(NAN, F64, word.lanes)), Variable(is_wanted), Variable(0)
    with repeat_while(lambda: any_lane(is_waiting.value)):
        candidate, is_accepted = attempt(*blocks(Draw(word, constant(0, I64)), count.value.splat(word.lanes)))
        result.value = select(is_waiting.value, candidate, result.value)
        is_waiting.value &= ~is_accepted
        count.value += 1
    return result.value


def _by_inversion(word: Value, first_mass: Value, ratio: Callable[[Value], Value]) -> Value:
    """A count, given the probability of 0, and that of each count over that of the one before."""
    count, mass, rest = Variable(first_mass.like(0)), Variable(first_mass), Variable(unit(word))

    def is_beyond() -> Value:
        return (rest.value >= mass.value) & (mass.value > 1e-17)

    with repeat_while(lambda: any_lane(is_beyond())):
        moves = is_beyond()
        rest.value -= select(moves, mass.value, 0)
        count.value += moves.to(F64)
        mass.value *= select(moves, ratio(count.value), 1)
    return count.value


def poisson(element: Scalar, word: Value, rate: Value) -> Value:
    """Small rates by inversion, and others by Hormann's transformed rejection (1993)."""
    b = fma(sqrt(rate), 2.53, 0.931)
    a = fma(b, 0.02483, -0.059)

    def attempt(first: Value, second: Value) -> tuple[Value, Value]:
        u, v = _open_unit(first) - 0.5, _open_unit(second)
        edge = 0.5 - abs(u)
        k = floor((2 * a / edge + b) * u + rate + 0.43)
        is_inside = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        height = log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
        return k, is_inside | ((k >= 0) & (height <= k * log(rate) - rate - lgamma(k + 1)))

    is_small = rate < 10
    large = _by_rejection(word, ~is_small & (rate < INFINITY), attempt)
    return select(is_small, _by_inversion(word, exp(-select(is_small, rate, 0)), lambda k: rate / k), large)


def binomial(element: Scalar, word: Value, trials: Value, chance: Value) -> Value:
    """As `poisson`, counting whichever of successes and failures is rarer."""
    p = minimum(chance, 1 - chance)
    mean, odds, deviation = trials * p, p / (1 - p), sqrt(trials * p * (1 - p))
    b, mode = fma(deviation, 2.53, 1.15), floor((trials + 1) * p)
    a = fma(b, 0.0248, fma(p, 0.01, -0.0873))

    def log_mass(k: Value) -> Value:
        return k * log(odds) - lgamma(k + 1) - lgamma(trials - k + 1)

    def attempt(first: Value, second: Value) -> tuple[Value, Value]:
        u, v = _open_unit(first) - 0.5, _open_unit(second)
        edge = 0.5 - abs(u)
        k = floor((2 * a / edge + b) * u + mean + 0.5)
        is_inside = (edge >= 0.07) & (v <= 0.92 - 4.2 / b)
        height = log(v * (2.83 + 5.1 / b) * deviation / (a / (edge * edge) + b))
        return k, is_inside | ((k >= 0) & (k <= trials) & (height <= log_mass(k) - log_mass(mode)))

    is_small = mean < 10
    small = _by_inversion(word, exp(select(is_small, trials * log1p(-p), 0)), lambda k: odds * (trials - k + 1) / k)
    rarer = select(is_small, minimum(small, trials), _by_rejection(word, ~is_small & (mean < INFINITY), attempt))
    return select(chance > 0.5, trials - rarer, rarer)


def gamma(element: Scalar, word: Value, shape: Value) -> Value:
    """Marsaglia and Tsang's method (2000). A shape below 1 scales a draw for `shape + 1`."""
    d = select(shape < 1, shape + 1, shape) - 1 / 3

    def attempt(first: Value, second: Value) -> tuple[Value, Value]:
        x = _standard_normal(first)
        root = 1 + x / (3 * sqrt(d))
        cube = root * root * root
        return d * cube, (root > 0) & ~(log(_open_unit(second)) > 0.5 * x * x + d * (1 - cube + log(cube)))

    number = _by_rejection(word, shape >= 0, attempt) * select(shape < 1, exp(log(_open_unit(word)) / shape), 1)
    return maximum(format_of(number.to(element)).smallest_normal, number)
