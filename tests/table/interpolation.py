import numpy as np

from tests.table.case import Case, floats, uniform
from tests.table.normalization import functional


def triangle(distance):
    return np.maximum(0, 1 - abs(distance))


def keys(a):
    return lambda d: np.select(
        [abs(d) < 1, abs(d) < 2], [np.polyval([a + 2, -a - 3, 0, 1], abs(d)), a * np.polyval([1, -5, 8, -4], abs(d))]
    )


def lanczos(distance):
    return np.sinc(distance) * np.sinc(distance / 3) * (abs(distance) < 3)


def nearest(offset):
    return lambda old, new: np.eye(old)[((np.arange(new) + offset) * old / new).astype(int)]


def sampling(kernel, aligned=False):
    """The kernel over an input whose edges go on for ever."""

    def matrix(old, new):
        places = np.linspace(0, old - 1, new) if aligned else (np.arange(new) + 0.5) * old / new - 0.5
        inputs = np.arange(-3, old + 3)
        return kernel(places[:, None] - inputs) @ np.eye(old)[inputs.clip(0, old - 1)]

    return matrix


def smoothing(kernel):
    def matrix(old, new):
        weights = kernel((((np.arange(new) + 0.5) * old / new)[:, None] - np.arange(old) - 0.5) / max(old / new, 1))
        return weights / weights.sum(1, keepdims=True)

    return matrix


def resized(label, mode, old, new, matrix, **options):
    def reference(x):
        for size, wanted in zip(old, new, strict=True):
            x = np.tensordot(x, matrix(size, wanted), (2, 1))
        return x

    run = functional("interpolate", new, mode=mode, **options)
    return Case(f"interpolate-{mode}_{label}", run, floats(2, 3, *old), reference=reference, batch=1)


def bilinear_samples(x, grid):
    rows, columns = (
        triangle(((grid[..., at, None] + 1) * size - 1) / 2 - np.arange(size))
        for at, size in ((1, x.shape[2]), (0, x.shape[3]))
    )
    return np.einsum("nchw,nijh,nijw->ncij", x, rows, columns)


def affine_places(theta):
    y, x = np.meshgrid(np.linspace(-1, 1, 3), np.linspace(-1, 1, 5), indexing="ij")
    return np.einsum("nab,ijb->nija", theta, np.stack([x, y, np.ones_like(x)], -1))


def sampled(mode, padding_mode, aligned, reference=None):
    run = functional("grid_sample", mode, padding_mode, aligned)
    inputs = floats(2, 3, 5, 6), uniform(-1.6, 1.6, 2, 4, 7, 2)
    return Case(f"grid_sample-{mode}_{padding_mode}", run, *inputs, reference=reference, batch=2)


CASES = [
    sampled("bilinear", "zeros", False, bilinear_samples),
    sampled("bicubic", "reflection", True),
    sampled("nearest", "border", False),
    Case(
        "affine_grid-aligned",
        lambda t, theta: t.nn.functional.affine_grid(theta, (len(theta), 1, 3, 5), align_corners=True),
        floats(2, 2, 3),
        reference=affine_places,
        batch=1,
    ),
    resized("uneven", "nearest", (7, 5), (3, 19), nearest(0)),
    resized("uneven", "nearest-exact", (7, 5), (3, 19), nearest(0.5)),
    resized("grows", "linear", (5,), (21,), sampling(triangle)),
    resized("uneven", "bilinear", (9, 5), (2, 19), sampling(triangle)),
    resized("aligned", "bilinear", (4, 5), (1, 19), sampling(triangle, aligned=True), align_corners=True),
    resized("uneven", "trilinear", (2, 5, 3), (3, 2, 7), sampling(triangle)),
    resized("uneven", "bicubic", (9, 2), (4, 19), sampling(keys(-0.75))),
    resized("antialiased", "bilinear", (9, 40), (13, 7), smoothing(triangle), antialias=True),
    resized("antialiased", "bicubic", (9, 40), (13, 7), smoothing(keys(-0.5)), antialias=True),
    resized("antialiased", "lanczos", (9, 40), (13, 7), smoothing(lanczos), antialias=True),
    resized("halves", "area", (4, 6), (2, 3), lambda old, new: np.eye(new).repeat(2, 1) / 2),
    Case(
        "interpolate-fractional_factor",
        functional("interpolate", scale_factor=(1.7, 0.6), mode="bilinear"),
        floats(2, 3, 5, 9),
        batch=1,
    ),
]
