"""Collect ONNX nodes, for any operator set, from sizes that may be formulas."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from onnx import GraphProto, NodeProto, defs, helper

import evenflame as ef
from evenflame import Tensor
from evenflame._codegen.symbolic import is_symbolic
from evenflame.onnx._evaluation import evaluate
from evenflame.onnx._graph import Node
from evenflame.onnx._operators import TRANSLATIONS
from evenflame.onnx._tensors import CODES, as_proto, type_name

Made = TypeVar("Made")

MICROSOFT = "com.microsoft"
_FOLDED = {"Cast", "Concat", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}


def _arithmetic(op: str, *, reflected: bool = False) -> Callable[[Symbol, Any], Symbol]:
    def method(self: Symbol, other: Any) -> Symbol:
        operands = self, other if isinstance(other, Symbol) else self.like(other)
        dtype = ef.bool if op in ("Less", "Greater", "Equal") else self.dtype
        return self.writer.op(op, *(operands[::-1] if reflected else operands), dtype=dtype)

    return method


@dataclass(eq=False)
class Symbol:
    """A value in the file."""

    writer: Writer
    name: str
    dtype: ef.dtype

    def like(self, number: Any) -> Symbol:
        """A number, or another symbol, with this one's dtype."""
        return self.writer.converted(number, self.dtype)

    def to(self, dtype: ef.dtype) -> Symbol:
        return self if dtype is self.dtype else self.writer.op("Cast", self, dtype=dtype, to=CODES[dtype])

    def op(self, op: str, *others: Any, **attributes: Any) -> Symbol:
        return self.writer.op(op, self, *others, **attributes)

    def where(self, chosen: Any, otherwise: Any) -> Symbol:
        model = chosen if isinstance(chosen, Symbol) else otherwise
        if model.dtype is ef.bool:  # Engines lack Where on these.
            return self.op("And", model.like(chosen)).op("Or", self.op("Not").op("And", model.like(otherwise)))
        return self.op("Where", model.like(chosen), model.like(otherwise), dtype=model.dtype)

    def maximum(self, other: Any) -> Symbol:
        return self.op("Max", self.like(other)) if self.dtype.is_floating_point else (self > other).where(self, other)

    def minimum(self, other: Any) -> Symbol:
        return self.op("Min", self.like(other)) if self.dtype.is_floating_point else (self < other).where(self, other)

    def size(self, dim: int) -> Symbol:
        return self.shape.op("Gather", self.writer.converted(dim, ef.int64))

    @property
    def shape(self) -> Symbol:
        return self.writer.once(("shape", self.name), lambda: self.op("Shape", dtype=ef.int64))

    def reshape(self, shape: Symbol | Sequence[Any]) -> Symbol:
        return self.op("Reshape", self.writer.sizes(shape))

    def expand(self, shape: Symbol | Sequence[Any]) -> Symbol:
        return self.op("Expand", self.writer.sizes(shape))

    def unsqueeze(self, *dims: int) -> Symbol:
        return self.op("Unsqueeze", axes=dims) if dims else self

    def squeeze(self, *dims: int) -> Symbol:
        return self.op("Squeeze", axes=dims)

    def slice(self, dim: int, start: Any, end: Any, step: Any = 1) -> Symbol:
        return self.op("Slice", *(self.writer.sizes([part]) for part in (start, end, dim, step)))

    def swapped(self, ndim: int, first: int = -2, second: int = -1) -> Symbol:
        order = list(range(ndim))
        order[first], order[second] = order[second], order[first]
        return self if order == sorted(order) else self.op("Transpose", perm=order)

    __add__, __radd__ = _arithmetic("Add"), _arithmetic("Add", reflected=True)
    __sub__, __rsub__ = _arithmetic("Sub"), _arithmetic("Sub", reflected=True)
    __mul__, __rmul__ = _arithmetic("Mul"), _arithmetic("Mul", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("Div"), _arithmetic("Div", reflected=True)
    __lt__, __gt__, equals = _arithmetic("Less"), _arithmetic("Greater"), _arithmetic("Equal")

    def __mod__(self, other: Any) -> Symbol:
        other = self.like(other)
        if not self.dtype.is_floating_point:
            return self.op("Mod", other)
        rest = self.op("Mod", other, fmod=1)
        return (rest.op("Sign") * other < 0).where(rest + other, rest)

    def __floordiv__(self, other: Any) -> Symbol:
        other = self.like(other)
        if not self.dtype.is_floating_point:
            return (self - self % other) / other
        rest = self.op("Mod", other, fmod=1)
        quotient = ((self - rest) / other).op("Round") - (rest.op("Sign") * other < 0).to(self.dtype)
        ratio = self / other
        return (ratio.op("Abs") < math.inf).where(quotient, ratio)


class Writer:
    write_formula: Callable[[Any], Symbol]
    """Writes a symbolic size. Whoever gives this writer such sizes sets it."""

    def __init__(self, opset: int, *, folds: bool) -> None:
        self.opset, self.folds = opset, folds
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Tensor] = {}
        self.folded: dict[str, NodeProto] = {}
        """The node that each folded constant would have come from."""
        self.data_dims: dict[str, Symbol] = {}
        """The sizes that have been read from data, by name."""
        self._made: dict[Hashable, Any] = {}
        self._serials = itertools.count()
        self._literals: dict[Any, Symbol] = {}

    def has(self, op: str) -> bool:
        return bool(defs.has(op, self.opset))

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """What `make` wrote for this key before, if that can be seen from the graph that is being written."""
        if key not in self._made:
            self._made[key] = make()
        made: Made = self._made[key]
        return made

    def subgraph(self, body: Callable[..., Sequence[Symbol]], dtypes: Sequence[ef.dtype]) -> GraphProto:
        """The graph of a function of symbols, which may also read those of the graphs around it."""
        outer = self.nodes, self._made
        nodes: list[NodeProto] = []
        self.nodes, self._made = nodes, dict(self._made)
        try:
            inputs = [self.symbol("input", dtype) for dtype in dtypes]
            outputs = [x.op("Identity") for x in body(*inputs)]
        finally:
            self.nodes, self._made = outer
        taken, given = (
            [helper.make_tensor_value_info(x.name, CODES[x.dtype], None) for x in xs] for xs in (inputs, outputs)
        )
        return helper.make_graph(nodes, f"body_{next(self._serials)}", taken, given)

    def microsoft_op(self, op: str, inputs: Sequence[Symbol | None], **attributes: Any) -> Symbol:
        """One of ONNX Runtime's own operators, with a float32 result."""
        result, names = self.symbol(op, ef.float32), [x.name if x else "" for x in inputs]
        while not names[-1]:
            names.pop()
        self.nodes.append(helper.make_node(op, names, [result.name], result.name, domain=MICROSOFT, **attributes))
        return result

    def symbol(self, label: str, dtype: ef.dtype) -> Symbol:
        return Symbol(self, f"{label}::{next(self._serials)}", dtype)

    def constant(self, x: Tensor, name: str = "") -> Symbol:
        made = Symbol(self, name, x.dtype) if name else self.symbol("constant", x.dtype)
        self.constants[made.name] = x
        return made

    def converted(self, value: Any, dtype: ef.dtype) -> Symbol:
        """A symbol, a number or a list of numbers as a symbol of `dtype`."""
        if isinstance(value, Symbol):
            return value.to(dtype)
        if is_symbolic(value):
            return self.once(value.key, lambda: self.write_formula(value)).to(dtype)
        if (key := (repr(value), dtype)) not in self._literals:
            self._literals[key] = self.constant(ef.tensor(np.array(value)).to(dtype))
        return self._literals[key]

    def sizes(self, sizes: Symbol | Sequence[Any]) -> Symbol:
        return sizes if isinstance(sizes, Symbol) else self.vector(sizes, ef.int64)

    def vector(self, numbers: Sequence[Any], dtype: ef.dtype) -> Symbol:
        if not _varies(numbers):
            return self.converted(list(numbers), dtype)
        return self.op("Concat", *(self.converted(x, dtype).unsqueeze(0) for x in numbers), axis=0)

    def count(self, size: Any) -> Symbol:
        """0, 1, 2 and so on."""
        return self.op("Range", *(self.converted(number, ef.int64) for number in (0, size, 1)))

    def op(self, op: str, *inputs: Symbol | None, dtype: ef.dtype | None = None, **attributes: Any) -> Symbol:
        """The result has the first input's dtype, unless it is given."""
        return self.op_with_outputs(op, inputs, [dtype or next(filter(None, inputs)).dtype], **attributes)[0]

    def op_with_outputs(
        self, op: str, inputs: Sequence[Symbol | None], dtypes: Sequence[ef.dtype], **attributes: Any
    ) -> list[Symbol]:
        if not self.has(op):
            raise NotImplementedError(f"{op} needs opset_version={self._first_opset(op)} or later")
        schema, inputs = defs.get_schema(op, self.opset), list(inputs)
        for name in [name for name in attributes if name not in schema.attributes]:
            # Newer operator sets take as an input what older ones took as an attribute.
            if name not in (formal.name for formal in schema.inputs[len(inputs) :][:1]):
                raise NotImplementedError(f"{op} needs a later opset_version to have {name}")
            inputs.append(self.sizes(attributes.pop(name)))
        if inputs[0] and f"tensor({type_name(CODES[inputs[0].dtype])})" not in schema.inputs[0].types:
            raise NotImplementedError(f"{op} takes no {inputs[0].dtype._name} in operator set {self.opset}")
        if varying := [name for name, value in attributes.items() if _varies(value)]:
            raise NotImplementedError(f"the {varying[0]} of {op} cannot depend on a dynamic size")
        names = tuple(x.name if x else "" for x in inputs)
        if self._can_fold(op, names):
            return self.once((op, names, repr(attributes)), lambda: [self._fold(op, names, dtypes[0], attributes)])
        outputs = [self.symbol(op, dtype) for dtype in dtypes]
        attributes = {name: as_proto(x, "") if isinstance(x, Tensor) else x for name, x in attributes.items()}
        self.nodes.append(helper.make_node(op, names, [x.name for x in outputs], outputs[0].name, **attributes))
        return outputs

    def _can_fold(self, op: str, names: Sequence[str]) -> bool:
        if not self.folds or not all(name in self.constants for name in names):
            return False
        last = self.constants[names[-1]]
        return op in _FOLDED or (op == "Add" and not last.ndim and not last.is_floating_point())

    def _fold(self, op: str, names: Sequence[str], dtype: ef.dtype, attributes: dict[str, Any]) -> Symbol:
        result, inputs = self.symbol(op, dtype), list(names)
        self.folded[result.name] = helper.make_node(op, names, [result.name], result.name, **attributes)
        if "axes" in attributes:
            inputs.append(self.sizes(attributes.pop("axes")).name)
        node = Node(op, tuple(inputs), (result.name,), attributes, TRANSLATIONS[op])
        self.constants[result.name] = evaluate(node, self.constants)[0]
        return result

    @staticmethod
    def _first_opset(op: str) -> int:
        return next(version for version in itertools.count(1) if defs.has(op, version))


def _varies(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_varies, value))
    return isinstance(value, Symbol) or is_symbolic(value)
