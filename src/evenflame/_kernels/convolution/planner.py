"""Choose the kernel for a convolution. Only Winograd's rounds differently: the others agree in every bit."""

from __future__ import annotations

import math

from evenflame._codegen.builder import Buffer, Plan
from evenflame._kernels.convolution.depthwise import depthwise, suits_depthwise
from evenflame._kernels.convolution.direct import direct
from evenflame._kernels.convolution.layout import flattened, groups_last, moved
from evenflame._kernels.convolution.window import Sweep, Window
from evenflame._kernels.convolution.winograd import winograd
from evenflame._kernels.epilogue import NO_EPILOGUE, Epilogue
from evenflame._kernels.matmul import matmul

_FEWEST_MATRIX_COLUMNS = 128  # In smaller planes, ragged edges cost a matrix product more than transposing would.


def convolve(
    plan: Plan, x: Buffer, weight: Buffer, out: Buffer, window: Window, epilogue: Epilogue = NO_EPILOGUE
) -> None:
    """Plan the convolution of `x` [image, channel, *position] with `weight` [out, in / groups, *tap]."""
    if not out.numel:
        return
    if window.square:
        winograd(plan, x, weight, out, window, epilogue, flipped=False)
    else:
        by_tap = moved(groups_last(weight, 0, window.groups), 0, -3)
        _sweep(plan, x, by_tap, out, window.sweeps(weight.shape[2:], out.shape[2:]), epilogue)


def convolve_transposed(
    plan: Plan, x: Buffer, weight: Buffer, out: Buffer, window: Window, epilogue: Epilogue = NO_EPILOGUE
) -> None:
    """Plan the input gradient of `convolve`, where `x` stands for the gradient of its output."""
    if not out.numel:
        return
    if window.square:
        mirrored = tuple(2 * dilation - size for dilation, size in zip(window.dilation, window.padding, strict=True))
        winograd(plan, x, moved(weight, 0, 1), out, window._replace(padding=mirrored), epilogue, flipped=True)
    else:
        by_tap = moved(moved(groups_last(weight, 0, window.groups), -1, -2), 0, -1)
        _sweep(plan, x, by_tap, out, window.transposed_sweeps(weight.shape[2:], out.shape[2:]), epilogue)


def _sweep(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, axes: list[list[Sweep]], epilogue: Epilogue) -> None:
    """`weight` is [*tap, in, group, out]."""
    if suits_depthwise(weight, axes):
        depthwise(plan, x, weight, out, axes, epilogue)
    elif _suits_matmul(x, epilogue.buffers(out), axes):
        _as_matmul(plan, x, weight, out, epilogue)
    else:
        direct(plan, x, weight, out, axes, epilogue)


def _suits_matmul(x: Buffer, outputs: list[Buffer], axes: list[list[Sweep]]) -> bool:
    """Whether this is a 1x1 convolution between large channels-first planes."""
    if axes != [[Sweep(range(size), 1, {0: 0})] for size in x.shape[2:]]:
        return False
    source, out, *operands = (flattened(buffer, 2, x.ndim) for buffer in (x, *outputs))
    if source is None or out is None or None in operands:
        return False
    return source.strides[2] == out.strides[2] == 1 and math.prod(x.shape[2:]) >= _FEWEST_MATRIX_COLUMNS


def _as_matmul(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, epilogue: Epilogue) -> None:
    matrices = weight.strided(weight.shape[-3:], weight.strides[-3:]).permute(1, 2, 0)

    def by_group(buffer: Buffer) -> Buffer:
        planes = flattened(buffer, 2, buffer.ndim)
        assert planes is not None
        return moved(groups_last(planes, 1, matrices.shape[0]), 1, -1)

    result, *operands = map(by_group, epilogue.buffers(out))
    matmul(plan, matrices, by_group(x), result, epilogue.with_buffers(operands))
