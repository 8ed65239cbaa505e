"""Arrays as the pictures and sounds that TensorBoard shows."""

from __future__ import annotations

import io
import wave
from collections.abc import Sequence
from typing import Any

import numpy as np

from evenflame._core.tensor import Tensor


def as_array(x: Any) -> np.ndarray:
    if isinstance(x, Tensor):
        x = x.detach().to_dense()
        return np.array((x.float() if x.is_floating_point() and x.itemsize < 4 else x)._array())
    return np.asarray(x)


def tiled(images: np.ndarray, columns: int) -> np.ndarray:
    """Images `(N, H, W, C)` in rows of `columns`, as one `(H, W, C)`."""
    count, height, width, channels = images.shape
    columns = min(columns, count)
    padded = np.pad(images, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    return padded.reshape(-1, columns, height, width, channels).swapaxes(1, 2).reshape(-1, columns * width, channels)


def as_pixels(x: Any, dataformats: str, columns: int = 8) -> np.ndarray:
    """Bytes `(H, W, 3 or 4)`. `dataformats` names the dimensions, and numbers other than uint8 run from 0 to 1."""
    array, names = as_array(x), dataformats.upper()
    if len(names) != array.ndim or len(set(names)) != len(names) or not {*"HW"} <= set(names) <= {*"NCHW"}:
        raise ValueError(f"dataformats={dataformats!r} does not describe an image of shape {list(array.shape)}.")
    absent = "".join(name for name in "NC" if name not in names)
    array = array.reshape(array.shape + (1,) * len(absent)).transpose([(names + absent).index(x) for x in "NHWC"])
    if array.dtype != np.uint8:
        array = (array.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    return tiled(array.repeat(3, -1) if array.shape[-1] == 1 else array, columns)


def png(pixels: np.ndarray, rescale: float = 1, boxes: Any = (), labels: Sequence[str] | None = None) -> bytes:
    from PIL import Image, ImageDraw

    image = Image.fromarray(pixels)
    for number, box in enumerate(as_array(boxes).tolist()):
        ImageDraw.Draw(image).rectangle(box, outline="red", width=2)
        if labels:
            ImageDraw.Draw(image).text(box[:2], labels[number], fill="red")
    file = io.BytesIO()
    image.resize((int(image.width * rescale), int(image.height * rescale))).save(file, "PNG")
    return file.getvalue()


def gif(frames: Sequence[np.ndarray], fps: float) -> bytes:
    from PIL import Image

    first, *others = map(Image.fromarray, frames)
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=others, duration=1000 / fps, loop=0)
    return file.getvalue()


def wav(samples: np.ndarray, sample_rate: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, sample_rate, 0, "NONE", "not compressed"))
        writer.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return file.getvalue()


def figure_pixels(figure: Any, close: bool) -> np.ndarray:
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.array(canvas.buffer_rgba())[..., :3]
    if close:
        pyplot.close(figure)
    return pixels
