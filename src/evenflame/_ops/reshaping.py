"""Operators that show the same elements in another shape or order of dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core import devices
from evenflame._core.dtypes import dtype as DType
from evenflame._core.graph import check_writable
from evenflame._core.modes import modes
from evenflame._core.native import remembered
from evenflame._core.operators import function, method, operator
from evenflame._core.primitive import View
from evenflame._core.shapes import Dims, as_sizes, broadcast_shape, wrap_dim, wrap_dims
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.factories import checked_geometry
from evenflame._ops.views import AsStrided, Detach, Expand, Permute, Reinterpret, Reshape, replaced, strides_as

DETACH = Detach()


def _resolved(name: str, shape: tuple[int, ...], count: int) -> tuple[int, ...]:
    """`shape` with its -1 worked out, checked to hold `count` elements."""
    resolved = shape
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        resolved = replaced(shape, shape.index(-1), count // known)
    if math.prod(resolved) != count or any(size < 0 for size in resolved):
        raise RuntimeError(f"{name}: shape {list(shape)} is invalid for input of size {count}.")
    return resolved


@remembered
def _viewing(x: TensorType, sizes: Sequence[Any], named: Sequence[int] | None, dtype: DType | None) -> View:
    if len(sizes) == 1 and isinstance(sizes[0], DType):
        dtype = sizes[0]
    return Reshape(_resolved("view", as_sizes(sizes, named), x.numel)) if dtype is None else Reinterpret(dtype)


@method
def view(self: Tensor, *shape: Any, size: Sequence[int] | None = None, dtype: DType | None = None) -> Tensor:
    """Return the same memory with another shape, of which one size may be -1; or as another dtype.

    Args:
        shape: as numbers or as one sequence. If the strides do not allow it, use `reshape`.

    Example:
        >>> x = ef.zeros(4)
        >>> x.view(2, 2)[1] = 7
        >>> x
        tensor([0., 0., 7., 7.])
    """
    return _viewing(self._type, shape, size, dtype)(self)


@remembered
def _reshaping(x: TensorType, sizes: Sequence[Any], named: Sequence[int] | None) -> tuple[Reshape, bool]:
    """The view, and whether the strides allow it."""
    wanted = _resolved("reshape", as_sizes(sizes, named), x.numel)
    return Reshape(wanted), strides_as(x, wanted) is not None


@operator
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """Return the same elements in another shape: a view if the strides allow, or else a copy.

    Args:
        sizes: the new shape, as numbers or as one sequence. One size may be -1.

    Example:
        >>> ef.arange(6).reshape(2, -1)
        tensor([[0, 1, 2],
                [3, 4, 5]])
    """
    reshaped, is_view = _reshaping(input._type, sizes, shape)
    return reshaped(input if is_view else input.contiguous())


@method
def view_as(self: Tensor, other: Tensor) -> Tensor:
    """Return a view with `other`'s shape."""
    return view(self, other.shape)


@method
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """Return this tensor with `other`'s shape."""
    return reshape(self, other.shape)


@remembered
def _flattened_shape(x: TensorType, start_dim: int, end_dim: int) -> tuple[int, ...]:
    first, last = (wrap_dim("flatten", dim, x.ndim) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}.")
    return (*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :])


@operator
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, both included.

    Example:
        >>> ef.zeros(2, 3, 4).flatten(1).shape
        torch.Size([2, 12])
    """
    shape = _flattened_shape(input._type, start_dim, end_dim)
    return input if len(shape) == input.ndim else reshape(input, shape)


@operator
def ravel(input: Tensor) -> Tensor:
    """Return the elements as a contiguous vector."""
    return view(input.contiguous(), input.numel())


@operator
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split dimension `dim` into several."""
    dim = input._existing_dim("unflatten", dim)
    return Reshape(replaced(input.shape, dim, *_resolved("unflatten", as_sizes([sizes]), input.shape[dim])))(input)


@remembered
def _squeezing(x: TensorType, dim: Dims, more: Sequence[int]) -> Reshape:
    dims = wrap_dims("squeeze", as_sizes([dim, *more]) if more else dim, x.ndim)
    return Reshape(tuple(size for at, size in enumerate(x.shape) if at not in dims or size != 1))


@operator
def squeeze(input: Tensor, dim: Dims = None, *more: int) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those among `dim`.

    Args:
        dim: one or several dimensions. Any whose size is not 1 stays.

    Example:
        >>> ef.zeros(1, 3, 1).squeeze().shape, ef.zeros(1, 3, 1).squeeze(0).shape
        (torch.Size([3]), torch.Size([3, 1]))
    """
    return _squeezing(input._type, dim, more)(input)


@remembered
def _unsqueezing(x: TensorType, dim: int) -> Reshape:
    dim = wrap_dim("unsqueeze", dim, x.ndim + 1)
    return Reshape((*x.shape[:dim], 1, *x.shape[dim:]))


@operator
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1.

    Args:
        dim: its position in the result.

    Example:
        >>> ef.zeros(2, 3).unsqueeze(-1).shape
        torch.Size([2, 3, 1])
    """
    return _unsqueezing(input._type, dim)(input)


@remembered
def _permuting(ndim: int, order: Sequence[Any], named: Sequence[int] | None) -> Permute:
    return Permute(tuple(wrap_dim("permute", dim, ndim) for dim in as_sizes(order, named)))


@operator
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """Reorder the dimensions.

    Args:
        order: for each dimension of the result, which one of `input` it is.

    Example:
        >>> ef.zeros(2, 3, 4).permute(2, 0, 1).shape
        torch.Size([4, 2, 3])
    """
    return _permuting(input._type.ndim, order, dims)(input)


@remembered
def _transposing(ndim: int, dim0: int, dim1: int) -> Permute:
    first, second, order = wrap_dim("transpose", dim0, ndim), wrap_dim("transpose", dim1, ndim), list(range(ndim))
    if ndim:
        order[first], order[second] = second, first
    return Permute(tuple(order))


@operator(aliases=["swapaxes", "swapdims"], keywords={"axis0": "dim0", "axis1": "dim1"})
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions.

    Example:
        >>> ef.zeros(2, 3, 4).transpose(0, 2).shape
        torch.Size([4, 3, 2])
    """
    return _transposing(input._type.ndim, dim0, dim1)(input)


@operator
def t(input: Tensor) -> Tensor:
    """Transpose a matrix. Vectors and scalars stay as they are."""
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, but got shape {list(input.shape)}. Use transpose.")
    return transpose(input, 0, -1)


@operator
def adjoint(input: Tensor) -> Tensor:
    """Swap the last two dimensions, and conjugate."""
    return input.mH


@remembered
def _moving(ndim: int, source: int | Sequence[int], destination: int | Sequence[int]) -> Permute:
    sources, destinations = (wrap_dims("movedim", dims, ndim) for dims in (source, destination))
    if len(sources) != len(destinations):
        raise RuntimeError(f"movedim: source {source} and destination {destination} must be equally long.")
    moved, others = dict(zip(destinations, sources, strict=True)), (d for d in range(ndim) if d not in sources)
    return Permute(tuple(moved[dim] if dim in moved else next(others) for dim in range(ndim)))


@operator(aliases=["moveaxis"])
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move dimensions to new positions, keeping the order of the others.

    Example:
        >>> ef.zeros(2, 3, 4).movedim(0, -1).shape
        torch.Size([3, 4, 2])
    """
    return _moving(input._type.ndim, source, destination)(input)


@remembered
def _expanding(x: TensorType, sizes: Sequence[Any], named: Sequence[int] | None) -> Expand:
    shape = as_sizes(sizes, named)
    added = len(shape) - x.ndim
    return Expand(tuple(x.shape[at - added] if n == -1 and 0 <= added <= at else n for at, n in enumerate(shape)))


@method
def expand(self: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """Repeat dimensions of size 1 without copying. -1 keeps a size.

    Example:
        >>> ef.tensor([[1], [2]]).expand(-1, 3)
        tensor([[1, 1, 1],
                [2, 2, 2]])
    """
    return _expanding(self._type, sizes, size)(self)


@method
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """Expand to `other`'s shape."""
    return expand(self, other.shape)


@operator
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """Expand to `size`."""
    return expand(input, size)


@function
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Expand all the tensors to their common shape."""
    shape = broadcast_shape("broadcast_tensors", *(x.shape for x in tensors))
    return tuple(expand(x, shape) for x in tensors)


@remembered
def _expanded_dims(x: TensorType, sizes: Sequence[Any]) -> tuple[tuple[int, ...], bool]:
    """The dimensions that grow as `sizes` expands to `x`, and whether those are just the ones that it lacks."""
    shape = as_sizes(sizes)
    if broadcast_shape("sum_to_size", shape, x.shape) != x.shape:
        raise RuntimeError(f"sum_to_size: shape {list(shape)} does not expand to {list(x.shape)}.")
    added = x.ndim - len(shape)
    dims = tuple(dim for dim, size in enumerate((1,) * added + shape) if size != x.shape[dim])
    return dims, added > 0 and dims == tuple(range(added))


@method
def sum_to_size(self: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """Undo an `expand` from `sizes` by summing."""
    sizes = sizes if size is None else (size,)
    dims, are_leading = _expanded_dims(self._type, sizes)
    if are_leading:
        return self.sum(dims)
    return reshape(self.sum(dims, True) if dims or not as_sizes(sizes) else self, *sizes)


@operator
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """Return any window on `input`'s storage."""
    skip = 0 if storage_offset is None else storage_offset - input.storage_offset()
    return AsStrided(*checked_geometry("as_strided", size, stride), skip)(input)


@operator
def detach(input: Tensor) -> Tensor:
    """Return the same memory without a history.

    Example:
        >>> ef.ones(2, requires_grad=True).detach().requires_grad
        False
    """
    return DETACH(input)


@operator
def detach_(input: Tensor) -> Tensor:
    """Forget this tensor's history."""
    input._node, input._base, input._requires_grad = None, None, False
    if modes.stack.transforms:
        detached = DETACH(input)
        input._become(detached)
        input._counter = detached._counter
    return input


def _at_least(ndim: int, reshaped: Callable[[Tensor], Tensor]) -> None:
    def definition(*tensors: Any) -> Any:
        alone = len(tensors) == 1 and isinstance(tensors[0], Tensor)
        given = tensors[0] if len(tensors) == 1 and not alone else tensors
        results = tuple(x if x.ndim >= ndim else reshaped(x) for x in given)
        return results[0] if alone else results

    definition.__doc__ = f"Return each tensor with at least {ndim} dimensions."
    operator(method=False, name=f"atleast_{ndim}d")(definition)


_at_least(1, lambda x: view(x, 1))
_at_least(2, lambda x: view(x, 1, x.numel()))
_at_least(3, lambda x: unsqueeze(x if x.ndim == 2 else view(x, 1, x.numel()), 2))


def _becoming(make_view: Callable[..., Tensor], *aliases: str) -> None:
    """Publish the form that turns the tensor itself into the view."""
    name = f"{make_view.__name__}_"

    def definition(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if modes.grad:
            check_writable(name, self)
        new = make_view(self, *args, **kwargs)
        self._become(new)
        if new._node is not None:
            self._node, self._output_index = new._node, new._output_index
        return self

    vars(definition)["__wrapped__"] = make_view  # For its signature.
    definition.__doc__ = f"Become `{make_view.__name__}` of this tensor."
    operator(function=make_view is as_strided, name=name, aliases=aliases)(definition)


for _make_view in (squeeze, unsqueeze, t, as_strided):
    _becoming(_make_view)
_becoming(transpose, "swapaxes_", "swapdims_")


@method
def resize_(
    self: Tensor,
    *sizes: Any,
    size: Sequence[int] | None = None,
    memory_format: devices.memory_format | None = None,
) -> Tensor:
    """Take another shape over the same storage, growing that if need be. New elements are arbitrary."""
    shape = as_sizes(sizes, size)
    if shape != self.shape or (memory_format is not None and not self.is_contiguous(memory_format)):
        if self.requires_grad:
            raise RuntimeError("resize_: cannot resize a tensor that requires grad.")
        type = self._type.new(shape).in_format(memory_format or devices.contiguous_format)
        self._storage.grow(self._offset + type.extent)
        self._rebind(self._storage, self._offset, type)
    return self


@operator(keywords={"the_template": "other"})
def resize_as_(input: Tensor, other: Tensor, *, memory_format: devices.memory_format | None = None) -> Tensor:
    """Resize to `other`'s shape, and with `preserve_format` to its layout."""
    if memory_format is devices.preserve_format:
        channels_last = devices.channels_last if other.ndim == 4 else devices.channels_last_3d
        memory_format = channels_last if other._type.is_channels_last else devices.contiguous_format
    return resize_(input, other.shape, memory_format=memory_format)
