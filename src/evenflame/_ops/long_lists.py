"""Join a long list of tensors with no plan of its own, which would take a launch, and far longer to make, for each."""

from __future__ import annotations

import array
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from evenflame._codegen.buffers import Argument, Buffer, Number
from evenflame._codegen.plan import Plan
from evenflame._codegen.program import Program
from evenflame._codegen.scalars import I64, UNSIGNED_OF_SIZE
from evenflame._codegen.targets import Target, host_target
from evenflame._core.types import TensorType
from evenflame._kernels.concatenation import concatenate

_SHORTEST = 12
_NARROWEST_ROWS = 4
_MOST_NARROW_ROWS = 256
_BYTES_WORTH_THREADS = 1 << 18


@functools.cache
def _program(target: Target, itemsize: int, is_large: bool) -> Program:
    plan, elements = Plan(target), (UNSIGNED_OF_SIZE[itemsize], I64, I64)
    out, addresses, starts = (Buffer(Argument(at), element, (), ()) for at, element in enumerate(elements))
    concatenate(plan, out, addresses, starts, Number(Argument(3), I64), Number(Argument(4), I64), is_large << 24)
    return Program(plan, 5)


class Concatenation:
    """Runs as a `Draft` does, and is never replaced."""

    derived = ()

    def __init__(self, parts: Sequence[TensorType], rows: int, out: TensorType) -> None:
        self._starts = array.array("q", itertools.accumulate([x.numel // rows for x in parts], initial=0))
        self._program = _program(host_target(), out.dtype.itemsize, out.extent > _BYTES_WORTH_THREADS)
        self._sizes = len(parts), rows

    @staticmethod
    def of(parts: Sequence[TensorType], dim: int, out: TensorType) -> Concatenation | None:
        if len(parts) < _SHORTEST or not out.numel or not out.is_contiguous or out.dtype.is_complex:
            return None
        if not all(x.is_contiguous and x.dtype is out.dtype for x in set(parts)):
            return None
        rows = math.prod(out.shape[:dim])
        is_narrow = rows > _MOST_NARROW_ROWS and out.numel < _NARROWEST_ROWS * rows * len(parts)
        return None if is_narrow else Concatenation(parts, rows, out)

    def take_call(self) -> bool:
        return True

    def run_on(self, words: tuple[Any, ...]) -> None:
        addresses = array.array("q", words)
        self._program.run(words[-1], addresses.buffer_info()[0], self._starts.buffer_info()[0], *self._sizes)
