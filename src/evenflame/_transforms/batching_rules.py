"""How one call is made for a whole batch. No way of doing so moves a bit of any slice's result.

The first of these that applies is used:

1. the primitive's own `batching_rule`;
2. its `lifted` form, which takes the batch as one more leading dimension;
3. folding the batch into one of its `independent_dims`;
4. a loop over the slices.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.execution import Runner, ViewRunner
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import NUMBER_TYPES, TensorType
from evenflame._ops.views import Expand, Permute

BatchedCall = Callable[..., Any]
"""Takes the operands, with the batch first in those that are mapped. Every result has the batch first."""


def batched_call(
    primitive: Primitive, operands: Sequence[Any], mapped: tuple[bool, ...], size: int, runner: Runner
) -> BatchedCall:
    """The call for the whole batch, planned once and kept with the plan of the call for one slice."""
    if (known := runner.batched.get((size, mapped))) is None:
        types = [x._type if isinstance(x, Tensor) else NUMBER_TYPES.get(type(x)) for x in operands]
        call = find_rule(primitive, types, mapped, size, runner.output_types) or _loop(primitive, mapped, size, runner)
        known = runner.batched[size, mapped] = call if type(runner) is ViewRunner else _keeping_layout(call, runner)
    return known


def find_rule(
    primitive: Primitive, types: Sequence[Any], mapped: Sequence[bool], size: int, outputs: Sequence[TensorType]
) -> BatchedCall | None:
    return (
        primitive.batching_rule(size, mapped, *types)
        or _by_lifting(primitive, types, mapped, size, outputs)
        or _by_folding(primitive, types, mapped, size, outputs)
    )


def _is_tensor(type: TensorType | None) -> bool:
    return type is not None and not type.is_number


def _has_shapes(primitive: Primitive, types: Sequence[Any], shapes: Sequence[Sequence[int]]) -> bool:
    try:
        inferred = primitive.infer(*types)
    except RuntimeError:
        return False
    return [x.shape for x in (inferred if isinstance(inferred, tuple) else (inferred,))] == list(shapes)


def _by_lifting(
    primitive: Primitive, types: Sequence[Any], mapped: Sequence[bool], size: int, outputs: Sequence[TensorType]
) -> BatchedCall | None:
    if (lifted := primitive.lifted(size)) is None:
        return None
    stacked = [x.new((size, *x.shape)) if _is_tensor(x) else x for x in types]
    if len(types) == 1:
        return lifted
    axis = next((axis for axis in lifted.independent_dims(*stacked) if set(axis.outputs) == {0}), None)
    if axis is None or any(is_mapped and dim != 0 for is_mapped, dim in zip(mapped, axis.operands, strict=True)):
        return None
    given = [whole if dim == 0 else own for whole, own, dim in zip(stacked, types, axis.operands, strict=True)]
    if not _has_shapes(lifted, given, [(size, *x.shape) for x in outputs]):
        return None
    repeats = [
        Expand(tuple(whole.shape)) if whole is not own and not is_mapped else None
        for whole, own, is_mapped in zip(given, types, mapped, strict=True)
    ]
    if not any(repeats):
        return lifted

    def call(*operands: Any) -> Any:
        return lifted(*[x if repeat is None else repeat(x) for x, repeat in zip(operands, repeats, strict=True)])

    return call


def _by_folding(
    primitive: Primitive, types: Sequence[Any], mapped: Sequence[bool], size: int, outputs: Sequence[TensorType]
) -> BatchedCall | None:
    def is_usable(axis: Axis) -> bool:
        cuts_all = all(dim is not None for dim, is_mapped in zip(axis.operands, mapped, strict=True) if is_mapped)
        return cuts_all and None not in axis.outputs

    def elements_copied(axis: Axis) -> int:
        cuts = zip(types, mapped, axis.operands, strict=True)
        return sum(
            x.numel for x, is_mapped, dim in cuts if _is_tensor(x) and dim is not None and (dim or not is_mapped)
        )

    def longer(type: TensorType, dim: Any) -> TensorType:
        return type.with_size(dim, size * type.shape[dim]) if _is_tensor(type) and dim is not None else type

    for axis in sorted(filter(is_usable, primitive.independent_dims(*types)), key=elements_copied):
        shapes = [x.shape for x in map(longer, outputs, axis.outputs)]
        folded = primitive.part(shapes[0], [0] * len(shapes[0]), shapes[0])
        if _has_shapes(folded, list(map(longer, types, axis.operands)), shapes):
            return functools.partial(_call_folded, folded, axis, mapped, size, outputs)
    return None


def _call_folded(
    primitive: Primitive, axis: Any, mapped: Sequence[bool], size: int, outputs: Sequence[TensorType], *operands: Any
) -> Any:
    def fold(x: Any, is_mapped: bool, dim: int | None) -> Any:
        if dim is None or not isinstance(x, Tensor):
            return x
        slices = x if is_mapped else x.expand(size, *x.shape)
        return (slices.movedim(0, dim) if dim else slices).flatten(dim, dim + 1)

    def unfold(x: Tensor, type: TensorType, dim: int) -> Tensor:
        slices = x.unflatten(dim, (size, type.shape[dim]))
        return slices.movedim(dim, 0) if dim else slices

    results = primitive(*map(fold, operands, mapped, axis.operands))
    if isinstance(results, tuple):
        return tuple(map(unfold, results, outputs, axis.outputs))
    return unfold(results, outputs[0], axis.outputs[0])


def _loop(primitive: Primitive, mapped: Sequence[bool], size: int, runner: Runner) -> BatchedCall:
    outputs, is_single = runner.output_types, runner.single is not None

    def call(*operands: Any) -> Any:
        results = call_on_slices(primitive, mapped, size, outputs, *operands)
        return results[0] if is_single else results

    return call


def call_on_slices(
    function: Callable[..., Any], mapped: Sequence[bool], size: int, outputs: Sequence[TensorType], *operands: Any
) -> tuple[Tensor, ...]:
    if not size:
        return tuple(ops.empty((0, *x.shape), dtype=x.dtype, device=x.place.device) for x in outputs)
    columns = [x.unbind() if is_mapped else itertools.repeat(x, size) for x, is_mapped in zip(operands, mapped)]  # noqa: B905
    rows = [result if isinstance(result, tuple) else (result,) for result in map(function, *columns)]
    return tuple(ops.stack(column) for column in zip(*rows, strict=True))


def _keeping_layout(call: BatchedCall, runner: Runner) -> BatchedCall:
    outputs, single = runner.output_types, runner.single
    if single is None:
        return lambda *operands: tuple(map(with_layout, call(*operands), outputs))
    fitting: set[TensorType] = set()

    def checked(*operands: Any) -> Tensor:
        slices: Tensor = call(*operands)
        if slices._type in fitting:
            return slices
        if (laid_out := with_layout(slices, single)) is slices:
            fitting.add(slices._type)
        return laid_out

    return checked


def with_layout(slices: Tensor, type: TensorType) -> Tensor:
    """The slices with the strides that one call would have given each, since `view` and later layouts rely on those."""
    steps = zip(type.shape, type.strides, slices._type.strides[1:], strict=True)
    if all(size == 1 or wanted == found for size, wanted, found in steps) or not slices.numel():
        return slices
    order = (0, *(dim + 1 for dim in type.dim_order))
    result: Tensor = Permute(tuple(map(order.index, range(len(order)))))(Permute(order)(slices).contiguous())
    return result
