"""Buffers as batches of matrices: the last two dims are rows and columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from evenflame._codegen.builder import Buffer, Plan, Pointer, Scalar, Value, as_value, select
from evenflame._kernels.copy import contiguous
from evenflame._kernels.iteration import Odometer, merged_dims

Layout = Literal["by_row", "by_column", "scattered"]
"""Whether a matrix's rows are dense, or its columns, or neither."""


class Matrix(NamedTuple):
    """A kernel argument: the first element of a strided matrix."""

    data: Any
    row_stride: Any
    column_stride: Any

    @staticmethod
    def of(buffer: Buffer) -> Matrix:
        return Matrix(buffer, *buffer.strides[-2:])

    def moved(self, offset: Value | int) -> Matrix:
        return self._replace(data=self.data + offset)

    def at(self, row: Value | int, column: Value | int = 0) -> Matrix:
        return self.moved(row * self.row_stride + column * self.column_stride)

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.data, self.column_stride, self.row_stride)


def either(condition: Value, first: Matrix, second: Matrix) -> Matrix:
    """Choose at run time between matrices of one element type."""
    address = select(condition, first.data.address, second.data.address)
    strides = (select(condition, as_value(x), y) for x, y in zip(first[1:], second[1:], strict=True))
    return Matrix(Pointer.at(address, second.data.element), *strides)


def layout_of(buffer: Buffer) -> Layout:
    row_stride, column_stride = buffer.strides[-2:]
    if column_stride == 1:
        return "by_row"
    return "by_column" if row_stride == 1 else "by_row" if buffer.shape[-1] == 1 else "scattered"


class Batch(NamedTuple):
    """A kernel argument: buffers of matrices with equal batch dims. Absent ones are None."""

    matrices: Any
    odometer: Any

    @staticmethod
    def of(plan: Plan, buffers: Sequence[Buffer | None]) -> Batch:
        present = [buffer for buffer in buffers if buffer]
        dims = merged_dims(present, range(present[0].ndim - 2))
        return Batch([buffer and Matrix.of(buffer) for buffer in buffers], Odometer.over(plan, dims))

    def member(self, index: Value) -> list[Any]:
        offsets = iter(self.odometer.offsets(index, sum(matrix is not None for matrix in self.matrices)))
        return [matrix and matrix.moved(next(offsets)) for matrix in self.matrices]


def swapped(matrices: Buffer) -> Buffer:
    return matrices.permute(*range(matrices.ndim - 2), -1, -2)


def without_repeats(matrices: Buffer) -> Buffer:
    """Shrink broadcast batch dims to size 1."""
    batch = [1 if stride == 0 else size for size, stride in zip(matrices.shape[:-2], matrices.strides, strict=False)]
    return matrices.strided((*batch, *matrices.shape[-2:]), matrices.strides)


def with_dense_rows(plan: Plan, matrices: Buffer, element: Scalar | None = None) -> Buffer:
    """The matrices themselves if their rows are dense and of that type, or else a copy."""
    if (matrices.strides[-1] == 1 or matrices.shape[-1] <= 1) and element in (None, matrices.element):
        return matrices.strided(matrices.shape, (*matrices.strides[:-1], 1))
    return contiguous_matrices(plan, matrices, element)


def contiguous_matrices(plan: Plan, matrices: Buffer, element: Scalar | None = None) -> Buffer:
    copy = contiguous(plan, without_repeats(matrices), element).expand(matrices.shape)
    return copy.strided(copy.shape, (*copy.strides[:-1], 1))
