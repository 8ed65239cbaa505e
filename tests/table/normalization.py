import numpy as np

from tests.table.arithmetic import calling
from tests.table.case import Case, floats, given, uniform


def functional(name, *after, **options):
    return lambda t, *tensors: getattr(t.nn.functional, name)(*tensors, *after, **options)


def log_softmax(x, axis=1):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def batch_norm_in_training(t, x, weight, bias, mean, variance):
    mean, variance = mean.clone(), variance.clone()
    return t.nn.functional.batch_norm(x, mean, variance, weight, bias, training=True), mean, variance


def local_response_norm(x):
    squares = np.pad(x * x, [(0, 0), (2, 1), (0, 0)])
    return x / (1 + 0.5 * sum(squares[:, at : at + 5] for at in range(4)) / 4) ** 0.75


CHANNELS = floats(3), floats(3)
RUNNING = floats(3).fixed(), uniform(0.5, 2, 3).fixed()

CASES = [
    Case(
        "softmax-rows", calling("softmax", dim=1), floats(3, 530), reference=lambda x: np.exp(log_softmax(x)), batch=1
    ),
    Case(
        "softmax-masked_and_huge",
        calling("softmax", dim=1),
        given([[1e4, -np.inf, 9999.0] * 3, [-np.inf] * 9]),
        reference=lambda x: np.exp(log_softmax(x)),
        grad=0,
    ),
    Case("log_softmax-channels", calling("log_softmax", dim=1), floats(2, 9, 5), reference=log_softmax, batch=1),
    Case(
        "layer_norm-affine",
        lambda t, x, weight, bias: t.nn.functional.layer_norm(x, (37,), weight, bias),
        floats(4, 37),
        floats(37),
        floats(37),
        reference=lambda x, weight, bias: standardized(x, 1) * weight + bias,
        batch=1,
    ),
    Case(
        "rms_norm-two_dimensions",
        functional("rms_norm", (3, 7), eps=0.1),
        floats(4, 3, 7),
        reference=lambda x: x / np.sqrt((x * x).mean((1, 2), keepdims=True) + 0.1),
        batch=1,
    ),
    Case(
        "batch_norm-training",
        lambda t, x, weight, bias: t.nn.functional.batch_norm(x, None, None, weight, bias, training=True),
        floats(4, 3, 21),
        *CHANNELS,
        reference=lambda x, weight, bias: standardized(x, (0, 2)) * weight[:, None] + bias[:, None],
    ),
    Case(
        "batch_norm-without_space",
        functional("batch_norm", None, None, training=True),
        floats(40, 3),
        reference=lambda x: standardized(x, 0),
    ),
    Case(
        "batch_norm-running_statistics",
        lambda *arguments: batch_norm_in_training(*arguments)[1:],
        floats(4, 3, 21),
        *CHANNELS,
        *RUNNING,
        reference=lambda x, _, __, mean, variance: (
            0.9 * mean + 0.1 * x.mean((0, 2)),
            0.9 * variance + 0.1 * x.var((0, 2), ddof=1),
        ),
        grad=0,
    ),
    Case(
        "batch_norm-evaluation",
        lambda t, x, weight, bias, mean, variance: t.nn.functional.batch_norm(x, mean, variance, weight, bias),
        floats(4, 3),
        *CHANNELS,
        *RUNNING,
        reference=lambda x, weight, bias, mean, variance: (x - mean) / np.sqrt(variance + 1e-5) * weight + bias,
        batch=1,
    ),
    Case(
        "group_norm-affine",
        lambda t, x, weight, bias: t.nn.functional.group_norm(x, 2, weight, bias),
        floats(3, 4, 21),
        floats(4),
        floats(4),
        reference=lambda x, w, b: standardized(x.reshape(3, 2, -1), 2).reshape(x.shape) * w[:, None] + b[:, None],
        batch=1,
    ),
    Case(
        "instance_norm-plain",
        functional("instance_norm"),
        floats(3, 4, 21),
        reference=lambda x: standardized(x, 2),
        batch=1,
    ),
    Case(
        "local_response_norm-even_window",
        functional("local_response_norm", 4, alpha=0.5),
        floats(2, 5, 7),
        reference=local_response_norm,
        batch=1,
    ),
]
