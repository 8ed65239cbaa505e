import numpy as np

from tests.table.arithmetic import calling
from tests.table.case import Case, floats, given, integers, mask, uniform

TIES = given([[1.0, 3.0, 3.0, -2.0, -2.0], [0.0, np.nan, 5.0, np.nan, -np.inf]])


def along(name, numpy, label, x, dim, **row):
    batch = int(0 not in np.atleast_1d(dim))
    return Case(
        f"{name}-{label}", calling(name, dim=dim), x, reference=lambda x: numpy(x, axis=dim), batch=batch, **row
    )


def norms(t, x):
    return [t.linalg.vector_norm(x, order, dim=1) for order in (2, 1, 3, np.inf)]


def distances(x, y, p):
    return (np.abs(x[..., :, None, :] - y[..., None, :, :]) ** p).sum(-1) ** (1 / p)


MATRIX_ORDERS = "fro", 1, -1, np.inf

CASES = [
    Case(
        "matrix_norm-orders",
        lambda t, x: [t.linalg.norm(x, order, (1, 2)) for order in MATRIX_ORDERS],
        floats(3, 4, 5),
        reference=lambda x: [np.linalg.norm(x, order, (1, 2)) for order in MATRIX_ORDERS],
        batch=1,
    ),
    Case("diff-twice", calling("diff", n=2), floats(3, 20), reference=lambda x: np.diff(x, 2), batch=1),
    Case("trapezoid-given_places", calling("trapezoid"), floats(3, 20), floats(20), reference=np.trapezoid, batch=1),
    Case(
        "cumulative_trapezoid-columns",
        calling("cumulative_trapezoid", dx=3, dim=0),
        floats(5, 4),
        reference=lambda y: np.cumsum(1.5 * (y[1:] + y[:-1]), 0),
    ),
    Case(
        "cov-weighted",
        lambda t, x, counts, weights: x.cov(fweights=counts, aweights=weights),
        floats(3, 20),
        integers(1, 4, 20),
        uniform(0.5, 2, 20),
        reference=lambda x, counts, weights: np.cov(x, fweights=counts, aweights=weights),
    ),
    Case("corrcoef-rows", calling("corrcoef"), floats(3, 20), reference=np.corrcoef),
    along("sum", np.sum, "rows_of_several_blocks", floats(3, 1100), 1),
    along("sum", np.sum, "columns_with_an_edge", floats(600, 19), 0),
    along("sum", np.sum, "dims_apart", floats(3, 4, 35), (0, 2)),
    along("sum", np.sum, "empty", floats(3, 0), 1),
    along("sum", np.sum, "bool", mask(3, 40), 1),
    along("sum", np.sum, "bfloat16", floats(3, 700, dtype="bfloat16"), 1),
    Case("sum-cut_into_pieces", calling("sum"), uniform(0, 1, 40_001), reference=np.sum),
    Case("sum-no_dimensions", calling("sum", dim=0), floats(), reference=lambda x: x),
    along("mean", np.mean, "middle", floats(3, 9, 5), 1),
    along("prod", np.prod, "with_zeros", given([[2.0, 0.0, 3.0], [0.0, 0.0, 1.5], [1.0, -2.0, 4.0]]), 1),
    along("nansum", np.nansum, "nan", TIES, 1, grad=0),
    along("nanmean", np.nanmean, "nan", TIES, 1, grad=0),
    along(
        "var", lambda x, axis: np.var(x, axis, ddof=1), "far_from_zero", uniform(3000, 3001, 3, 50), 1, tolerance=1e-3
    ),
    Case(
        "std_mean-biased",
        calling("std_mean", dim=1, correction=0),
        floats(3, 50),
        reference=lambda x: (x.std(1), x.mean(1)),
        batch=1,
    ),
    along("logsumexp", np.logaddexp.reduce, "overflow", floats(3, 20, scale=100), 1, grad=1),
    along("amax", np.max, "rows", floats(3, 40), 1),
    along("amin", np.min, "ties_and_nan", TIES, 1, grad=0),
    along("argmax", np.argmax, "ties_and_nan", TIES, 1),
    along("argmin", np.argmin, "integers", integers(0, 5, 3, 40), 1),
    Case("max-indices", calling("max", dim=1), floats(3, 40), reference=lambda x: (x.max(1), x.argmax(1)), batch=1),
    along("any", np.any, "rows", mask(9, 2), 1),
    along("all", np.all, "rows", mask(9, 2), 1),
    along("count_nonzero", np.count_nonzero, "rows", integers(0, 2, 3, 40), 1),
    along("cumsum", np.cumsum, "rows", floats(3, 20), 1),
    along("cumsum", np.cumsum, "integers", integers(-9, 9, 5, 20), 0),
    along("cumprod", np.cumprod, "with_a_zero", given([[2.0, 0.0, 3.0, 0.5], [1.0, -2.0, 4.0, 0.3]]), 1),
    along("logcumsumexp", np.logaddexp.accumulate, "rows", floats(3, 20), 1),
    along("logcumsumexp", np.logaddexp.accumulate, "wide_range", floats(3, 20, scale=1000), 1, grad=0),
    Case(
        "cummax-last_of_equals",
        calling("cummax", dim=0),
        given([1.0, 3.0, 3.0, 2.0, np.nan, 9.0]),
        reference=lambda x: (np.maximum.accumulate(x), [0, 1, 2, 2, 4, 4]),
        grad=0,
    ),
    Case(
        "vector_norm-orders",
        norms,
        floats(3, 20),
        reference=lambda x: [np.linalg.norm(x, order, axis=1) for order in (2, 1, 3, np.inf)],
        batch=1,
    ),
    Case(
        "normalize-rows",
        lambda t, x: t.nn.functional.normalize(x),
        floats(3, 20),
        reference=lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
        batch=1,
    ),
    Case(
        "cosine_similarity-broadcast",
        calling("cosine_similarity"),
        floats(3, 20),
        floats(1, 20),
        reference=lambda x, y: x @ y[0] / np.linalg.norm(x, axis=1) / np.linalg.norm(y),
        batch=1,
    ),
    Case(
        "renorm-some_rows",
        calling("renorm", p=2, dim=0, maxnorm=5),
        floats(6, 20),
        reference=lambda x: x * np.minimum(1, 5 / np.linalg.norm(x, axis=1, keepdims=True)),
        batch=1,
    ),
    Case(
        "cdist-batched",
        calling("cdist"),
        floats(2, 3, 20),
        floats(2, 4, 20),
        reference=lambda x, y: distances(x, y, 2),
        batch=2,
    ),
    Case(
        "pdist-order_1",
        calling("pdist", p=1),
        floats(4, 20),
        reference=lambda x: distances(x, x, 1)[np.triu_indices(4, 1)],
    ),
]
