"""Forward mode that remembers its steps, so that other tangents can follow them without the function being run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.execution import Runner
from evenflame._core.graph import Call
from evenflame._core.interpreters import Below, Operands
from evenflame._core.modes import changed_modes
from evenflame._core.primitive import Primitive
from evenflame._core.storage import Storage
from evenflame._core.tensor import Tensor
from evenflame._transforms.forward import Forward, Rule


class Linearization(Forward):
    def __init__(self) -> None:
        super().__init__()
        self._steps: list[Callable[[Forward], None]] = []
        self._readers: dict[Storage, list[tuple[list[Any], int]]] = {}
        """Where the steps hold each storage's values, which must be copied before they are overwritten."""

    def propagate(self, rule: Rule, operands: Sequence[Any], results: Sequence[Any], overwrites: bool = False) -> None:
        if self.concerns(operands):
            inputs, outputs = self._held(operands), self._held(results)

            def on_values(call: Call, *tangents: Tensor | None) -> Any:
                return rule(Call(inputs, outputs, call.needs), *tangents)

            self._steps.append(lambda level: level.propagate(on_values, operands, results, overwrites))
        super().propagate(rule, operands, results, overwrites)

    def propagate_to_views(self, rule: Rule, x: Tensor, views: Sequence[Tensor]) -> None:
        if self.differentiates(x):
            self._steps.append(lambda level: level.propagate_to_views(rule, x, views))
        super().propagate_to_views(rule, x, views)

    def propagate_copy(self, target: Tensor, source: Any) -> None:
        if self.concerns((target, source)):
            self._steps.append(lambda level: level.propagate_copy(target, source))
        super().propagate_copy(target, source)

    def _held(self, values: Sequence[Any]) -> list[Any]:
        held = list(values)
        for at, x in enumerate(held):
            if isinstance(x, Tensor):
                self._readers.setdefault(x._storage, []).append((held, at))
        return held

    def write(
        self, below: Below, primitive: Primitive, operands: Operands, targets: tuple[Tensor, ...], runner: Runner
    ) -> None:
        if primitive.is_copy or not self.concerns((*operands, *targets)):
            with changed_modes(stack=below.stack):
                for held, at in (reader for target in targets for reader in self._readers.pop(target._storage, ())):
                    held[at] = held[at].clone()
        super().write(below, primitive, operands, targets, runner)

    def push_forward(
        self, inputs: Sequence[Tensor], tangents: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> list[Tensor | None]:
        """The tangents of `outputs`, if the dual tensors `inputs` had had these."""
        level = Forward()
        try:
            for dual, tangent in zip(inputs, tangents, strict=True):
                level.set_tangent(dual, tangent)
            for step in self._steps:
                step(level)
            return list(map(level.tangent_of, outputs))
        finally:
            level.end()
