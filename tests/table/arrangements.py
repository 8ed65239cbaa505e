"""Composites that rearrange, the copies and scatters of views, and other small families."""

import itertools

import numpy as np

from tests.table.case import Case, floats, given, integers, mask, uniform


def with_column(x, column):
    x[:, 1] = column
    return x


def stack_of_layers(t, x, h, *weights):
    return t.lstm(x, (h, h * 0.5), weights, True, 1, 0.0, False, False, True)


CASES = [
    Case(
        "rot90-thrice",
        lambda t, x: t.rot90(x, -1, (2, 1)),
        floats(2, 3, 4),
        reference=lambda x: np.rot90(x, -1, (2, 1)),
    ),
    Case(
        "hsplit-positions",
        lambda t, x: x.fliplr().hsplit([1, 3]),
        floats(2, 4),
        reference=lambda x: np.hsplit(x[:, ::-1], [1, 3]),
    ),
    Case("trace-wide", lambda t, x: x.trace(), floats(2, 3), reference=np.trace),
    Case(
        "block_diag-vector_and_matrix",
        lambda t, x, y: t.block_diag(x, y),
        floats(2),
        floats(2, 1),
        reference=lambda x, y: np.block([[x, 0], [np.zeros((2, 2)), y]]),
    ),
    Case(
        "combinations-of_three",
        lambda t, x: t.combinations(x, 3),
        floats(5),
        reference=lambda x: np.array(list(itertools.combinations(x, 3))),
    ),
    Case(
        "triu_indices-offset", lambda t: t.triu_indices(3, 5, 1), reference=lambda: np.array(np.triu_indices(3, 1, 5))
    ),
    Case(
        "nonzero_static-filled",
        lambda t, x: t.nonzero_static(x, size=4),
        given([[0, 3, 0], [1, 0, 2]], "int64"),
        reference=lambda x: np.array([[0, 1], [1, 0], [1, 2], [-1, -1]]),
    ),
    Case(
        "select_scatter-column",
        lambda t, x, y: x.select_scatter(y, 1, 1),
        floats(2, 3),
        floats(2),
        reference=with_column,
    ),
    Case(
        "as_strided_scatter-column",
        lambda t, x, y: x.clone(memory_format=t.contiguous_format).as_strided_scatter(y, [2], [3], 1),
        floats(2, 3),
        floats(2),
        reference=with_column,
        like_torch=False,
    ),
    Case(
        "slice_copy-stepped",
        lambda t, x: t.slice_copy(x, 1, 1, None, 2),
        floats(2, 5),
        reference=lambda x: x[:, 1::2],
        batch=1,
    ),
    Case(
        "gradient-uneven_second_order",
        lambda t, y, x: t.gradient(y, spacing=(x,), dim=1, edge_order=2),
        floats(2, 4),
        given([0.0, 0.5, 2.0, 2.25]),
        reference=lambda y, x: np.gradient(y, x, axis=1, edge_order=2),
        batch=1,
    ),
    Case(
        "histogramdd-density",
        lambda t, x: t.histogramdd(x, [2, 3], range=[-1, 1, -2, 2], density=True).hist,
        floats(40, 2),
        reference=lambda x: np.histogramdd(x, [2, 3], [(-1, 1), (-2, 2)], density=True)[0],
        grad=0,
        meta=False,
    ),
    Case("hann_window-periodic", lambda t: t.hann_window(8), reference=lambda: np.hanning(9)[:-1]),
    Case("kaiser_window-symmetric", lambda t: t.signal.windows.kaiser(7, beta=5), reference=lambda: np.kaiser(7, 5)),
    Case(
        "masked.var-rows",
        lambda t, x, keep: t.masked.var(x, 1, mask=keep),
        floats(3, 12),
        mask(3, 12),
        reference=lambda x, keep: np.var(x, 1, ddof=1, where=keep),
        batch=2,
    ),
    Case(
        "lstm-flat_parameters",
        stack_of_layers,
        floats(2, 3, 2),
        floats(1, 2, 1),
        floats(4, 2),
        floats(4, 1),
        floats(4),
        floats(4),
        grad=0,
    ),
    Case(
        "kl_div-numbered_reduction",
        lambda t, x, y: t.kl_div(x, y, 2),
        floats(3),
        uniform(0.1, 1, 3),
        reference=lambda x, y: (y * (np.log(y) - x)).sum(),
    ),
    Case(
        "conv1d-integers_beyond_float64",
        lambda t, x, weight: t.conv1d(x, weight, stride=2, padding=1),
        integers(-(1 << 30), 1 << 30, 1, 1, 7),
        integers(-(1 << 30), 1 << 30, 1, 1, 3),
        reference=lambda x, weight: np.correlate(x[0, 0], weight[0, 0], "same")[None, None, ::2],
    ),
]
