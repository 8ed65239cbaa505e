"""torchvision's image files, through Pillow, which torchvision itself depends on."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence

import evenflame
from evenflame import Tensor
from evenflame._core.files import write_atomically

_PILLOW_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
"""By the value of torchvision's `ImageReadMode`, which is also the number of channels. 0 keeps the file's own."""
_PNG_DEPTH_AT, _PNG_COLOUR_TYPE_AT = 24, 25


def read_file(filename: str) -> Tensor:
    try:
        data = np.fromfile(filename, np.uint8)
    except OSError as error:
        raise RuntimeError(str(error)) from error
    if not data.size:
        raise RuntimeError(f"read_file: {filename} is empty.")
    return evenflame.tensor(data)


def write_file(filename: str, data: Tensor) -> None:
    write_atomically(filename, [_bytes_of("write_file", data)])


def _bytes_of(name: str, data: Tensor) -> bytes:
    if data.dtype is not evenflame.uint8 or data.ndim != 1:
        raise RuntimeError(f"{name}: expected a vector of uint8, but got {data.dtype} of shape {list(data.shape)}.")
    return data._array().tobytes()


def _channels_first(image: Image.Image) -> Tensor:
    return evenflame.tensor(np.atleast_3d(np.asarray(image))).permute(2, 0, 1)


def _decode(name: str, formats: list[str], data: Tensor, mode: int = 0, apply_exif_orientation: bool = False) -> Tensor:
    encoded = _bytes_of(name, data)
    try:
        image: Image.Image = Image.open(io.BytesIO(encoded), formats=formats)
        if image.format == "GIF":
            frames = [_channels_first(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]
            return evenflame.stack(frames).squeeze(0)
        image.load()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise RuntimeError(f"{name}: the data is not a whole {' or '.join(formats)} image: {error}") from error
    if image.format == "PNG" and encoded[_PNG_DEPTH_AT] == 16 and (encoded[_PNG_COLOUR_TYPE_AT] or mode > 1):
        raise NotImplementedError(f"{name}: Pillow would drop half the bits of this 16-bit PNG. Only grey ones load.")
    if apply_exif_orientation:
        image = ImageOps.exif_transpose(image)
    if image.mode == "1":
        image = image.convert("L")
    if mode and not image.mode.startswith("I"):
        image = image.convert(_PILLOW_MODES[mode])
    return _channels_first(image)


def _encode(format: str, input: Tensor, **options: Any) -> Tensor:
    if input.dtype is not evenflame.uint8 or input.ndim != 3 or len(input) not in (1, 3):
        raise RuntimeError(
            f"a {format} image must be uint8 of shape (1 or 3, H, W), but got {input.dtype} of {list(input.shape)}."
        )
    file = io.BytesIO()
    Image.fromarray(input.permute(1, 2, 0).squeeze(2).contiguous()._array()).save(file, format, **options)
    return evenflame.tensor(np.frombuffer(file.getvalue(), np.uint8))


def encode_png(input: Tensor, compression_level: int) -> Tensor:
    if not 0 <= compression_level <= 9:
        raise RuntimeError(f"encode_png: the compression level must be from 0 to 9, but got {compression_level}.")
    return _encode("PNG", input, compress_level=compression_level)


OPERATORS = {
    "image::read_file": read_file,
    "image::write_file": write_file,
    "image::decode_image": lambda *arguments: _decode("decode_image", ["JPEG", "PNG", "GIF", "WEBP"], *arguments),
    "image::decode_jpeg": lambda *arguments: _decode("decode_jpeg", ["JPEG"], *arguments),
    "image::decode_png": lambda *arguments: _decode("decode_png", ["PNG"], *arguments),
    "image::decode_gif": lambda *arguments: _decode("decode_gif", ["GIF"], *arguments),
    "image::decode_webp": lambda *arguments: _decode("decode_webp", ["WEBP"], *arguments),
    "image::encode_jpeg": lambda input, quality: _encode("JPEG", input, quality=quality),
    "image::encode_png": encode_png,
}
