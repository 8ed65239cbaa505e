"""Matrices that are stored in 4 or 8 bits, and their primitives. `_kernels/weight_only` has the layout and the rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import F32, Buffer, Plan, Value
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import weight_only as kernels
from evenflame._kernels.copy import contiguous
from evenflame._kernels.epilogue import NO_EPILOGUE, Epilogue
from evenflame._kernels.gemm.grouped import group_edges
from evenflame._kernels.indexed import checked_positions
from evenflame._kernels.weight_only import MAX_GROUP_SIZE, PANEL_ROWS, WORD_BYTES, Packed
from evenflame._ops.products.grouped import GroupedRowsMatMul, bad_end

_INPUT_DTYPES = (dtypes.float32, dtypes.bfloat16, dtypes.float16)


def check_format(caller: str, bits: int, group_size: int) -> None:
    if type(bits) is not int or bits not in (4, 8):
        raise ValueError(f"{caller}: bits must be 4 or 8, but got {bits!r}.")
    if type(group_size) is not int or group_size % 8 or not 0 < group_size <= MAX_GROUP_SIZE:
        raise ValueError(
            f"{caller}: group_size must be a multiple of 8 up to {MAX_GROUP_SIZE}, but got {group_size!r}."
        )


def _stored_shapes(bits: int, group_size: int, rows: int, columns: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape of the codes, and that of the scales."""
    panels, groups = -(-rows // PANEL_ROWS), -(-columns // group_size)
    return (panels, groups, group_size * bits // (8 * WORD_BYTES), PANEL_ROWS * WORD_BYTES), (
        panels,
        groups,
        PANEL_ROWS,
    )


@record
class QuantizeWeight(Primitive):
    """The codes and the bfloat16 scales of a float matrix."""

    bits: int
    group_size: int
    differentiable = False
    can_fail = True

    def infer(self, weight: TensorType) -> tuple[TensorType, TensorType]:
        check_format(self.name, self.bits, self.group_size)
        if weight.ndim != 2 or not weight.dtype.is_floating_point:
            raise RuntimeError(f"{self.name}: expected a matrix of floats, but got {weight}.")
        codes, scales = _stored_shapes(self.bits, self.group_size, *weight.shape)
        return weight.new(codes, dtypes.uint8), weight.new(scales, dtypes.bfloat16)

    def lower(self, plan: Plan, weight: Buffer, *, out: tuple[Buffer, Buffer]) -> None:
        kernels.quantize_matrix(plan, weight, Packed(*out, None, self.bits))


@record
class _OnPackedMatrix(Primitive):
    bits: int
    group_size: int
    rows: int
    columns: int

    def _check(self, codes: TensorType, scales: TensorType, zeros: TensorType | None) -> None:
        check_format(self.name, self.bits, self.group_size)
        of_codes, of_scales = _stored_shapes(self.bits, self.group_size, self.rows, self.columns)
        are_scales_right = all(x.shape == of_scales and x.dtype in _INPUT_DTYPES for x in (scales, zeros or scales))
        if (codes.dtype, codes.shape) != (dtypes.uint8, of_codes) or not are_scales_right:
            raise RuntimeError(
                f"{self.name}: a {self.rows} x {self.columns} matrix of {self.bits} bits needs uint8 codes of shape "
                f"{list(of_codes)} and float scales of shape {list(of_scales)}, but got {codes} and {scales}."
            )


def _add_bias(total: Value, bias: Value) -> Value:
    return total + bias.to(F32)


@record
class QuantizedLinear(_OnPackedMatrix):
    """`x @ matrix.T + bias`, in the dtype of `x`. Derivatives ignore the rounding of `x`, and the matrix has none."""

    takes_epilogue = stores_once = True
    saved_operands = (1, 2, 3)

    def infer(
        self, x: TensorType, codes: TensorType, scales: TensorType, zeros: TensorType | None, bias: TensorType | None
    ) -> TensorType:
        self._check(codes, scales, zeros)
        if x.dtype not in _INPUT_DTYPES:
            raise RuntimeError(f"a quantized layer takes float32, bfloat16 or float16, but got {x}.")
        if x.shape[-1:] != (self.columns,):
            raise RuntimeError(f"a quantized layer expected {self.columns} input features, but got {x}.")
        if bias and (bias.shape != (self.rows,) or not bias.dtype.is_floating_point):
            raise RuntimeError(f"a quantized layer expected a bias of {self.rows} floats, but got {bias}.")
        return x.new((*x.shape[:-1], self.rows))

    def lower(
        self,
        plan: Plan,
        x: Buffer,
        codes: Buffer,
        scales: Buffer,
        zeros: Buffer | None,
        bias: Buffer | None,
        *,
        out: Buffer,
        epilogue: Epilogue = NO_EPILOGUE,
    ) -> None:
        if bias:
            epilogue = epilogue.after(Epilogue().then(_add_bias, bias))
        self._multiply(plan, x, Packed(codes, scales, zeros, self.bits), out, epilogue)

    _multiply = staticmethod(kernels.quantized_gemm)

    def vjp(self, call: Call, grad: Tensor) -> Sequence[Tensor | None]:
        if call.needs[2] or call.needs[3]:
            raise NotImplementedError("the scales and zero points of a quantized weight cannot be trained.")
        of_input = grad @ self._floats(call.operands, grad.dtype) if call.needs[0] else None
        return of_input, None, None, None, grad

    def _floats(self, operands: Sequence[Tensor], dtype: dtypes.dtype) -> Tensor:
        return DequantizeRows(self.bits, self.group_size, self.rows, self.columns, dtype)(None, *operands[1:4])

    def independent_dims(self, x: TensorType, *others: TensorType | None) -> list[Axis]:
        return [Axis((dim, None, None, None, None), (dim,)) for dim in range(x.ndim - 1)]


@record
class DequantizedLinear(QuantizedLinear):
    """The same without rounding `x`, so with the bits of `linear` on the matrix as float32."""

    _multiply = staticmethod(kernels.dequantizing_gemm)

    def infer(self, x: TensorType, *others: Any) -> TensorType:
        if x.dtype is not dtypes.float32 or self.columns % 8:
            raise RuntimeError(f"{self.name}: expected float32 with a multiple of 8 features, but got {x}.")
        return super().infer(x, *others)


@record
class QuantizedGroupedLinear(_OnPackedMatrix):
    """`QuantizedLinear` of each group of the rows of `x`, as in `grouped_mm`, with a matrix of its own.

    The stored matrix holds them one after another, each with its `outputs` rows padded to whole panels.
    """

    outputs: int
    can_fail = True
    saved_operands = (1, 2, 3)

    def infer(self, x: TensorType, codes: TensorType, scales: TensorType, ends: TensorType) -> TensorType:
        self._check(codes, scales, None)
        if x.dtype not in _INPUT_DTYPES or x.shape[1:] != (self.columns,):
            raise RuntimeError(f"quantized experts expected rows of {self.columns} floats, but got {x}.")
        panels_each = -(-self.outputs // PANEL_ROWS)
        if ends.dtype is not dtypes.int32 or ends.ndim != 1 or ends.numel * panels_each != codes.shape[0]:
            raise RuntimeError(f"grouped_mm: offs must have an int32 for each expert, but is {ends}.")
        return x.new((x.shape[0], self.outputs))

    def lower(self, plan: Plan, x: Buffer, codes: Buffer, scales: Buffer, ends: Buffer, *, out: Buffer) -> None:
        edges = group_edges(plan, ends, x.shape[0], bad_end)
        kernels.quantized_grouped_gemm(plan, x, Packed(codes, scales, None, self.bits), edges, out)

    def vjp(self, call: Call, grad: Tensor) -> Sequence[Tensor | None]:
        if call.needs[2]:
            raise NotImplementedError("the scales of a quantized weight cannot be trained.")
        _, codes, scales, ends = call.operands
        floats = DequantizeRows(self.bits, self.group_size, self.rows, self.columns, grad.dtype)
        matrices = floats(None, codes, scales, None).unflatten(0, (len(ends), -1))[:, : self.outputs]
        return GroupedRowsMatMul()(grad, matrices, ends), None, None, None


@record
class DequantizeRows(_OnPackedMatrix):
    """`matrix[index]` as floats, or the whole matrix if the index is None."""

    dtype: dtypes.dtype
    differentiable = False
    can_fail = True

    def infer(
        self, index: TensorType | None, codes: TensorType, scales: TensorType, zeros: TensorType | None
    ) -> TensorType:
        self._check(codes, scales, zeros)
        if index and index.dtype not in (dtypes.int32, dtypes.int64):
            raise RuntimeError(f"embedding: indices must be int32 or int64, but got {index}.")
        return codes.new((*(index.shape if index else (self.rows,)), self.columns), self.dtype)

    def lower(
        self, plan: Plan, index: Buffer | None, codes: Buffer, scales: Buffer, zeros: Buffer | None, *, out: Buffer
    ) -> None:
        if index:
            index = contiguous(plan, checked_positions(plan, index, self.rows, self._out_of_range, wraps=False))
        kernels.dequantize_rows(plan, Packed(codes, scales, zeros, self.bits), index, out)

    def _out_of_range(self, index: int) -> Exception:
        return IndexError(f"embedding: index {index} is out of range for {self.rows} rows.")

    def independent_dims(self, index: TensorType | None, *others: TensorType | None) -> list[Axis]:
        return [Axis((dim, None, None, None), (dim,)) for dim in range(index.ndim if index else 0)]


class PackedMatrix(NamedTuple):
    """A `rows` x `columns` matrix whose weights are `(code - zero) * scale`, in the layout that the kernels read."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor | None
    bits: int
    group_size: int
    rows: int
    columns: int

    @staticmethod
    def quantize(weight: Tensor, bits: int, group_size: int) -> PackedMatrix:
        codes, scales = QuantizeWeight(bits, group_size)(weight)
        return PackedMatrix(codes, scales, None, bits, group_size, weight.shape[0], weight.shape[1])

    @staticmethod
    def from_codes(codes: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, group_size: int) -> PackedMatrix:
        """Lay out a matrix that was quantized elsewhere.

        `codes` is uint8 `(rows, columns)`, with one code to a byte. `scales` and `zeros` are `(rows, groups)`.
        """
        check_format("from_codes", bits, group_size)
        rows, columns = codes.shape
        panels, groups, words, _ = _stored_shapes(bits, group_size, rows, columns)[0]

        def in_panels(x: Tensor, width: int) -> Tensor:
            padded = ops.constant_pad_nd(x, (0, width - x.shape[1], 0, panels * PANEL_ROWS - rows))
            return padded.view(panels, PANEL_ROWS, width)

        def by_group(x: Tensor) -> Tensor:
            return in_panels(x if x.dtype in _INPUT_DTYPES else x.float(), groups).transpose(1, 2).contiguous()

        parts = in_panels(codes, groups * group_size).view(panels, PANEL_ROWS, groups, words, 8 // bits, WORD_BYTES)
        packed = parts[..., 0, :] if bits == 8 else (parts[..., 0, :] & 15) | (parts[..., 1, :] << 4)
        packed = packed.permute(0, 2, 3, 1, 4).contiguous().flatten(-2)
        zeros = None if zeros is None else by_group(zeros)
        return PackedMatrix(packed, by_group(scales), zeros, bits, group_size, rows, columns)

    def to_codes(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The codes, scales and zero points as `from_codes` takes them, but with whole groups of columns."""

        def by_row(x: Tensor) -> Tensor:
            return x.transpose(1, 2).flatten(0, 1)[: self.rows]

        words = self.codes.unflatten(-1, (PANEL_ROWS, 1, WORD_BYTES)).permute(0, 3, 1, 2, 4, 5)
        parts = words if self.bits == 8 else ops.cat([words & 15, words >> 4], -2)
        codes = parts.flatten(2).flatten(0, 1)[: self.rows]
        return codes, by_row(self.scales), None if self.zeros is None else by_row(self.zeros)

    def linear(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """`x @ matrix.T + bias`, with each group of each row of `x` rounded to int8."""
        return QuantizedLinear(*self[3:])(x, *self[:3], bias)

    def dequantize(self, dtype: dtypes.dtype, index: Tensor | None = None) -> Tensor:
        """The rows that `index` lists, in its shape, or else the whole matrix."""
        return DequantizeRows(*self[3:], dtype)(index, *self[:3])
