"""Operators that show parts of a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from evenflame._codegen.symbolic import as_index as as_int
from evenflame._codegen.symbolic import sym_max, sym_min, typical
from evenflame._core.native import remembered
from evenflame._core.operators import method, operator
from evenflame._core.shapes import as_sizes, wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._ops import direct_views
from evenflame._ops.views import Diagonal, Reshape, Select, Slice, Split, Surround, Windows, replaced


def slicing(size: int, dim: int, where: slice) -> Slice:
    def position(end: int | None, default: int) -> int:
        if end is None:
            return default
        end = as_int(end)
        clamped: int = sym_max(end + size, 0) if end < 0 else sym_min(end, size)
        return clamped

    if (step := 1 if where.step is None else as_int(where.step)) <= 0:
        advice = " Use flip to reverse." if step else ""
        raise ValueError(f"a slice's step must be positive, but got {step}.{advice}")
    start, stop = position(where.start, 0), position(where.stop, size)
    return Slice(dim, start, sym_max((stop - start + step - 1) // step, 0), step)


CUTS = dict.fromkeys(("indices", "sections", "tensor_indices_or_sections"), "indices_or_sections")


def sliced(x: Tensor, dim: int, where: slice) -> Tensor:
    return slicing(x._type.shape[dim], dim, where)(x)


@operator
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """Return one position of a dimension, without that dimension."""
    return Select(input._existing_dim("select", dim), as_int(index))(input)


@operator
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return `length` positions of a dimension, from `start`."""
    dim, start = input._existing_dim("narrow", dim), as_int(start)
    if abs(start) > (size := input.shape[dim]):
        raise IndexError(f"narrow: start {start} is out of range for dimension {dim} of size {size}.")
    return Slice(dim, start + size if start < 0 else start, as_int(length))(input)


@remembered
def _splitting(size: int, dim: int, pieces: int | Sequence[int]) -> Split | None:
    if isinstance(pieces, Sequence):
        return Split(dim, as_sizes([pieces])) if pieces else None
    if (piece := as_int(pieces)) < (1 if size else 0):
        raise RuntimeError(f"split: the size of a piece must be positive, but got {piece}.")
    count = _count_of_pieces(size, piece) if size else 1
    return Split(dim, (*[piece] * (count - 1), size - piece * (count - 1)))


def _count_of_pieces(size: int, piece: int) -> int:
    """With symbolic sizes, the condition is on the count alone, so that `chunk` does not fix the size."""
    count: int = -(-typical(size) // typical(piece))
    is_kept = (count - 1) * piece < size <= count * piece
    assert is_kept
    return count


@operator(
    aliases=["split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"],
    keywords={"input": "tensor", "split_size": "split_size_or_sections", "split_sizes": "split_size_or_sections"},
)
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut a dimension into pieces of the given sizes, or of one size with a smaller last piece.

    Args:
        split_size_or_sections: the size of every piece, or a list of sizes. The pieces are views.

    Example:
        >>> ef.arange(5).split(2)
        (tensor([0, 1]), tensor([2, 3]), tensor([4]))
        >>> ef.arange(5).split([1, 4])
        (tensor([0]), tensor([1, 2, 3, 4]))
    """
    dim = tensor._existing_dim("split", dim)
    cut = _splitting(tensor.shape[dim], dim, split_size_or_sections)
    return () if cut is None else cut(tensor)


@operator(aliases=["unsafe_chunk"])
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut a dimension into at most `chunks` pieces of one size, the last perhaps smaller.

    Example:
        >>> ef.arange(5).chunk(2)
        (tensor([0, 1, 2]), tensor([3, 4]))
    """
    if chunks < 1:
        raise RuntimeError(f"chunk: the number of chunks must be positive, but got {chunks}.")
    size = input.size(dim)
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@operator(keywords=CUTS)
def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut a dimension at the given positions, or into that many nearly equal pieces."""
    dim = input._existing_dim("tensor_split", dim)
    cuts = indices_or_sections.tolist() if isinstance(indices_or_sections, Tensor) else indices_or_sections
    if isinstance(cuts, Sequence):
        return tuple(sliced(input, dim, slice(*ends)) for ends in itertools.pairwise([None, *cuts, None]))
    if cuts < 1:
        raise RuntimeError(f"tensor_split: the number of sections must be positive, but got {cuts}.")
    size, longer = divmod(input.shape[dim], cuts)
    return split(input, [size + (longer + cuts - 1 - piece) // cuts for piece in range(cuts)], dim)


@operator
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return every position of a dimension, each without that dimension.

    Example:
        >>> ef.eye(2).unbind()
        (tensor([1., 0.]), tensor([0., 1.]))
    """
    dim = input._existing_dim("unbind", dim)
    shape = replaced(input.shape, dim)
    if direct_views.is_unwatched(input) and input._type.numel:
        return direct_views.unbound(input, dim, Reshape(shape).infer(Slice(dim, 0, 1).infer(input._type)))
    return tuple(piece.view(shape) for piece in split(input, [1] * input.shape[dim], dim))


@operator
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return a diagonal of two dimensions, as the last dimension. A positive offset is above the main one."""
    return Diagonal(as_int(offset), *(wrap_dim("diagonal", dim, input.ndim) for dim in (dim1, dim2)))(input)


@operator
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return matrices that are zero but for a diagonal, which holds `input`'s last dimension."""
    rows, columns = (wrap_dim("diag_embed", dim, input.ndim + 1) for dim in (dim1, dim2))
    others, side = iter(input.shape), input.size(-1) + abs(offset)
    shape = tuple(side if dim in (rows, columns) else next(others) for dim in range(input.ndim + 1))
    return Surround(Diagonal(offset, rows, columns), shape)(input, 0)


@operator
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """Return a matrix with a vector on its diagonal, or a copy of a matrix's diagonal.

    Example:
        >>> ef.diag(ef.tensor([1, 2]))
        tensor([[1, 0],
                [0, 2]])
    """
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, but got shape {list(input.shape)}.")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@method
def fill_diagonal_(self: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Set the main diagonal. With `wrap`, a tall matrix's starts again after each square and one more row."""
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: expected a matrix or a cube, but got shape {list(self.shape)}.")
    for block in split(self, self.shape[1] + 1) if wrap and self.ndim == 2 else [self]:
        while block.ndim > 1:
            block = diagonal(block)
        block.fill_(fill_value)
    return self


@method
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return the windows of `size`, `step` apart, along a dimension. Their elements form a new last one."""
    windows = Windows(wrap_dim("unfold", dimension, self.ndim), as_int(size), as_int(step))
    return windows(self) if self.ndim else windows(self.view(1))[0]
