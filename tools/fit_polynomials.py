"""Fit the polynomials of `_kernels/functions` and write their `coefficients.py`.

Each is a weighted least-squares fit at Chebyshev nodes, which is within a fraction of a bit of the
minimax one. Changing any coefficient changes results, so it needs a new `numerics_version`.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp

OUTPUT = Path(__file__).parents[1] / "src/evenflame/_kernels/functions/coefficients.py"
PRECISIONS = {"F32": 24, "F64": 53}

mp.mp.dps = 70
Curve = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """`curve` on `interval`. An error of 1 in it is a relative error of `weight` in the final result."""

    name: str
    formula: str
    curve: Curve
    interval: tuple[float, float]
    terms: dict[str, int]
    weight: Curve | None = None


def of_square(function: Curve) -> Curve:
    return lambda square: function(mp.sqrt(square))


def scaled_erfc(x: mp.mpf) -> mp.mpf:
    return mp.erfc(x) * mp.exp(x * x)


def erfinv_ratio(w: mp.mpf) -> mp.mpf:
    """`erfinv(x) / x`, where `w = -log(1 - x^2)`."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.findroot(lambda y: mp.log(mp.erfc(y) * (1 + x)) + w, mp.sqrt(w)) / x


def stirling_rest(x: mp.mpf) -> mp.mpf:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)

FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        (-0.3467, 0.3467),
        {"F32": 5, "F64": 11},
        weight=lambda r: r**2 / mp.expm1(r),
    ),
    Fit(
        "LOG",
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)",
        of_square(lambda s: (2 * mp.atanh(s) - 2 * s) / s**3),
        (0, 0.02944),
        {"F32": 3, "F64": 7},
        weight=lambda square: square / 2,
    ),
    Fit(
        "TANH",
        "tanh(x) = x + x^3 P(x^2)",
        of_square(lambda x: (mp.tanh(x) - x) / x**3),
        (0, 0.625**2),
        {"F32": 5, "F64": 12},
        weight=lambda square: square,
    ),
    Fit(
        "ERF",
        "erf(x) = x + x P(x^2)",
        of_square(lambda x: mp.erf(x) / x - 1),
        (0, 1),
        {"F32": 7, "F64": 13},
        weight=of_square(lambda x: x / mp.erf(x)),
    ),
    Fit(
        "ERFC",
        "erfc(x) = exp(-x^2) P((x - 2) / (x + 2)) / (x + 2)",
        lambda s: 4 / (1 - s) * scaled_erfc(2 * (1 + s) / (1 - s)),
        (-1, 1),
        {"F32": 12, "F64": 28},
    ),
    Fit(
        "NORMAL_TAIL",
        "ndtr(-x) = exp(-x^2 / 2) u P(u), with u = 1 / (x + 4)",
        lambda u: scaled_erfc((1 / u - 4) / mp.sqrt(2)) / (2 * u),
        (1 / 18, 1 / 4),
        {"F32": 8},
        weight=lambda u: 0.5 / (1 + (1 / u - 4) ** 2 / 2),  # Far out, rounding x^2 does more harm.
    ),
    Fit(
        "ERFINV",
        "erfinv(x) = x P(w - 5/2), with w = -log(1 - x^2)",
        lambda t: erfinv_ratio(t + 2.5),
        (-2.5, 2.5),
        {"F32": 10, "F64": 10},
    ),
    Fit(
        "ERFINV_TAIL",
        "erfinv(x) = x sqrt(w) P(w^(-1/4) - 1/2)",
        lambda t: erfinv_ratio((t + 0.5) ** -4) * (t + 0.5) ** 2,
        (-0.31, 0.17),
        {"F32": 17, "F64": 17},
    ),
    Fit(
        "SINH",
        "sinh(x) = x + x^3 P(x^2)",
        of_square(lambda x: (mp.sinh(x) - x) / x**3),
        (0, 1),
        {"F32": 4, "F64": 7},
        weight=lambda square: square,
    ),
    Fit(
        "SIN",
        "sin(r) = r + r^3 P(r^2)",
        of_square(lambda r: (mp.sin(r) - r) / r**3),
        (0, 0.79**2),
        {"F32": 3, "F64": 6},
        weight=lambda square: square,
    ),
    Fit(
        "COS",
        "cos(r) = 1 + r^2 P(r^2)",
        of_square(lambda r: (mp.cos(r) - 1) / r**2),
        (0, 0.79**2),
        {"F32": 4, "F64": 7},
        weight=lambda square: square,
    ),
    Fit(
        "ATAN",
        "atan(x) = x + x^3 P(x^2)",
        of_square(lambda x: (mp.atan(x) - x) / x**3),
        (0, 1),
        {"F32": 9, "F64": 20},
        weight=lambda square: square,
    ),
    Fit(
        "PRECISE_LOG",
        "log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2)",
        of_square(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5),
        (0, 0.02944),
        {"F64": 8},
        weight=lambda square: square**2 / 2,
    ),
    Fit("LGAMMA", "lgamma(2 + t) = t P(t)", lambda t: mp.loggamma(2 + t) / t, (-0.5, 0.5), {"F64": 19}),
    Fit(
        "STIRLING",
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        of_square(lambda inverse: stirling_rest(1 / inverse) / inverse),
        (0, 1 / 7.5**2),
        {"F64": 6},
        weight=lambda square: mp.sqrt(square) / 7,
    ),
    Fit(
        "DIGAMMA",
        "digamma(x) = (x - root) P(x - 3/2)",
        lambda t: mp.digamma(t + 1.5) / (t + 1.5 - DIGAMMA_ROOT),
        (-0.5, 0.5),
        {"F64": 23},
    ),
    Fit(
        "LARGE_DIGAMMA",
        "digamma(x) = log(x) - 1 / (2 x) + P(1 / x^2) / x^2",
        of_square(lambda inverse: (mp.digamma(1 / inverse) + mp.log(inverse) + inverse / 2) / inverse**2),
        (0, 1 / 8**2),
        {"F64": 6},
        weight=lambda square: square / 2,
    ),
]


def rounded(number: mp.mpf, precision: int) -> mp.mpf:
    with mp.workprec(precision):
        return +number


def solve(fit: Fit, terms: int, precision: int) -> tuple[list[mp.mpf], mp.mpf]:
    """The coefficients, lowest first, and the largest weighted error."""
    low, high = map(mp.mpf, fit.interval)
    count = 4 * terms + 20
    nodes = [low + (high - low) * (1 + mp.cospi((k + mp.mpf(0.5)) / count)) / 2 for k in range(count)]
    weights = [abs(fit.weight(x) if fit.weight else 1 / fit.curve(x)) for x in nodes]
    wanted = mp.matrix([weight * fit.curve(x) for x, weight in zip(nodes, weights, strict=True)])
    powers = mp.matrix([[w * x**n for n in reversed(range(terms))] for x, w in zip(nodes, weights, strict=True)])
    q, r = mp.qr(powers, mode="skinny")
    projected, solution = q.T * wanted, mp.zeros(terms, 1)
    # Rounding inside the back-substitution lets the higher terms make up for the lower ones' rounding.
    for row in reversed(range(terms)):
        solution[row] = rounded((projected[row] - (r[row, :] * solution)[0]) / r[row, row], precision)
    return list(solution)[::-1], mp.norm(powers * solution - wanted, mp.inf)


def rows(numbers: Iterable[mp.mpf], digits: int, indent: int) -> list[str]:
    text = " ".join(f"{float(number):.{digits}g}," for number in numbers)
    return textwrap.wrap(text, 120, initial_indent=" " * indent, subsequent_indent=" " * indent, break_on_hyphens=False)


def definition(fit: Fit) -> str:
    lines = [f"# {fit.formula}", f"{fit.name} = {{"]
    for element, terms in fit.terms.items():
        coefficients, error = solve(fit, terms, PRECISIONS[element])
        numbers = rows(coefficients, digits=9 if element == "F32" else 17, indent=8)
        lines += [f"    {element}: (  # Within 2^{float(mp.log(error, 2)):.1f}.", *numbers, "    ),"]
    return "\n".join([*lines, "}"])


def table(name: str, meaning: str, numbers: Iterable[mp.mpf]) -> str:
    return "\n".join([f"# {meaning}", f"{name} = (", *rows(numbers, digits=17, indent=4), ")"])


def tables() -> list[str]:
    with mp.workprec(1400):
        digits = [mp.floor(2 / mp.pi * 2 ** (48 * place)) % 2**48 for place in range(1, 26)]
    return [
        table("TWO_OVER_PI", "The digits of 2 / pi in base 2^48.", digits),
        table("DIGAMMA_ROOT", "As the sum of two floats.", [DIGAMMA_ROOT, DIGAMMA_ROOT - float(DIGAMMA_ROOT)]),
        table("EULER_MACLAURIN", "B(2 k) / (2 k)!", [mp.bernoulli(2 * k) / mp.factorial(2 * k) for k in range(1, 13)]),
    ]


def main() -> None:
    header = '"""Polynomials, lowest term first, and tables. Written by tools/fit_polynomials.py."""'
    imports = "from evenflame._codegen.builder import F32, F64"
    OUTPUT.write_text("\n\n".join([header, imports, "# fmt: off", *map(definition, FITS), *tables()]) + "\n")


if __name__ == "__main__":
    main()
