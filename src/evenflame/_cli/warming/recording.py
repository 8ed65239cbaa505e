"""Note every call that is planned, and plan it again for other sizes, threads and targets."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from evenflame._cli.warming.resizing import PlannedCall, Weights, concrete, resized_calls
from evenflame._codegen import cpython, jit, relocation
from evenflame._codegen.buffers import Buffer
from evenflame._codegen.forking import cached_property
from evenflame._codegen.free_lists import free_lists
from evenflame._codegen.kernel import Specialization
from evenflame._codegen.plan import Derived, Plan
from evenflame._codegen.targets import WITH_BYTE_DOT, Target
from evenflame._codegen.threads import get_num_threads, set_num_threads
from evenflame._compiler.jit.log_entry import Logger
from evenflame._compiler.jit.numbering import numbering_builtin
from evenflame._core import execution
from evenflame._core.grad_mode import no_grad
from evenflame._core.operators import ops
from evenflame._core.primitive import Primitive
from evenflame._core.shortcuts import shortcuts
from evenflame._core.tensor import Tensor
from evenflame._ops.unplanned import Bypass, Unplanned
from evenflame.nn.modules.module import register_module_parameter_registration_hook

_THREAD_COUNTS = (1, 4, 64)


class Recorder:
    def __init__(self) -> None:
        self._calls: list[PlannedCall] = []
        self._weights = Weights()
        Bypass.is_allowed = False
        execution.lowering_listeners.append(self._note)
        register_module_parameter_registration_hook(self._note_parameter)

    def _note(self, primitive: Primitive, operands: Sequence[Any], out: Any, hints: dict[str, Any]) -> None:
        self._calls.append(concrete(PlannedCall(primitive, tuple(operands), out, hints)))

    def _note_parameter(self, module: object, name: str, parameter: Tensor | None) -> None:
        if parameter is not None:
            self._weights.add(parameter._type.shape)

    @cached_property
    def _distinct_calls(self) -> list[PlannedCall]:
        """Each layer repeats the calls of the last, and each step of a decoder those of the last at a new length."""
        return list({self._outline(call): call for call in self._calls}.values())

    def _outline(self, call: PlannedCall) -> Hashable:
        def of(x: Any) -> Hashable:
            if not isinstance(x, Buffer):
                return x and x.element
            sizes = [size if size == 1 or size in self._weights.sizes else None for size in x.shape]
            return x.element, *sizes, *(min(stride, 2) for stride in x.strides)

        return call.primitive, *call.hints.items(), *map(of, (*call.operands, *call.outs))

    def generate(self, target: Target) -> int:
        """Put the target's kernels in the cache, and return how many there are."""
        _load_builtins()
        for define_all in list(cpython.loaded_definitions):
            jit.object_code(cpython.module_of(define_all, target)[0], target)
        threads, generated = get_num_threads(), set()
        try:
            for variant in (target, WITH_BYTE_DOT[target.name]):
                kernels = {launch.call.code for x in Unplanned.instances for launch in x.plan(variant).launches}
                for count in {threads, *_THREAD_COUNTS}:
                    set_num_threads(count)
                    for call in self._distinct_calls:
                        kernels |= self._explore(call, variant)
                generated |= {jit.kernel_object(code, variant)[0] for code in kernels}
        finally:
            set_num_threads(threads)
        return len(generated)

    def _explore(self, call: PlannedCall, target: Target) -> set[Specialization]:
        """Change one size at a time, and go on from each call that needs a kernel which the others did not."""
        found, waiting = set(_kernels_of(call, target)), [call]
        while waiting:
            for other in resized_calls(waiting.pop(), self._weights):
                if new := set(_kernels_of(other, target)) - found:
                    found |= new
                    waiting.append(other)
        return found


def _load_builtins() -> None:
    """These are generated only when first needed, which a short program may not have got to."""
    shortcuts.start()
    relocation.builtins()
    free_lists()
    numbering_builtin()
    Logger().native_entry()
    with no_grad():
        ops.zeros(1)


def _kernels_of(call: PlannedCall, target: Target) -> Iterator[Specialization]:
    plan = Plan(target)
    try:
        call.primitive.lower(plan, *call.operands, out=call.out, **call.hints)
    except (RuntimeError, ValueError, IndexError):
        return  # Running it would raise too.
    for part in (plan, *(region.plan for region in plan.regions() if isinstance(region, Derived))):
        yield from (launch.call.code for launch in part.launches)
