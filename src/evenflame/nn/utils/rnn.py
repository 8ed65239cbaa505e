"""Batches of sequences that differ in length: padded to a rectangle, or packed step by step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor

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
    return ops.empty_like(permutation).scatter(0, permutation, ops.arange(len(permutation), device=permutation.device))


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
    sizes = ops.as_tensor(lengths, dtype=dtypes.int64, device="cpu")._array()
    if input.ndim < 2 or not input.numel():
        raise RuntimeError(f"pack_padded_sequence: expected steps and a batch, neither empty, but got {input._type}.")
    steps, batch = input.shape[1::-1] if batch_first else input.shape[:2]
    if sizes.shape != (batch,) or sizes.min() < 1 or sizes.max() > steps:
        raise RuntimeError(f"pack_padded_sequence: expected {batch} lengths from 1 to {steps}, but got {sizes}.")
    if enforce_sorted and (sizes[1:] > sizes[:-1]).any():
        raise RuntimeError("pack_padded_sequence: lengths must be in decreasing order, unless enforce_sorted=False.")
    order = np.argsort(-sizes, kind="stable")
    batch_sizes = np.count_nonzero(np.arange(sizes.max())[:, None] < sizes, axis=1)
    positions = _padded_positions(batch_sizes, order, (1, steps) if batch_first else (batch, 1))
    data = input.flatten(0, 1).index_select(0, positions)
    return PackedSequence(data, _indices(batch_sizes), None if enforce_sorted else _indices(order))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`: return the padded batch in its first order, and the lengths."""
    data, batch_sizes = sequence.data, sequence.batch_sizes._array()
    steps, batch = len(batch_sizes) if total_length is None else total_length, int(batch_sizes[0])
    if steps < len(batch_sizes):
        raise ValueError(f"pad_packed_sequence: total_length is {steps}, but a sequence has {len(batch_sizes)} steps.")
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
    longest, first = max(map(len, listed)), listed[0]
    padding = first.new_full((longest, *first.shape[1:]), padding_value)
    order = slice(None, None, 1 if padding_side == "right" else -1)
    return ops.stack([ops.cat([x.to(first.dtype), padding[len(x) :]][order]) for x in listed], 0 if batch_first else 1)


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
