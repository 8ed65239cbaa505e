"""Products over any dimensions, or of more than two tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from evenflame._core.operators import function, operator, overridable
from evenflame._core.shapes import wrap_dims
from evenflame._core.tensor import Tensor
from evenflame._ops.products.matrices import check_tensors, linear, matmul, mm


def contract(
    left: Tensor, right: Tensor, summed: Sequence[tuple[int, int]], shared: Sequence[tuple[int, int]] = ()
) -> Tensor:
    """Sum over pairs of equally long dimensions, the last pair fastest.

    The result has the `shared` pairs, which broadcast, then the left's other dimensions, then the right's.
    """

    def as_matrices(x: Tensor, side: int) -> tuple[Tensor, list[int]]:
        batch, terms = ([pair[side] for pair in pairs] for pairs in (shared, summed))
        own = [dim for dim in range(x.ndim) if dim not in batch and dim not in terms]
        groups = [*([dim] for dim in batch), *((terms, own) if side else (own, terms))]
        sizes = [math.prod(x.shape[dim] for dim in group) for group in groups]
        return x.permute([dim for group in groups for dim in group]).reshape(sizes), [x.shape[dim] for dim in own]

    (rows, left_shape), (columns, right_shape) = as_matrices(left, 0), as_matrices(right, 1)
    result = matmul(rows, columns) if summed else rows * columns
    return result.reshape([*result.shape[:-2], *left_shape, *right_shape])


@function
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sum over `a`'s last `dims` dimensions and `b`'s first, or over two lists of dimensions, pair by pair."""
    check_tensors("tensordot", a, b)
    dims = (dims.item() if dims.numel() == 1 else dims.tolist()) if isinstance(dims, Tensor) else dims
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: cannot sum over {dims} dimensions of {a._type} and {b._type}.")
        dims = range(-dims, 0), range(dims)
    of_a, of_b = wrap_dims("tensordot", dims[0], a.ndim), wrap_dims("tensordot", dims[1], b.ndim)
    if len(of_a) != len(of_b) or a.dtype is not b.dtype:
        raise RuntimeError(
            f"tensordot: expected one dtype and as many dimensions of each, but got {list(of_a)} of {a._type} "
            f"and {list(of_b)} of {b._type}."
        )
    pairs = list(zip(of_a, of_b, strict=True))
    for i, j in pairs:
        if b.shape[j] == 1 != a.shape[i]:
            a = a.sum(i, keepdim=True, dtype=a.dtype)
        elif a.shape[i] == 1 != b.shape[j]:
            b = b.sum(j, keepdim=True, dtype=b.dtype)
        elif a.shape[i] != b.shape[j]:
            raise RuntimeError(f"tensordot: dimension {i} of {a._type} and {j} of {b._type} differ in size.")
    return contract(a, b, pairs)


@operator
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last dimension of each. The result has the other dimensions of both."""
    check_tensors("inner", input, other)
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"inner: the last dimensions of {input._type} and {other._type} differ in size.")
    return contract(input, other, [(input.ndim - 1, other.ndim - 1)])


@operator
def kron(input: Tensor, other: Tensor) -> Tensor:
    """Return the Kronecker product: a copy of `other` for each element of `input`, times that element."""
    check_tensors("kron", input, other)
    rank = max(input.ndim, other.ndim)
    coarse, fine = ((1,) * (rank - x.ndim) + tuple(x.shape) for x in (input, other))
    factors = input.reshape([n for size in coarse for n in (size, 1)])
    block = other.reshape([n for size in fine for n in (1, size)])
    return (factors * block).reshape([m * n for m, n in zip(coarse, fine, strict=True)])


@function
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input1 @ weight[o] @ input2 + bias[o]` for each output feature `o`."""
    check_tensors("bilinear", input1, input2, weight)
    features = (*input1.shape[-1:], *input2.shape[-1:])
    if weight.ndim != 3 or weight.shape[1:] != features or input1.shape[:-1] != input2.shape[:-1]:
        raise RuntimeError(
            f"bilinear: inputs {list(input1.shape)} and {list(input2.shape)} must differ only in their last "
            f"dimensions, which are the last two of weight {list(weight.shape)}."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"bilinear: bias {list(bias.shape)} does not fit weight {list(weight.shape)}.")
    halfway = linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result = matmul(halfway, input1.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result + bias


@overridable
def multi_dot(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Multiply a chain of matrices from left to right. The first and the last may be vectors."""
    check_tensors("multi_dot", *tensors)
    ranks = [x.ndim for x in tensors]
    if len(ranks) < 2 or {ranks[0], ranks[-1]} - {1, 2} or set(ranks[1:-1]) - {2}:
        raise RuntimeError(f"multi_dot: expected two or more matrices, or vectors at the ends, but got ranks {ranks}.")
    # The cheapest order would depend on the number of rows or columns, and so would a sample's bits.
    result = functools.reduce(matmul, tensors)
    return result if out is None else out._receive("multi_dot", result, resize=True)


@function
def chain_matmul(*matrices: Tensor) -> Tensor:
    """Multiply a chain of matrices from left to right."""
    if not matrices:
        raise RuntimeError("chain_matmul: expected at least one matrix.")
    return functools.reduce(mm, matrices) if len(matrices) > 1 else matrices[0].clone()
