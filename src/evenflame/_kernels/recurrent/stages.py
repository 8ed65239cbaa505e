"""The rows that a recurrent step works on, and its elementwise stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflame._codegen.builder import (
    Buffer,
    Fixed,
    Pointer,
    Value,
    loop,
    minimum,
    spans,
    split_index,
    target,
)
from evenflame._kernels.recurrent.timeline import Moment, Work

_UNITS_PER_RUN = 256


class Rows(NamedTuple):
    """A kernel argument: a matrix with dense rows, one for each sequence or else one for each packed row."""

    data: Any
    stride: Any
    is_packed: Any

    @staticmethod
    def state(matrix: Buffer) -> Rows:
        return Rows(matrix, matrix.strides[0], Fixed(False))

    @staticmethod
    def packed(matrix: Buffer) -> Rows:
        return Rows(matrix, matrix.strides[0], Fixed(True))

    def split(self, count: int) -> list[Rows]:
        """Into equal groups of columns."""
        width = self.data.shape[1] // count
        return [self._replace(data=self.data.narrow(1, part * width, width)) for part in range(count)]

    def at(self, moment: Moment, row: Value) -> Pointer:
        return self.data + (moment.start + row if self.is_packed else row) * self.stride


Groups = Sequence[Sequence[Rows]]


class _Map(NamedTuple):
    formula: Any
    inputs: Any
    outputs: Any
    width: Any

    def run(self, moment: Moment) -> None:
        runs = split_index(self.width + (_UNITS_PER_RUN - 1), _UNITS_PER_RUN)[0]
        lanes = 2 * target().lanes(self.inputs[0][0].data.element)
        for item in loop(*moment.share(moment.rows * runs)):
            row, run = split_index(item, runs)
            inputs, outputs = (_lines(groups, moment, row) for groups in (self.inputs, self.outputs))
            for span in spans(run * _UNITS_PER_RUN, minimum((run + 1) * _UNITS_PER_RUN, self.width), lanes=lanes):
                results = self.formula(*([line[span] for line in group] for group in inputs))
                for group, values in zip(outputs, results, strict=True):
                    for line, value in zip(group, values, strict=False):
                        line[span] = value


def _lines(groups: Groups, moment: Moment, row: Value) -> list[list[Pointer]]:
    return [[rows.at(moment, row) for rows in group] for group in groups]


def elementwise(formula: Callable[..., Sequence[Sequence[Value]]], inputs: Groups, outputs: Groups) -> Work:
    """`outputs = formula(*inputs)`, where an empty group discards its results. The first input is a state."""
    cycles = inputs[0][0].data.numel * sum(map(len, inputs))
    return Work(_Map(Fixed(formula), inputs, outputs, inputs[0][0].data.shape[1]), parts=1, cycles=cycles)
