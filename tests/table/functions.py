"""Elementary functions and activations. tests/kernels/test_functions.py holds them to their errors in ulps."""

import math

import numpy as np

from tests.table.case import AWKWARD, Case, calling, floats, given, integers, uniform


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


erf, erfc, lgamma = map(np.vectorize, (math.erf, math.erfc, math.lgamma))


def ndtr(x):
    return erfc(-x / math.sqrt(2)) / 2


ANYWHERE, POSITIVE, WITHIN_ONE, PROBABILITY = (-3, 3), (0.2, 5), (-0.9, 0.9), (0.05, 0.95)

UNARY = {
    "exp": (ANYWHERE, np.exp),
    "exp2": (ANYWHERE, np.exp2),
    "expm1": (ANYWHERE, np.expm1),
    "log": (POSITIVE, np.log),
    "log2": (POSITIVE, np.log2),
    "log10": (POSITIVE, np.log10),
    "log1p": (WITHIN_ONE, np.log1p),
    "logit": (PROBABILITY, lambda x: np.log(x / (1 - x))),
    "rsqrt": (POSITIVE, lambda x: 1 / np.sqrt(x)),
    "sin": (ANYWHERE, np.sin),
    "cos": (ANYWHERE, np.cos),
    "tan": (WITHIN_ONE, np.tan),
    "sinc": (ANYWHERE, np.sinc),
    "asin": (WITHIN_ONE, np.arcsin),
    "acos": (WITHIN_ONE, np.arccos),
    "atan": (ANYWHERE, np.arctan),
    "sinh": (ANYWHERE, np.sinh),
    "cosh": (ANYWHERE, np.cosh),
    "tanh": (ANYWHERE, np.tanh),
    "asinh": (ANYWHERE, np.arcsinh),
    "acosh": ((1.1, 5), np.arccosh),
    "atanh": (WITHIN_ONE, np.arctanh),
    "sigmoid": (ANYWHERE, sigmoid),
    "erf": (ANYWHERE, erf),
    "erfc": (ANYWHERE, erfc),
    "erfinv": (WITHIN_ONE, None),
    "lgamma": (POSITIVE, lgamma),
    "digamma": (POSITIVE, None),
    "deg2rad": (ANYWHERE, np.deg2rad),
    "rad2deg": (ANYWHERE, np.rad2deg),
    "special.entr": (POSITIVE, lambda x: -x * np.log(x)),
    "special.erfcx": (WITHIN_ONE, lambda x: np.exp(x * x) * erfc(x)),
    "special.ndtr": (ANYWHERE, ndtr),
    "special.log_ndtr": (ANYWHERE, lambda x: np.log(ndtr(x))),
    "special.ndtri": (PROBABILITY, None),
}
BINARY = {
    "pow": lambda x, y: x**y,
    "atan2": np.arctan2,
    "hypot": np.hypot,
    "fmod": np.fmod,
    "remainder": np.remainder,
    "logaddexp": np.logaddexp,
    "logaddexp2": np.logaddexp2,
    "xlogy": lambda x, y: x * np.log(y),
    "special.xlog1py": lambda x, y: x * np.log1p(y),
}
ACTIVATIONS = {
    "ReLU": ({}, lambda x: np.maximum(x, 0)),
    "ReLU6": ({}, lambda x: np.clip(x, 0, 6)),
    "Hardtanh": ({"min_val": -2, "max_val": 0.7}, lambda x: np.clip(x, -2, 0.7)),
    "Threshold": ({"threshold": 0.3, "value": -2}, lambda x: np.where(x > 0.3, x, -2)),
    "LeakyReLU": ({"negative_slope": 0.2}, lambda x: np.where(x > 0, x, 0.2 * x)),
    "RReLU": ({"lower": 0.1, "upper": 0.3}, lambda x: np.where(x > 0, x, 0.2 * x)),
    "ELU": ({"alpha": 0.7}, lambda x: np.where(x > 0, x, 0.7 * np.expm1(x))),
    "CELU": ({"alpha": 0.7}, lambda x: np.where(x > 0, x, 0.7 * np.expm1(x / 0.7))),
    "SELU": ({}, lambda x: 1.050700987 * np.where(x > 0, x, 1.673263242 * np.expm1(x))),
    "GELU": ({}, lambda x: x * ndtr(x)),
    "GELU-tanh": ({"approximate": "tanh"}, lambda x: x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))),
    "SiLU": ({}, lambda x: x * sigmoid(x)),
    "Mish": ({}, lambda x: x * np.tanh(np.logaddexp(0, x))),
    "Hardsigmoid": ({}, lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    "Hardswish": ({}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "LogSigmoid": ({}, lambda x: np.log(sigmoid(x))),
    "Softplus": ({"beta": 2, "threshold": 5}, lambda x: np.where(x > 2.5, x, np.logaddexp(0, 2 * x) / 2)),
    "Softsign": ({}, lambda x: x / (1 + abs(x))),
    "Tanhshrink": ({}, lambda x: x - np.tanh(x)),
    "Hardshrink": ({"lambd": 1.5}, lambda x: x * (abs(x) > 1.5)),
    "Softshrink": ({"lambd": 1.5}, lambda x: x - np.clip(x, -1.5, 1.5)),
    "GLU": ({}, lambda x: x[:19] * sigmoid(x[19:])),
}
EXPONENTS = 0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7
ROWS, COLUMNS = given(np.array(AWKWARD)[:, None]), given(AWKWARD)


def activation(name):
    return lambda t, x: getattr(t.nn, name.partition("-")[0])(**ACTIVATIONS[name][0]).eval()(x)


def all_of(names, make=calling):
    return lambda t, *tensors: [make(name)(t, *tensors) for name in names]


def in_place(t, x):
    functional = t.nn.functional
    return [f(x * 1, inplace=True) for f in (functional.relu, functional.silu, functional.elu, functional.hardtanh)]


# Each layout of each function is a kernel to compile, and these vectors have only one.
CASES = [
    *(
        Case(f"{name}-domain", calling(name), uniform(*ends, 37), reference=same)
        for name, (ends, same) in UNARY.items()
    ),
    *(
        Case(f"{name}-pairs", calling(name), uniform(0.5, 3, 37), uniform(0.5, 2, 37), reference=same)
        for name, same in BINARY.items()
    ),
    *(
        Case(f"{name}-activation", activation(name), floats(38, scale=4), reference=same)
        for name, (_, same) in ACTIVATIONS.items()
    ),
    Case("exp-and_kin_of_awkward_floats", all_of(sorted(UNARY.keys() - {"sinc", "special.log_ndtr"})), COLUMNS, grad=0),
    Case("pow-and_kin_of_awkward_floats", all_of(sorted(BINARY.keys() - {"fmod", "remainder"})), ROWS, COLUMNS, grad=0),
    Case("relu-and_kin_of_nan", all_of(list(ACTIVATIONS)[:-1], activation), given([np.nan, 0, -90, 90]), grad=0),
    Case("relu-and_kin_in_place", in_place, floats(37)),
    Case("gelu-batch", calling("nn.functional.gelu"), floats(3, 5, 37), batch=1),
    Case("gelu-bfloat16", calling("nn.functional.gelu"), floats(37, dtype="bfloat16")),
    Case("exp-integers", calling("exp"), integers(-3, 4, 37), reference=np.exp),
    Case(
        "prelu-channels",
        calling("prelu"),
        floats(2, 3, 5),
        floats(3),
        reference=lambda x, slope: np.where(x > 0, x, x * slope[:, None]),
        batch=1,
    ),
    Case(
        "pow-numbers",
        lambda t, x: [2.5**x, *(x**exponent for exponent in EXPONENTS)],
        uniform(0.5, 2, 37),
        reference=lambda x: [2.5**x, *(x**exponent for exponent in EXPONENTS)],
    ),
    Case("pow-gradient_at_zero", calling("pow"), given([0.0, 0, 0]), given([0.0, 1, 2]).fixed(), grad=1),
    Case("pow-integers", calling("pow"), integers(-3, 4, 37), integers(-2, 9, 37)),
    Case(
        "remainder-and_kin_of_integers",
        all_of(["remainder", "fmod", "gcd", "lcm"]),
        integers(-40, 40, 37),
        given([-12, 5, 18] * 12 + [7], "int64"),
        reference=lambda x, y: [f(x, y) for f in (np.remainder, np.fmod, np.gcd, np.lcm)],
    ),
    Case("logit-clamped", calling("logit", eps=0.2), uniform(0, 1, 37)),
    Case("sinc-near_zero", calling("sinc"), given([0, 1e-4, -0.009, 0.011], "float64"), reference=np.sinc, grad=1),
    Case("polygamma-orders", lambda t, x: [t.polygamma(n, x) for n in range(4)], uniform(0.5, 4, 37)),
    Case("mvlgamma-three", calling("mvlgamma", 3), uniform(1.5, 4, 37)),
    Case("zeta-pairs", calling("special.zeta"), uniform(1.5, 4, 37).fixed(), uniform(0.5, 4, 37)),
    Case("float_power-widens", calling("float_power", 1.5), uniform(0.5, 2, 37), reference=lambda x: x**1.5),
    Case("ldexp-whole", calling("ldexp"), floats(37), integers(0, 9, 37), reference=np.ldexp),
    Case("frexp-awkward", calling("frexp"), COLUMNS, reference=np.frexp, grad=0),
    Case("frexp-denormal", calling("frexp"), given([5e-324, 1.5e308, -3], "float64"), reference=np.frexp, grad=0),
    Case("nextafter-awkward", calling("nextafter"), ROWS, COLUMNS, grad=0, tolerance=0),
    Case("heaviside-zeros", calling("heaviside"), given([-2.0, 0, 3]), floats(3), reference=np.heaviside, grad=0),
    Case("logspace-base", calling("logspace", -1, 3, 9, 2), reference=lambda: np.logspace(-1, 3, 9, base=2)),
]
