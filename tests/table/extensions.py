"""The operators that stand for torchvision's and torchaudio's, against their definitions."""

import itertools
import math

import numpy as np

from evenflame._ops.detection.deformable import deform_conv2d
from evenflame._ops.detection.regions import nms, ps_roi_align, roi_align, roi_pool
from evenflame._ops.recursive_filter import AllPoleFilter
from tests.table.case import Case, floats, given, uniform

REGIONS = given([[1, 0.75, 1.25, 9.5, 8.25], [0, -4, -3, 6.25, 30], [1, 3, 3, 3.5, 3.25], [0, 40, 40, 50, 50]]).fixed()


def bilinear(image, y, x):
    """With zeros around the image."""
    down, across = (
        np.maximum(1 - abs(np.arange(size) - at), 0) for size, at in zip(image.shape[1:], (y, x), strict=True)
    )
    return down @ image @ across


def aligned_means(images, regions, ratio, aligned):
    result, ends = np.zeros((len(regions), images.shape[1], 2, 3)), np.array(images.shape[2:]) - 1
    for k, (image, *box) in enumerate(regions):
        start, stop = np.reshape(box, (2, 2))[:, ::-1] * 0.5 - 0.5 * aligned
        step = (stop - start if aligned else np.maximum(stop - start, 1)) / (2, 3)
        counts = [ratio or math.ceil(x) for x in step]
        for row, column, *sample in np.ndindex(2, 3, *counts):
            at = start + step * ((row, column) + (np.array(sample) + 0.5) / counts)
            if ((at >= -1) & (at <= ends + 1)).all():
                result[k, :, row, column] += bilinear(images[int(image)], *at.clip(0, ends)) / math.prod(counts)
    return result


def pooled_maxima(images, regions):
    result = np.zeros((len(regions), images.shape[1], 2, 3))
    for k, (image, *box) in enumerate(regions):
        start, stop = np.floor(np.reshape(box, (2, 2))[:, ::-1] + 0.5)
        step = np.maximum(stop - start + 1, 1) / (2, 3)
        for bin in np.ndindex(2, 3):
            low, high = (
                np.maximum(start + x, 0).astype(int) for x in (np.floor(bin * step), np.ceil(bin * step + step))
            )
            if (pixels := images[int(image), :, low[0] : high[0], low[1] : high[1]]).size:
                result[k, :, *bin] = pixels.max((1, 2))
    return result


def kept_boxes(corners, sizes, scores):
    kept = []
    for at in np.argsort(-scores):
        sides = np.minimum((corners + sizes)[kept], (corners + sizes)[at]) - np.maximum(corners[kept], corners[at])
        shared = np.maximum(sides, 0).prod(1)
        if (shared / (sizes[kept].prod(1) + sizes[at].prod() - shared) <= 0.3).all():
            kept.append(at)
    return np.array(kept)


def deformed(images, weight, offsets, mask, bias):
    """Two groups of offsets, a stride of 2 down and a padding of 1 across."""
    result = np.zeros((2, 3, 2, 5)) + bias[:, None, None]
    for n, row, column, group, i, j in np.ndindex(2, 2, 5, 2, 2, 2):
        tap, channels = group * 4 + i * 2 + j, slice(2 * group, 2 * group + 2)
        down, across = offsets[n, 2 * tap : 2 * tap + 2, row, column]
        pixel = bilinear(images[n, channels], 2 * row + i + down, column - 1 + j + across)
        result[n, :, row, column] += weight[:, channels, i, j] @ pixel * mask[n, tap, row, column]
    return result


def fed_back(x, a):
    y = np.pad(x, [(0, 0), (0, 0), (3, 0)])
    for step in range(x.shape[2]):
        y[..., step + 3] -= (y[..., step : step + 3] * a).sum(-1)
    return y[..., 3:]


CASES = [
    *(
        Case(
            f"roi_align-ratio_{ratio}_aligned_{aligned}",
            lambda t, x, regions, options=(ratio, aligned): roi_align(x, regions, 0.5, 2, 3, *options),
            floats(2, 19, 6, 7),
            REGIONS,
            reference=lambda x, regions, options=(ratio, aligned): aligned_means(x, regions, *options),
            like_torch=False,
        )
        for ratio, aligned in [(2, False), (0, True)]
    ),
    Case(
        "ps_roi_align-own_channels",
        lambda t, x, regions: ps_roi_align(x, regions, 0.5, 2, 3, 2)[0],
        floats(2, 12, 6, 7),
        REGIONS,
        reference=lambda x, regions: np.einsum(
            "kcijij->kcij", aligned_means(x, regions, 2, True).reshape(4, 2, 2, 3, 2, 3)
        ),
        like_torch=False,
    ),
    Case(
        "roi_pool-partly_outside",
        lambda t, x, regions: roi_pool(x, regions, 1.0, 2, 3)[0],
        floats(2, 3, 11, 12),
        REGIONS,
        reference=pooled_maxima,
        like_torch=False,
    ),
    Case(
        "nms-crowded",
        lambda t, corners, sizes, scores: nms(t.cat([corners, corners + sizes], 1), scores, 0.3),
        floats(70, 2),
        uniform(1, 2, 70, 2),
        floats(70),
        reference=kept_boxes,
        grad=0,
        like_torch=False,
        meta=False,
    ),
    Case(
        "deform_conv2d-masked",
        lambda t, *tensors: deform_conv2d(*tensors, 2, 1, 0, 1, 1, 1, 1, 2, True),
        *itertools.starmap(floats, [(2, 4, 5, 4), (3, 4, 2, 2), (2, 16, 2, 5), (2, 8, 2, 5), (3,)]),
        reference=deformed,
        like_torch=False,
    ),
    Case(
        "lfilter-feedback",
        lambda t, x, a: AllPoleFilter()(x, a),
        floats(3, 2, 21),
        floats(2, 3, scale=0.15),
        reference=fed_back,
        batch=1,
        like_torch=False,
    ),
]
