"""1x1 convolutions that read one pixel for each output.

A channels-first one is a plain GEMM, bit for bit, and so is the weight gradient of a channels-last one.
"""

from __future__ import annotations

from evenflame._codegen.builder import Buffer, Plan
from evenflame._kernels.convolution.layout import flattened, moved
from evenflame._kernels.convolution.window import Sweep
from evenflame._kernels.epilogue import Epilogue
from evenflame._kernels.gemm import matmul
from evenflame._kernels.iteration import merged_dims
from evenflame._kernels.microkernel import tile_shape
from evenflame._kernels.progressions import progression

_NARROW_TILE = 16  # Pixels: the planar kernel spends longer finding so few than multiplying them.


def _is_pointwise(x: Buffer, axes: list[list[Sweep]]) -> bool:
    return axes == [[Sweep(progression(0, size), 1, {0: 0})] for size in x.shape[2:]]


def suits_matmul(
    plan: Plan, x: Buffer, weight: Buffer, out: Buffer, axes: list[list[Sweep]], epilogue: Epilogue
) -> bool:
    """`weight` is [*tap, in, group, out]. With wide tiles, the planar kernel applies an epilogue sooner."""
    if weight.numel != x.shape[1] * out.shape[1] or weight.shape[-2] != 1 or weight.element is not x.element:
        return False
    if not _is_pointwise(x, axes):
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


def gradient_as_matrices(
    x: Buffer, grad: Buffer, out: Buffer, axes: list[list[Sweep]]
) -> tuple[Buffer, Buffer, Buffer] | None:
    """The operands and the result of a product that gives the weight gradient `out`, if there is one without copies."""
    has_groups = out.shape[1] != x.shape[1]
    if has_groups or x.element is not grad.element or not _is_pointwise(x, axes):
        return None
    pixels, grads = (flattened(moved(buffer, 1, -1), 0, x.ndim - 1) for buffer in (x, grad))
    if pixels is None or grads is None or (pixels.strides[1], grads.strides[1]) != (1, 1):
        return None
    return grads.permute(1, 0), pixels, out.strided(out.shape[:2], out.strides[:2])
