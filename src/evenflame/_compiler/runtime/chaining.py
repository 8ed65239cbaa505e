"""Join the plans that eager code would run into one program, without a graph or any pass.

It costs little more than one eager call, and later calls do not return to Python between kernels. So it suits shapes
that come a few times, for which compiling would not pay.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from evenflame._codegen.buffers import Argument, Region, Temporary
from evenflame._codegen.joining import Call, Joined
from evenflame._codegen.kernel import Word
from evenflame._codegen.plan import Derived
from evenflame._codegen.program import Program
from evenflame._compiler.ir.primitives import laid_out
from evenflame._compiler.passes.weight_packing import pack
from evenflame._compiler.runtime.contents import contents_of
from evenflame._compiler.runtime.lowering import bits_of
from evenflame._compiler.tracing.trace import Pending, pending_tensor
from evenflame._core.devices import contiguous_format
from evenflame._core.execution import KernelRunner, Runner, ViewRunner, runner_for
from evenflame._core.interpreters import EMPTY, LazyTracer
from evenflame._core.modes import changed_modes
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor, uninitialised
from evenflame._core.types import TensorType
from evenflame._ops.products.primitive import MatMul


class CannotChain(Exception):
    """The function reads a value that it computes, or does something other than run our kernels."""


@dataclass(frozen=True)
class _ProductWithWeight(MatMul):
    def lower(self, *plan_and_operands: Any, **options: Any) -> None:
        options["weight_is_constant"] = True
        super().lower(*plan_and_operands, **options)


# A runner would keep its program for much longer, and a chain needs it only while it and its like are being joined.
_recent_program = functools.lru_cache(maxsize=512)(KernelRunner.link)


def _is_recorded(storage: Storage) -> bool:
    return type(storage) is Pending and type(storage.source) is _Recording


def _is_constant(x: Tensor) -> bool:
    return not _is_recorded(x._storage)


class _Recording(LazyTracer):
    def __init__(self) -> None:
        self.calls: list[tuple[Program, Sequence[Any]]] = []

    def trace(self, runner: Runner, operands: Sequence[Any]) -> Any:
        if type(runner) is ViewRunner:
            return runner.run(operands)
        if type(runner) is KernelRunner and type(runner.recipe[0]) is MatMul and _is_constant(operands[1]):
            runner = runner_for((_ProductWithWeight(**vars(runner.recipe[0])), *runner.recipe[1]))
        results = tuple([pending_tensor(type, self) for type in runner.output_types])
        self.trace_write(runner, operands, results)
        return results if runner.single is None else results[0]

    def trace_write(self, runner: Runner, operands: Sequence[Any], targets: Sequence[Tensor]) -> None:
        if type(runner) is not KernelRunner or (runner.recipe[0].takes_draw and operands[-1] is not None):
            raise CannotChain
        if any(map(_is_constant, targets)):
            raise CannotChain
        self.calls.append((_recent_program(runner), (*operands, *targets)))

    def settle(self, storage: Storage) -> None:
        if _is_recorded(storage):
            raise CannotChain


class Chain:
    """`function(*tensors)` for tensors of dense `types`. It must write to none, and all else that it reads is fixed."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], types: Sequence[TensorType]) -> None:
        recording = _Recording()
        inputs = [pending_tensor(type, recording) for type in types]
        self._regions: dict[Storage, Region] = {x._storage: Argument(at) for at, x in enumerate(inputs)}
        with changed_modes(stack=EMPTY.plus(recording), grad=False):
            self._output_types = [self._add_output(x) for x in function(*inputs)]
        self._types, self._owners, calls = types, list[object](), list[Call]()
        for program, operands in recording.calls:
            arguments = list(map(self._word, operands))
            for region, maker in program.derived:
                arguments.append(self._derived(calls, region, maker, arguments, operands))
            calls.append((program, arguments))
        self._regions.clear()
        recording.calls.clear()  # Its tensors refer back to it, so they would wait for the collector.
        self._program = Joined(calls, len(types) + len(self._output_types))
        self.size = self._program.size

    def _add_output(self, x: Tensor) -> TensorType:
        is_whole = x._type.is_dense and x._type.extent == x._storage.size
        if _is_constant(x) or not is_whole or x._storage in self._regions:
            x = x.clone(memory_format=contiguous_format)
        self._regions[x._storage] = Argument(len(self._regions))
        return x._type

    def _word(self, x: Any) -> Word:
        if not isinstance(x, Tensor):
            return None, 0 if x is None else bits_of(x)
        storage = x._storage
        if not _is_recorded(storage):
            self._owners.append(storage.owner)
            return None, storage.address + x._offset
        if storage not in self._regions:
            self._regions[storage] = Temporary(storage.size)
        return self._regions[storage], x._offset

    def _derived(
        self, calls: list[Call], region: Derived, maker: Program, arguments: Sequence[Word], operands: Sequence[Any]
    ) -> Word:
        assert isinstance(region.source.region, Argument)
        x, (source, offset) = operands[region.source.region.position], arguments[region.source.region.position]
        if _is_constant(x):
            # By the identity that compiled graphs give a constant, so that they share the packed form.
            identity = contents_of(x._storage), x._offset, x._type
            packed = pack(region, maker, functools.partial(Tensor.detach, x), identity)
            self._owners.append(packed)
            return None, packed.address
        calls.append((maker, [(source, offset + region.source.offset), made := (Temporary(region.size), 0)]))
        return made

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        given = list(map(laid_out, inputs, self._types))
        outputs = list(map(uninitialised, self._output_types))
        self._program.run(*[x._storage.address + x._offset for x in (*given, *outputs)])
        return outputs
