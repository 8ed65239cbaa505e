"""The feedback half of an infinite impulse response filter, which torchaudio's `lfilter` is built on."""

from __future__ import annotations

from evenflame._codegen.builder import Buffer, Plan, Pointer, Value, Variable, fma, kernel, loop, maximum, tasks
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call, Gradients
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels.copy import contiguous, copy


@kernel
def _feed_back(signals: Pointer, coefficients: Pointer, channels: Value, length: Value, order: Value) -> None:
    for row in tasks():
        signal, own = signals + row * length, coefficients + (row % channels) * order
        for step in loop(length):
            total = Variable(signal[step])
            for tap in loop(maximum(order - step, 0), order):
                total.value = fma(-own[tap], signal[step - order + tap], total.value)
            signal[step] = total.value


@record
class AllPoleFilter(Primitive):
    """`y[t] = x[t] - sum(a[k] * y[t - order + k])`, from rest, for `x` of `(N, C, T)` and `a` of `(C, order)`."""

    saved_operands = (1,)
    saved_outputs = (0,)

    def infer(self, x: TensorType, a: TensorType) -> TensorType:
        if x.ndim != 3 or a.ndim != 2 or a.shape[0] != x.shape[1]:
            raise RuntimeError(f"lfilter: expected signals (N, C, T) and coefficients (C, order), got {x} and {a}.")
        if x.dtype not in (dtypes.float32, dtypes.float64) or a.dtype is not x.dtype:
            raise RuntimeError(f"lfilter: both must be float32 or both float64, but got {x} and {a}.")
        return x.new()

    def lower(self, plan: Plan, x: Buffer, a: Buffer, *, out: Buffer) -> None:
        copy(plan, x, out)
        batch, channels, length = x.shape
        call = _feed_back(out, contiguous(plan, a), channels, length, a.shape[1])
        plan.launch(call, tasks=batch * channels, cost=4 * length * a.shape[1])

    def vjp(self, call: Call, grad: Tensor) -> Gradients:
        a, y = call.operands[1], call.outputs[0]
        of_x = self(grad.flip(2), a).flip(2)
        order = a.shape[1]
        delayed = ops.cat([y.new_zeros(*y.shape[:2], order), y], 2).unfold(2, y.shape[2], 1)[:, :, :order]
        return of_x, -(delayed * of_x.unsqueeze(2)).sum((0, 3))

    def independent_dims(self, x: TensorType, a: TensorType) -> list[Axis]:
        return [Axis((0, None), (0,)), Axis((1, 0), (1,))]
