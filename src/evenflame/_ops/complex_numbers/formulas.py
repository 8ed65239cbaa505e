"""Complex arithmetic, in real operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._codegen.records import record
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._kernels.functions import hypot
from evenflame._ops.pointwise import Pointwise
from evenflame._ops.reductions.statistics import over_nonzero

_MOST_MULTIPLIED = 64

MAGNITUDE = Pointwise(
    "magnitude",
    lambda x, y: hypot(x, y),
    lambda grad, x, result: grad * over_nonzero(x, result),
    lambda grad, y, result: grad * over_nonzero(y, result),
    cost=10,
)


@record
class Parts:
    """Two real tensors, or two Python numbers."""

    real: Any
    imag: Any

    @property
    def is_real(self) -> bool:
        """Whether that is known without reading values, so that terms can be left out."""
        return not isinstance(self.imag, Tensor) and self.imag == 0

    def __add__(self, other: Parts) -> Parts:
        return Parts(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Parts) -> Parts:
        return Parts(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Parts:
        return Parts(-self.real, -self.imag)

    def __mul__(self, other: Parts) -> Parts:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        if other.is_real:
            return Parts(a * c, b * c)
        return other * self if self.is_real else Parts(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Parts) -> Parts:
        if other.is_real:
            return Parts(ops.div(self.real, other.real), ops.div(self.imag, other.real))
        c, d = other.tensors(self)
        # Scaled, so that the squares neither overflow nor vanish. Dividing by zero divides each part by it.
        size = c.detach().abs().maximum(d.detach().abs())
        scale = size.masked_fill(is_zero := size == 0, 1)
        c, d = (c / scale).masked_fill(is_zero, 1), d / scale
        return self * Parts(c, -d) / Parts((c * c + d * d) * size, 0)

    def tensors(self, peer: Parts) -> tuple[Tensor, Tensor]:
        """Both parts as tensors, like those of `peer` if need be."""
        like = self.real if isinstance(self.real, Tensor) else peer.real
        real, imag = (x if isinstance(x, Tensor) else like.new_full((), x) for x in (self.real, self.imag))
        return real, imag

    def is_zero(self) -> Tensor:
        return (self.real == 0) & (self.imag == 0)

    def abs(self) -> Tensor:
        return MAGNITUDE(self.real, self.imag)

    def angle(self) -> Tensor:
        # At zero only the signs count, and there is no gradient.
        is_zero = self.is_zero()
        real = ops.where(is_zero, ops.copysign(1.0, self.real.detach()), self.real)
        return ops.atan2(ops.where(is_zero, self.imag.detach(), self.imag), real)

    def sign(self) -> Parts:
        size = self.abs()
        return Parts(over_nonzero(self.real, size), over_nonzero(self.imag, size))

    def exp(self) -> Parts:
        size = self.real.exp()
        return Parts(size * self.imag.cos(), size * self.imag.sin())

    def log(self) -> Parts:
        return Parts(self.abs().log(), self.angle())

    def sqrt(self) -> Parts:
        is_left, side = self.real < 0, ops.copysign(1.0, self.imag.detach())
        larger = (0.5 * self.abs() + 0.5 * ops.where(is_left, -self.real, self.real)).sqrt()
        smaller = over_nonzero(self.imag, 2 * larger)
        return Parts(ops.where(is_left, smaller * side, larger), ops.where(is_left, larger * side, smaller))

    def pow(self, exponent: Parts) -> Parts:
        count = exponent.real
        if exponent.is_real and not isinstance(count, Tensor) and count % 1 == 0 and 0 < abs(count) <= _MOST_MULTIPLIED:
            return self._multiplied(int(count)) if count > 0 else ONE / self._multiplied(-int(count))
        base, power = Parts(*self.tensors(exponent)), Parts(*exponent.tensors(self))
        # Zero has no logarithm, but it has these powers.
        vanishes = base.is_zero() & (power.real > 0)
        result = (exponent * Parts(base.real + (vanishes | power.is_zero() & base.is_zero()), base.imag).log()).exp()
        return Parts(result.real.masked_fill(vanishes, 0), result.imag.masked_fill(vanishes, 0))

    def _multiplied(self, count: int) -> Parts:
        if count == 1:
            return self
        square = (self * self)._multiplied(count // 2)
        return square * self if count % 2 else square


ONE = Parts(1, 0)

FORMULAS: dict[str, Callable[..., Parts | Tensor]] = {
    "add": Parts.__add__,
    "sub": Parts.__sub__,
    "mul": Parts.__mul__,
    "div": Parts.__truediv__,
    "add_scaled": lambda x, y, alpha: x + y * alpha,
    "addcmul": lambda x, y, z, value: x + y * z * value,
    "addcdiv": lambda x, y, z, value: x + y / z * value,
    "lerp": lambda start, end, weight: start + (end - start) * weight,
    "neg": Parts.__neg__,
    "abs": Parts.abs,
    "sign": Parts.sign,
    "square": lambda z: z * z,
    "cube": lambda z: z * z * z,
    "first_power": lambda z: z,
    "reciprocal": lambda z: ONE / z,
    "inverse_square": lambda z: ONE / (z * z),
    "sqrt": Parts.sqrt,
    "rsqrt": lambda z: ONE / z.sqrt(),
    "pow": Parts.pow,
    "exp": Parts.exp,
    "log": Parts.log,
    "eq": lambda x, y: (x.real == y.real) & (x.imag == y.imag),
    "ne": lambda x, y: (x.real != y.real) | (x.imag != y.imag),
    "logical_not": Parts.is_zero,
    "logical_and": lambda x, y: ~(x.is_zero() | y.is_zero()),
    "logical_or": lambda x, y: ~(x.is_zero() & y.is_zero()),
    "logical_xor": lambda x, y: x.is_zero() ^ y.is_zero(),
    "isnan": lambda z: z.real.isnan() | z.imag.isnan(),
    "isinf": lambda z: z.real.isinf() | z.imag.isinf(),
    "isfinite": lambda z: z.real.isfinite() & z.imag.isfinite(),
}
"""By the name of the pointwise primitive."""
