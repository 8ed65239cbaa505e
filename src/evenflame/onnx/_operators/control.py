"""Operators that run graphs. A graph reaches them as a function that already sees the values around it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

import evenflame as ef
from evenflame import Tensor
from evenflame.onnx._graph import ValueInfo
from evenflame.onnx._known import Known, known
from evenflame.onnx._operators.registry import translates


class Body(Protocol):
    outputs: Sequence[ValueInfo]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]: ...


def _stacked(steps: Sequence[Tensor], declared: ValueInfo, axis: int = 0) -> Tensor:
    if steps:
        return ef.stack(steps, axis)
    shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
    return ef.empty(0, *shape, dtype=declared.dtype).movedim(0, axis)


@translates("evenflame.Call", eager=True)
def call(*inputs: Any, body: Body) -> tuple[Any, ...]:
    return body(*inputs)


@translates("If", eager=True)
def branch(condition: Known, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    return then_branch() if condition.number else else_branch()


@translates("Loop", eager=True)
def loop(limit: Known | None = None, condition: Known | None = None, *carried: Any, body: Body) -> tuple[Any, ...]:
    count, going = len(carried), known(np.array(True)) if condition is None else condition
    rows = []
    for step in itertools.count() if limit is None else range(limit.number):
        if not going.number:
            break
        verdict, *results = body(known(np.array(step, np.int64)), going, *carried)
        going, carried = known(verdict), tuple(results[:count])
        rows.append(results[count:])
    scanned = enumerate(body.outputs[1 + count :])
    return *carried, *(_stacked([row[column] for row in rows], declared) for column, declared in scanned)


@translates("Scan", eager=True)
def scan(*inputs: Any, opset: int, directions: Sequence[int] = (), **attributes: Any) -> tuple[Tensor, ...]:
    if opset >= 9:
        return _scan(inputs, **attributes)
    if inputs[0] is not None:
        raise NotImplementedError("Scan of operator set 8 is not built with sequence_lens.")
    samples = zip(*(x.unbind() for x in inputs[1:]), strict=True)
    results = [_scan(sample, scan_input_directions=directions, **attributes) for sample in samples]
    return tuple(ef.stack(column) for column in zip(*results, strict=True))


def _scan(
    inputs: Sequence[Tensor],
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    count = len(inputs) - num_scan_inputs
    state, rows = inputs[:count], []
    sequences = [
        x.unbind(axis)[:: -1 if backward else 1]
        for x, axis, backward in _with_options(inputs[count:], scan_input_axes, scan_input_directions)
    ]
    for elements in zip(*sequences, strict=True):
        results = body(*state, *elements)
        state = results[:count]
        rows.append(results[count:])
    outputs = _with_options(body.outputs[count:], scan_output_axes, scan_output_directions)
    return *state, *(
        _stacked([row[column] for row in rows[:: -1 if backward else 1]], declared, axis)
        for column, (declared, axis, backward) in enumerate(outputs)
    )


def _with_options(items: Sequence[Any], axes: Sequence[int], directions: Sequence[int]) -> list[tuple[Any, int, int]]:
    return list(zip(items, axes or [0] * len(items), directions or [0] * len(items), strict=True))


@translates("SequenceMap", eager=True)
def sequence_map(sequence: list[Tensor], *others: Any, body: Body) -> tuple[list[Tensor], ...]:
    columns = [x if isinstance(x, list) else [x] * len(sequence) for x in (sequence, *others)]
    rows = [body(*row) for row in zip(*columns, strict=True)]
    return tuple([row[column] for row in rows] for column in range(len(body.outputs)))
