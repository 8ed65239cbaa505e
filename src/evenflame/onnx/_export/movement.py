"""Views, copies, factories, gathers and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import evenflame as ef
from evenflame._codegen.symbolic import all_known_equal, is_symbolic, known_equal, sym_max, typical
from evenflame._compiler.ir.graph import Node, Value, infer
from evenflame._compiler.ir.primitives import Relayout, Update
from evenflame._compiler.ir.sizes import with_sizes
from evenflame._ops.assertions import Assert
from evenflame._ops.conversion import Convert, Copy
from evenflame._ops.factories import Count, Empty, Full
from evenflame._ops.gathering import CheckedIndex, Gather, Scatter
from evenflame._ops.joining import Concat, Flip
from evenflame._ops.padding import ConstantPad, EdgePad
from evenflame._ops.random.primitives import Dropout, Sample
from evenflame._ops.views import Detach, Diagonal, Expand, Permute, Reshape, Select, Slice, Split, Surround, Windows
from evenflame.onnx._export.converters import CONVERTERS, Call, before, converts
from evenflame.onnx._export.writer import Symbol

_BEFORE_THE_START = -(1 << 63)


@converts(Detach, Relayout, Convert, Assert)
def convert(call: Call, x: Symbol) -> Symbol:
    return x.to(call.dtype)


@converts(Copy)
def copy(call: Call, old: Symbol, source: Any) -> Symbol:
    return old.like(source).expand(old.shape)


@converts(Reshape)
def reshape(call: Call, x: Symbol) -> Symbol:
    shape = call.fields.shape
    # Without `allowzero`, which came with operator set 14, a size of 0 means the input's size.
    may_be_empty = any(call.writer.opset >= 14 if is_symbolic(size) else size == 0 for size in shape)
    return x.op("Reshape", call.writer.sizes(shape), allowzero=1) if may_be_empty else x.reshape(shape)


@converts(Permute)
def permute(call: Call, x: Symbol) -> Symbol:
    return x.op("Transpose", perm=call.fields.order) if call.ndim > 1 else x


@converts(Expand)
def expand(call: Call, x: Symbol) -> Symbol:
    return x.expand(call.fields.shape)


@converts(Slice)
def slice_of(call: Call, x: Symbol) -> Symbol:
    part = call.fields
    return x.slice(part.dim, part.start, part.start + part.length * part.step, part.step)


@converts(Select)
def select(call: Call, x: Symbol) -> Symbol:
    return x.op("Gather", call.writer.converted(call.fields.index, ef.int64), axis=call.fields.dim)


@converts(Split)
def split(call: Call, x: Symbol) -> list[Symbol]:
    sizes = call.fields.sizes
    return call.writer.op_with_outputs("Split", [x], [x.dtype] * len(sizes), axis=call.fields.dim, split=sizes)


@converts(Windows)
def windows(call: Call, x: Symbol) -> Symbol:
    dim, size, step, count = call.fields.dim, call.fields.size, call.fields.step, call.writer.count
    places = (count((x.size(dim) - size) / step + 1) * step).unsqueeze(1) + count(size)
    return x.op("Gather", places, axis=dim).op("Transpose", perm=[*_apart_from(call.ndim + 1, dim + 1), dim + 1])


@converts(Diagonal)
def diagonal(call: Call, x: Symbol) -> Symbol:
    offset, dims = call.fields.offset, (call.fields.rows, call.fields.columns)
    top, left, width = sym_max(-offset, 0), sym_max(offset, 0), x.size(dims[1])
    length = (x.size(dims[0]) - top).minimum(width - left)
    flat = x.op("Transpose", perm=[*_apart_from(call.ndim, *dims), *dims]).reshape([*[0] * (call.ndim - 2), -1])
    return flat.op("Gather", call.writer.count(length) * (width + 1) + (width * top + left), axis=-1)


def _apart_from(ndim: int, *dims: int) -> list[int]:
    return [dim for dim in range(ndim) if dim not in dims]


def _overwritten(call: Call, whole: Symbol, part: Symbol, steps: Sequence[Any]) -> Symbol:
    """The views that lead to the part are taken of the whole's positions, which then say where it goes."""
    places = call.writer.count(whole.op("Size", dtype=ef.int64)).reshape(whole.shape)
    # The converters of views read only their operand's rank, so its sizes may be the example's.
    type = with_sizes(call.node.results[0].type, typical).new()
    for view, result in steps:
        if view.__class__ not in CONVERTERS:
            raise NotImplementedError(f"ONNX cannot write through {view.name}")
        types = infer(with_sizes(view, typical), [type])
        views = CONVERTERS[view.__class__](replace(call, node=Node(view, [Value(type)], types)), places)
        places, type = views[result] if isinstance(views, list) else views, types[result]
    updates = part.expand(places.shape).reshape([-1])
    return whole.reshape([-1]).op("ScatterElements", places.reshape([-1]), updates).reshape(whole.shape)


@converts(Update)
def update(call: Call, whole: Symbol, part: Symbol) -> Symbol:
    return _overwritten(call, whole, part, call.fields.steps)


@converts(Surround)
def surround(call: Call, part: Symbol, filling: Any) -> Symbol:
    whole = part.like(filling).expand(call.fields.shape)
    return _overwritten(call, whole, part, [(call.fields.view, 0)])


@converts(Empty, Full)
def full(call: Call, value: Any = 0) -> Symbol:
    return call.writer.converted(value, call.dtype).expand(call.fields.type.shape)


@converts(Count)
def count(call: Call) -> Symbol:
    shape = call.fields.type.shape
    total = shape[0] if len(shape) == 1 else call.writer.sizes(shape).op("ReduceProd", keepdims=0)
    numbers = call.writer.count(total).to(call.dtype)
    return numbers if len(shape) == 1 else numbers.reshape(shape)


@converts(Concat)
def concat(call: Call, *parts: Symbol) -> Symbol:
    return call.writer.op("Concat", *(x.to(call.dtype) for x in parts), axis=call.fields.dim)


@converts(Flip)
def flip(call: Call, x: Symbol) -> Symbol:
    for dim in call.fields.dims:
        x = x.slice(dim, -1, _BEFORE_THE_START, -1)
    return x


def _margins(call: Call) -> Symbol:
    return call.writer.sizes([margin[end] for end in (0, 1) for margin in call.fields.margins])


@converts(ConstantPad)
def constant_pad(call: Call, x: Symbol, value: Any) -> Symbol:
    return x.op("Pad", _margins(call), x.like(value))


@converts(EdgePad)
def edge_pad(call: Call, x: Symbol) -> Symbol:
    if call.fields.mode != "circular":
        return x.op("Pad", _margins(call), mode="edge" if call.fields.mode == "replicate" else "reflect")
    for dim, (first, last) in enumerate(call.fields.margins):
        if not all_known_equal((first, last), (0, 0)):
            x = x.op("Gather", (call.writer.count(x.size(dim) + first + last) - first) % x.size(dim), axis=dim)
    return x


@converts(CheckedIndex)
def checked_index(call: Call, index: Symbol) -> Symbol:
    index = index.to(ef.int64)
    return (index < 0).where(index + call.fields.size, index)


@converts(Gather)
def gather(call: Call, x: Symbol, index: Symbol) -> Symbol:
    dim, source = call.fields.dim, before(call.node.operands[1], Expand)
    is_spread = all(known_equal(size, 1) for at, size in enumerate(source.type.shape) if at != dim)
    if call.fields.caller != "gather" and source.type.ndim == call.ndim and is_spread and _keeps_the_rest(call, source):
        return x.op("Gather", call.symbol_of(source).reshape([-1]), axis=dim)
    return x.op("GatherElements", index, axis=dim)


def _keeps_the_rest(call: Call, source: Value) -> bool:
    dim, (whole, index) = call.fields.dim, call.types
    return all_known_equal(index.shape, (*whole.shape[:dim], source.type.shape[dim], *whole.shape[dim + 1 :]))


@converts(Scatter)
def scatter(call: Call, x: Symbol, index: Symbol, source: Any) -> Symbol:
    reductions = {"replace": {}, "sum": {"reduction": "add"}, "prod": {"reduction": "mul"}}
    reductions |= {"amax": {"reduction": "max"}, "amin": {"reduction": "min"}}
    options = reductions[call.fields.combine]
    if call.writer.opset < (18 if call.fields.combine in ("amax", "amin") else 11):
        raise NotImplementedError("it needs opset_version=18 or later")
    return x.op("ScatterElements", index, x.like(source).expand(index.shape), axis=call.fields.dim, **options)


def _noise(call: Call, op: str, shape: Any) -> Symbol:
    return call.writer.converted(0, ef.float32).expand(shape).op(op, dtype=ef.float32)


@converts(Sample)
def sample(call: Call, *operands: Any) -> Symbol:
    law, shape = call.fields.law, call.fields.type.shape
    if law not in ("normal", "uniform", "bernoulli"):
        raise NotImplementedError(f"ONNX cannot draw from the {law} distribution")
    noise = _noise(call, "RandomNormalLike" if law == "normal" else "RandomUniformLike", shape)
    first, *others = (noise.like(x) for x in operands[:-2])
    if law == "bernoulli":
        return (noise < first).to(call.dtype)
    return (first + noise * (others[0] if law == "normal" else others[0] - first)).to(call.dtype)


@converts(Dropout)
def dropout(call: Call, x: Symbol, p: Any, *draw: Any) -> Symbol:
    return (_noise(call, "RandomUniformLike", x.shape) < call.writer.converted(p, ef.float32)).where(
        0, x / (1 - x.like(p))
    )
