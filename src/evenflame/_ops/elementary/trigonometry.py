"""The circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math

from evenflame._codegen.builder import select
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._kernels import functions
from evenflame._ops.elementary.exponentials import real
from evenflame._ops.pointwise import binary, unary

_DEGREE, _RADIAN = math.pi / 180, 180 / math.pi

sin = unary(real("sin", functions.sin, lambda grad, x: grad * x.cos(), cost=20), "Return the sine.")
cos = unary(real("cos", functions.cos, lambda grad, x: grad * -x.sin(), cost=20), "Return the cosine.")
tan = unary(
    real("tan", functions.tan, lambda grad, result: grad * (1 + result * result), cost=25), "Return the tangent."
)
sinh = unary(real("sinh", functions.sinh, lambda grad, x: grad * x.cosh()), "Return the hyperbolic sine.")
cosh = unary(real("cosh", functions.cosh, lambda grad, x: grad * x.sinh()), "Return the hyperbolic cosine.")

for _name, _what, _derivative in (
    ("sin", "sine", lambda grad, x: grad / ((1 - x) * (1 + x)).sqrt()),
    ("cos", "cosine", lambda grad, x: -grad / ((1 - x) * (1 + x)).sqrt()),
    ("tan", "tangent", lambda grad, x: grad / (1 + x * x)),
    ("sinh", "hyperbolic sine", lambda grad, x: grad / ops.hypot(x, 1.0)),
    ("cosh", "hyperbolic cosine", lambda grad, x: grad / ((x - 1).sqrt() * (x + 1).sqrt())),
    ("tanh", "hyperbolic tangent", lambda grad, x: grad / ((1 - x) * (1 + x))),
):
    _inverse = real(f"a{_name}", getattr(functions, f"a{_name}"), _derivative, cost=30)
    unary(_inverse, f"Return the inverse of the {_what}.", aliases=[f"arc{_name}"])


def _over_squared_radius(grad: Tensor, top: Tensor, x: Tensor, y: Tensor) -> Tensor:
    squared = x * x + y * y
    return grad * top / ops.where(squared == 0, 1.0, squared)


atan2 = binary(
    real(
        "atan2",
        functions.atan2,
        lambda grad, y, x: _over_squared_radius(grad, x, x, y),
        lambda grad, y, x: _over_squared_radius(grad, -y, x, y),
        cost=30,
    ),
    "Return the angle of the point whose height is `input` and whose distance to the right is `other`.",
    aliases=["arctan2"],
)


def _sinc_gradient(grad: Tensor, x: Tensor) -> Tensor:
    angle, is_small = x * math.pi, x.abs() < 0.01
    square = angle * angle
    # Near 0 the two terms of the exact form cancel.
    series = angle * (square * (1 / 30 - square / 840) - 1 / 3) * math.pi
    return grad * ops.where(is_small, series, (angle.cos() - x.sinc()) / ops.where(is_small, 1.0, x))


sinc = unary(
    real("sinc", lambda x: select(abs(x) < 1e-10, 1, functions.sin_pi(x) / (math.pi * x)), _sinc_gradient, cost=25),
    "Return `sin(pi * input) / (pi * input)`, and 1 at 0.",
)
deg2rad = unary(real("deg2rad", lambda x: x * _DEGREE, lambda grad: grad * _DEGREE, cost=1), "Turn degrees to radians.")
rad2deg = unary(real("rad2deg", lambda x: x * _RADIAN, lambda grad: grad * _RADIAN, cost=1), "Turn radians to degrees.")
