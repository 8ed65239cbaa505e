"""A quantized model as a module."""

from __future__ import annotations

import functools
from typing import Any

import evenflame as ef
from evenflame._compiler.export.program import ExportedProgram
from evenflame._compiler.ir.graph import Constant, Value
from evenflame._compiler.ir.interpreter import interpret
from evenflame._compiler.jit.plan_cache import MOST_PLANS
from evenflame._core.modes import changed_modes
from evenflame._core.tensor import Tensor
from evenflame._ops.quantized import IntegerConvolution, IntegerLinear
from evenflame.nn.modules.module import Module
from evenflame.quantization._samples import as_tensor


class QuantizedModel(Module):
    """What `quantize` returns, or what a loaded `program` of one makes. Call it as the samples called the original.

    It is for inference: results never require grad. Its integers, scales and other tensors are buffers.
    """

    __module__ = "evenflame.quantization"

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        if not isinstance(program, ExportedProgram):
            raise TypeError(f"QuantizedModel: expected an ExportedProgram, but got {type(program).__name__}.")
        self.training, self._program = False, program
        self._graph_at = functools.lru_cache(MOST_PLANS)(lambda sizes: program._graph_at(dict(sizes)))
        self._names: dict[Value, str] = {}
        for x in (*program._constants, *program._state):
            stem = name = (x.name or "constant").replace(".", "_")
            while hasattr(self, name):
                name = f"{stem}_{len(self._names)}" if name == stem else f"{name}_"
            self.register_buffer(name, x.data)
            self._names[x] = name

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizedModel, (self.program,)

    @property
    def program(self) -> ExportedProgram:
        """A copy as an exported program, to save or bundle. It accepts the same sizes."""
        old = self._program
        constants, state = (
            [Constant(self._tensor(x).clone(), x.name) for x in xs] for xs in (old._constants, old._state)
        )
        return ExportedProgram(old._signature, old._results, old._templates, constants, state, old._example)

    def _tensor(self, x: Value) -> Tensor:
        tensor: Tensor = getattr(self, self._names[x])
        return tensor

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        program = self._program
        tensors = program._signature.tensors_of(
            list(map(as_tensor, args)), {k: as_tensor(x) for k, x in kwargs.items()}
        )
        graph = self._graph_at(tuple(program._signature.sizes_of(tensors).items()))
        with changed_modes(grad=False):
            inputs = [*tensors, *map(self._tensor, program._state)]
            outputs = interpret(graph, inputs, {x: self._tensor(x) for x in program._constants})
            # An integer convolution's result is channels-last, where the original's may have been viewed flat.
            return program._results.made_from(x.contiguous() for x in outputs)

    def _apply(self, fn: Any, recurse: bool = True) -> QuantizedModel:
        probe = ef.empty(0, dtype=ef.float32)
        if fn(probe)._type is not probe._type:
            raise NotImplementedError("a quantized model keeps its dtypes, and stays on the CPU.")
        return self

    def extra_repr(self) -> str:
        kinds = [type(node.primitive) for node in self._program.graph.nodes]
        return f"int8 convolutions={kinds.count(IntegerConvolution)}, int8 linears={kinds.count(IntegerLinear)}"
