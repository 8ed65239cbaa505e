"""The sliding window that convolutions and pools describe by their attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from evenflame._codegen.symbolic import sym_max
from evenflame.onnx._operators.registry import choice

Ints = Sequence[int]


class Window(NamedTuple):
    kernel: Ints
    strides: Ints
    dilations: Ints
    before: Ints
    after: Ints

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    def split_padding(self, totals: Ints, *, more_after: bool) -> Window:
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return self._replace(before=less, after=more) if more_after else self._replace(before=more, after=less)


def explicit_window(kernel: Ints, strides: Ints | None, dilations: Ints | None, pads: Ints | None) -> Window:
    rank = len(kernel)
    pads = tuple(pads or (0,) * 2 * rank)
    window = Window(tuple(kernel), strides or (1,) * rank, dilations or (1,) * rank, pads[:rank], pads[rank:])
    if any(len(part) != rank for part in window) or min((*kernel, *window.strides, *window.dilations), default=0) < 1:
        raise ValueError(f"the attributes do not describe a window of {rank} dimensions: {window}.")
    return window


def pads_to_same(auto_pad: str) -> bool:
    return choice("auto_pad", auto_pad or "NOTSET", {"NOTSET": 0, "VALID": 0, "SAME_UPPER": 1, "SAME_LOWER": 1}) == 1


def window_over(
    sizes: Ints, kernel: Ints, strides: Ints | None, dilations: Ints | None, pads: Ints | None, auto_pad: str
) -> Window:
    if len(sizes) != len(kernel):
        raise ValueError(f"the input has {len(sizes)} spatial dimensions, and the kernel {len(kernel)}.")
    window = explicit_window(kernel, strides, dilations, None if auto_pad == "VALID" else pads)
    if not pads_to_same(auto_pad):
        return window
    totals = [
        sym_max((size - 1) // stride * stride + span - size, 0)
        for size, stride, span in zip(sizes, window.strides, window.spans, strict=True)
    ]
    return window.split_padding(totals, more_after=auto_pad == "SAME_UPPER")
