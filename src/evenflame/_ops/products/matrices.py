"""Products of two vectors, matrices or batches of matrices."""

from __future__ import annotations

from typing import Any

from evenflame._core import dtypes
from evenflame._core.operators import operator, overridable_with_out
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._ops.fusion import in_one_pass
from evenflame._ops.older_forms import product_terms
from evenflame._ops.products.primitive import MatMul
from evenflame._ops.reductions.base import widened

_NAMES = "matmul", "mm", "bmm", "mv", "dot", "vdot", "addmm", "baddbmm", "addbmm", "addmv"
_PRODUCT = {name: MatMul(name) for name in _NAMES}
_LINEAR = MatMul("linear", transposes_right=True)


def check_tensors(name: str, *operands: Any) -> None:
    for x in operands:
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}: expected a tensor, but got {type(x).__name__}.")


def _check_ranks(name: str, left: Tensor, right: Tensor, ranks: tuple[int, int]) -> None:
    check_tensors(name, left, right)
    if (left.ndim, right.ndim) != ranks:
        raise RuntimeError(
            f"{name}: expected tensors of {ranks[0]} and {ranks[1]} dimensions, "
            f"but got shapes {list(left.shape)} and {list(right.shape)}. matmul takes any."
        )
    if ranks == (3, 3) and left.shape[0] != right.shape[0]:
        raise RuntimeError(f"{name}: the batches of shapes {list(left.shape)} and {list(right.shape)} differ in size.")


def _multiply(name: str, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """A vector on the left is a row, and on the right a column."""
    if left._type.ndim > 1 < right._type.ndim:
        return _PRODUCT[name](left, right, bias)
    if not left.ndim or not right.ndim:
        raise RuntimeError(f"{name}: both tensors need a dimension, but got {left._type} and {right._type}.")
    if right.ndim == 1:
        return _multiply(name, left, right.unsqueeze(1), None if bias is None else bias.unsqueeze(-1)).squeeze(-1)
    return _PRODUCT[name](left.unsqueeze(0), right, bias).squeeze(-2)


@operator
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Multiply matrices or vectors. Dimensions before the last two are batches, and broadcast.

    Shape:
        `(*, n, k)` times `(*, k, m)` is `(*, n, m)`. A vector counts as one row on the left, or one column on the
        right, and the result lacks that dimension.

    Example:
        >>> (ef.ones(5, 2, 3) @ ef.ones(3, 4)).shape
        torch.Size([5, 2, 4])
        >>> ef.ones(2, 3) @ ef.ones(3)
        tensor([3., 3.])
    """
    check_tensors("matmul", input, other)
    return _multiply("matmul", input, other)


@operator
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two matrices.

    Shape:
        `(n, k)` times `(k, m)` is `(n, m)`.

    Example:
        >>> ef.mm(ef.ones(2, 3), ef.ones(3, 1))
        tensor([[3.],
                [3.]])
    """
    _check_ranks("mm", input, mat2, (2, 2))
    return _multiply("mm", input, mat2)


@operator
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two equally long batches of matrices.

    Shape:
        `(b, n, k)` times `(b, k, m)` is `(b, n, m)`.

    Example:
        >>> ef.bmm(ef.ones(5, 2, 3), ef.ones(5, 3, 4)).shape
        torch.Size([5, 2, 4])
    """
    _check_ranks("bmm", input, mat2, (3, 3))
    return _multiply("bmm", input, mat2)


@operator
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """Multiply a matrix by a vector."""
    _check_ranks("mv", input, vec, (2, 1))
    return _multiply("mv", input, vec)


@operator
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """Add the products of two vectors' elements."""
    _check_ranks("dot", input, tensor, (1, 1))
    return _multiply("dot", input, tensor)


@operator
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """Return `dot` of the conjugate of `input` and `other`."""
    _check_ranks("vdot", input, other, (1, 1))
    return _multiply("vdot", input.conj(), other)


@overridable_with_out
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`.

    Args:
        input: `(*, in_features)`.
        weight: `(out_features, in_features)`.
        bias: `(out_features,)`.

    Example:
        >>> F.linear(ef.ones(8, 20), ef.ones(30, 20)).shape
        torch.Size([8, 30])
    """
    check_tensors("linear", input, weight)
    if weight._type.ndim == 2 <= input._type.ndim:
        return _LINEAR(input, weight, bias)
    if not input.ndim or weight.ndim not in (1, 2):
        raise RuntimeError(f"linear: expected features and a weight matrix, but got {input._type} and {weight._type}.")
    if weight.ndim == 1:
        return linear(input, weight.unsqueeze(0), bias).squeeze(-1)
    return _LINEAR(input.unsqueeze(0), weight, bias).squeeze(0)


def _scaled_sum(name: str, addend: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if broadcast_shape(name, addend.shape, product.shape) != product.shape:
        raise RuntimeError(f"{name}: cannot add {addend._type} to a product of shape {list(product.shape)}.")
    if not (product.is_floating_point() or product.is_complex()):
        beta, alpha = int(beta), int(alpha)
    # With a factor of zero the addend's values are not read: they may be NaN.
    if beta == 0:
        return product * alpha + addend.where(addend.new_zeros((), dtype=dtypes.bool), 0)
    return _linear_combination(product, alpha, addend, beta)


@in_one_pass
def _linear_combination(x: Tensor, x_factor: float, y: Tensor, y_factor: float) -> Tensor:
    return x * x_factor + y * y_factor


def _add_product(name: str, addend: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float) -> Tensor:
    check_tensors(name, addend)
    if (beta == 1 and alpha == 1) or not addend.dtype is left.dtype is right.dtype:  # The primitive refuses a mix.
        return _multiply(name, left, right, addend)
    product = _multiply(name, _widened_float(left), _widened_float(right))
    return _scaled_sum(name, _widened_float(addend), product, beta, alpha).to(left.dtype)


def _widened_float(x: Tensor) -> Tensor:
    return widened(x) if x.is_floating_point() else x


@operator(in_place=True)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *older: Any, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * (mat1 @ mat2)`.

    Shape:
        `mat1` is `(n, k)` and `mat2` `(k, m)`. `input` broadcasts to `(n, m)`.

    Example:
        >>> ef.addmm(ef.ones(1), ef.ones(2, 3), ef.ones(3, 1))
        tensor([[4.],
                [4.]])
    """
    if older:
        input, mat1, mat2, beta, alpha = product_terms("addmm", (input, mat1, mat2, *older))
    _check_ranks("addmm", mat1, mat2, (2, 2))
    return _add_product("addmm", input, mat1, mat2, beta, alpha)


@operator(in_place=True)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *older: Any, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * (mat @ vec)`."""
    if older:
        input, mat, vec, beta, alpha = product_terms("addmv", (input, mat, vec, *older))
    _check_ranks("addmv", mat, vec, (2, 1))
    return _add_product("addmv", input, mat, vec, beta, alpha)


@operator(in_place=True)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *older: Any, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * bmm(batch1, batch2)`."""
    if older:
        input, batch1, batch2, beta, alpha = product_terms("baddbmm", (input, batch1, batch2, *older))
    _check_ranks("baddbmm", batch1, batch2, (3, 3))
    return _add_product("baddbmm", input, batch1, batch2, beta, alpha)


@operator(in_place=True)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *older: Any, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    if older:
        input, batch1, batch2, beta, alpha = product_terms("addbmm", (input, batch1, batch2, *older))
    _check_ranks("addbmm", batch1, batch2, (3, 3))
    return _add_product("addbmm", input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta, alpha)


@operator(aliases=["ger"])
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """Return the matrix of each element of `input` times each of `vec2`.

    Example:
        >>> ef.outer(ef.tensor([1.0, 10.0]), ef.tensor([1.0, 2.0, 3.0]))
        tensor([[ 1.,  2.,  3.],
                [10., 20., 30.]])
    """
    _check_ranks("outer", input, vec2, (1, 1))
    return input.unsqueeze(1) * vec2


@operator(in_place=True)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *older: Any, beta: float = 1, alpha: float = 1) -> Tensor:
    """Return `beta * input + alpha * outer(vec1, vec2)`."""
    if older:
        input, vec1, vec2, beta, alpha = product_terms("addr", (input, vec1, vec2, *older))
    _check_ranks("addr", vec1, vec2, (1, 1))
    check_tensors("addr", input)
    dtype = dtypes.promote_types(input.dtype, dtypes.promote_types(vec1.dtype, vec2.dtype))
    addend, column, row = (_widened_float(x.to(dtype)) for x in (input, vec1, vec2))
    shape = column.shape[0], row.shape[0]
    if beta != 0 and dtype.is_floating_point and broadcast_shape("addr", addend.shape, shape) == shape:
        return _rank_one_update(column.unsqueeze(1), row, alpha, addend, beta).to(dtype)
    return _scaled_sum("addr", addend, outer(column, row), beta, alpha).to(dtype)


@in_one_pass
def _rank_one_update(column: Tensor, row: Tensor, alpha: float, addend: Tensor, beta: float) -> Tensor:
    return column * row * alpha + addend * beta
