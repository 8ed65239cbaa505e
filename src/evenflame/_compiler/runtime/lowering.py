"""Turn an optimised graph into calls on buffers, and those into one plan of kernel launches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from evenflame._codegen.buffers import Argument, Buffer, Number, Region
from evenflame._codegen.kernel import KernelCall
from evenflame._codegen.plan import Plan
from evenflame._codegen.symbolic import applied, is_symbolic
from evenflame._codegen.targets import Target
from evenflame._compiler.ir import graph as ir
from evenflame._compiler.ir.fused import WithEpilogue, is_flexible, main_of
from evenflame._compiler.ir.graph import Graph, Node, Operand, Value
from evenflame._compiler.ir.primitives import is_same_place, same_layout, viewed
from evenflame._compiler.passes.decoders import is_decoder
from evenflame._compiler.passes.placement import fresh_buffer, is_copy, place_values
from evenflame._compiler.passes.weight_packing import PackingPlan
from evenflame._core.execution import lower
from evenflame._core.primitive import Primitive, View
from evenflame._core.types import TensorType
from evenflame._kernels.copy import copy
from evenflame._ops.fusion import Elementwise
from evenflame._ops.pointwise import Pointwise, type_of
from evenflame._ops.products.primitive import MatMul


@dataclass(frozen=True, eq=False)
class Literal(Region):
    """A number that is written into the graph."""

    bits: int


class BufferCall(NamedTuple):
    """A primitive on the buffers where its operands and results lie. None stands for a copy."""

    primitive: Primitive | None
    operands: tuple[Any, ...]
    outs: tuple[Buffer, ...]
    weight_is_constant: bool = False

    def lower(self, plan: Plan, *, checks_layouts: bool = False) -> None:
        """`checks_layouts` is for buffers that were chosen for symbolic sizes, as if none of them were 1."""
        primitive, operands, outs, weight_is_constant = self
        if primitive is None:
            copy(plan, operands[0], outs[0])
            return
        if not any(out.numel for out in outs):
            return
        is_single = len(outs) == 1
        if type(primitive) not in (Elementwise, WithEpilogue, Pointwise) and not primitive.takes_epilogue:
            inferred = primitive.infer(*(x and type_of(x) for x in operands))
            is_single = not isinstance(inferred, tuple)
            if checks_layouts and not is_flexible(primitive, len(operands)):
                outs = tuple(_as_inferred(outs, [inferred] if is_single else inferred))
        hints = {"weight_is_constant": weight_is_constant} if isinstance(main_of(primitive), MatMul) else {}
        lower(plan, primitive, operands, outs[0] if is_single else outs, **hints)
        for written, out in zip(outs, self.outs, strict=True):
            if written.region is not out.region:
                copy(plan, written, out)


def _as_inferred(outs: Sequence[Buffer], types: Sequence[TensorType]) -> list[Buffer]:
    pairs = zip(outs, types, strict=True)
    return [x.buffer(out.region, out.offset) if same_layout(out, x) else fresh_buffer(x) for out, x in pairs]


class Lowering:
    """Gives each value a buffer, and emits the calls. The arguments are inputs, outputs and then `constants`."""

    def __init__(self, graph: Graph, output_types: Sequence[TensorType]) -> None:
        self.constants: list[Value] = []
        self.constant_regions: set[Region] = set()
        self.first_constant = len(graph.inputs) + len(output_types)
        self._packs_weights = not is_decoder(graph)
        self._buffers: dict[Value, Any] = {
            x: Number(Argument(at), x.type.dtype._scalar) if x.type.is_number else x.type.buffer(Argument(at))
            for at, x in enumerate(graph.inputs)
        }
        outputs = [type.buffer(Argument(at)) for at, type in enumerate(output_types, len(graph.inputs))]
        self._homes = place_values(graph, outputs, self._buffers)
        for node in graph.nodes:
            if not node.is_folded:
                self._buffers.update(zip(node.results, self._lower(node), strict=True))
        self._deliver(graph, outputs)
        del self._buffers, self._homes  # A plan lives long, and these take megabytes.

    def emit(self, call: BufferCall, node: Node | None) -> None:
        """`node` is the one that the call belongs to, or None for the copying of results."""
        raise NotImplementedError

    def constant_of(self, region: Region) -> Value:
        assert isinstance(region, Argument)
        return self.constants[region.position - self.first_constant]

    def _operand(self, x: Operand) -> Any:
        if x is None:
            return None
        if not isinstance(x, Value):
            return Number(Literal(bits_of(x)), ir.type_of(x).dtype._scalar)
        if x not in self._buffers:
            self._buffers[x] = x.type.buffer(region := Argument(self.first_constant + len(self.constants)))
            self.constants.append(x)
            self.constant_regions.add(region)
        return self._buffers[x]

    def _copy(self, source: Buffer, out: Buffer, node: Node | None) -> None:
        if not is_same_place(source, out):
            self.emit(BufferCall(None, (source,), (out,)), node)

    def _contiguous_copy(self, source: Buffer, node: Node | None) -> Buffer:
        self._copy(source, made := fresh_buffer(type_of(source).new()), node)
        return made

    def _lower(self, node: Node) -> list[Buffer]:
        operands = [self._operand(x) for x in node.operands]
        if isinstance(node.primitive, View):
            try:
                results = viewed(node.primitive, operands[0])
            except RuntimeError:
                results = viewed(node.primitive, self._contiguous_copy(operands[0], node))
        elif is_copy(node) and same_layout(operands[0], node.results[0].type) and node.results[0] not in self._homes:
            results = operands[:1]
        else:
            results = self._compute(node, operands)
        for at, x in enumerate(node.results):
            if x in self._homes:
                self._copy(results[at], self._homes[x], node)
                results[at] = self._homes[x]
        return results

    def _compute(self, node: Node, operands: list[Any]) -> list[Buffer]:
        primitive = node.primitive
        outs = [self._homes.get(x) or fresh_buffer(x.type) for x in node.results]
        if is_copy(node):
            self._copy(operands[0], outs[0], node)
            return outs
        if not is_flexible(primitive, len(operands)):
            # Its operands may lie otherwise than the passes intended, and it writes only what follows from that.
            outs = _as_inferred(outs, ir.infer(primitive, [x and type_of(x) for x in operands]))
        is_product = isinstance(main_of(primitive), MatMul)
        weight_is_constant = self._packs_weights and is_product and node.values[1].is_constant
        self.emit(BufferCall(primitive, tuple(operands), tuple(outs), weight_is_constant), node)
        return outs

    def _deliver(self, graph: Graph, outputs: list[Buffer]) -> None:
        for x, out in zip(graph.outputs, outputs, strict=True):
            self._copy(self._operand(x), out, None)
        targets = {self._buffers[target].region for target in graph.updates}
        staged = []
        for target, x in graph.updates.items():
            source, out = self._operand(x), self._buffers[target]
            if source.region in targets and not is_same_place(source, out):
                source = self._contiguous_copy(source, None)  # It lies in an input that these copies may overwrite.
            staged.append((source, out))
        for source, out in staged:
            self._copy(source, out, None)


class _GraphPlan(PackingPlan):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._shared: dict[Any, Any] = {}
        """Identical layers repeat their kernels and sizes, and separate copies would take megabytes."""

    def launch(self, call: KernelCall, **options: Any) -> None:
        share = self._shared.setdefault
        words = ((None, region.bits) if type(region) is Literal else (region, at) for region, at in call.words)
        kept = tuple([share(word, word) if word[0] is None else word for word in words])
        super().launch(KernelCall(share(call.code, call.code), kept), **options)


class Lowered(Lowering):
    """A graph of fixed sizes, as one plan."""

    def __init__(self, graph: Graph, output_types: Sequence[TensorType], target: Target) -> None:
        self.plan = _GraphPlan(target)
        self.launchers: list[Node | None] = []
        """The node that each launch belongs to."""
        super().__init__(graph, output_types)

    @property
    def argument_count(self) -> int:
        return self.first_constant + len(self.constants)

    def emit(self, call: BufferCall, node: Node | None) -> None:
        self.plan.constant_regions = self.constant_regions
        call.lower(self.plan)
        self.launchers += [node] * (len(self.plan.launches) - len(self.launchers))


def bits_of(number: float) -> int:
    if isinstance(number, float):
        return applied("float_bits", number)
    if is_symbolic(number):
        return number
    if not -(1 << 63) <= number < 1 << 64:
        raise OverflowError(f"{number} does not fit in 64 bits.")
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)
