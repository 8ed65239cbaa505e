"""Labelled images from a folder of IDX files."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import evenflame as ef
from evenflame._cli.demo.idx import read_idx

DIGITS = Path(__file__).with_name("digits")
_HELD_OUT_ONE_IN = 5
_MOST_CLASSES = 10_000
_SMALLEST_SIDE = 2


class Images(NamedTuple):
    pixels: ef.Tensor
    """(count, 1, height, width), with the training set's largest magnitude scaled to 1."""
    labels: ef.Tensor


def load(folder: Path) -> tuple[Images, Images]:
    """The training and held-out images. Without test files, every fifth image is held out."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder.")
    if (training := _read_part(folder, "train")) is None:
        raise FileNotFoundError(f"{folder} has no training images. Expected a name like train-images-idx3-ubyte[.gz].")
    if (held_out := _read_part(folder, "t10k|test")) is None:
        chosen = np.arange(len(training[0])) % _HELD_OUT_ONE_IN == 0
        training, held_out = ((training[0][part], training[1][part]) for part in (~chosen, chosen))
    if len(training[0]) < 2 or not len(held_out[0]):
        raise ValueError(f"{folder} has too few images: {len(training[0])} to train on, {len(held_out[0])} held out.")
    if training[0].shape[1:] != held_out[0].shape[1:]:
        raise ValueError(f"{folder}: training images are {training[0].shape[1:]}, test images {held_out[0].shape[1:]}.")
    scale = max(float(training[0].max()), -float(training[0].min())) or 1.0
    first, second = (
        Images(ef.tensor(x).float()[:, None] / scale, ef.tensor(y).long()) for x, y in (training, held_out)
    )
    return first, second


def _read_part(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray] | None:
    image_file, label_file = _find(folder, part, "images"), _find(folder, part, "labels")
    if image_file is None and label_file is None:
        return None
    if image_file is None or label_file is None:
        raise FileNotFoundError(f"{image_file or label_file} has no file of {'labels' if image_file else 'images'}.")
    images, labels = read_idx(image_file), read_idx(label_file)
    if images.ndim != 3 or min(images.shape[1:]) < _SMALLEST_SIDE or not np.isfinite(images).all():
        raise ValueError(f"{image_file} must hold finite images of at least 2x2, but has shape {list(images.shape)}.")
    if labels.shape != images.shape[:1]:
        raise ValueError(f"{label_file} has shape {list(labels.shape)}, but there are {len(images)} images.")
    if labels.dtype.kind == "f" or ((labels < 0) | (labels >= _MOST_CLASSES)).any():
        raise ValueError(f"{label_file} must hold whole numbers from 0 to {_MOST_CLASSES - 1}.")
    return images, labels


def _find(folder: Path, part: str, content: str) -> Path | None:
    pattern = re.compile(rf"([^.].*[-_.])?({part})[-_.]{content}[-_.]idx\d?([-_.]\w+)?(\.gz)?", re.IGNORECASE)
    found = sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name) and path.is_file())
    # A file beside the archive that it was unpacked from is the same data.
    if len({path.name.lower().removesuffix(".gz").replace(".", "-") for path in found}) > 1:
        raise ValueError(f"{folder} has several files of {content}: {', '.join(x.name for x in found)}. Keep one.")
    return min(found, key=lambda path: len(path.name), default=None)
