"""Turn an optimised graph into one plan of kernel launches."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from evenflame._codegen.buffers import Argument, Buffer, Number, Region
from evenflame._codegen.kernel import KernelCall
from evenflame._codegen.targets import Target
from evenflame._compiler.ir import graph as ir
from evenflame._compiler.ir.fused import is_flexible, main_of
from evenflame._compiler.ir.graph import Graph, Node, Operand, Value
from evenflame._compiler.ir.primitives import copy_unless_there, same_layout, viewed
from evenflame._compiler.passes.placement import fresh_buffer, is_copy, place_values
from evenflame._compiler.passes.weight_packing import PackingPlan
from evenflame._core.primitive import View
from evenflame._core.types import TensorType
from evenflame._kernels.copy import copy
from evenflame._ops.pointwise import type_of
from evenflame._ops.products.primitive import MatMul


@dataclass(frozen=True, eq=False)
class _Literal(Region):
    bits: int


class _GraphPlan(PackingPlan):
    def launch(self, call: KernelCall, **options: Any) -> None:
        words = tuple((None, region.bits) if type(region) is _Literal else (region, at) for region, at in call.words)
        super().launch(replace(call, words=words), **options)


class Lowered:
    """The plan's arguments are the graph's inputs, its outputs, and then `constants`."""

    def __init__(self, graph: Graph, output_types: Sequence[TensorType], target: Target) -> None:
        self.plan = _GraphPlan(target)
        self.constants: list[Value] = []
        self.launchers: list[Node | None] = []
        """The node that each launch belongs to, or None for the copying of results."""
        self._first_constant = len(graph.inputs) + len(output_types)
        self._buffers: dict[Value, Any] = {
            x: Number(Argument(at), x.type.dtype._scalar) if x.type.is_number else x.type.buffer(Argument(at))
            for at, x in enumerate(graph.inputs)
        }
        outputs = [type.buffer(Argument(at)) for at, type in enumerate(output_types, len(graph.inputs))]
        self._homes = place_values(graph, outputs, self._buffers)
        for node in graph.nodes:
            if not node.is_folded:
                self._buffers.update(zip(node.results, self._lower(node), strict=True))
                self._attribute(node)
        self._deliver(graph, outputs)
        self._attribute(None)

    @property
    def argument_count(self) -> int:
        return self._first_constant + len(self.constants)

    def constant_of(self, region: Region) -> Value:
        assert isinstance(region, Argument)
        return self.constants[region.position - self._first_constant]

    def _attribute(self, node: Node | None) -> None:
        self.launchers += [node] * (len(self.plan.launches) - len(self.launchers))

    def _operand(self, x: Operand) -> Any:
        if x is None:
            return None
        if not isinstance(x, Value):
            return Number(_Literal(bits_of(x)), ir.type_of(x).dtype._scalar)
        if x not in self._buffers:
            self._buffers[x] = x.type.buffer(region := Argument(self.argument_count))
            self.constants.append(x)
            self.plan.constant_regions.add(region)
        return self._buffers[x]

    def _lower(self, node: Node) -> list[Buffer]:
        operands = [self._operand(x) for x in node.operands]
        if isinstance(node.primitive, View):
            results = self._view(node.primitive, operands[0])
        elif is_copy(node) and same_layout(operands[0], node.results[0].type) and node.results[0] not in self._homes:
            results = operands[:1]
        else:
            results = self._compute(node, operands)
        for at, x in enumerate(node.results):
            if x in self._homes:
                copy_unless_there(self.plan, results[at], self._homes[x])
                results[at] = self._homes[x]
        return results

    def _view(self, view: View, source: Buffer) -> list[Buffer]:
        try:
            results = viewed(view, source)
        except RuntimeError:
            copy(self.plan, source, source := self.plan.temporary(source.element, source.shape))
            results = viewed(view, source)
        return results

    def _compute(self, node: Node, operands: list[Any]) -> list[Buffer]:
        primitive = node.primitive
        outs = [self._homes.get(x) or fresh_buffer(x.type) for x in node.results]
        if is_copy(node):
            copy_unless_there(self.plan, operands[0], outs[0])
            return outs
        if not is_flexible(primitive, len(operands)):
            # Its operands may lie otherwise than the passes intended, and it writes only what follows from that.
            types = ir.infer(primitive, [x and type_of(x) for x in operands])
            pairs = zip(outs, types, strict=True)
            outs = [x.buffer(out.region, out.offset) if same_layout(out, x) else fresh_buffer(x) for out, x in pairs]
        hints = {"weight_is_constant": node.operands[1].is_constant} if isinstance(main_of(primitive), MatMul) else {}
        if any(out.numel for out in outs):
            is_single = len(outs) == 1 and not _returns_tuple(node)
            primitive.lower(self.plan, *operands, out=outs[0] if is_single else tuple(outs), **hints)
        return outs

    def _deliver(self, graph: Graph, outputs: list[Buffer]) -> None:
        for x, out in zip(graph.outputs, outputs, strict=True):
            copy_unless_there(self.plan, self._operand(x), out)
        targets = {self._buffers[target].region for target in graph.updates}
        late = [(self._operand(x), self._buffers[target]) for target, x in graph.updates.items()]
        staged = []
        for source, out in late:
            if source != out and source.region in targets:
                # It lies in an input that one of these copies may overwrite.
                copy(self.plan, source, source := self.plan.temporary(source.element, source.shape))
            staged.append((source, out))
        for source, out in staged:
            copy_unless_there(self.plan, source, out)


def _returns_tuple(node: Node) -> bool:
    return isinstance(node.primitive.infer(*map(ir.type_of, node.operands)), tuple)


def bits_of(number: float) -> int:
    if isinstance(number, float):
        return int(struct.unpack("<q", struct.pack("<d", number))[0])
    if not -(1 << 63) <= number < 1 << 64:
        raise OverflowError(f"{number} does not fit in 64 bits.")
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)
