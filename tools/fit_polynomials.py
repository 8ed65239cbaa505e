"""Fit the polynomials of `_kernels/functions` and write their `coefficients.py`.

Each is a weighted least-squares fit at Chebyshev nodes, which is within a fraction of a bit of the
minimax one. Changing any coefficient changes results, so it needs a new `numerics_version`.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable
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


def on_half_line(function: Curve, centre: float) -> Curve:
    """`(x + centre) * function(x)` in terms of `(x - centre) / (x + centre)`."""
    return lambda s: 2 * centre / (1 - s) * function(centre * (1 + s) / (1 - s))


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
        on_half_line(scaled_erfc, 2),
        (-1, 1),
        {"F32": 12, "F64": 28},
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


def definition(fit: Fit) -> str:
    lines = [f"# {fit.formula}", f"{fit.name} = {{"]
    for element, terms in fit.terms.items():
        coefficients, error = solve(fit, terms, PRECISIONS[element])
        digits = 9 if element == "F32" else 17
        numbers = " ".join(f"{float(number):.{digits}g}," for number in coefficients)
        rows = textwrap.wrap(numbers, 120, initial_indent=" " * 8, subsequent_indent=" " * 8, break_on_hyphens=False)
        lines += [f"    {element}: (  # Within 2^{float(mp.log(error, 2)):.1f}.", *rows, "    ),"]
    return "\n".join([*lines, "}"])


def main() -> None:
    header = '"""Polynomials, lowest term first. Written by tools/fit_polynomials.py."""'
    imports = "from evenflame._codegen.builder import F32, F64"
    OUTPUT.write_text("\n\n".join([header, imports, "# fmt: off", *map(definition, FITS)]) + "\n")


if __name__ == "__main__":
    main()
