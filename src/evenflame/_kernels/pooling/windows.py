"""Which inputs each output of a pool covers, in one dimension."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evenflame._codegen.records import record


class Ranges(NamedTuple):
    """Window i takes `counts[i]` inputs from `firsts[i]` on, `step` apart. None of them is padding."""

    firsts: np.ndarray
    counts: np.ndarray
    step: int = 1
    sliding: Sliding | None = None
    """The rule that they follow, if it is that simple."""

    def transposed(self, size: int) -> Ranges:
        """For each of `size` inputs, the windows that hold it. Needs a step of 1."""
        if (rule := self.sliding) is not None and rule.stride == 1:
            return Sliding(rule.kernel, 1, rule.kernel - 1 - rule.padding).ranges(len(self.firsts))
        inputs = np.arange(size)
        firsts = np.searchsorted(self.firsts + self.counts, inputs, side="right")
        return Ranges(firsts, np.searchsorted(self.firsts, inputs, side="right") - firsts)


@record
class Sliding:
    kernel: int
    stride: int
    padding: int = 0
    dilation: int = 1
    ceil_mode: bool = False
    counts_padding: bool = False
    """Whether an average divides by the padding in a window too."""

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def output_size(self, size: int) -> int:
        room = size + 2 * self.padding - self.reach
        if not self.ceil_mode:
            return room // self.stride + 1
        steps = -(-room // self.stride)
        # The last window may hang over the end, but not start there.
        return steps + (steps * self.stride < size + self.padding)

    def ranges(self, size: int) -> Ranges:
        starts = self._starts(size)
        skipped = -(starts * (starts < 0) // self.dilation)
        ends = np.clip(-((starts - size) // self.dilation), skipped, self.kernel)
        return Ranges(starts + skipped * self.dilation, ends - skipped, self.dilation, self)

    def has_empty_window(self, size: int) -> bool:
        """Whether one holds only padding. It lists no windows, since checking shapes must be cheap at any size."""
        last = (self.output_size(size) - 1) * self.stride - self.padding
        if self.reach <= self.padding or (self.ceil_mode and last >= size):
            return True
        if size >= self.dilation:
            return False
        return any(start % self.dilation >= size for start in range(-self.padding, min(last + 1, 0), self.stride))

    def divisors(self, size: int) -> np.ndarray:
        if not self.counts_padding:
            return self.ranges(size).counts
        return np.clip(size + self.padding - self._starts(size), 0, self.kernel)

    def _starts(self, size: int) -> np.ndarray:
        return np.arange(self.output_size(size)) * self.stride - self.padding


@record
class Adaptive:
    """`count` windows that share the input evenly, each rounded outwards."""

    count: int

    def output_size(self, size: int) -> int:
        return self.count

    def has_empty_window(self, size: int) -> bool:
        return not size

    def ranges(self, size: int) -> Ranges:
        if self.count and size % self.count == 0:
            return Sliding(size // self.count, size // self.count).ranges(size)
        edges = np.arange(self.count + 1) * size
        firsts = edges[:-1] // max(self.count, 1)
        return Ranges(firsts, -(-edges[1:] // max(self.count, 1)) - firsts)

    def divisors(self, size: int) -> np.ndarray:
        return self.ranges(size).counts


Windows = Sliding | Adaptive
