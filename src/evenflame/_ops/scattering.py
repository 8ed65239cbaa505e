"""The gather and scatter operators along one dimension."""

from __future__ import annotations

from typing import Any

from evenflame._codegen.symbolic import typical
from evenflame._core import dtypes
from evenflame._core.native import remembered
from evenflame._core.operators import method, operator, ops
from evenflame._core.shapes import broadcast_shape, wrap_dim
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.conversion import check_fits
from evenflame._ops.direct_gathers import looked_up
from evenflame._ops.gathering import CheckedIndex, Gather, Scatter
from evenflame._ops.views import Expand, Reshape, replaced

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def _lifted(x: Tensor) -> Tensor:
    """A 0-d tensor is indexed as if it were a vector of one."""
    return x if x.ndim else x.view(1)


def _corner(name: str, x: Tensor, index: Tensor, skip: int | None = None) -> Tensor:
    """The part of `x` that an index of no larger a shape covers, in every dimension but `skip`."""
    if x.ndim != index.ndim or any(at != skip and n > x.shape[at] for at, n in enumerate(index.shape)):
        raise RuntimeError(f"{name}: an index of shape {list(index.shape)} does not fit in shape {list(x.shape)}.")
    for at, size in enumerate(index.shape):
        if at != skip and size != x.shape[at]:
            x = x.narrow(at, 0, size)
    return x


@remembered
def _spreading(name: str, index: TensorType, like: TensorType, dim: int) -> tuple[Reshape, Expand]:
    if index.ndim > 1:
        raise IndexError(f"{name}: the index must be a vector, but got shape {list(index.shape)}.")
    return Reshape(replaced([1] * like.ndim, dim, index.numel)), Expand(replaced(like.shape, dim, index.numel))


def spread(name: str, index: Tensor, like: Tensor, dim: int) -> Tensor:
    """A vector of positions along `dim`, repeated over `like`'s other dimensions."""
    aligned, repeated = _spreading(name, index._type, like._type, dim)
    return repeated(aligned(index))


@operator
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """Return `input[i, index[i, j, k], k]` for `dim` = 1, and likewise for others.

    Args:
        dim: the dimension that `index` chooses along.
        index: int64 positions that are not negative.

    Shape:
        `index` has as many dimensions as `input`, and the result has its shape.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.gather(1, ef.tensor([[2], [0]]))
        tensor([[3.],
                [4.]])
    """
    if sparse_grad:
        raise NotImplementedError("gather: sparse_grad is not supported. Embeddings can have sparse gradients.")
    dim = wrap_dim("gather", dim, input.ndim)
    if not index.numel():
        return input.flatten().narrow(0, 0, 0).reshape(index.shape)
    result = Gather("gather", dim)(_corner("gather", _lifted(input), _lifted(index), dim), _lifted(index))
    return result if index.ndim else result.view(())


@operator
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Return the positions of `dim` that a vector lists.

    Example:
        >>> x = ef.tensor([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
        >>> x.index_select(1, ef.tensor([2, 0]))
        tensor([[3., 1.],
                [6., 4.]])
    """
    dim, x = wrap_dim("index_select", dim, input.ndim), _lifted(input)
    if dim == 0 and input.ndim and index.ndim == 1 and (rows := looked_up(input, index)) is not None:
        return rows
    result = Gather("index_select", dim)(x, spread("index_select", index, x, dim))
    return result if input.ndim else result.view(())


def _unravelled(name: str, input: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    """Positions of the flattened `input`, as an index for each dimension. Flattening it would take a copy."""
    return tuple(ops.unravel_index(CheckedIndex(name, 0, input.numel())(index), input.shape))


@operator
def take(input: Tensor, index: Tensor) -> Tensor:
    """Return the elements at positions of the flattened `input`."""
    if not input.is_contiguous() and 8 * typical(index.numel()) < typical(input.numel()):
        return input[_unravelled("take", input, index.flatten())].view(index.shape)
    return Gather("take", 0)(input.flatten(), index.flatten()).view(index.shape)


@operator
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """As `gather`, with the other dimensions broadcast. Without `dim`, both are flattened."""
    if dim is None:
        return take_along_dim(input.flatten(), indices.flatten(), 0)
    if input.ndim != indices.ndim:
        raise RuntimeError(f"take_along_dim: {input._type} and {indices._type} must have equally many dimensions.")
    dim = input._existing_dim("take_along_dim", dim)
    shape = broadcast_shape("take_along_dim", *(replaced(x.shape, dim, 1) for x in (input, indices)))
    return Gather("take_along_dim", dim)(*(x.expand(replaced(shape, dim, -1)) for x in (input, indices)))


def _filling(name: str, value: Tensor | float, input: Tensor, shape: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(input.dtype).view(()).expand(shape)
    check_fits(name, value, input.dtype)
    return input.new_full((), value).expand(shape)


def _scattered(scatter: Scatter, input: Tensor, index: Tensor, source: Tensor, out: Tensor | None = None) -> Tensor:
    """Run `scatter` for an index that may cover only a corner of `input`."""
    window = _corner(scatter.caller, _lifted(input), index, scatter.dim)
    if window is input:
        return scatter(input, index, source, out=out)
    result = input if out is input else input.clone()
    window = _corner(scatter.caller, _lifted(result), index, scatter.dim)
    scatter(window, index, source, out=window)
    return result if out is None or out is input else out._receive(scatter.caller, result, resize=True)


def _lined_up(name: str, input: Tensor, dim: int, index: Tensor, src: Tensor | float) -> tuple[int, Tensor, Tensor]:
    dim = wrap_dim(name, dim, input.ndim)
    index = _lifted(index) if index.numel() else index.view(replaced(_lifted(input).shape, dim, 0))
    if not isinstance(src, Tensor) or not index.numel():
        return dim, index, _filling(name, src if index.numel() else 0, input, index.shape)
    return dim, index, _corner(name, _lifted(src), index)


@operator(in_place=True)
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    *,
    value: Any = None,
    reduce: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Put `src[i, j, k]` at `[i, index[i, j, k], k]`, for `dim` = 1. Of equal indices the last wins.

    Args:
        index: int64 positions, with as many dimensions as `input`.
        src: a tensor at least as large as `index`, or a number.

    Example:
        >>> ef.zeros(2, 3).scatter(1, ef.tensor([[2], [0]]), 1.0)
        tensor([[0., 0., 1.],
                [1., 0., 0.]])
    """
    combine = {None: "replace", "add": "sum", "multiply": "prod"}.get(reduce)
    if combine is None:
        raise RuntimeError(f"scatter: reduce must be None, 'add' or 'multiply', but got {reduce!r}.")
    dim, index, source = _lined_up("scatter", input, dim, index, value if src is None else src)
    return _scattered(Scatter("scatter", dim, combine), input, index, source, out)


@operator(in_place=True)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
    """As `scatter`, adding in the order of the index.

    Example:
        >>> ef.zeros(2).scatter_add(0, ef.tensor([0, 1, 0]), ef.tensor([1.0, 2.0, 3.0]))
        tensor([4., 2.])
    """
    dim, index, source = _lined_up("scatter_add", input, dim, index, src)
    return _scattered(Scatter("scatter_add", dim, "sum"), input, index, source, out)


def _reduced(
    name: str, input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool, out: Any
) -> Tensor:
    if reduce not in _REDUCTIONS:
        raise RuntimeError(f"{name}: reduce must be one of {', '.join(_REDUCTIONS)}, but got {reduce!r}.")
    if out is not None and (out is not input or reduce == "mean" or input._may_be_saved([source])):
        start = input.clone() if out is input and input._may_be_saved([source]) else input
        result = _reduced(name, start, dim, index, source, reduce, include_self, None)
        return out._receive(name, result, resize=out is not input)

    def scatter_into(x: Tensor, combine: str, values: Tensor | float) -> Tensor:
        listed = values if isinstance(values, Tensor) else _filling(name, values, x, index.shape)
        return _scattered(Scatter(name, dim, combine), x, index, listed, out)

    if out is not None and not include_self:
        # The first of two writes must not come before an error, or spoil the source.
        Scatter(name, dim, reduce).infer(_corner(name, _lifted(input), index, dim)._type, index._type, source._type)
        source = source.clone()
    limits = input.dtype._scalar
    neutral = {"prod": 1, "amax": limits.lowest, "amin": limits.highest}.get(reduce, 0)
    start = input if include_self else scatter_into(input, "replace", neutral)
    if reduce != "mean":
        return scatter_into(start, reduce, source)
    counts = scatter_into(ops.full_like(input, include_self, dtype=dtypes.int64), "sum", 1).clamp_min(1)
    total = scatter_into(start, "sum", source)
    return total / counts if input.is_floating_point() else (total // counts).to(input.dtype)


@operator(in_place=True)
def scatter_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """As `scatter`, reducing what meets at a place by "sum", "prod", "mean", "amax" or "amin"."""
    dim, index, source = _lined_up("scatter_reduce", input, dim, index, src)
    return _reduced("scatter_reduce", input, dim, index, source, reduce, include_self, out)


def _indexed_operands(name: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[int, Tensor, Tensor]:
    dim = wrap_dim(name, dim, input.ndim)
    return dim, spread(name, index, _lifted(input), dim), _lifted(source)


@operator(in_place=True)
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """Add `alpha` times each slice of `source` to the slice that `index` names, in order."""
    dim, index, source = _indexed_operands("index_add", input, dim, index, source)
    scaled = source if alpha == 1 else (source * alpha).to(source.dtype)
    return _scattered(Scatter("index_add", dim, "sum"), input, index, scaled, out)


@operator(in_place=True)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Put each slice of `source` at the position that `index` names. Of equal indices the last wins."""
    dim, index, source = _indexed_operands("index_copy", input, dim, index, source)
    return _scattered(Scatter("index_copy", dim, "replace"), input, index, source, out)


@operator(in_place=True)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Put `value` throughout the slices that `index` names."""
    dim, index, _ = _indexed_operands("index_fill", input, dim, index, input)
    source = _filling("index_fill", value, input, index.shape)
    return _scattered(Scatter("index_fill", dim, "replace"), input, index, source, out)


@operator(in_place=True)
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """As `index_add`, reducing by "prod", "mean", "amax" or "amin"."""
    dim, index, source = _indexed_operands("index_reduce", input, dim, index, source)
    return _reduced("index_reduce", input, dim, index, source, reduce, include_self, out)


@operator
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Put or add `source` at positions of the flattened `input`."""
    scatter = Scatter("put", 0, "sum" if accumulate else "replace")
    return scatter(input.flatten(), index.flatten(), source.flatten()).view(input.shape)


@method
def put_(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """The in-place form of `put`."""
    if self._may_be_saved([source]) or not self.numel():
        return self._receive("put_", put(self.clone(), index, source, accumulate), resize=False)
    if self.is_contiguous():
        flat = self.view(-1)
        Scatter("put", 0, "sum" if accumulate else "replace")(flat, index.flatten(), source.flatten(), out=flat)
        return self
    if source.dtype is not self.dtype or source.numel() != index.numel():
        raise RuntimeError(f"put_: expected {index.numel()} elements of {self.dtype}, but got {source._type}.")
    return self.index_put_(_unravelled("put", self, index.flatten()), source.flatten(), accumulate)
