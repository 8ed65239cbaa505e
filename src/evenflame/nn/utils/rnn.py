"""Batches of sequences that differ in length: padded to a rectangle, or packed step by step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from evenflame._codegen.symbolic import sym_int
from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops import long_lists
from evenflame._ops.unplanned import are_unwatched

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def _converter(dtype: dtypes.dtype) -> Callable[[PackedSequence], PackedSequence]:
    return lambda self: self.to(dtype)


class PackedSequence(_Fields):
    """`data` has the first step of every sequence, longest first, then the second step of those that have one...

    `batch_sizes` counts the sequences at each step. `sorted_indices` gives the position that each had in the batch,
    and `unsorted_indices` is its inverse. Both are None if the batch came in that order.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            data, batch_sizes = data[0], data[1]
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert `data`."""
        data = self.data.to(*args, **kwargs)
        return self if data is self.data else self._replace(data=data)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        return self.to("cuda")

    def pin_memory(self) -> Self:
        return self

    def is_pinned(self) -> bool:
        return False

    is_cuda = False
    double, float, half = map(_converter, (dtypes.float64, dtypes.float32, dtypes.float16))
    long, int, short = map(_converter, (dtypes.int64, dtypes.int32, dtypes.int16))
    char, byte = map(_converter, (dtypes.int8, dtypes.uint8))


def _indices(array: np.ndarray) -> Tensor:
    return ops.tensor(array, dtype=dtypes.int64, device="cpu")


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """Return the order that undoes `permutation`."""
    if permutation is None:
        return None
    return ops.empty_like(permutation).scatter(
        0, permutation, ops.arange(permutation.shape[0], device=permutation.device)
    )


def _padded_positions(batch_sizes: np.ndarray, order: np.ndarray, strides: tuple[int, int]) -> Tensor:
    """Where each packed row lies among padded ones, given their strides by step and by sequence."""
    steps, ranks = np.nonzero(np.arange(len(order)) < batch_sizes[:, None])
    return _indices(steps * strides[0] + order[ranks] * strides[1])


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack the first `lengths[n]` steps of each sequence in a (steps, batch, *) tensor.

    `enforce_sorted` asks that the longest come first already.
    """
    given = ops.as_tensor(lengths, dtype=dtypes.int64, device="cpu")
    if input.ndim < 2 or not input.numel():
        raise RuntimeError(f"pack_padded_sequence: expected steps and a batch, neither empty, but got {input._type}.")
    steps, batch = input.shape[1::-1] if batch_first else input.shape[:2]
    if given._tracer_of_values():
        return _traced_pack(input.transpose(0, 1) if batch_first else input, given, enforce_sorted)
    sizes = given._array()
    if sizes.shape != (batch,) or sizes.min() < 1 or sizes.max() > steps:
        raise RuntimeError(f"pack_padded_sequence: expected {batch} lengths from 1 to {steps}, but got {sizes}.")
    if enforce_sorted and (sizes[1:] > sizes[:-1]).any():
        raise RuntimeError("pack_padded_sequence: lengths must be in decreasing order, unless enforce_sorted=False.")
    order = np.argsort(-sizes, kind="stable")
    batch_sizes = np.count_nonzero(np.arange(sizes.max())[:, None] < sizes, axis=1)
    positions = _padded_positions(batch_sizes, order, (1, steps) if batch_first else (batch, 1))
    data = input.flatten(0, 1).index_select(0, positions)
    return PackedSequence(data, _indices(batch_sizes), None if enforce_sorted else _indices(order))


def _traced_pack(input: Tensor, lengths: Tensor, enforce_sorted: bool) -> PackedSequence:
    """Under export, in operators, since the lengths are not known yet. `input` has its steps first."""
    steps, batch = input.shape[:2]
    if lengths.shape != (batch,):
        raise RuntimeError(f"pack_padded_sequence: expected {batch} lengths, but got {lengths._type}.")
    are_valid = (lengths >= 1) & (lengths <= steps)
    ops._assert_async(are_valid, "pack_padded_sequence: each length must be from 1 to the number of steps.")
    falling, order = lengths.sort(descending=True, stable=True)
    if enforce_sorted:
        message = "pack_padded_sequence: lengths must be in decreasing order, unless enforce_sorted=False."
        ops._assert_async(falling == lengths, message)
    longest = lengths._tracer_of_values().symbol_for(falling[0], 1, steps)
    is_active = ops.arange(longest).unsqueeze(1) < falling
    step, rank = is_active.nonzero(as_tuple=True)
    data = input.flatten(0, 1).index_select(0, step * batch + order[rank])
    batch_sizes = is_active.sum(1)
    batch_sizes._first = batch
    return PackedSequence(data, batch_sizes, None if enforce_sorted else order)


def _batch_of(batch_sizes: Any) -> int:
    """The number of sequences. Under export it is the size that was packed, where reading it would make a new one."""
    batch: int = batch_sizes._first if hasattr(batch_sizes, "_first") else sym_int(batch_sizes[0])
    return batch


def _traced_pad(sequence: PackedSequence, steps: int, padding_value: float) -> tuple[Tensor, Tensor]:
    data, batch = sequence.data, _batch_of(sequence.batch_sizes)
    is_active = ops.arange(batch) < sequence.batch_sizes.unsqueeze(1)
    is_active = ops.constant_pad_nd(is_active, (0, 0, 0, steps - is_active.shape[0])).flatten()
    # An inactive place reads the row of padding that follows the data.
    rows = ops.where(is_active, is_active.cumsum(0) - 1, data.shape[0]).view(steps, batch)
    lengths = is_active.view(steps, batch).sum(0)
    if (order := sequence.unsorted_indices) is not None:
        rows, lengths = rows[:, order], lengths[order]
    return ops.cat([data, data.new_full((1, *data.shape[1:]), padding_value)])[rows], lengths


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`: return the padded batch in its first order, and the lengths."""
    longest = sequence.batch_sizes.shape[0]
    if (steps := longest if total_length is None else total_length) < longest:
        raise ValueError(f"pad_packed_sequence: total_length is {steps}, but a sequence has {longest} steps.")
    if sequence.batch_sizes._tracer_of_values():
        padded, counts = _traced_pad(sequence, steps, padding_value)
        return padded.transpose(0, 1).contiguous() if batch_first else padded, counts
    data, batch_sizes, batch = sequence.data, sequence.batch_sizes._array(), _batch_of(sequence.batch_sizes)
    order = np.arange(batch) if sequence.sorted_indices is None else sequence.sorted_indices._array()
    lengths = np.count_nonzero(np.argsort(order, kind="stable") < batch_sizes[:, None], axis=0)
    shape, strides = ((batch, steps), (1, steps)) if batch_first else ((steps, batch), (batch, 1))
    padding = data.new_full((steps * batch, *data.shape[1:]), padding_value)
    padded = padding.index_copy(0, _padded_positions(batch_sizes, order, strides), data)
    return padded.unflatten(0, shape), _indices(lengths)


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack (length, *) tensors as (longest, batch, *), padding each on the "right" or the "left"."""
    listed = list(sequences)
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side must be 'left' or 'right', but got {padding_side!r}.")
    if not listed:
        raise RuntimeError("pad_sequence: got no sequences.")
    padded = None
    if set(map(type, listed)) == {Tensor} and are_unwatched(listed):
        padded = long_lists.padded(listed, padding_value, on_left=padding_side == "left")
    if padded is None:
        padded = _joined_with_padding(listed, padding_value, padding_side)
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def _joined_with_padding(listed: list[Tensor], padding_value: float, padding_side: str) -> Tensor:
    lengths, first = list(map(len, listed)), listed[0]
    padding = first.new_full((max(lengths), *first.shape[1:]), padding_value)
    order = slice(None, None, 1 if padding_side == "right" else -1)
    step = tuple(first.shape)[1:]
    if any(tuple(x.shape)[1:] != step for x in dict.fromkeys([x._type for x in listed])):
        shapes = sorted({tuple(x.shape[1:]) for x in listed})
        raise RuntimeError(f"pad_sequence: sequences may differ only in length, but their steps have shapes {shapes}.")
    fills = {length: padding[length:] for length in set(lengths)}
    pieces = [piece for x, n in zip(listed, lengths, strict=True) for piece in (x.to(first.dtype), fills[n])[order]]
    return ops.cat(pieces).view(len(listed), *padding.shape)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """Undo `pad_sequence`."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[:length].clone() for row, length in zip(rows, map(int, lengths), strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack (length, *) tensors."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undo `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
