"""Plan an integer convolution or product: its runs of terms, its panels and its bands of rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from evenflame._codegen.builder import F32, I32, I64, U8, Buffer, Plan, Value, round_up, sym_max, sym_min
from evenflame._codegen.cpu_caches import cache_bytes
from evenflame._codegen.dot_products import Factors, factors_of
from evenflame._codegen.records import record
from evenflame._kernels import convolution as floats
from evenflame._kernels.convolution.layout import moved
from evenflame._kernels.convolution.window import Window
from evenflame._kernels.copy import contiguous, copy
from evenflame._kernels.elementwise import Formula, map_elements
from evenflame._kernels.epilogue import NO_EPILOGUE, Destination, Epilogue
from evenflame._kernels.integer.microkernel import TILE_ROWS, Panels, Rows, Runs, integer_tiles
from evenflame._kernels.integer.operands import framed, packed
from evenflame._kernels.iteration import Dim, Odometer, merged_dims

_MOST_TERMS_EXACT_IN_FLOAT32 = (1 << 24) // (255 * 128)
_FEWEST_OUTPUTS_PER_GROUP = 4
_TILE_COSTS = {4: 1.0, 3: 1.05, 2: 1.2, 1: 2.0}
"""Of a vector, by how many there are across a tile."""
_SHORT_BAND = 8 * TILE_ROWS
_FEWEST_TASKS = 16


def multiply(
    plan: Plan, x: Buffer, zero: Buffer, weight: Buffer, out: Buffer, epilogue: Epilogue, has_small_weights: bool
) -> None:
    """Plan `(x - zero) @ weight.T`, for `x` [..., term] and `weight` [out, term]."""
    if not x.numel:
        _finish(plan, 0, out, epilogue)
        return
    factors = factors_of(plan.target, has_small_weights)
    if not _is_readable(x, x.shape[-1], factors):
        rows = contiguous(plan, x).reshape(x.numel // x.shape[-1], 1, x.shape[-1])
        x = framed(plan, rows, zero, [(0, 0)], factors.left).reshape(*x.shape)
    _tile(plan, x, zero, weight, [0], 1, out, epilogue, factors)


def convolve(
    plan: Plan,
    x: Buffer,
    zero: Buffer,
    weight: Buffer,
    out: Buffer,
    window: Window,
    epilogue: Epilogue,
    has_small_weights: bool,
) -> None:
    """Plan the convolution of `x - zero` [image, channel, *position] with `weight` [out, in / groups, *tap]."""
    groups, (outputs, channels, *taps) = window.groups, weight.shape
    if not x.numel:
        _finish(plan, 0, out, epilogue)
        return
    if (
        groups > 1
        and outputs < _FEWEST_OUTPUTS_PER_GROUP * groups
        and weight.numel <= _MOST_TERMS_EXACT_IN_FLOAT32 * outputs
    ):
        _convolve_as_floats(plan, x, zero, weight, out, window, epilogue)
        return
    space, pixels = out.shape[2:], moved(x, 1, -1)
    beyond = (max(end - size, 0) for end, size in zip(window.covered(space, taps), x.shape[2:], strict=True))
    margins = list(zip(window.padding, beyond, strict=True))
    factors = factors_of(plan.target, has_small_weights)
    if any(map(any, margins)) or not _is_readable(pixels, channels, factors):
        pixels = framed(plan, pixels, zero, margins, factors.left)
    image_stride, *strides, _ = pixels.strides
    offsets = np.zeros((), np.int64)
    for count, dilation, stride in zip(taps, window.dilation, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(count) * dilation * stride)
    if window.dilation[-1] * strides[-1] == channels:
        offsets = offsets[..., 0]  # A line of taps is one run.
    steps = [step * stride for step, stride in zip(window.stride, strides, strict=True)]
    corners = pixels.strided((x.shape[0], *space, channels), (image_stride, *steps, 1))
    epilogue = epilogue.with_buffers([moved(buffer, 1, -1) for buffer in epilogue.buffers(out)[1:]])
    weight, out = moved(weight, 1, -1), moved(out, 1, -1)
    _tile(plan, corners, zero, weight, offsets.ravel().tolist(), groups, out, epilogue, factors)


def _is_readable(x: Buffer, run: int, factors: Factors) -> bool:
    return factors.left is U8 and x.strides[-1] == 1 and not run % factors.per_word


def _centred(byte: Value, zero: Value) -> Value:
    return byte.to(F32) - zero.to(F32)


def _as_integer(total: Value) -> Value:
    return total.to(I32)


def _convolve_as_floats(
    plan: Plan, x: Buffer, zero: Buffer, weight: Buffer, out: Buffer, window: Window, epilogue: Epilogue
) -> None:
    """Thin groups would leave most lanes idle. Their sums are short, so float32 holds every one exactly."""
    centred = moved(plan.temporary(F32, moved(x, 1, -1).shape), -1, 1)
    map_elements(plan, _centred, [centred], [x, zero])
    widened = plan.derived(weight, "as floats", F32, weight.shape, copy)
    floats.convolve(plan, centred, widened, out, window, epilogue.after(Epilogue().then(_as_integer)))


def _finish(plan: Plan, totals: Buffer | int, out: Buffer, epilogue: Epilogue) -> None:
    """Apply an epilogue in a pass of its own."""
    map_elements(plan, _Steps(epilogue.steps), [out], [totals, *epilogue.operands])


@record
class _Steps:
    steps: tuple[tuple[Formula, int], ...]

    def __call__(self, total: Value, *operands: Value) -> Value:
        value: Any = total.to(I32)
        remaining = iter(operands)
        for formula, count in self.steps:
            value = formula(value, *(next(remaining) for _ in range(count)))
        return value


def _tile(
    plan: Plan,
    x: Buffer,
    zero: Buffer,
    weight: Buffer,
    offsets: list[int],
    groups: int,
    out: Buffer,
    epilogue: Epilogue,
    factors: Factors,
) -> None:
    """`x` [*row, channel] has each row's first term, `weight` is [out, *term], and `out` is [*row, out]."""
    buffers = epilogue.buffers(out)
    down, *outer = merged_dims(buffers, range(out.ndim - 1)) or [Dim(1, (0,) * len(buffers))]
    if outer:
        totals = plan.temporary(I32, out.shape)
        _tile(plan, x, zero, weight, offsets, groups, totals, NO_EPILOGUE, factors)
        _finish(plan, totals, out, epilogue)
        return
    across = Dim(out.shape[-1], tuple(buffer.strides[-1] for buffer in buffers))
    *lines, line = merged_dims([x], range(x.ndim - 1)) or [Dim(1, (0,))]
    rows = Rows(x, down.size, Odometer.over(plan, lines), line.size, line.strides[0], x.shape[-1])

    lanes, columns = plan.target.lanes(I32), across.size // groups
    fitting = [count for count in _TILE_COSTS if count * (TILE_ROWS + 1) + 2 <= plan.target.registers]
    vectors = min(fitting, key=lambda count: round_up(columns, count * lanes) * _TILE_COSTS[count])
    data = packed(plan, weight, groups, vectors * lanes, math.prod(weight.shape[1:]) // len(offsets), factors)
    count, words = data.shape[0], data.shape[1] - 1
    call = integer_tiles(
        rows,
        zero,
        Runs(plan.table(offsets), len(offsets), words // len(offsets)),
        Panels(data, data.strides[0], count, count // groups, columns),
        Destination.of(out, epilogue, [down, across]),
        band := _band(down.size, data),
        vectors=vectors,
        has_small_weights=factors != factors_of(plan.target),  # Where they change nothing, one kernel serves both.
    )
    cost = band * vectors * (words / 2 + 6)
    plan.launch(call, tasks=-(-down.size // band) * count, cost=cost, scratch=band * I64.size)


def _band(rows: int, panels: Buffer) -> int:
    """Short where all the weights stay in the cache. Otherwise tall, so that they are fetched few times."""
    tallest = _SHORT_BAND
    if panels.numel * I32.size > cache_bytes(2) // 4:
        tallest = max(tallest, cache_bytes(2) // 2 // (panels.shape[1] * I32.size))
    bands = sym_max(-(-rows // tallest), sym_min(-(-_FEWEST_TASKS // panels.shape[0]), rows // _SHORT_BAND))
    return round_up(-(-rows // bands), TILE_ROWS)
