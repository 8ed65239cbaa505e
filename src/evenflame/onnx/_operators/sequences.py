"""Sequences, which are lists of tensors, and optional values, which may be None."""

from __future__ import annotations

from typing import Any

import numpy as np

import evenflame as ef
from evenflame import Tensor
from evenflame.onnx._known import Known, known
from evenflame.onnx._operators.registry import translates


def _checked(position: int, sequence: list[Tensor], most: int) -> int:
    if not -len(sequence) <= position <= most:
        raise IndexError(f"position {position} is outside a sequence of {len(sequence)} tensors.")
    return position + len(sequence) if position < 0 else position


@translates("SequenceEmpty", eager=True)
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@translates("SequenceConstruct", eager=True)
def sequence_construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@translates("SequenceLength", eager=True)
def sequence_length(sequence: list[Tensor]) -> Tensor:
    return known(np.array(len(sequence), np.int64))


@translates("SequenceAt", eager=True)
def sequence_at(sequence: list[Tensor], position: Known) -> Tensor:
    return sequence[_checked(position.number, sequence, len(sequence) - 1)]


@translates("SequenceInsert", eager=True)
def sequence_insert(sequence: list[Tensor], tensor: Tensor, position: Known | None = None) -> list[Tensor]:
    at = len(sequence) if position is None else _checked(position.number, sequence, len(sequence))
    return [*sequence[:at], tensor, *sequence[at:]]


@translates("SequenceErase", eager=True)
def sequence_erase(sequence: list[Tensor], position: Known | None = None) -> list[Tensor]:
    at = _checked(-1 if position is None else position.number, sequence, len(sequence) - 1)
    return [*sequence[:at], *sequence[at + 1 :]]


@translates("ConcatFromSequence", eager=True)
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return (ef.stack if new_axis else ef.cat)(sequence, axis)


@translates("SplitToSequence", eager=True)
def split_to_sequence(x: Tensor, split: Known | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(split.numbers if split.ndim else split.number, axis))


@translates("Optional", eager=True)
def optional(value: Any = None, *, type: Any = None) -> Any:
    return value


@translates("OptionalHasElement", eager=True)
def optional_has_element(value: Any = None) -> Tensor:
    return known(np.array(value is not None))


@translates("OptionalGetElement", eager=True)
def optional_get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional value is empty.")
    return value
