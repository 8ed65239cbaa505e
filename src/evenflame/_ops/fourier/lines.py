"""The transform of one dimension, which all the others are made of."""

from __future__ import annotations

import math
from dataclasses import replace

from evenflame._codegen.builder import Buffer, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.fourier import fourier
from evenflame._ops.complex_numbers.views import AS_REAL, from_pairs


@record
class Fourier(Primitive):
    """Lines of shape (elements, parts), cut or padded to `length`, to the first `kept` of their transform.

    With one part, a line or its transform has only real parts.
    """

    length: int
    inverse: bool
    norm: str
    """What divides the result: "none", "root" or "length"."""
    kept: int
    parts: int
    mirrored: bool = False
    """Whether the complex side is half the spectrum of the real side, so each term stands for its mirror image too."""
    is_linear = True

    def infer(self, x: TensorType) -> TensorType:
        is_fit = x.ndim >= 2 and {x.shape[-1], self.parts} <= {1, 2} and 0 <= self.kept <= self.length > 0
        if not is_fit or x.dtype not in (dtypes.float32, dtypes.float64):
            raise RuntimeError(f"fft: cannot make a transform of length {self.length} from {x}.")
        return x.new((*x.shape[:-2], self.kept, self.parts))

    def lower(self, plan: Plan, x: Buffer, *, out: Buffer) -> None:
        divisor = {"none": 1, "root": math.sqrt(self.length), "length": self.length}[self.norm]
        fourier(plan, x, out, self.length, inverse=self.inverse, scale=1 / divisor, mirrored=self.mirrored)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        elements, parts = call.operands[0].shape[-2:]
        read = replace(self, inverse=not self.inverse, kept=min(elements, self.length), parts=parts)(grad)
        return (ops.constant_pad_nd(read, (0, 0, 0, elements - self.length)) if elements > self.length else read,)

    def lifted(self, size: int) -> Primitive:
        return self

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return [Axis((dim,), (dim,)) for dim in range(x.ndim - 2)]


def transformed(name: str, x: Tensor, n: int | None, dim: int, norm: str | None, kind: str, *, inverse: bool) -> Tensor:
    """`kind` is "whole", "to_half" for the half spectrum of real lines, or "from_half" for the way back."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise RuntimeError(f"{name}: norm must be 'backward', 'ortho' or 'forward', but got {norm!r}.")
    if not x.ndim:
        raise IndexError(f"{name}: a tensor with no dimensions has no transform.")
    if kind == "to_half" and x.is_complex():
        raise RuntimeError(f"{name}: expected a real tensor, but got {x.dtype}.")
    if x.is_floating_point() and x.itemsize < 4:
        raise NotImplementedError(f"{name} is not implemented for {x.dtype}. Convert it with .float().")
    dim = wrap_dim(name, dim, x.ndim)
    length = n if n is not None else 2 * (x.shape[dim] - 1) if kind == "from_half" else x.shape[dim]
    if length < 1:
        raise RuntimeError(f"{name}: a transform needs at least one point, but got {length}.")
    x = x if x.dtype._has_gradient else x.to(dtypes.get_default_dtype())
    is_last = dim == x.ndim - 1
    x = x if is_last else x.movedim(dim, -1)
    lines, half = AS_REAL(x) if x.is_complex() else x.unsqueeze(-1), length // 2 + 1
    scaling = "root" if norm == "ortho" else "length" if inverse != (norm == "forward") else "none"
    if kind == "from_half":
        lines = lines if x.shape[-1] <= half else lines.narrow(-2, 0, half)
        lines = lines if x.is_complex() else ops.constant_pad_nd(lines, (0, 1))
        result = Fourier(length, inverse, scaling, length, 1, mirrored=True)(lines).squeeze(-1)
    else:
        result = from_pairs(Fourier(length, inverse, scaling, half if kind == "to_half" else length, 2)(lines))
    return result if is_last else result.movedim(-1, dim)
