"""Operators that make, view, join or pad tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import evenflame as ef
from evenflame import Tensor
from evenflame._codegen.symbolic import is_symbolic, known_equal, sym_max, sym_min
from evenflame._core.shapes import wrap_dim
from evenflame._ops.views import Slice
from evenflame.nn import functional as F
from evenflame.onnx._known import Known, known_numbers, number_of
from evenflame.onnx._operators.registry import choice, translates
from evenflame.onnx._tensors import DTYPES


def dims_of(axes: Sequence[int] | None, ndim: int) -> list[int]:
    return list(range(ndim)) if axes is None else [wrap_dim("axes", axis, ndim) for axis in axes]


def along(vector: Tensor, dim: int, ndim: int) -> Tensor:
    """A vector shaped to broadcast along `dim` of a tensor with `ndim` dimensions."""
    return vector.reshape(-1, *[1] * (ndim - 1 - dim % ndim))


def pad_with(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """Pad the last dimensions. A negative amount crops."""
    amounts = [amount for pair in zip(reversed(before), reversed(after), strict=True) for amount in pair]
    if any(n < 0 for n in amounts) and any(n > 0 for n in amounts):
        # A crop may reach into the padding of the other end.
        x, amounts = F.pad(x, [max(n, 0) for n in amounts], value=value), [min(n, 0) for n in amounts]
    return F.pad(x, amounts, value=value) if not all(known_equal(n, 0) for n in amounts) else x


@translates("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return known_numbers(sizes := x.shape[start:end], [len(sizes)], ef.int64)


@translates("Size")
def size_of(x: Tensor) -> Tensor:
    return known_numbers([x.numel()], [], ef.int64)


@translates("ConstantOfShape")
def constant_of_shape(shape: Known, *, value: Tensor | None = None) -> Tensor:
    if any(size < 0 for size in shape.numbers):
        raise ValueError(f"the shape {shape.numbers} has a negative size.")
    return (ef.zeros((), dtype=ef.float32) if value is None else value.reshape(())).expand(shape.numbers)


@translates("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return (ef.arange(rows)[:, None] + k == ef.arange(columns)).to(DTYPES[dtype] if dtype else x.dtype)


@translates("Range")
def arange(start: Known, limit: Known, delta: Known, *, stash_type: int = 1) -> Tensor:
    first, step = start.number, delta.number
    if not start.is_floating_point():
        if step == 0:
            raise ValueError("delta is 0.")
        count = sym_max(-((first - limit.number) // step), 0)
        return ef.arange(first, first + count * step, step).to(start.dtype)
    count = sym_max(math.ceil((limit.number - first) / step), 0)
    exact = ef.promote_types(start.dtype, choice("stash_type", stash_type, DTYPES))
    return (ef.arange(count, dtype=exact) * step + first).to(start.dtype)


@translates("Reshape")
def reshape(x: Tensor, shape: Known, *, allowzero: int = 0) -> Tensor:
    sizes = shape.numbers
    return x.reshape(sizes if allowzero or all(sizes) else [size or x.shape[dim] for dim, size in enumerate(sizes)])


@translates("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@translates("Squeeze")
def squeeze(x: Tensor, axes: Known | None = None) -> Tensor:
    if axes is None:
        return x.squeeze()
    dims = dims_of(axes.numbers, x.ndim)
    return x.reshape([size for dim, size in enumerate(x.shape) if dim not in dims])


@translates("Unsqueeze")
def unsqueeze(x: Tensor, axes: Known) -> Tensor:
    for dim in sorted(dims_of(axes.numbers, x.ndim + len(axes.numbers))):
        x = x.unsqueeze(dim)
    return x


@translates("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.T if perm is None else x.permute(perm)


@translates("Expand")
def expand(x: Tensor, shape: Known) -> Tensor:
    return x.expand(ef.broadcast_shapes(x.shape, shape.numbers))


@translates("Tile")
def tile(x: Tensor, repeats: Known) -> Tensor:
    return x.repeat(repeats.numbers)


@translates("Concat")
def concat(*inputs: Tensor, axis: int) -> Tensor:
    return ef.cat(inputs, axis)


@translates("Split")
def split(
    x: Tensor, split: Known | None = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    if split is not None and split.numbers:
        return tuple(x.split(split.numbers, axis))
    size = x.size(axis)
    piece = -(-size // (num_outputs or outputs))
    return tuple(x.split([sym_min(piece, sym_max(size - piece * at, 0)) for at in range(outputs)], axis))


@translates("Slice")
def slice_of(x: Tensor, starts: Known, ends: Known, axes: Known | None = None, steps: Known | None = None) -> Tensor:
    count = len(starts.numbers)
    dims = range(count) if axes is None else dims_of(axes.numbers, x.ndim)
    strides = [1] * count if steps is None else steps.numbers
    for dim, start, end, step in zip(dims, starts.numbers, ends.numbers, strides, strict=True):
        size = x.shape[dim]
        if step == 0:
            raise ValueError("a step is 0.")
        # Unlike Python, ONNX moves a backward slice's start up to the first element.
        start = _clamped(start, size, 0, size if step > 0 else size - 1)
        end = _clamped(end, size, 0, size) if step > 0 else _clamped(end, size, -1, size - 1)
        count = sym_max(-((start - end) // step), 0) if size else 0
        if step < 0:
            start += (count - 1) * step if count else -start
        if not known_equal(count, size):
            x = Slice(dim, start, count, sym_min(abs(step), 1 << 31))(x)
        x = x if step > 0 else x.flip(dim)
    return x


def _clamped(index: int, size: int, least: int, most: int) -> int:
    """An index that may count from the end. Files say "to the end" by a number that no size reaches."""
    if not is_symbolic(index) and abs(index) >= (1 << 31) - 1:
        return most if index > 0 and size <= index else least if size + index < 0 else _within(index, size, least, most)
    return _within(index, size, least, most)


def _within(index: int, size: int, least: int, most: int) -> int:
    return sym_min(sym_max(index + size if index < 0 else index, least), most)


@translates("Pad")
def pad(
    x: Tensor, pads: Known, value: Tensor | None = None, axes: Known | None = None, *, mode: str = "constant"
) -> Tensor:
    dims, before, after = dims_of(None if axes is None else axes.numbers, x.ndim), [0] * x.ndim, [0] * x.ndim
    for dim, first, last in zip(dims, pads.numbers[: len(dims)], pads.numbers[len(dims) :], strict=True):
        before[dim], after[dim] = first, last
    if mode == "constant":
        if (number := 0 if value is None or not value.numel() else number_of(value)) is not None:
            return pad_with(x, before, after, number)
        inside = pad_with(ef.ones_like(x, dtype=ef.bool), before, after)
        return ef.where(inside, pad_with(x, before, after), value.reshape(()))  # type: ignore[union-attr]
    mode = choice("mode", mode, {name: name for name in ("edge", "reflect", "wrap")})
    x = pad_with(x, [sym_min(amount, 0) for amount in before], [sym_min(amount, 0) for amount in after])
    for dim in dims:
        first, last, size = sym_max(before[dim], 0), sym_max(after[dim], 0), x.shape[dim]
        if not (known_equal(first, 0) and known_equal(last, 0)):
            if not size:
                raise ValueError(f"an empty dimension cannot be padded in the mode {mode!r}.")
            x = x.index_select(dim, _padded_places(ef.arange(-first, size + last), size, mode))
    return x


def _padded_places(places: Tensor, size: int, mode: str) -> Tensor:
    if mode == "reflect":
        period = sym_max(2 * size - 2, 1)
        return ef.minimum(places % period, period - places % period)
    return places % size if mode == "wrap" else places.clamp(0, size - 1)


@translates("Trilu")
def trilu(x: Tensor, k: Known | None = None, *, upper: int = 1) -> Tensor:
    return (x.triu if upper else x.tril)(0 if k is None else k.number)


@translates("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), side = x.shape, blocksize
    depth = channels // (side * side)
    if choice("mode", mode, {"DCR": True, "CRD": False}):
        blocks = x.reshape(batch, side, side, depth, height, width).permute(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, side, side, height, width).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * side, width * side)


@translates("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), side = x.shape, blocksize
    order = choice("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = x.reshape(batch, channels, height // side, side, width // side, side).permute(order)
    return blocks.reshape(batch, channels * side * side, height // side, width // side)
