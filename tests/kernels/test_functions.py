"""Each function is within the error that docs/accuracy.md states, and right at the edges."""

import itertools
import re
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

from evenflame._codegen.buffers import Argument
from evenflame._codegen.builder import F32, F64, Buffer, Plan
from evenflame._codegen.program import Program
from evenflame._codegen.targets import host_target
from evenflame._kernels import functions
from evenflame._kernels.elementwise import map_elements

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def evaluate(name, *arrays):
    arrays, out = [np.ascontiguousarray(array) for array in arrays], np.empty_like(arrays[0])
    element, plan = F32 if out.dtype == np.float32 else F64, Plan(host_target())
    result, *inputs = (Buffer(Argument(at), element, out.shape, (1,)) for at in range(1 + len(arrays)))
    map_elements(plan, getattr(functions, name), [result], inputs)
    Program(plan, 1 + len(arrays)).run(*(array.ctypes.data for array in (out, *arrays)))
    return out


def stated_ulps():
    page = (Path(__file__).parents[2] / "docs/accuracy.md").read_text()
    rows = re.findall(r"^\| (`.+`) \| ([\d.]+) \| ([\d.]+) \|", page, re.MULTILINE)
    return {
        name: {np.float32: float(single), np.float64: float(double)}
        for names, single, double in rows
        for name in re.findall(r"`(\w+)`", names)
    }


def precise_ndtri(p):
    if p > 1e-5:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    return mp.findroot(lambda y: mp.log(mp.ncdf(y) / p), -mp.sqrt(-2 * mp.log(p)))


PRECISE = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "erfcx": lambda x: mp.erfc(x) * mp.exp(x * x),
    "ndtr": mp.ncdf,
    "ndtri": precise_ndtri,
    "lgamma": mp.loggamma,
    "pow": mp.power,
    "zeta": lambda s, q: mp.fsum((q + k) ** -s for k in range(40)) + mp.zeta(s, q + 40),
}
BINARY = {"pow", "atan2", "hypot", "zeta"}
SATURATING = {"exp", "exp2", "expm1", "sigmoid", "sinh", "cosh", "tanh", "erf", "erfc", "erfcx", "ndtr"}


def arguments_of(name, dtype, count=100):
    """Moderate numbers, ones near zero and one, and ones of every size."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)

    def spread():
        lowest, highest = (-8, 11) if name in SATURATING else (info.minexp - info.nmant, info.maxexp)
        wide = np.ldexp(rng.uniform(-1, 1, count), rng.integers(lowest, highest, count))
        near_one = 1 + np.ldexp(rng.uniform(-1, 1, count // 2), rng.integers(-info.nmant, 0, count // 2))
        return np.concatenate([rng.normal(0, 4, count), rng.uniform(-1, 1, count), wide, near_one]).astype(dtype)

    x = spread()
    if name == "pow":
        x = abs(x[(x != 1) & (x != 0)])
        return x, (rng.uniform(-1.1, 1, len(x)) * np.log(info.max) / np.log(x)).astype(dtype)
    if name == "zeta":
        return 1 + abs(x[: count // 4]), abs(x[-count // 4 :])
    return (x, rng.permutation(x)) if name in BINARY else (abs(x) if "gamma" in name else x,)


def worst_ulps(name, arguments):
    reference, results = PRECISE.get(name) or getattr(mp, name), evaluate(name, *arguments)
    finite = np.isfinite(results)
    assert finite.mean() > 0.2
    with mp.workdps(40):
        return max(
            abs(reference(*(mp.mpf(float(x)) for x in row)) - float(result)) / float(np.spacing(abs(result)))
            for result, *row in zip(results[finite], *(array[finite] for array in arguments), strict=True)
        )


@DTYPES
@pytest.mark.parametrize("name", stated_ulps())
def test_error_is_within_the_stated_ulps(name, dtype):
    assert worst_ulps(name, arguments_of(name, dtype)) <= stated_ulps()[name][dtype]


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_that_are_nearest_to_a_quarter_turn(name):
    doubles = np.array([np.ldexp(6381956970095103.0, 797), np.pi, np.pi / 2, 1e22, 2**40 - 1, 2**40 + 1])
    singles = np.array([np.ldexp(16367173.0, 72), np.pi, np.pi / 2, 252.898209, 2**17 - 1, 2**17 + 1], np.float32)
    for angles in doubles, singles:
        assert worst_ulps(name, [angles]) <= stated_ulps()[name][angles.dtype.type]


def edge_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.5, 3, 88.5, 89.2, 709.5, 710.2, 1e30, info.max, np.inf]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


def assert_same_kind(actual, expected, rtol):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=np.finfo(actual.dtype).smallest_subnormal)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@DTYPES
@pytest.mark.parametrize("name", [name for name in stated_ulps() if hasattr(np, name)])
def test_special_values_follow_c99(name, dtype):
    arguments = np.array(list(itertools.product(edge_values(dtype), repeat=1 + (name in BINARY)))).T
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*arguments.astype(np.longdouble)).astype(dtype)
    assert_same_kind(evaluate(name, *arguments), expected, rtol=4 * np.finfo(dtype).eps)


@DTYPES
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sigmoid", {-np.inf: 0, 0: 0.5, np.inf: 1}),
        ("erf", {-np.inf: -1, -0.0: -0.0, 1e30: 1}),
        ("erfc", {-np.inf: 2, 0: 1, np.inf: 0}),
        ("erfcx", {-np.inf: np.inf, -50: np.inf, np.inf: 0}),
        ("erfinv", {-1: -np.inf, -0.0: -0.0, 1: np.inf, 1.5: np.nan, -np.inf: np.nan}),
        ("ndtr", {-np.inf: 0, 0: 0.5, np.inf: 1}),
        ("ndtri", {0: -np.inf, 0.5: 0, 1: np.inf, -0.1: np.nan, 1.1: np.nan}),
        ("lgamma", {-np.inf: np.inf, -3: np.inf, 0: np.inf, 1: 0, 2: 0, np.inf: np.inf}),
        ("digamma", {-np.inf: np.nan, -3: np.nan, 0: -np.inf, np.inf: np.inf}),
    ],
)
def test_special_values_of_the_special_functions(name, values, dtype):
    arguments, expected = np.array([*values.items(), (np.nan, np.nan)], dtype).T
    assert_same_kind(evaluate(name, arguments), expected, rtol=0)


def test_gamma_functions_of_negative_numbers():
    x = np.random.default_rng(0).uniform(-30, 0, 100)
    for name, reference in ("lgamma", lambda x: mp.log(abs(mp.gamma(x)))), ("digamma", mp.digamma):
        np.testing.assert_allclose(evaluate(name, x), [float(reference(v)) for v in x], rtol=1e-14, atol=1e-14)
    for order in 2, 3:
        expected = [float(PRECISE["zeta"](order, mp.mpf(v))) for v in x[:20]]
        np.testing.assert_allclose(evaluate("zeta", np.full(20, float(order)), x[:20]), expected, rtol=1e-12)


@DTYPES
def test_results_that_are_floats_come_out_exactly(dtype):
    bases, exponents = np.array(list(itertools.product(range(-10, 11), range(8))), dtype).T
    assert evaluate("pow", bases, exponents).tolist() == [
        int(x) ** int(y) for x, y in zip(bases, exponents, strict=True)
    ]
    counts = np.arange(11, dtype=dtype)
    assert evaluate("exp2", counts).tolist() == [2**n for n in range(11)]
    assert (evaluate("log2", np.array([2**n for n in range(11)], dtype)) == counts).all()
    assert (evaluate("log10", np.array([10**n for n in range(11)], dtype)) == counts).all()


@DTYPES
def test_remainders_are_exact(dtype):
    x, y = np.concatenate(
        [arguments_of("hypot", dtype, 2000), np.array(list(itertools.product(edge_values(dtype), repeat=2))).T], 1
    )
    with np.errstate(all="ignore"):
        assert_same_kind(evaluate("fmod", x, y), np.fmod(x, y), rtol=0)
        np.testing.assert_array_equal(evaluate("remainder", x, y), np.remainder(x, y))


@DTYPES
def test_the_quick_exp_has_the_same_bits(dtype):
    x = np.append(np.random.default_rng(0).uniform(np.log(np.finfo(dtype).tiny), 0, 999), [0, -np.inf]).astype(dtype)
    np.testing.assert_array_equal(evaluate("exp_of_nonpositive", x), evaluate("exp", x))
