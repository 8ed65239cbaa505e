"""Choose the kernel for a convolution. Only Winograd's rounds differently: the others agree in every bit."""

from __future__ import annotations

from evenflame._codegen.builder import Buffer, Plan
from evenflame._kernels.convolution.costs import direct_cycles, planar_cycles
from evenflame._kernels.convolution.depthwise import depthwise, suits_depthwise
from evenflame._kernels.convolution.direct import direct
from evenflame._kernels.convolution.layout import groups_last, moved
from evenflame._kernels.convolution.overlap_add import overlap_add, suits_overlap_add
from evenflame._kernels.convolution.pixel_tiles import PixelTiles
from evenflame._kernels.convolution.planar import planar
from evenflame._kernels.convolution.pointwise import as_matmul, suits_matmul
from evenflame._kernels.convolution.window import Sweep, Window
from evenflame._kernels.convolution.winograd import winograd
from evenflame._kernels.epilogue import NO_EPILOGUE, Epilogue
from evenflame._kernels.microkernel import tile_shape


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
    elif suits_overlap_add(weight, window):
        overlap_add(plan, x, weight, out, window, epilogue)
    else:
        by_tap = moved(moved(groups_last(weight, 0, window.groups), -1, -2), 0, -1)
        _sweep(plan, x, by_tap, out, window.transposed_sweeps(weight.shape[2:], out.shape[2:]), epilogue)


def _sweep(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, axes: list[list[Sweep]], epilogue: Epilogue) -> None:
    """`weight` is [*tap, in, group, out]."""
    if suits_depthwise(weight, axes):
        depthwise(plan, x, weight, out, axes, epilogue)
        return
    tiles = PixelTiles(tile_shape(plan.target, x.element), axes, x)
    if planar_cycles(x, weight, epilogue.buffers(out), tiles) >= direct_cycles(plan, x, weight, out, axes):
        direct(plan, x, weight, out, axes, epilogue)
    elif suits_matmul(plan, x, weight, out, axes, epilogue):
        as_matmul(plan, x, weight, out, epilogue)
    else:
        planar(plan, x, weight, out, tiles, epilogue)
