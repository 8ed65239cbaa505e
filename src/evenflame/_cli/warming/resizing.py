"""Guess what a call looks like at another batch size or length. A wrong guess costs only a kernel that is not used."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from evenflame._codegen.buffers import Buffer
from evenflame._codegen.symbolic import typical
from evenflame._compiler.ir.sizes import with_sizes
from evenflame._core.primitive import Primitive
from evenflame._ops.pointwise import type_of

_SIZES = (*range(1, 10), 12, 13, 16, 17, 24, 32, 33, 48, 64, 100, 128, 256, 500, 2048)
"""Kernels differ most among small sizes, where a tile's height is fitted to the rows."""
_RANK_OF_FILTERS = 4
_MOST_ELEMENTS = 1 << 28

_Dims = frozenset[tuple[int, int]]
"""Dimensions that change together, each as an operand's position and one of its own."""


class PlannedCall(NamedTuple):
    primitive: Primitive
    operands: tuple[Any, ...]
    out: Any
    """A buffer, or a tuple of them."""
    hints: dict[str, Any]

    @property
    def outs(self) -> tuple[Buffer, ...]:
        return (self.out,) if isinstance(self.out, Buffer) else tuple(self.out)

    def with_buffers(self, operands: Sequence[Any], outs: Sequence[Buffer]) -> PlannedCall:
        return self._replace(operands=tuple(operands), out=outs[0] if isinstance(self.out, Buffer) else tuple(outs))


class Weights:
    """The shapes of the program's parameters, which stay as they are from one request to the next."""

    def __init__(self) -> None:
        self.shapes: set[tuple[int, ...]] = set()
        self.sizes: set[int] = set()

    def add(self, shape: Sequence[int]) -> None:
        self.shapes |= {tuple(shape), tuple(reversed(shape))}
        self.sizes |= set(shape) - {1}


def concrete(call: PlannedCall) -> PlannedCall:
    """With typical sizes in place of symbolic ones."""

    def fixed(x: Any) -> Any:
        if not isinstance(x, Buffer):
            return x
        shape, strides = tuple(map(typical, x.shape)), tuple(map(typical, x.strides))
        return replace(x, shape=shape, strides=strides, offset=typical(x.offset))

    call = call._replace(primitive=with_sizes(call.primitive, typical))
    return call.with_buffers([*map(fixed, call.operands)], [*map(fixed, call.outs)])


def resized_calls(call: PlannedCall, weights: Weights) -> Iterator[PlannedCall]:
    for dims in _changeable_dims(call, weights):
        for size in _SIZES:
            if (other := _resized(call, dims, size)) is not None:
                yield other


def _changeable_dims(call: PlannedCall, weights: Weights) -> Collection[_Dims]:
    shapes = {at: x.shape for at, x in enumerate(call.operands) if isinstance(x, Buffer)}
    # Images usually keep their size, and each new one would bring a convolution many tilings.
    has_filter = any(len(shape) >= _RANK_OF_FILTERS and tuple(shape) in weights.shapes for shape in shapes.values())
    shapes = {at: shape for at, shape in shapes.items() if at == 0 or tuple(shape) not in weights.shapes}
    found: dict[_Dims, None] = {}
    for at, shape in shapes.items():
        for dim, size in enumerate(shape):
            if dim and (has_filter or (dim == len(shape) - 1 and size in weights.sizes)):
                continue
            equal = [(i, j) for i, other in shapes.items() for j in range(len(other)) if other[j] == size]
            from_left = [(i, j) for i, j in equal if j == dim]
            from_right = [(i, j) for i, j in equal if len(shapes[i]) - j == len(shape) - dim]
            but_first = [(i, j) for i, j in from_right if i]  # Such as the keys and values, without the queries.
            choices = [(at, dim)], from_left, from_right, but_first, equal if size > 1 else []
            found |= dict.fromkeys(map(frozenset, filter(None, choices)))
    return found


def _resized(call: PlannedCall, dims: _Dims, size: int) -> PlannedCall | None:
    operands = list(call.operands)
    for at in {at for at, _ in dims}:
        shape = [size if (at, dim) in dims else old for dim, old in enumerate(operands[at].shape)]
        operands[at] = _with_shape(operands[at], shape)
    with contextlib.suppress(RuntimeError, ValueError, IndexError):
        inferred = call.primitive.infer(*(x and type_of(x) for x in operands))
        types = inferred if isinstance(inferred, tuple) else (inferred,)
        if all(0 < x.numel <= _MOST_ELEMENTS for x in types):
            outs = [_with_shape(out, x.shape) for out, x in zip(call.outs, types, strict=True)]
            return call.with_buffers(operands, outs)
    return None


def _with_shape(x: Buffer, shape: Sequence[int]) -> Buffer:
    """Its dimensions keep their order in memory, and the gaps between them."""
    strides, old_extent, new_extent = [0] * x.ndim, 1, 1
    for dim in sorted(range(x.ndim), key=lambda dim: (x.strides[dim], x.shape[dim] > 1, -dim)):
        if x.strides[dim]:
            strides[dim] = new_extent + max(x.strides[dim] - old_extent, 0)
            old_extent, new_extent = x.strides[dim] * x.shape[dim], strides[dim] * shape[dim]
    return x.strided(tuple(shape), tuple(strides))
