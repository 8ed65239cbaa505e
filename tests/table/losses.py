import itertools

import numpy as np

from tests.table.case import Case, floats, given, integers, uniform
from tests.table.normalization import functional, log_softmax

PAIR = floats(4, 9), floats(4, 9)
PROBABILITIES = uniform(0.05, 0.95, 4, 9)
SIGNS = given([1.0, -1.0, -1.0, 1.0]).fixed()
LABELS = given([2, -100, 8, 2], "int64")
CLASS_WEIGHTS = uniform(0.5, 2, 9).fixed()


def each(name, *inputs, reference, label="each", batch=None, grad=2, **options):
    run = functional(name, reduction="none", **options)
    return Case(f"{name}-{label}", run, *inputs, reference=reference, batch=batch or len(inputs), grad=grad)


def picked(x, labels):
    return np.take_along_axis(x, labels.clip(0)[:, None], 1)[:, 0] * (labels >= 0)


def weighted_mean(x, labels, weight, smoothing=0):
    weights, spread = weight[labels.clip(0)] * (labels >= 0), (x * weight).mean(1) * (labels >= 0)
    return -((1 - smoothing) * picked(x, labels) * weights + smoothing * spread).sum() / weights.sum()


def huber(error, delta):
    return np.where(abs(error) < delta, error**2 / 2, delta * (abs(error) - delta / 2))


def softplus(x):
    return np.logaddexp(0, x)


def hinge(x):
    return np.maximum(x, 0)


def distance(x, y):
    return np.linalg.norm(x - y + 1e-6, axis=1)


def cosine(x, y):
    return (x * y).sum(1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)


def multilabel_margin(x, _):
    pairs = [[(good, bad) for good in listed for bad in range(4) if bad not in listed] for listed in ([3, 0], [1])]
    return np.array([sum(hinge(1 - x[at, good] + x[at, bad]) for good, bad in pairs[at]) / 4 for at in range(2)])


STEPS, LENGTHS = [5, 4, 2], [3, 2, 0]
TRANSCRIPTS = given([[1, 1, 2], [2, 1, 0], [0, 0, 0]], "int64")


def ctc_by_listing_paths(x, transcripts):
    def total(sample):
        wanted, steps = list(transcripts[sample, : LENGTHS[sample]]), STEPS[sample]
        paths = itertools.product(range(3), repeat=steps)
        spelling = [path for path in paths if [label for label, _ in itertools.groupby(path) if label] == wanted]
        return np.logaddexp.reduce([x[range(steps), sample, path].sum() for path in spelling])

    return -np.array([total(sample) for sample in range(3)])


CASES = [
    Case(
        "cross_entropy-ignored_and_weighted",
        functional("cross_entropy"),
        PAIR[0],
        LABELS,
        CLASS_WEIGHTS,
        reference=lambda x, *others: weighted_mean(log_softmax(x), *others),
    ),
    Case(
        "cross_entropy-smoothed",
        functional("cross_entropy", label_smoothing=0.2),
        PAIR[0],
        LABELS,
        CLASS_WEIGHTS,
        reference=lambda x, *others: weighted_mean(log_softmax(x), *others, 0.2),
    ),
    each(
        "cross_entropy",
        floats(2, 5, 3, 7),
        integers(0, 5, 2, 3, 7),
        label="pixels",
        reference=lambda x, labels: -picked(log_softmax(x), labels),
    ),
    each(
        "cross_entropy",
        PAIR[0],
        PROBABILITIES,
        label="probabilities",
        reference=lambda x, y: -(log_softmax(x) * y).sum(1),
    ),
    Case(
        "cross_entropy-one_sample",
        functional("cross_entropy", reduction="none"),
        floats(9),
        given(3, "int64"),
        reference=lambda x, _: -log_softmax(x, 0)[3],
    ),
    Case(
        "nll_loss-ignored_and_weighted", functional("nll_loss"), PAIR[0], LABELS, CLASS_WEIGHTS, reference=weighted_mean
    ),
    Case(
        "linear_cross_entropy-ignored",
        functional("linear_cross_entropy"),
        floats(4, 5),
        floats(9, 5),
        LABELS,
        reference=lambda x, weight, labels: weighted_mean(log_softmax(x @ weight.T), labels, np.ones(9)),
    ),
    Case("mse_loss-mean", functional("mse_loss"), *PAIR, reference=lambda x, y: ((x - y) ** 2).mean()),
    Case("l1_loss-sum", functional("l1_loss", reduction="sum"), *PAIR, reference=lambda x, y: abs(x - y).sum()),
    each("huber_loss", *PAIR, delta=0.7, reference=lambda x, y: huber(x - y, 0.7)),
    each("smooth_l1_loss", *PAIR, beta=0.7, reference=lambda x, y: huber(x - y, 0.7) / 0.7),
    each(
        "binary_cross_entropy",
        PROBABILITIES,
        PROBABILITIES,
        reference=lambda p, y: -y * np.log(p) - (1 - y) * np.log(1 - p),
    ),
    each(
        "binary_cross_entropy",
        given([0.0, 1.0, 0.0]),
        given([1.0, 0.0, 0.0]),
        label="certain",
        grad=0,
        reference=lambda p, y: np.array([100, 100, 0]),
    ),
    Case(
        "binary_cross_entropy_with_logits-positive_weight",
        lambda t, x, y, weight: t.nn.functional.binary_cross_entropy_with_logits(x, y, pos_weight=weight),
        floats(4, 9, scale=60),
        PROBABILITIES,
        CLASS_WEIGHTS,
        reference=lambda x, y, weight: (weight * y * softplus(-x) + (1 - y) * softplus(x)).mean(),
    ),
    Case(
        "kl_div-batchmean",
        functional("kl_div", reduction="batchmean"),
        PAIR[0],
        PROBABILITIES,
        reference=lambda x, y: (y * (np.log(y) - x)).sum() / 4,
    ),
    each(
        "poisson_nll_loss",
        PAIR[0],
        uniform(0, 4, 4, 9),
        full=True,
        reference=lambda x, y: np.exp(x) - y * x + (y > 1) * (y * np.log(y) - y + np.log(2 * np.pi * y) / 2),
    ),
    Case(
        "gaussian_nll_loss-full",
        functional("gaussian_nll_loss", full=True),
        *PAIR,
        uniform(0.5, 2, 4, 1),
        reference=lambda x, y, var: (np.log(2 * np.pi * var) + (x - y) ** 2 / var).mean() / 2,
    ),
    each("soft_margin_loss", floats(4), SIGNS, reference=lambda x, y: softplus(-x * y)),
    each("multilabel_soft_margin_loss", PAIR[0], PROBABILITIES, reference=lambda x, y: (softplus(x) - x * y).mean(1)),
    each("hinge_embedding_loss", floats(4), SIGNS, reference=lambda x, y: np.where(y == 1, x, hinge(1 - x))),
    each(
        "margin_ranking_loss",
        floats(4),
        floats(4),
        SIGNS,
        margin=0.5,
        reference=lambda a, b, y: hinge(0.5 - y * (a - b)),
    ),
    each(
        "cosine_embedding_loss",
        *PAIR,
        SIGNS,
        margin=-0.5,
        reference=lambda a, b, y: np.where(y == 1, 1 - cosine(a, b), hinge(cosine(a, b) + 0.5)),
    ),
    each(
        "triplet_margin_loss",
        *PAIR,
        floats(4, 9),
        swap=True,
        reference=lambda a, p, n: hinge(1 + distance(a, p) - np.minimum(distance(a, n), distance(p, n))),
    ),
    each(
        "multi_margin_loss",
        PAIR[0],
        integers(0, 9, 4),
        p=2,
        reference=lambda x, y: ((hinge(1 - picked(x, y)[:, None] + x) ** 2).sum(1) - 1) / 9,
    ),
    each(
        "multilabel_margin_loss",
        floats(2, 4),
        given([[3, 0, -1, 1], [1, -1, 0, 0]], "int64"),
        reference=multilabel_margin,
    ),
    Case(
        "ctc_loss-true_gradient",
        functional("ctc_loss", STEPS, LENGTHS, reduction="none"),
        floats(5, 3, 3),
        TRANSCRIPTS,
        reference=ctc_by_listing_paths,
        grad=1,
        like_torch=False,
    ),
    Case(
        "ctc_loss-end_to_end_and_impossible",
        lambda t, x, y: t.nn.functional.ctc_loss(x.log_softmax(2), y, [30, 3, 21], [11, 4, 5], zero_infinity=True),
        floats(30, 3, 9),
        integers(1, 9, 20),
        grad=1,
        meta=False,
    ),
]
