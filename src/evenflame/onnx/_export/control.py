"""Sizes, branches and loops that depend on data."""

from __future__ import annotations

import evenflame as ef
from evenflame._compiler.ir.control import Cond, Loop, ReadNumber
from evenflame._ops.nonzero import NonzeroPositions
from evenflame.onnx._export.converters import Call, converts
from evenflame.onnx._export.writer import Symbol


@converts(ReadNumber)
def read_number(call: Call, x: Symbol) -> Symbol:
    call.writer.data_dims[call.fields.dim] = x.to(ef.float64 if x.dtype.is_floating_point else ef.int64)
    return x


@converts(NonzeroPositions)
def nonzero_positions(call: Call, mask: Symbol) -> Symbol:
    return mask.op("NonZero", dtype=ef.int64).squeeze(0)


def _truth(x: Symbol) -> Symbol:
    return x.to(ef.bool).reshape([])


@converts(Cond)
def cond(call: Call, truth: Symbol, *operands: Symbol) -> list[Symbol]:
    writer, dtypes = call.writer, [x.type.dtype for x in call.node.results]
    if_true = writer.subgraph(lambda: call.inline(call.fields.if_true, operands), [])
    if_false = writer.subgraph(lambda: call.inline(call.fields.if_false, operands), [])
    return writer.op_with_outputs("If", [_truth(truth)], dtypes, then_branch=if_true, else_branch=if_false)


@converts(Loop)
def loop(call: Call, *operands: Symbol) -> list[Symbol]:
    """ONNX tests the condition after each turn, so it is also written once before the first."""
    count = len(call.fields.body.outputs)
    carried, captured = operands[:count], operands[count:]
    dtypes = [x.dtype for x in carried]

    def goes_on(*values: Symbol) -> Symbol:
        return _truth(call.inline(call.fields.condition, (*values, *captured))[0])

    def turn(number: Symbol, truth: Symbol, *values: Symbol) -> list[Symbol]:
        results = call.inline(call.fields.body, (*values, *captured))
        return [goes_on(*results), *results]

    body = call.writer.subgraph(turn, [ef.int64, ef.bool, *dtypes])
    for scalar in body.input[:2]:
        scalar.type.tensor_type.shape.SetInParent()
    return call.writer.op_with_outputs("Loop", [None, goes_on(*carried), *carried], dtypes, body=body)
