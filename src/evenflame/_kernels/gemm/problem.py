"""A GEMM's operands, which the planner may transpose or merge. No change here alters any output's arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import I32, Buffer, Plan, Scalar, Value
from evenflame._codegen.records import record
from evenflame._kernels.epilogue import Destination, Epilogue
from evenflame._kernels.iteration import Dim, Odometer, merged_dims
from evenflame._kernels.matrices import Matrix, swapped
from evenflame._kernels.microkernel import tile_shape
from evenflame._kernels.packing import in_panels


@record
class Problem:
    """`out = epilogue(left @ right)`, where all three have the same batch dims."""

    left: Buffer
    right: Buffer
    out: Buffer
    epilogue: Epilogue

    @property
    def batch(self) -> tuple[int, ...]:
        return self.out.shape[:-2]

    @property
    def batch_count(self) -> int:
        return math.prod(self.batch)

    @property
    def rows(self) -> int:
        return self.out.shape[-2]

    @property
    def columns(self) -> int:
        return self.out.shape[-1]

    @property
    def depth(self) -> int:
        return self.left.shape[-1]

    @property
    def element(self) -> Scalar:
        """The type of the sums. Narrow integers wrap when they are stored."""
        element = self.left.element.computed
        return I32 if element.size < I32.size else element

    def viewed(self, left: Buffer, right: Buffer, view: Callable[[Buffer], Buffer]) -> Problem:
        out, *operands = map(view, self.epilogue.buffers(self.out))
        return Problem(left, right, out, self.epilogue.with_buffers(operands))

    def transposed(self) -> Problem:
        return self.viewed(swapped(self.right), swapped(self.left), swapped)

    def merged(self) -> Problem:
        """Join batch dims with each other, and with the rows where they share `right`."""
        right_by_row = self.right.strided(self.out.shape, (*self.right.strides[:-2], 0, 0))
        buffers = [self.left, right_by_row, *self.epilogue.buffers(self.out)]
        dims = merged_dims(buffers, range(self.out.ndim - 1))
        if not dims or dims[-1].strides[1] != 0:
            dims.append(Dim(1, (0,) * len(buffers)))
        sizes = [dim.size for dim in dims]
        left, right, out, *operands = (
            buffer.strided((*sizes, buffer.shape[-1]), (*(dim.strides[position] for dim in dims), buffer.strides[-1]))
            for position, buffer in enumerate(buffers)
        )
        right = right.strided((*sizes[:-1], *self.right.shape[-2:]), (*right.strides[:-2], *self.right.strides[-2:]))
        return Problem(left, right, out, self.epilogue.with_buffers(operands))


def constant_panels(plan: Plan, problem: Problem) -> Buffer:
    """The packed `right` that is kept between runs. 16-bit floats stay narrow."""
    element = problem.right.element if problem.element.is_float else problem.element
    return in_panels(plan, problem.right, element, tile_shape(plan.target, problem.element).columns, is_constant=True)


class Operands(NamedTuple):
    """A kernel argument: a batch of problems."""

    left: Any
    right: Any
    destination: Any
    batches: Any
    rows: Any
    depth: Any
    columns: Any

    @staticmethod
    def of(plan: Plan, problem: Problem) -> Operands:
        outputs = problem.epilogue.buffers(problem.out)
        batch = _dims([problem.left, problem.right, *outputs], range(len(problem.batch)))
        destination = Destination.of(problem.out, problem.epilogue, _dims(outputs, (-2, -1)))
        matrices = Matrix.of(problem.left), Matrix.of(problem.right)
        sizes = problem.rows, problem.depth, problem.columns
        return Operands(*matrices, destination, Odometer.over(plan, batch), *sizes)

    def member(self, index: Value) -> tuple[Matrix, Matrix, Destination]:
        left, right, *outputs = self.batches.offsets(index, 2 + len(self.destination.data))
        return self.left.moved(left), self.right.moved(right), self.destination.moved(outputs)


def _dims(buffers: Sequence[Buffer], dims: Sequence[int]) -> list[Dim]:
    return [Dim(buffers[-1].shape[dim], tuple(buffer.strides[dim] for buffer in buffers)) for dim in dims]
