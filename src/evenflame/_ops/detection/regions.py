"""Choosing among boxes, and pooling features inside them."""

from __future__ import annotations

from evenflame._codegen.builder import Buffer, Number, Plan
from evenflame._codegen.records import record
from evenflame._core import dtypes
from evenflame._core.graph import Call, Gradients
from evenflame._core.operators import ops
from evenflame._core.primitive import Axis, Primitive
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._kernels import detection

_COMPUTED = (dtypes.float32, dtypes.float64)


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (dtypes.float16, dtypes.bfloat16) else x


@record
class NonMaximumSuppression(Primitive):
    """From boxes `(N, 4)`, best first, and a threshold, to whether each box is kept."""

    differentiable = False

    def infer(self, boxes: TensorType, threshold: TensorType) -> TensorType:
        if boxes.ndim != 2 or boxes.shape[1] != 4 or boxes.dtype not in _COMPUTED:
            raise RuntimeError(f"nms: boxes must be floating-point, of shape (N, 4), but got {boxes}.")
        return boxes.new(boxes.shape[:1], dtypes.bool)

    def lower(self, plan: Plan, boxes: Buffer, threshold: Number, *, out: Buffer) -> None:
        detection.suppress(plan, boxes, threshold, out)


def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Return the boxes' indices by falling score, less those that overlap a better kept box by over the threshold."""
    if scores.ndim != 1 or dets.shape[:1] != scores.shape:
        raise RuntimeError(f"nms: expected one score for each box, but got {dets._type} and {scores._type}.")
    order = scores.argsort(descending=True, stable=True)
    return order[NonMaximumSuppression()(_widened(dets).index_select(0, order), float(iou_threshold))]


def _bins_type(name: str, images: TensorType, regions: TensorType, bins: tuple[int, int]) -> TensorType:
    if images.ndim != 4 or 0 in images.shape[2:] or regions.ndim != 2 or regions.shape[1] != 5:
        raise RuntimeError(f"{name}: expected images (N, C, H, W) and regions (K, 5), but got {images} and {regions}.")
    if images.dtype not in _COMPUTED or regions.dtype is not images.dtype:
        raise RuntimeError(f"{name}: images and regions need one floating-point dtype, got {images} and {regions}.")
    return images.new((regions.shape[0], images.shape[1], *bins))


@record
class RoiAlign(Primitive):
    """From images and regions to each bin's mean of bilinear samples. The regions get no gradient."""

    scale: float
    bins: tuple[int, int]
    ratio: int
    aligned: bool
    saved_operands = (1,)

    def infer(self, images: TensorType, regions: TensorType) -> TensorType:
        return _bins_type("roi_align", images, regions, self.bins)

    def lower(self, plan: Plan, images: Buffer, regions: Buffer, *, out: Buffer) -> None:
        detection.roi_align(plan, images, regions, out, self.scale, self.ratio, self.aligned)

    def vjp(self, call: Call, grad: Tensor) -> Gradients:
        transposed = RoiAlignTransposed(self.scale, tuple(call.operands[0].shape), self.ratio, self.aligned)
        return transposed(grad, call.operands[1]), None

    def independent_dims(self, images: TensorType, regions: TensorType) -> list[Axis]:
        return [Axis((None, 0), (0,)), Axis((1, None), (1,))]


@record
class RoiAlignTransposed(Primitive):
    """From bins and regions to images of `shape`: the gradient of `RoiAlign`."""

    scale: float
    shape: tuple[int, ...]
    ratio: int
    aligned: bool
    saved_operands = (1,)

    def infer(self, bins: TensorType, regions: TensorType) -> TensorType:
        images = bins.new(self.shape)
        if bins.ndim != 4 or _bins_type("roi_align", images, regions, bins.shape[2:]).shape != bins.shape:
            raise RuntimeError(f"roi_align: {bins} cannot be the bins of {regions} in {images}.")
        return images

    def lower(self, plan: Plan, bins: Buffer, regions: Buffer, *, out: Buffer) -> None:
        detection.roi_align_transposed(plan, bins, regions, out, self.scale, self.ratio, self.aligned)

    def vjp(self, call: Call, grad: Tensor) -> Gradients:
        rows, columns = call.operands[0].shape[2:]
        return RoiAlign(self.scale, (rows, columns), self.ratio, self.aligned)(grad, call.operands[1]), None


def roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Return `(K, C, pooled_height, pooled_width)` means of bilinear samples (He and others, 2017)."""
    align = RoiAlign(float(spatial_scale), (pooled_height, pooled_width), int(sampling_ratio), bool(aligned))
    return align(_widened(input), _widened(rois.detach())).to(input.dtype)


def ps_roi_align(
    input: Tensor, rois: Tensor, spatial_scale: float, pooled_height: int, pooled_width: int, sampling_ratio: int
) -> tuple[Tensor, Tensor]:
    """Return `roi_align` with each bin read from a channel of its own (Dai and others, 2016), and those channels."""
    count = pooled_height * pooled_width
    if input.ndim != 4 or not count or input.shape[1] % count:
        raise RuntimeError(f"ps_roi_align: the channels of {input._type} must be a multiple of the {count} bins.")
    every = roi_align(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, True)
    shape = len(rois), input.shape[1] // count, pooled_height, pooled_width
    own = every.view(*shape[:2], count, count).diagonal(0, 2, 3).reshape(shape).contiguous()
    return own, ops.arange(input.shape[1], dtype=dtypes.int32, device=input.device).view(shape[1:]).expand(shape)


@record
class RoiMaxima(Primitive):
    """From images and regions to where in the flattened images each bin's maximum lies, or -1 for an empty bin."""

    scale: float
    bins: tuple[int, int]
    differentiable = False

    def infer(self, images: TensorType, regions: TensorType) -> TensorType:
        return _bins_type("roi_pool", images, regions, self.bins).new(dtype=dtypes.int64)

    def lower(self, plan: Plan, images: Buffer, regions: Buffer, *, out: Buffer) -> None:
        detection.roi_maxima(plan, images, regions, out, self.scale)

    def independent_dims(self, images: TensorType, regions: TensorType) -> list[Axis]:
        return [Axis((None, 0), (0,))]


def roi_pool(
    input: Tensor, rois: Tensor, spatial_scale: float, pooled_height: int, pooled_width: int
) -> tuple[Tensor, Tensor]:
    """Return each bin's maximum, or 0 for an empty bin, and its position in its image (Girshick, 2015)."""
    winners = RoiMaxima(float(spatial_scale), (pooled_height, pooled_width))(_widened(input), _widened(rois))
    is_empty = winners < 0
    positions = (winners % (input.shape[2] * input.shape[3])).masked_fill(is_empty, -1).int()
    return input.take(winners.clamp_min(0)).masked_fill(is_empty, 0), positions
