"""Padding with a constant, or with a tensor's own elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from evenflame._codegen.builder import Buffer, Number, Plan, sym_max, sym_min
from evenflame._codegen.records import record
from evenflame._core.graph import Call
from evenflame._core.operators import function, ops, overridable
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import as_sizes
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType, channels_last_order
from evenflame._kernels.copy import copy
from evenflame._ops.views import replaced

Margins = tuple[tuple[int, int], ...]
"""How much goes before and after each dimension."""


@record
class _Pad(Primitive):
    margins: Margins

    def _padded(self, x: TensorType, *, channels_last: bool) -> TensorType:
        result = x.new(size + sum(margin) for size, margin in zip(x.shape, self.margins, strict=True))
        return result.in_order(channels_last_order(x.ndim)) if channels_last else result

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        others = (None,) * (len(operands) - 1)
        return [Axis((dim, *others), (dim,)) for dim, margin in enumerate(self.margins) if not any(margin)]

    def lifted(self, size: int) -> Primitive:
        return replace(self, margins=((0, 0), *self.margins))


@record
class ConstantPad(_Pad):
    """A negative margin cuts."""

    def infer(self, x: TensorType, value: TensorType) -> TensorType:
        for dim, (size, (before, after)) in enumerate(zip(x.shape, self.margins, strict=True)):
            if size + sym_min(before, 0) + sym_min(after, 0) < 0:
                raise RuntimeError(f"pad: margins {before} and {after} cut more than dimension {dim} of {x} has.")
        return self._padded(x, channels_last=x.is_channels_last)

    def lower(self, plan: Plan, x: Buffer, value: Number, out: Buffer) -> None:
        for dim, (before, after) in enumerate(self.margins):
            x = x.narrow(dim, sym_max(-before, 0), x.shape[dim] + sym_min(before, 0) + sym_min(after, 0))
            copy(plan, value, out.narrow(dim, 0, sym_max(before, 0)))
            copy(plan, value, out.narrow(dim, out.shape[dim] - after, sym_max(after, 0)))
            out = out.narrow(dim, sym_max(before, 0), x.shape[dim])
        copy(plan, x, out)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor, None]:
        return ConstantPad(tuple((-before, -after) for before, after in self.margins))(grad, 0), None

    def jvp(self, call: Call, tangent: Tensor | None, of_value: Tensor | None) -> Tensor | None:
        return None if tangent is None else self(tangent, 0)


@record
class EdgePad(_Pad):
    """`mode` is reflect, replicate or circular. No margin is negative."""

    mode: str
    is_linear = True

    def infer(self, x: TensorType) -> TensorType:
        for dim, (size, margin) in enumerate(zip(x.shape, self.margins, strict=True)):
            widest = {"reflect": size - 1, "replicate": sym_max(*margin) if size else 0, "circular": size}[self.mode]
            if sym_max(*margin) > widest and any(margin):
                raise RuntimeError(
                    f"pad: {self.mode} padding of dimension {dim} of {x} can be {widest} at most, but got {margin}."
                )
        return self._padded(x, channels_last=x.is_channels_last and self.mode != "circular")

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        # Each dimension pads what those before it have made, which fills the corners.
        wholes = [out]
        for dim, (before, _) in enumerate(self.margins):
            wholes.append(wholes[-1].narrow(dim, before, x.shape[dim]))
        copy(plan, x, wholes[-1])
        for dim, (before, after) in reversed(list(enumerate(self.margins))):
            size, inner = x.shape[dim], wholes[dim + 1]
            step, *firsts = {
                "reflect": (-1, before, size - 2),
                "replicate": (0, 0, size - 1),
                "circular": (1, size - before, 0),
            }[self.mode]
            for first, start, length in zip(firsts, (0, before + size), (before, after), strict=True):
                place, stride = wholes[dim].narrow(dim, start, length), inner.strides[dim]
                copy(
                    plan, inner.strided(place.shape, replaced(inner.strides, dim, step * stride), first * stride), place
                )

    def vjp(self, call: Call, grad: Tensor) -> tuple[Tensor]:
        for dim, (size, margin) in enumerate(zip(call.operands[0].shape, self.margins, strict=True)):
            if any(margin):
                sources = EdgePad((margin,), self.mode)(ops.arange(size, device=grad.device))
                grad = grad.new_zeros(replaced(grad.shape, dim, size)).index_add(dim, sources, grad)
        return (grad,)


def _margins(x: Tensor, pad: Sequence[int]) -> Margins:
    sizes = as_sizes(tuple(pad))
    if len(sizes) % 2 or len(sizes) > 2 * x.ndim:
        raise RuntimeError(f"pad: expected two numbers for each of at most {x.ndim} dimensions, but got {list(sizes)}.")
    given = list(zip(sizes[::2], sizes[1::2], strict=True))
    return ((0, 0),) * (x.ndim - len(given)) + tuple(reversed(given))


@function
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """Surround `input` with `value`. `pad` has a pair of sizes for each dimension, from the last backwards."""
    result: Tensor = ConstantPad(_margins(input, pad))(input, value.item() if isinstance(value, Tensor) else value)
    return result


@overridable
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad by a pair of sizes for each dimension, from the last backwards. A negative size cuts.

    `mode` is constant, reflect, replicate or circular.

    Args:
        pad: `(left, right)` for the last dimension, then `(top, bottom)` for the one before, and so on.
        value: what "constant" fills with, by default 0.

    Example:
        >>> F.pad(ef.ones(2, 2), (1, 0, 0, 1))
        tensor([[0., 1., 1.],
                [0., 1., 1.],
                [0., 0., 0.]])
    """
    if mode == "constant":
        return constant_pad_nd(input, pad, 0 if value is None else value)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad: mode must be constant, reflect, replicate or circular, but got {mode!r}.")
    if value:
        raise RuntimeError(f"pad: {mode} padding takes no value, but got {value}.")
    margins, rank = _margins(input, pad), len(pad) // 2
    if not 1 <= rank <= 3 or input.ndim - rank not in (1, 2):
        raise NotImplementedError(
            f"pad: {mode} padding is for the last 1 to 3 dimensions of ([batch,] channels, *space), "
            f"but got pad={list(pad)} for shape {list(input.shape)}."
        )
    cuts, additions = (tuple((bound(a, 0), bound(b, 0)) for a, b in margins) for bound in (min, max))
    # A circle closes over what is left after cutting. The other modes see the edges as they were.
    if mode == "circular":
        result: Tensor = EdgePad(additions, mode)(_cut(input, cuts))
        return result
    return _cut(EdgePad(additions, mode)(input), cuts)


def _cut(x: Tensor, cuts: Margins) -> Tensor:
    return ConstantPad(cuts)(x, 0) if any(map(any, cuts)) else x
