"""Recurrent layers: plain or packed, and with or without a projection."""

from __future__ import annotations

from typing import Any

import evenflame as ef
from evenflame._kernels.recurrent import Weights
from evenflame._ops.recurrent.primitives import Recurrence
from evenflame.onnx._export.converters import Call, converts
from evenflame.onnx._export.reductions import reduced
from evenflame.onnx._export.writer import Symbol
from evenflame.onnx._operators.recurrent import GATE_ORDERS


def _is_packed_or_projected(call: Call) -> bool:
    return call.node.operands[1] is not None or call.node.operands[-1] is not None


@converts(Recurrence, noted=_is_packed_or_projected)
def recurrence(
    call: Call, x: Symbol, batch_sizes: Symbol | None, h: Symbol, c: Symbol | None, *given: Any
) -> list[Symbol]:
    """The last states, and the output."""
    weights, states = Weights(*given), [state for state in (h, c) if state is not None]
    run = _as_one_operator if weights.projection is None else _as_scan
    if batch_sizes is None:
        return run(call, x, None, states, weights)
    # ONNX wants a rectangle of steps and sequences. In its row-major order, the live places are the packed rows.
    is_live = call.writer.count(h.size(0)) < batch_sizes.unsqueeze(1)
    places = is_live.reshape([-1])
    rows = places.to(ef.int64).op("CumSum", call.writer.converted(0, ef.int64)) - 1
    *lasts, outputs = run(call, x.op("Gather", rows.reshape(is_live.shape)), is_live, states, weights)
    return [*lasts, outputs.op("Flatten", axis=2).op("Compress", places, axis=0)]


def _as_one_operator(
    call: Call, x: Symbol, is_live: Symbol | None, states: list[Symbol], weights: Weights
) -> list[Symbol]:
    op, _, activation = call.fields.mode.partition("_")
    order, size = GATE_ORDERS[op], call.types[2].shape[1]
    rows = [order.index(gate) * size + unit for gate in range(len(order)) for unit in range(size)]

    def reordered(parameter: Symbol | None) -> Symbol:
        return x.like([0.0] * len(rows)) if parameter is None else parameter.op("Gather", call.writer.sizes(rows))

    biases = call.writer.op("Concat", reordered(weights.input_bias), reordered(weights.hidden_bias), axis=0)
    parameters = [y.unsqueeze(0) for y in (reordered(weights.input), reordered(weights.hidden), biases)]
    options: dict[str, Any] = {"hidden_size": size, "direction": "reverse" if call.fields.is_reversed else "forward"}
    options |= {"linear_before_reset": 1} if op == "GRU" else {}
    options |= {"activations": [activation.title()]} if op == "RNN" else {}
    lengths = is_live and reduced(is_live.to(ef.int32), "ReduceSum", [0], keepdim=False)
    inputs = [x, *parameters, lengths, *(state.unsqueeze(0) for state in states)]
    outputs, *lasts = call.writer.op_with_outputs(op, inputs, [x.dtype] * (1 + len(states)), **options)
    return [*(state.squeeze(0) for state in lasts), outputs.squeeze(1)]


def _as_scan(call: Call, x: Symbol, is_live: Symbol | None, states: list[Symbol], weights: Weights) -> list[Symbol]:
    """ONNX's LSTM has no projection, so its cell is written out."""
    writer, units = call.writer, call.types[3].shape[1]
    from_input = x.op("MatMul", weights.input.swapped(2))
    for bias in filter(None, (weights.input_bias, weights.hidden_bias)):
        from_input += bias

    def step(h: Symbol, c: Symbol, share: Symbol, is_live: Symbol | None = None) -> list[Symbol]:
        gates = h.op("Gemm", weights.hidden, share, transB=1)
        admit, forget, fresh, emit = writer.op_with_outputs("Split", [gates], [h.dtype] * 4, axis=1, split=[units] * 4)
        new_c = forget.op("Sigmoid") * c + admit.op("Sigmoid") * fresh.op("Tanh")
        new_h = (emit.op("Sigmoid") * new_c.op("Tanh")).op("MatMul", weights.projection.swapped(2))
        if is_live is not None:
            new_h, new_c = is_live.where(new_h, h), is_live.where(new_c, c)
        return [new_h, new_c, new_h]

    sequences = [from_input] if is_live is None else [from_input, is_live.unsqueeze(2)]
    inputs, way = [*states, *sequences], int(call.fields.is_reversed)
    body = writer.subgraph(step, [y.dtype for y in inputs])
    options = {"scan_input_directions": [way] * len(sequences), "scan_output_directions": [way]}
    return writer.op_with_outputs("Scan", inputs, [x.dtype] * 3, body=body, num_scan_inputs=len(sequences), **options)
