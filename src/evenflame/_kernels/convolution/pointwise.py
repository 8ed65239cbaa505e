"""1x1 convolutions: a channels-first one that reads one pixel for each output is a plain GEMM, bit for bit."""

from __future__ import annotations

from evenflame._codegen.builder import Buffer, Plan
from evenflame._kernels.convolution.window import Sweep
from evenflame._kernels.epilogue import Epilogue
from evenflame._kernels.gemm import matmul
from evenflame._kernels.iteration import merged_dims
from evenflame._kernels.microkernel import tile_shape
from evenflame._kernels.progressions import progression

_NARROW_TILE = 16  # Pixels: the planar kernel spends longer finding so few than multiplying them.


def suits_matmul(
    plan: Plan, x: Buffer, weight: Buffer, out: Buffer, axes: list[list[Sweep]], epilogue: Epilogue
) -> bool:
    """`weight` is [*tap, in, group, out]. With wide tiles, the planar kernel applies an epilogue sooner."""
    if weight.numel != x.shape[1] * out.shape[1] or weight.shape[-2] != 1 or weight.element is not x.element:
        return False
    if axes != [[Sweep(progression(0, size), 1, {0: 0})] for size in x.shape[2:]]:
        return False
    pixels = merged_dims([x, *epilogue.buffers(out)], range(2, x.ndim))
    is_dense = len(pixels) == 1 and pixels[0].strides[:2] == (1, 1)
    return is_dense and (not epilogue.steps or tile_shape(plan.target, x.element).columns <= _NARROW_TILE)


def as_matmul(plan: Plan, x: Buffer, weight: Buffer, out: Buffer, epilogue: Epilogue) -> None:
    buffers = [x, *epilogue.buffers(out)]
    (pixels,) = merged_dims(buffers, range(2, x.ndim))
    images, results, *operands = (
        buffer.strided((*buffer.shape[:2], pixels.size), (*buffer.strides[:2], stride))
        for buffer, stride in zip(buffers, pixels.strides, strict=True)
    )
    filters = weight.strided((out.shape[1], x.shape[1]), (weight.strides[-1], weight.strides[-3]))
    matmul(plan, filters, images, results, epilogue.with_buffers(operands))
