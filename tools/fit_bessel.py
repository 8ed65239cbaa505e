"""Fit the polynomials of the Bessel and Airy functions, and write `bessel_coefficients.py`. See fit_polynomials.py."""

from __future__ import annotations

import mpmath as mp
from fit_polynomials import OUTPUT, Curve, Fit, solve, table


def fitted(name: str, formula: str, curve: Curve, terms: int, *, relative: bool = False) -> str:
    """Every variable runs from -1 to 1."""
    coefficients, error = solve(Fit(name, formula, curve, (-1, 1), {}, None if relative else lambda t: 1), terms, 53)
    return table(name, f"{formula}. Within 2^{float(mp.log(error, 2)):.1f}.", coefficients)


def up_to(edge: int, function: Curve) -> Curve:
    return lambda t: function(edge * mp.sqrt((t + 1) / 2))


def beyond(edge: int, function: Curve) -> Curve:
    return lambda t: function(2 * edge / (t + 1))


def of_order(n: int) -> list[str]:
    def envelope(x: mp.mpf) -> mp.mpc:
        return mp.hankel1(n, x) * mp.sqrt(x) / mp.expj(x)

    def smooth_y(x: mp.mpf) -> mp.mpf:
        return (mp.bessely(n, x) - 2 / mp.pi * (mp.log(x / 8) * mp.besselj(n, x) - n / x)) / x**n

    def smooth_k(x: mp.mpf) -> mp.mpf:
        return (mp.besselk(n, x) + (-1) ** n * mp.log(x / 2) * mp.besseli(n, x) - n / x) / x**n

    def scaled_i(x: mp.mpf) -> mp.mpf:
        return mp.besseli(n, x) * mp.exp(-x) * mp.sqrt(x)

    def scaled_k(x: mp.mpf) -> mp.mpf:
        return mp.besselk(n, x) * mp.exp(x) * mp.sqrt(x)

    series = [1 / (mp.factorial(k) * mp.factorial(k + n) * 2 ** (2 * k + n)) for k in range(22)]
    near, far = "with t = x^2 / 32 - 1", "with t = 16 / x - 1"
    return [
        table(f"I{n}", "I(x) = x^n P(x^2)", series),
        fitted(f"FAR_I{n}", f"I(x) = exp(x) P(t) / sqrt(x), {far}", beyond(8, scaled_i), 27, relative=True),
        fitted(f"K{n}", "K(x) = x^n P(x^2 / 2 - 1) + n / x - (-1)^n log(x / 2) I(x)", up_to(2, smooth_k), 11),
        fitted(f"FAR_K{n}", "K(x) = exp(-x) P(4 / x - 1) / sqrt(x)", beyond(2, scaled_k), 25, relative=True),
        fitted(f"J{n}", f"J(x) = x^n P(t), {near}", up_to(8, lambda x: mp.besselj(n, x) / x**n), 17),
        fitted(f"Y{n}", f"Y(x) = x^n P(t) + 2 / pi (log(x / 8) J(x) - n / x), {near}", up_to(8, smooth_y), 17),
        fitted(
            f"P{n}", "J + i Y = (P + i Q)(16 / x - 1) exp(i x) / sqrt(x)", beyond(8, lambda x: envelope(x).real), 17
        ),
        fitted(f"Q{n}", "As above", beyond(8, lambda x: envelope(x).imag), 17),
    ]


def airy() -> list[str]:
    def decaying(x: mp.mpf) -> mp.mpf:
        return mp.airyai(x) * mp.exp(2 * x**1.5 / 3) * x**0.25

    def envelope(x: mp.mpf) -> mp.mpc:
        return mp.mpc(mp.airyai(-x), -mp.airybi(-x)) * x**0.25 / mp.expj(2 * x**1.5 / 3)

    def far(function: Curve) -> Curve:
        return beyond(3, lambda power: function(mp.cbrt(power**2)))

    where = "with z = 2/3 |x|^(3/2) and t = 4 / z - 1"
    return [
        fitted("AIRY", "Ai(x) = P(x / 2.1)", lambda t: mp.airyai(t * mp.mpf(2.1)), 25),
        fitted("RIGHT_AIRY", f"Ai(x) = exp(-z) P(t) / x^(1/4), {where}", far(decaying), 25),
        fitted("AIRY_P", "Ai(-x) = (P(t) cos(z) - Q(t) sin(z)) / x^(1/4)", far(lambda x: envelope(x).real), 29),
        fitted("AIRY_Q", "As above", far(lambda x: envelope(x).imag), 29),
    ]


def main() -> None:
    header = '"""Polynomials, lowest term first, for the orders n = 0 and 1. Written by tools/fit_bessel.py."""'
    text = "\n\n".join([header, "# fmt: off", *of_order(0), *of_order(1), *airy()])
    OUTPUT.with_name("bessel_coefficients.py").write_text(text + "\n")


if __name__ == "__main__":
    main()
