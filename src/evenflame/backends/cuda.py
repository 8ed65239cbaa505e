"""CUDA's switches. Programs may set them, and nothing reads them."""

from types import SimpleNamespace

from evenflame.backends.cudnn import flags as sdp_kernel
from evenflame.cuda import is_available as is_built

__all__ = [
    "enable_cudnn_sdp",
    "enable_flash_sdp",
    "enable_math_sdp",
    "enable_mem_efficient_sdp",
    "is_built",
    "matmul",
    "sdp_kernel",
]

matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
    fp32_precision="none",
)


def enable_flash_sdp(enabled: bool) -> None:
    """Allow one of CUDA's attention kernels, to no effect."""


enable_cudnn_sdp = enable_math_sdp = enable_mem_efficient_sdp = enable_flash_sdp
