"""oneDNN outside the compiler: for the tensors that `to_mkldnn` makes, and for all while `mkldnn.enabled` is set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evenflame._backends.interface import check_allowed
from evenflame._backends.onednn.library import library
from evenflame._backends.onednn.operations import Call, channels_last
from evenflame._codegen.builder import Buffer, Plan
from evenflame._core import devices, dtypes, execution, graph
from evenflame._core.execution import KernelRunner, Runner, ViewRunner
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import changed_modes
from evenflame._core.primitive import Primitive, View
from evenflame._core.tensor import Tensor, make_tensor
from evenflame._core.types import CPU, META, Place, TensorType
from evenflame._kernels.copy import copy
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution, WeightGradient


class _OneDnnRunner(Runner):
    def __init__(self, call: Call, place: Place) -> None:
        super().__init__(call.result.changed(place=place))
        self.call = call

    def run(self, operands: Sequence[Any]) -> Tensor:
        check_allowed("onednn")
        with changed_modes(stack=EMPTY, grad=False):
            result = self.call([x if x is None else _in_place(x, CPU) for x in operands])
        result._type = self.output_types[0]
        return result


def _in_place(x: Tensor, place: Place) -> Tensor:
    return x if x._type.place is place else make_tensor(x._storage, x._offset, x._type.changed(place=place))


class _KernelRunner(KernelRunner):
    """Of a class of its own, so that the compiler knows to leave it alone."""


class _Mkldnn(Place):
    """The memory is ours, with channels innermost. What oneDNN is not asked for runs on our kernels."""

    layout = devices._mkldnn
    why_unreadable = "it has oneDNN's layout. Call to_dense() first"

    def runner(self, primitive: Primitive, operands: Sequence[Any], targets: Sequence[Any] | None) -> Runner:
        if any(x.place is META for x in filter(None, operands)):
            raise NotImplementedError(f"{primitive.name}: mkldnn and meta tensors cannot be mixed.")
        plain = [x if x is None or x.is_number else x.changed(place=CPU) for x in operands]
        inferred = primitive.infer(*plain)
        if isinstance(primitive, _Converted):
            return _KernelRunner(primitive, plain, inferred, targets)
        if isinstance(inferred, tuple):
            inferred = tuple(x.changed(place=self) for x in inferred)
        elif targets is None and (call := Call.of(primitive, plain, _best_layout(primitive, inferred))):
            return _OneDnnRunner(call, self)
        else:
            inferred = inferred.changed(place=self)
        if isinstance(primitive, View):
            return ViewRunner(primitive, operands[0], inferred, primitive.offsets(plain[0]))
        return _KernelRunner(primitive, plain, inferred, targets)

    def offer(self, primitive: Primitive, operands: Sequence[Any], inferred: Any) -> Runner | None:
        if not isinstance(primitive, Convolution | TransposedConvolution | WeightGradient):
            return None
        call = Call.of(primitive, operands, inferred)
        return _OneDnnRunner(call, CPU) if call else None

    def on(self, device: devices.device) -> Place:
        return self if device is devices.CPU_DEVICE else super().on(device)

    def to_dense(self, x: Tensor) -> Tensor:
        return to_dense(x)

    def deliver(self, grad: Tensor, place: Place, leaf: Tensor | None) -> Tensor:
        return to_mkldnn(grad) if place is self else to_dense(grad)


def _best_layout(primitive: Primitive, result: TensorType) -> TensorType:
    return result if isinstance(primitive, WeightGradient) else channels_last(result)


MKLDNN = _Mkldnn(devices.CPU_DEVICE, 1)


@dataclass(frozen=True)
class _Converted(Primitive):
    to_mkldnn: bool

    def infer(self, x: TensorType) -> TensorType:
        return channels_last(x).changed(place=MKLDNN) if self.to_mkldnn else x.new()

    def lower(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        copy(plan, x, out)

    def vjp(self, call: graph.Call, grad: Tensor) -> tuple[Tensor]:
        return (grad,)


def to_mkldnn(x: Tensor) -> Tensor:
    if x._type.place is MKLDNN:
        return x
    if x.dtype is not dtypes.float32 or x._type.place is not CPU:
        raise RuntimeError(f"to_mkldnn: expected a float32 tensor on the CPU, but got {x._type} on {x.device}.")
    library()
    check_allowed("onednn")
    return _Converted(True)(x)


def to_dense(x: Tensor) -> Tensor:
    return _Converted(False)(x) if x._type.place is MKLDNN else x


def is_enabled() -> bool:
    return CPU.delegate is MKLDNN


def set_enabled(enabled: bool) -> None:
    if bool(enabled) != is_enabled():
        library()
        CPU.delegate = MKLDNN if enabled else None
        execution.runners.clear()
