"""One ONNX graph for every size that an exported program allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import evenflame as ef
from evenflame._compiler.export.encoding import decode
from evenflame._compiler.export.program import ExportedProgram
from evenflame._compiler.export.signature import Sizes, Varying
from evenflame._compiler.export.templates import DynamicShapeError, Template, sizes_text
from evenflame._compiler.ir.graph import Graph, Node, Value
from evenflame._compiler.ir.interpreter import evaluate
from evenflame.onnx._export.model import Walk
from evenflame.onnx._export.writer import Symbol, Writer

_STEPS = (1, 2, 5, 64)
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow"}
_OPERATORS |= {name: name.title() for name in ("sqrt", "exp", "log", "floor", "ceil", "round")}


class _Type(NamedTuple):
    dtype: ef.dtype
    shape: Sequence[Any]
    strides: Sequence[Any]


def _values(graph: Graph) -> list[Value]:
    return [*graph.inputs, *(x for node in graph.nodes for x in node.results)]


def _breadth(template: Template) -> float:
    return math.prod((1 << 30 if most is None else most) - least + 1 for least, most in template.box.values())


class DynamicWalk(Walk):
    """Where the program has several graphs, this takes that of the most sizes, and checks it against the others."""

    def __init__(self, program: ExportedProgram, writer: Writer, input_names: Sequence[str]) -> None:
        self.program, self.template = program, max(program._templates, key=_breadth)
        sizes = self.template.nearest(program._example)
        super().__init__(program._graph_at(sizes), writer, input_names)
        self._values = _values(self.graph)
        self.symbols |= {
            x: writer.constant(state.data, state.name)
            for x, state in zip(self.graph.inputs[len(input_names) :], program._state, strict=False)
        }
        self._probes = [
            self.template.nearest({dim: size + step * (at + 1) for at, (dim, size) in enumerate(sizes.items())})
            for step in (0, -1, *_STEPS)
        ]
        shapes = ([x.type.shape for x in _values(program._graph_at(probe))] for probe in self._probes)
        self._shapes = dict(zip(self._values, zip(*shapes, strict=True), strict=True))
        self._formulas: dict[str, Any] = {}

    def is_fixed(self, value: Value, dim: int) -> bool:
        return len({shape[dim] for shape in self._shapes.get(value, ())}) <= 1

    def shape_of(self, value: Value, name: str, labels: dict[str, str]) -> list[int | str]:
        """A size that varies has the label of the dim that it equals, or else one made from `name`."""
        dims = {tuple(probe[dim] for probe in self._probes): labels.get(dim, dim) for dim in self._probes[0]}
        return [
            size
            if self.is_fixed(value, at)
            else dims.get(tuple(shape[at] for shape in self._shapes[value]), f"{name}_{at}")
            for at, size in enumerate(value.type.shape)
        ]

    def parts(self, position: int, node: Node) -> tuple[Any, Sequence[Any]]:
        primitive, *operands = self.template.skeleton["nodes"][position]
        pairs = zip(node.operands, operands, strict=True)
        return self._decoded(primitive), [x if isinstance(x, Value) else self._decoded(data) for x, data in pairs]

    def _decoded(self, data: Any) -> Any:
        return decode(data, lambda index: self._number(self.template.formulas[index]), _Type)

    def _number(self, formula: Any) -> Any:
        if not isinstance(formula, list):
            return decode(formula, int)
        if (key := repr(formula)) not in self._formulas:
            self._formulas[key] = self._computed(*formula)
        return self._formulas[key]

    def _computed(self, kind: str, *operands: Any) -> Symbol:
        if kind == "dim":
            return self._dim(operands[0])
        if kind == "number":
            return self._number(self.template.formulas[operands[0]])  # type: ignore[no-any-return]
        if kind == "size":
            return self.symbol_of(self._values[operands[0]]).size(operands[1])
        numbers = [self._number(x) for x in operands]
        if (kind, numbers[0]) == ("*", 1) or (kind, numbers[-1]) in (("+", 0), ("//", 1)):
            return numbers[kind == "*"]
        is_real = kind in ("/", "sqrt", "float", "exp", "log") or any(
            isinstance(x, float) or getattr(x, "dtype", None) is ef.float64 for x in numbers
        )
        first, *rest = (self.writer.converted(x, ef.float64 if is_real else ef.int64) for x in numbers)
        if kind in ("//", "%", "float"):
            return first if kind == "float" else first // rest[0] if kind == "//" else first % rest[0]
        if kind in ("min", "max"):
            return first.minimum(rest[0]) if kind == "min" else first.maximum(rest[0])
        if kind == "trunc":
            return self.writer.converted(first, ef.int64)
        if kind not in _OPERATORS:
            raise NotImplementedError(f"a size's {kind} cannot be written as ONNX.")
        result = first.op(_OPERATORS[kind], *rest)
        return self.writer.converted(result, ef.int64) if kind in ("floor", "ceil", "round") else result

    def _dim(self, dim: str) -> Symbol:
        slots = zip(self.graph.inputs, self.program._signature.slots, strict=False)
        places = ((x, at, size) for x, slot in slots for at, size in enumerate(slot.shape) if isinstance(size, Varying))
        x, at, varying = next(place for place in places if place[2].dim == dim)
        size = self.symbol_of(x).size(at)
        return size if varying == Varying(dim) else (size - varying.shift) / varying.scale

    def check_other_graphs(self, examples: Sequence[ef.Tensor]) -> None:
        """Small sizes often take other steps to the same result. A model that does something else is refused."""
        program = self.program
        for template in program._templates:
            sizes = template.nearest(program._example)
            if template is not self.template and not self._agrees_at(sizes, examples):
                raise DynamicShapeError(
                    f"onnx.export: at {sizes_text(sizes)} the model computes something else than at "
                    f"{sizes_text(self._probes[0])}, and a file holds one graph. Give dynamic_shapes a Dim with a "
                    "narrower range, or leave that size static."
                )

    def _agrees_at(self, sizes: Sizes, examples: Sequence[ef.Tensor]) -> bool:
        program, inputs = self.program, []
        for x, slot in zip(examples, program._signature.slots, strict=True):
            for dim, size in enumerate(slot.type_at(sizes).shape):
                x = x.index_select(dim, ef.arange(size) % max(x.shape[dim], 1))
            inputs.append(x)

        def outputs(template: Template | None) -> list[ef.Tensor]:
            graph = program._graph_at(sizes, template)
            given = *inputs, *(state.data for state in program._state), *[0] * 2 * graph.draws
            return evaluate(graph.nodes, dict(zip(graph.inputs, given, strict=True)), graph.outputs)

        expected = outputs(None)
        try:
            pairs = list(zip(outputs(self.template), expected, strict=True))
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
            return False
        return all(x.shape == y.shape and ef.allclose(x, y, 1e-4, 1e-5, equal_nan=True) for x, y in pairs)
