"""Random primitives. Each is a pure function of its operands, of which the last two are a `next_draw`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, Self

from evenflame._codegen.builder import U32, Buffer, Number, Plan
from evenflame._codegen.records import record
from evenflame._core import devices, dtypes
from evenflame._core.graph import Call
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import choices, distributions
from evenflame._kernels.epilogue import Epilogue
from evenflame._kernels.philox import Draw
from evenflame._kernels.sampling import Shard, sample
from evenflame._ops.pointwise import broadcast_axes


@record
class DrawnByElement(Primitive):
    """Each element depends on its own logical index and on the operands there, so a part can be drawn alone."""

    shard: Shard | None = field(default=None, kw_only=True)
    takes_draw = True

    def independent_dims(self, *operands: TensorType) -> list[Axis]:
        return [Axis(axis.operands[1:], axis.outputs) for axis in broadcast_axes([self.infer(*operands), *operands])]

    def part(self, whole_shape: Sequence[int], origin: Sequence[int], shape: Sequence[int]) -> Self:
        return replace(self, shard=Shard(tuple(whole_shape), tuple(origin)))

    def overwritable(self, count: int) -> range:
        return range(count)


@record
class Sample(DrawnByElement):
    """Numbers from the law of that name in `_kernels.distributions`, whose parameters are the operands."""

    law: str
    type: TensorType
    differentiable = False

    def infer(self, *operands: TensorType) -> TensorType:
        shapes = [x.shape for x in operands]
        if broadcast_shape(self.law, self.type.shape, *shapes) != self.type.shape:
            raise RuntimeError(f"{self.law}: shape {list(shapes[0])} does not broadcast to {list(self.type.shape)}.")
        return self.type

    def lower(self, plan: Plan, *operands: Buffer | Number, out: Buffer) -> None:
        law = distributions.Law(getattr(distributions, self.law), self.type.dtype._scalar)
        sample(plan, Draw(*operands[-2:]), law.word, Epilogue().then(law, *operands[:-2]), out, self.shard)

    def part(self, whole_shape: Sequence[int], origin: Sequence[int], shape: Sequence[int]) -> Self:
        return replace(super().part(whole_shape, origin, shape), type=self.type.new(shape))


@record
class Dropout(DrawnByElement):
    """Zero with probability `p`, and otherwise `x / (1 - p)`. The gradient draws the mask again, so none is kept."""

    is_linear = True

    def infer(self, x: TensorType, p: TensorType, *draw: TensorType) -> TensorType:
        if not x.dtype.is_floating_point:
            raise RuntimeError(f"dropout needs a floating-point tensor, but got {x.dtype}.")
        return x.in_format(devices.preserve_format)

    def lower(self, plan: Plan, x: Buffer, p: Number, *draw: Number, out: Buffer) -> None:
        sample(plan, Draw(*draw), U32, Epilogue().then(distributions.dropout, x, p), out, self.shard)

    def vjp(self, call: Call, grad: Tensor) -> tuple[Any, ...]:
        return self(grad, *call.operands[1:]), None, None, None


@record
class Permutation(Primitive):
    """0, 1, 2 and so on, shuffled."""

    type: TensorType
    takes_draw, differentiable = True, False

    def infer(self, *draw: TensorType) -> TensorType:
        return self.type.new()

    def lower(self, plan: Plan, *draw: Number, out: Buffer) -> None:
        choices.permutation(plan, Draw(*draw), out)


@record
class Multinomial(Primitive):
    """`count` indices into each row, chosen in proportion to its weights."""

    count: int
    replacement: bool
    takes_draw, differentiable = True, False
    can_fail = True

    def infer(self, weights: TensorType, *draw: TensorType) -> TensorType:
        if weights.ndim not in (1, 2) or not weights.dtype.is_floating_point:
            raise RuntimeError(f"multinomial: weights must be floating-point, in 1 or 2 dimensions, but got {weights}.")
        categories = weights.shape[-1]
        if self.count <= 0 or not categories or (self.count > categories and not self.replacement):
            manner = "with" if self.replacement else "without"
            raise RuntimeError(f"multinomial: cannot take {self.count} of {categories} choices {manner} replacement.")
        return weights.new((*weights.shape[:-1], self.count), dtypes.int64)

    def lower(self, plan: Plan, weights: Buffer, *draw: Number, out: Buffer) -> None:
        choices.choose(plan, Draw(*draw), weights, out, self.replacement)
