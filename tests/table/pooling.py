import itertools

import numpy as np

from tests.table.case import Case, floats, given, integers, uniform
from tests.table.normalization import functional


def sliding(size, kernel, stride, padding=0, dilation=1, count=None):
    """Each window's positions along one dimension, without the padding."""
    reach = (kernel - 1) * dilation + 1
    starts = [at * stride - padding for at in range(count or (size + 2 * padding - reach) // stride + 1)]
    return [[at for at in range(start, start + reach, dilation) if 0 <= at < size] for start in starts]


def adaptive(size, count):
    return [range(at * size // count, -(-(at + 1) * size // count)) for at in range(count)]


def pooled(summarize, *windows):
    """`summarize(values, positions)` gives a tuple for one window of every plane."""

    def reference(x):
        planes, space = x.shape[: -len(windows)], x.shape[-len(windows) :]
        places = (np.ravel_multi_index(np.ix_(*sides), space).ravel() for sides in itertools.product(*windows))
        results = [summarize(x.reshape(*planes, -1)[..., at], at) for at in places]
        return [np.stack(part, -1).reshape(*planes, *map(len, windows)) for part in zip(*results, strict=True)]

    return reference


def greatest(values, positions):
    return values.max(-1), positions[values.argmax(-1)]


def mean(values, positions):
    return (values.mean(-1),)


def unpooled(*space):
    def reference(values, indices):
        out = np.zeros((*values.shape[:2], np.prod(space)))
        for at in np.ndindex(values.shape):
            out[(*at[:2], indices[at])] = values[at]
        return out.reshape(*values.shape[:2], *space)

    return reference


def pool_then_unpool(t, x):
    values, indices = t.nn.functional.max_pool2d(x, 3, 1, return_indices=True)
    return t.nn.functional.max_unpool2d(values, indices, 3, 1)


def max_pool(label, x, arguments, *windows, kind="max_pool", **row):
    name = f"{kind}{len(windows)}d"
    run = functional(name, *arguments, return_indices=True)
    return Case(f"{name}-{label}", run, x, reference=pooled(greatest, *windows), batch=1, **row)


OVERLAPPING = pooled(greatest, sliding(6, 3, 1), sliding(7, 3, 1))

CASES = [
    max_pool("dilated", floats(2, 3, 50), (3, 3, 1, 2), sliding(50, 3, 3, 1, 2)),
    max_pool("padded", floats(2, 3, 7, 70), (3, 2, 1), sliding(7, 3, 2, 1), sliding(70, 3, 2, 1)),
    max_pool("ceil_mode", floats(2, 3, 5, 7), (2, 2, 0, 1, True), sliding(5, 2, 2, count=3), sliding(7, 2, 2, count=4)),
    max_pool("first_of_equals", integers(0, 2, 2, 3, 4, 6, dtype="float32"), (2,), sliding(4, 2, 2), sliding(6, 2, 2)),
    max_pool("nan_and_infinity", given([[[1, np.nan, -np.inf, -np.inf]]] * 2), (2,), sliding(4, 2, 2), grad=0),
    max_pool("cubes", floats(2, 2, 4, 4, 5), (2,), sliding(4, 2, 2), sliding(4, 2, 2), sliding(5, 2, 2)),
    max_pool("uneven", floats(2, 3, 5, 7), ((3, 4),), adaptive(5, 3), adaptive(7, 4), kind="adaptive_max_pool"),
    Case(
        "max_pool2d-one_image_without_indices",
        functional("max_pool2d", 2),
        floats(3, 4, 6),
        reference=pooled(lambda values, _: (values.max(-1),), sliding(4, 2, 2), sliding(6, 2, 2)),
    ),
    Case(
        "avg_pool2d-padding_not_counted",
        functional("avg_pool2d", 3, 2, 1, count_include_pad=False),
        floats(2, 3, 7, 9),
        reference=pooled(mean, sliding(7, 3, 2, 1), sliding(9, 3, 2, 1)),
        batch=1,
    ),
    Case(
        "avg_pool1d-padding_counted",
        functional("avg_pool1d", 3, 2, 1),
        floats(2, 3, 9),
        reference=pooled(lambda values, _: (values.sum(-1) / 3,), sliding(9, 3, 2, 1)),
        batch=1,
    ),
    Case(
        "adaptive_avg_pool2d-shrinks_and_grows",
        functional("adaptive_avg_pool2d", (3, 7)),
        floats(2, 3, 7, 5),
        reference=pooled(mean, adaptive(7, 3), adaptive(5, 7)),
        batch=1,
    ),
    Case(
        "lp_pool1d-euclidean",
        functional("lp_pool1d", 2, 3, 2),
        floats(2, 3, 9),
        reference=pooled(lambda values, _: (np.linalg.norm(values, axis=-1),), sliding(9, 3, 2)),
        batch=1,
    ),
    Case(
        "fractional_max_pool2d-given_phases",
        lambda t, x, phases: t.nn.functional.fractional_max_pool2d(x, 2, (3, 4), None, True, phases),
        floats(2, 3, 7, 9),
        uniform(0, 1, 2, 3, 2).fixed(),
        batch=2,
    ),
    *(
        Case(
            f"max_unpool{len(shape)}d-last_of_equal_indices",
            functional(f"max_unpool{len(shape)}d", 2),
            floats(2, 3, *shape),
            integers(0, 7, 2, 3, *shape),
            reference=unpooled(*(2 * size for size in shape)),
            batch=2,
            like_torch=False,
        )
        for shape in [(19,), (3, 4), (2, 2, 3)]
    ),
    Case(
        "max_unpool2d-after_overlapping_windows",
        pool_then_unpool,
        floats(2, 3, 6, 7),
        reference=lambda x: unpooled(6, 7)(*OVERLAPPING(x)),
        batch=1,
        like_torch=False,
    ),
]
