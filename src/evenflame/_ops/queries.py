"""Questions about a tensor, answered by Python values."""

from __future__ import annotations

from typing import Any

from evenflame._core.dtypes import dtype as DType
from evenflame._core.execution import plain_operands
from evenflame._core.operators import function, method, operator, plain_function
from evenflame._core.shapes import as_sizes, broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._core.types import NUMBER_TYPES, Size, common_dtype


@plain_function
def is_tensor(obj: Any) -> bool:
    """Return whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


@operator(aliases=["nelement"])
def numel(input: Tensor) -> int:
    """Return the number of elements."""
    return input._type.numel


@operator(function=False, aliases=["ndimension"])
def dim(self: Tensor) -> int:
    """Return the number of dimensions."""
    return self._type.ndim


@method
def element_size(self: Tensor) -> int:
    """Return the bytes that one element takes."""
    return self.dtype.itemsize


@method
def dim_order(self: Tensor) -> tuple[int, ...]:
    """Return the dimensions from outermost in memory to innermost."""
    return self._type.dim_order


@operator
def get_device(input: Tensor) -> int:
    """Return -1, the index of the CPU."""
    return -1


@operator
def is_floating_point(input: Tensor) -> bool:
    """Return whether the elements are floating-point numbers."""
    return input.dtype.is_floating_point


@operator
def is_complex(input: Tensor) -> bool:
    """Return whether the elements are complex numbers."""
    return input.dtype.is_complex


@operator
def is_signed(input: Tensor) -> bool:
    """Return whether the elements can be negative."""
    return input.dtype.is_signed


@operator
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Return whether two tensors have one shape."""
    return input.shape == other.shape


@operator(method=False, keywords={"tensor": "tensor1", "other": "tensor2"})
def result_type(tensor1: Tensor | float, tensor2: Tensor | float) -> DType:
    """Return the dtype that arithmetic on the two would give."""
    operands = plain_operands("result_type", (tensor1, tensor2))
    return common_dtype(*(x._type if isinstance(x, Tensor) else NUMBER_TYPES[type(x)] for x in operands))


@function
def broadcast_shapes(*shapes: Any) -> Size:
    """Return the shape that all of `shapes` broadcast to."""
    return Size(broadcast_shape("broadcast_shapes", *(as_sizes([shape]) for shape in shapes)))


@operator
def is_nonzero(input: Tensor) -> bool:
    """Return whether the only element is not zero."""
    return bool(input)


@operator
def is_inference(input: Tensor) -> bool:
    """Return False: what `inference_mode` makes is an ordinary tensor."""
    return False
