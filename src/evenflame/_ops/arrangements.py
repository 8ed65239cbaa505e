"""Composites that lay elements out in a pattern, or list the positions of one."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Unpack

from evenflame._codegen.scalars import I64
from evenflame._core import dtypes
from evenflame._core.operators import function, operator, ops
from evenflame._core.shapes import as_sizes, wrap_dims
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import tensor_type
from evenflame._kernels.triangles import triangle_indices
from evenflame._ops.factories import Options, new_type
from evenflame._ops.slicing import CUTS
from evenflame._ops.unplanned import Unplanned

_list_triangle = Unplanned(triangle_indices, I64, numbers=5)


def _check_rank(name: str, input: Tensor, least: int) -> None:
    if input.ndim < least:
        raise RuntimeError(f"{name}: expected at least {least} dimensions, but got shape {list(input.shape)}.")


@operator
def flipud(input: Tensor) -> Tensor:
    """Reverse the first dimension."""
    _check_rank("flipud", input, 1)
    return input.flip(0)


@operator
def fliplr(input: Tensor) -> Tensor:
    """Reverse the second dimension."""
    _check_rank("fliplr", input, 2)
    return input.flip(1)


@operator
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Make `k` quarter turns, from the first of two dimensions towards the second."""
    _check_rank("rot90", input, 2)
    if len(dims) != 2:
        raise RuntimeError(f"rot90: expected two dimensions to turn in, but got {list(dims)}.")
    first, second = wrap_dims("rot90", dims, input.ndim)
    flipped = input.flip([(), (second,), (first, second), (first,)][k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


def _split_evenly(name: str, input: Tensor, cuts: int | Sequence[int], dim: int) -> tuple[Tensor, ...]:
    _check_rank(name, input, dim + 1)
    if isinstance(cuts, int) and (cuts < 1 or input.shape[dim] % cuts):
        raise RuntimeError(f"{name}: dimension {dim} of shape {list(input.shape)} has no {cuts} equal sections.")
    return input.tensor_split(cuts, dim)


@operator(keywords=CUTS)
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Undo `hstack`: cut at the given positions, or into that many equal pieces."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1))


@operator(keywords=CUTS)
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Cut the first dimension at the given positions, or into that many equal pieces."""
    _check_rank("vsplit", input, 2)
    return _split_evenly("vsplit", input, indices_or_sections, 0)


@operator(keywords=CUTS)
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Cut the third dimension at the given positions, or into that many equal pieces."""
    return _split_evenly("dsplit", input, indices_or_sections, 2)


@operator
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """Return a matrix with all of `input`'s elements on a diagonal."""
    return input.flatten().diag_embed(offset)


@operator
def trace(input: Tensor) -> Tensor:
    """Return the sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got shape {list(input.shape)}.")
    return input.diagonal().sum()


@function
def block_diag(*tensors: Tensor) -> Tensor:
    """Return a matrix with the given ones along its diagonal. A vector counts as a row."""
    if any(x.ndim > 2 for x in tensors):
        raise RuntimeError("block_diag: expected tensors of at most 2 dimensions.")
    blocks = ops.atleast_2d(tensors)
    bands, before, after = [], 0, sum(block.shape[1] for block in blocks)
    for block in blocks:
        rows, columns = block.shape
        after -= columns
        bands.append(ops.cat([block.new_zeros(rows, before), block, block.new_zeros(rows, after)], 1))
        before += columns
    return ops.cat(bands) if bands else ops.empty(1, 0)


def _check_vectors(name: str, *tensors: Tensor) -> None:
    if odd := [list(x.shape) for x in tensors if x.ndim != 1]:
        raise RuntimeError(f"{name}: expected a vector, but got shape {odd[0]}.")


@function
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Return a row for each way to take one element of each vector."""
    _check_vectors("cartesian_prod", *tensors)
    return tensors[0] if len(tensors) == 1 else ops.stack([grid.flatten() for grid in ops.meshgrid(tensors)], 1)


@function
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Return a row for each choice of `r` elements of a vector, in the order of `itertools`."""
    _check_vectors("combinations", input)
    if r < 0:
        raise RuntimeError(f"combinations: r must not be negative, but got {r}.")
    if r == 0:
        return input.new_empty(0)
    positions = ops.arange(len(input), device="cpu")
    chosen = positions.unsqueeze(1)
    for _ in range(r - 1):
        earlier, following = (positions >= chosen[:, -1:] + (not with_replacement)).nonzero(as_tuple=True)
        chosen = ops.cat([chosen[earlier], following.unsqueeze(1)], 1)
    return input[chosen.to(input.device)]


def _triangle_indices(name: str, row: int, col: int, offset: int, options: Options) -> Tensor:
    wanted = new_type(as_sizes([row, col]), options, dtypes.int64)
    (rows, columns), is_lower = map(int, wanted.shape), name == "tril"
    edge = max(-rows, min(index(offset), columns)) + is_lower

    def left_of_edge(stop: int) -> int:
        """The sum of `clamp(k, 0, columns)` over every k below `stop`."""
        rising = min(max(stop, 0), columns)
        return rising * (rising - 1) // 2 + max(stop - columns, 0) * columns

    count = left_of_edge(edge + rows) - left_of_edge(edge)
    result = uninitialised(tensor_type(dtypes.int64, (2, count if is_lower else wanted.numel - count)))
    if result.numel():
        _list_triangle(result._storage.address, result.shape[1], rows, columns, edge, is_lower)
    return result.to(wanted.place.device, wanted.dtype)


@function
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """Return the rows and the columns, as two rows, of what `tril` keeps."""
    return _triangle_indices("tril", row, col, offset, options)


@function
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """Return the rows and the columns, as two rows, of what `triu` keeps."""
    return _triangle_indices("triu", row, col, offset, options)


@function
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Turn positions in a flattened tensor of `shape` into a position along each dimension."""
    if indices.is_floating_point() or indices.dtype is dtypes.bool:
        raise TypeError(f"unravel_index: expected integers, but got {indices.dtype}.")
    if min(sizes := as_sizes([shape]), default=0) < 0:
        raise ValueError(f"unravel_index: sizes must not be negative, but got {list(sizes)}.")
    rest, positions = indices.long(), []
    for size in reversed(sizes):
        positions.append(rest % size)
        rest = rest // size
    return tuple(reversed(positions))


@operator
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """Return the first `size` rows of `nonzero`, with `fill_value` in those that are left over."""
    if size < 0:
        raise RuntimeError(f"nonzero_static: size must not be negative, but got {size}.")
    if not input.ndim or not input.numel():
        return input.new_full((size, input.ndim), fill_value, dtype=dtypes.int64)
    # No shape depends on a value, which is the operator's purpose.
    flat = ops.searchsorted((input != 0).flatten().cumsum(0), ops.arange(size, device=input.device), right=True)
    return ops.stack(unravel_index(flat, input.shape), 1).masked_fill(flat.unsqueeze(1) == input.numel(), fill_value)
