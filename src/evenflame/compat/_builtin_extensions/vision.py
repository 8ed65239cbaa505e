"""torchvision's box and region operators."""

from evenflame._ops.detection.deformable import deform_conv2d
from evenflame._ops.detection.regions import nms, ps_roi_align, roi_align, roi_pool

# torchvision registers shape rules for all of these while it is imported.
_NOT_BUILT = (
    *("qnms", "qroi_align", "ps_roi_pool", "box_iou_rotated", "_deform_conv2d_backward"),
    *("_roi_align_backward", "_roi_pool_backward", "_ps_roi_align_backward", "_ps_roi_pool_backward"),
)

OPERATORS = {
    **{f"torchvision::{x.__name__}": x for x in (deform_conv2d, nms, ps_roi_align, roi_align, roi_pool)},
    **{f"torchvision::{name}": None for name in _NOT_BUILT},
    "torchvision::_cuda_version": lambda: -1,
}
