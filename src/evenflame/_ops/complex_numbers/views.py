"""One memory, seen as complex numbers or as pairs of real ones."""

from __future__ import annotations

from evenflame._codegen.records import record
from evenflame._core import devices, dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive, View
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, tensor_type
from evenflame._ops.views import axes_beside


@record
class AsReal(View):
    def infer(self, x: TensorType) -> TensorType:
        if not x.dtype.is_complex:
            raise RuntimeError(f"view_as_real: expected a complex tensor, but got {x.dtype}.")
        return x.as_real()

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        fits = grad.is_contiguous() and grad.storage_offset() % 2 == 0
        return (AS_COMPLEX(grad if fits else grad.clone(memory_format=devices.contiguous_format)),)

    def lifted(self, size: int) -> Primitive:
        return self

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return axes_beside(x.ndim, x.ndim)


@record
class AsComplex(View):
    def infer(self, x: TensorType) -> TensorType:
        if x.dtype is dtypes.float16:
            raise NotImplementedError("view_as_complex: complex32 is not implemented. Convert with .float().")
        if x.dtype not in (dtypes.float32, dtypes.float64) or x.shape[-1:] != (2,):
            raise RuntimeError(f"view_as_complex: expected float32 or float64 with a last size of 2, but got {x}.")
        steps = [stride for size, stride in zip(x.shape, x.strides[:-1], strict=False) if size > 1]
        if x.numel and (x.strides[-1] != 1 or any(step % 2 for step in steps)):
            raise RuntimeError(
                f"view_as_complex: the last stride must be 1 and the others even, but got {list(x.strides)}."
            )
        return tensor_type(x.dtype.to_complex(), x.shape[:-1], (stride // 2 for stride in x.strides[:-1]), x.place)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        return (AS_REAL(grad),)

    def jvp(self, call: Call, tangent: Tensor) -> Tensor:
        return self(tangent.clone(memory_format=devices.contiguous_format))

    def lifted(self, size: int) -> Primitive:
        return self

    def independent_dims(self, x: TensorType) -> list[Axis]:
        return axes_beside(x.ndim, x.ndim - 1)


AS_REAL, AS_COMPLEX = AsReal(), AsComplex()


def from_pairs(pairs: Tensor) -> Tensor:
    """A complex tensor that takes over a fresh real one's memory, and so is nobody's view."""
    return Primitive.__call__(AS_COMPLEX, pairs)


def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    both = (real, imag) if real.shape == imag.shape else ops.broadcast_tensors(real, imag)
    return from_pairs(ops.stack(both, -1).contiguous())
