"""Operators of object detectors."""

from __future__ import annotations

import math

import numpy as np

import evenflame as ef
from evenflame import Tensor
from evenflame.onnx._known import Known
from evenflame.onnx._operators.registry import choice, translates


def _corners(boxes: Tensor, centred: int) -> tuple[Tensor, Tensor]:
    first, second = boxes[..., :2], boxes[..., 2:]
    return (first - second / 2, first + second / 2) if centred else (first.minimum(second), first.maximum(second))


def _survivors(low: np.ndarray, high: np.ndarray, ranked: np.ndarray, most: int, threshold: float) -> list[int]:
    areas, kept = (high - low)[:, 0] * (high - low)[:, 1], list[int]()
    while len(ranked) and len(kept) < most:
        best, ranked = ranked[0], ranked[1:]
        kept.append(int(best))
        lows, highs = low[ranked], high[ranked]
        sides = np.where(highs < high[best], highs, high[best]) - np.where(lows > low[best], lows, low[best])
        shared = np.where((sides > 0).all(1), sides[:, 0] * sides[:, 1], 0)
        union = areas[best] + areas[ranked] - shared
        ranked = ranked[~(shared / np.where(union > 0, union, 1) > np.float32(threshold))]
    return kept


@translates("NonMaxSuppression", eager=True)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Known | None = None,
    overlap: Known | None = None,
    least_score: Known | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    low, high = (corner._array() for corner in _corners(boxes, center_point_box))
    limit, threshold = (0 if given is None else given.number for given in (most, overlap))
    floor, all_scores, rows = -math.inf if least_score is None else least_score.number, scores._array(), []
    for sample, label in np.ndindex(*scores.shape[:2]):
        own = all_scores[sample, label]
        candidates = np.flatnonzero(own > floor)
        ranked = candidates[np.argsort(-own[candidates], kind="stable")]
        rows += [[sample, label, box] for box in _survivors(low[sample], high[sample], ranked, limit, threshold)]
    return ef.tensor(rows, dtype=ef.int64).reshape(-1, 3)


def _samples(start: float, extent: float, bins: int, ratio: int, size: int) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, each sample's two neighbours and their weights, with a row of samples for each bin."""
    count = ratio if ratio > 0 else max(math.ceil(extent / bins), 1)
    at = (ef.arange(bins * count, dtype=ef.float64).reshape(bins, count) + 0.5) * (extent / bins / count) + start
    inside, at = (at >= -1) & (at <= size), at.clamp(0, size - 1)
    below, share = at.long(), at.frac()
    return [(below, (1 - share) * inside), ((below + 1).clamp(max=size - 1), share * inside)]


@translates("RoiAlign", eager=True)
def roi_align(
    x: Tensor,
    rois: Known,
    batch_indices: Known,
    *,
    opset: int,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    shifts = {"half_pixel": 0.5 if opset >= 16 else 0, "output_half_pixel": 0}
    shift = choice("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    averages, least, pooled = choice("mode", mode, {"avg": True, "max": False}), -math.inf if shift else 1, []
    for box, sample in zip(rois.tolist(), batch_indices.numbers, strict=True):
        left, top, right, bottom = (edge * spatial_scale - shift for edge in box)
        if sampling_ratio <= 0 and shift and min(bottom - top, right - left) <= 0:
            pooled.append(x.new_zeros(x.shape[1], output_height, output_width))  # An empty box has no samples.
            continue
        rows = _samples(top, max(bottom - top, least), output_height, sampling_ratio, x.shape[2])
        columns = _samples(left, max(right - left, least), output_width, sampling_ratio, x.shape[3])
        corners = ef.stack(
            [
                x[sample][:, row[..., None, None], column] * (down[..., None, None] * across).to(x.dtype)
                for row, down in rows
                for column, across in columns
            ]
        )
        pooled.append(corners.sum(0).mean((2, 4)) if averages else corners.amax((0, 3, 5)))
    return ef.stack(pooled) if pooled else x.new_empty(0, x.shape[1], output_height, output_width)
