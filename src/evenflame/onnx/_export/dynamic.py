"""One ONNX graph for every size that an exported program allows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import evenflame as ef
from evenflame._codegen.symbolic import is_symbolic, known_equal, substituted, typical
from evenflame._compiler.export.program import ExportedProgram
from evenflame._compiler.export.signature import Sizes, Varying
from evenflame._compiler.export.templates import DynamicShapeError, Template, sizes_text
from evenflame._compiler.ir.graph import Graph, Value
from evenflame._compiler.ir.interpreter import evaluate
from evenflame._core.size_algebra import SizeEnvironment
from evenflame.onnx._export.converters import Call
from evenflame.onnx._export.equivalence import differ_only_in_copies
from evenflame.onnx._export.model import Walk
from evenflame.onnx._export.writer import Symbol, Writer

_MANY = 1 << 30
_MOST_BYTES_COMPARED = 1 << 29
_ERRORS_OF_WRONG_SIZES = (RuntimeError, IndexError, ValueError, ZeroDivisionError)
_UNARY = {name: name.title() for name in ("sqrt", "exp", "log", "floor", "ceil", "round")}
_BINARY = {
    "+": Symbol.__add__,
    "-": Symbol.__sub__,
    "*": Symbol.__mul__,
    "/": Symbol.__truediv__,
    "//": Symbol.__floordiv__,
    "%": Symbol.__mod__,
    "**": lambda base, exponent: base.op("Pow", exponent),
    "min": Symbol.minimum,
    "max": Symbol.maximum,
}


def _merit(template: Template, example: Sizes) -> tuple[int, bool, int]:
    """The file's graph has the most dims that vary, then relates them as the example does, then has the most sizes."""
    counts = [min(most or _MANY, _MANY) - least + 1 for least, most in template.box.values()]
    return sum(count > 1 for count in counts), template._replace(box={}).covers(example), math.prod(counts)


class DynamicWalk(Walk):
    """Where the program has several graphs, this takes that of the most sizes, and checks it against the others."""

    def __init__(self, program: ExportedProgram, writer: Writer, input_names: Sequence[str]) -> None:
        self.program, self.template = program, max(program._templates, key=lambda x: _merit(x, program._example))
        self._example, self._environment = self.template.nearest(program._example), SizeEnvironment()
        self._dims = self.template.declare(self._environment, self._example)
        super().__init__(program._graph_at(self._dims, self.template), writer, input_names)
        self.symbols |= {
            x: writer.constant(state.data, state.name)
            for x, state in zip(self.graph.inputs[len(input_names) :], program._state, strict=False)
        }
        writer.write_formula = self._formula
        self._solved = {dim: x for dim, x in self._dims.items() if is_symbolic(x) and x.definition != ("dim", dim)}
        """The dims that equal a formula of others wherever this graph holds, as a decoder's total length does."""

    def shape_of(self, value: Value, name: str, labels: dict[str, str]) -> list[int | str]:
        """A size that varies has the label of the dim that it equals, or else one made from `name`."""

        def label(size: Any, at: int) -> str:
            equal = (labels.get(dim, dim) for dim, symbol in self._dims.items() if known_equal(size, symbol))
            return next(equal, f"{name}_{at}")

        sizes = map(self._environment.simplified, value.type.shape)
        return [label(size, at) if is_symbolic(size) else size for at, size in enumerate(sizes)]

    def converted(self, call: Call, operands: Sequence[Any]) -> list[Symbol]:
        conditions = self._environment.conditions
        count = len(conditions)
        results = super().converted(call, operands)
        if len(conditions) > count:
            raise DynamicShapeError(
                f"onnx.export: {call.node.primitive.name} can be written only for {conditions[count]}. "
                "Leave that size static."
            )
        return results

    def _formula(self, x: Any) -> Symbol:
        """A symbolic number as a scalar of int64 or float64."""
        name, *operands = x.definition
        if name == "dim":
            return self._dim(operands[0])
        has_floats = name in ("/", "sqrt", "exp", "log") or any(isinstance(y, float) for y in (x, *operands))
        numbers = [self.writer.converted(y, ef.float64 if has_floats else ef.int64) for y in operands]
        if name in _BINARY:
            result: Symbol = functools.reduce(_BINARY[name], numbers)
        elif name in _UNARY:
            result = numbers[0].op(_UNARY[name])
        elif name in ("float", "trunc"):
            result = numbers[0]
        else:
            raise NotImplementedError(f"a size's {name} cannot be written as ONNX.")
        return result.to(ef.float64 if isinstance(x, float) else ef.int64)

    def _dim(self, dim: str) -> Symbol:
        if dim in self.writer.data_dims:
            return self.writer.data_dims[dim]
        slots = zip(self.graph.inputs, self.program._signature.slots, strict=False)
        places = ((x, at, size) for x, slot in slots for at, size in enumerate(slot.shape) if isinstance(size, Varying))
        x, at, varying = next(place for place in places if place[2].dim == dim)
        size = self.symbol_of(x).size(at)
        return size if varying == Varying(dim) else (size - varying.shift) / varying.scale

    def check_other_graphs(self, examples: Sequence[ef.Tensor]) -> None:
        """Small sizes often take other steps to the same result. A model that does something else is refused."""
        program = self.program
        if len(program._templates) > 1 and any(template.data_dims for template in program._templates):
            raise DynamicShapeError(
                "onnx.export: the model has sizes that depend on data, and branches on a size in Python, but a file "
                "holds one graph. Write the branch with cond."
            )
        needs_equations = False
        for template in program._templates:
            sizes = template.nearest(program._example)
            if template is self.template or self._agrees_at(sizes, examples):
                continue
            related = sizes | {dim: substituted(x, sizes, {}) for dim, x in self._solved.items()}
            needs_equations = True
            if related == sizes or (template.covers(related) and not self._agrees_at(related, examples)):
                raise DynamicShapeError(
                    f"onnx.export: at {sizes_text(sizes)} the model computes something else than at "
                    f"{sizes_text(self._example)}, and a file holds one graph. Give dynamic_shapes a Dim with a "
                    "narrower range, or leave that size static."
                )

        if needs_equations:
            self._require_equations()

    def _require_equations(self) -> None:
        """Make the file fail where its inputs' sizes break them. ONNX cannot assert, but it checks an index."""
        used = {x for node in self.graph.nodes for x in node.values} | set(self.graph.outputs)
        inputs = [x for x in self.graph.inputs[: len(self.program._signature.slots)] if x in used]
        gaps = [(self._dim(dim) - x).op("Abs") for dim, x in self._solved.items()]
        zero = self.writer.sizes([0]).op("Gather", functools.reduce(Symbol.__add__, gaps))
        self.writer.nodes[-1].name = "sizes must be related as in the example, such as total = past + new"
        smallest = min(inputs, key=lambda x: typical(x.type.numel))
        self.symbols[smallest] = (x := self.symbols[smallest]).reshape(x.shape + zero)

    def _agrees_at(self, sizes: Sizes, examples: Sequence[ef.Tensor]) -> bool:
        program = self.program
        other = program._graph_at(sizes)
        try:
            own = program._graph_at(sizes, self.template)
        except _ERRORS_OF_WRONG_SIZES:
            return False
        if differ_only_in_copies(own, other):
            return True
        if _largest_bytes(other) > max(_MOST_BYTES_COMPARED, 4 * _largest_bytes(self.graph)):
            raise DynamicShapeError(
                f"onnx.export: the model takes other steps at {sizes_text(sizes)}, which is too large to compare with "
                "the graph in the file. Give dynamic_shapes a Dim with a narrower range, or leave that size static."
            )
        inputs = []
        for x, slot in zip(examples, program._signature.slots, strict=True):
            for dim, size in enumerate(slot.type_at(sizes).shape):
                x = x.index_select(dim, ef.arange(size) % max(x.shape[dim], 1))
            inputs.append(x)

        def outputs(graph: Graph) -> list[ef.Tensor]:
            given = *inputs, *(state.data for state in program._state), *[0] * 2 * graph.draws
            return evaluate(graph.nodes, dict(zip(graph.inputs, given, strict=True)), graph.outputs)

        expected = outputs(other)
        try:
            pairs = list(zip(outputs(own), expected, strict=True))
        except _ERRORS_OF_WRONG_SIZES:
            return False
        return all(x.shape == y.shape and ef.allclose(x, y, 1e-4, 1e-5, equal_nan=True) for x, y in pairs)


def _largest_bytes(graph: Graph) -> int:
    """Of any value in it, at the example's sizes if it has symbols."""
    values = (*graph.inputs, *(x for node in graph.nodes for x in node.results))
    return max((math.prod(map(typical, x.type.shape)) * x.type.dtype.itemsize for x in values), default=0)
