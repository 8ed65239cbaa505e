"""What attention layers that were derived from PyTorch's call."""

import math
from typing import Any

import evenflame
from evenflame import Tensor


def _none_or_dtype(input: Tensor | None) -> Any:
    return None if input is None else input.dtype


def _canonical_mask(
    mask: Tensor | None, mask_name: str, other_type: Any, other_name: str, target_type: Any, check_other: bool = True
) -> Tensor | None:
    """A mask to add to the scores."""
    if mask is None or mask.is_floating_point():
        return mask
    return evenflame.zeros_like(mask, dtype=target_type).masked_fill(mask, -math.inf)
