import numpy as np

from tests.table.arithmetic import calling
from tests.table.case import AWKWARD, Case, floats, given, integers, uniform

SPECIAL = given([AWKWARD * 6, AWKWARD[::-1] * 6])
WITH_NAN = given([[3.0, np.nan, 1.0, 2.0, 7.0], [4.0, 2.0, 8.0, 6.0, 0.5]])


def sorted_part(part, sign=1):
    def reference(x):
        order = np.argsort(sign * x, 1, kind="stable")
        return np.take_along_axis(x, order, 1)[:, part], order[:, part]

    return reference


def quantiles(t, x):
    return [x.quantile(0.3, 1, interpolation=name) for name in INTERPOLATIONS]


INTERPOLATIONS = "linear", "lower", "higher", "nearest", "midpoint"
ALL = slice(None)
COUNTED = {"return_inverse": True, "return_counts": True}

CASES = [
    Case("sort-short", calling("sort"), floats(3, 20), reference=sorted_part(ALL), batch=1),
    Case("sort-special_values", calling("sort", stable=True), SPECIAL, reference=sorted_part(ALL), grad=0, batch=1),
    Case(
        "sort-descending_is_stable",
        calling("sort", descending=True, stable=True),
        integers(-300, 300, 2, 700),
        reference=sorted_part(ALL, -1),
        batch=1,
    ),
    Case("argsort-columns", calling("argsort", dim=0), floats(70, 3), reference=lambda x: x.argsort(0)),
    Case("topk-few_of_many", calling("topk", k=5), floats(3, 300), reference=sorted_part(slice(5), -1), batch=1),
    Case(
        "topk-earliest_of_equals",
        calling("topk", k=9, largest=False),
        integers(0, 4, 3, 30),
        reference=sorted_part(slice(9)),
        like_torch=False,
    ),
    Case("kthvalue-third", calling("kthvalue", k=3), floats(3, 20), reference=sorted_part(2), batch=1),
    Case("median-lower_middle", calling("median", dim=1), floats(3, 20), reference=sorted_part(9), batch=1),
    Case("median-whole", calling("median"), floats(3, 7), reference=np.median),
    Case("median-nan", calling("median", dim=1), WITH_NAN, reference=lambda x: ([np.nan, 4], [1, 0]), grad=0),
    Case("nanmedian-nan", calling("nanmedian", dim=1), WITH_NAN, reference=lambda x: ([2, 4], [3, 0]), grad=0),
    Case(
        "mode-least_of_the_commonest",
        calling("mode"),
        given([[5, 2, 5, 2, 9], [1, 7, 7, 3, 7]], "int64"),
        reference=lambda x: ([2, 7], [3, 4]),
        batch=1,
    ),
    Case(
        "quantile-interpolations",
        quantiles,
        floats(3, 20),
        reference=lambda x: [np.quantile(x, 0.3, 1, method=name) for name in INTERPOLATIONS],
        batch=1,
    ),
    Case(
        "nanquantile-several",
        calling("nanquantile", dim=1),
        WITH_NAN,
        uniform(0, 1, 3),
        reference=lambda x, q: np.nanquantile(x, q, 1),
        grad=0,
    ),
    Case(
        "searchsorted-both_sides",
        lambda t, rows, values: [t.searchsorted(rows.sort().values, values, right=right) for right in (False, True)],
        integers(0, 9, 2, 13),
        integers(-1, 11, 2, 21),
        reference=lambda rows, values: [
            compare(rows[:, None], values[..., None]).sum(2) for compare in (np.less, np.less_equal)
        ],
        batch=2,
    ),
    Case(
        "bucketize-special_values",
        calling("bucketize"),
        given(AWKWARD),
        given([-1.0, 0.0, 0.5, np.inf]),
        reference=lambda x, edges: np.searchsorted(edges, x),
        grad=0,
    ),
    Case("isin-integers", calling("isin"), integers(0, 20, 3, 9), integers(3, 15, 7), reference=np.isin, batch=1),
    Case(
        "repeat_interleave-number",
        calling("repeat_interleave", repeats=3, dim=1),
        floats(2, 4),
        reference=lambda x: x.repeat(3, 1),
        batch=1,
    ),
    Case(
        "repeat_interleave-counts",
        calling("repeat_interleave", dim=1, output_size=6),
        floats(2, 4),
        given([2, 0, 1, 3], "int64"),
        reference=lambda x, counts: x.repeat(counts, 1),
        batch=1,
    ),
    Case(
        "unique-elements",
        calling("unique", **COUNTED),
        integers(0, 9, 30),
        reference=lambda x: np.unique(x, **COUNTED),
        meta=False,
    ),
    Case(
        "unique-rows",
        calling("unique", dim=0, **COUNTED),
        integers(-1, 1, 30, 3),
        reference=lambda x: np.unique(x, axis=0, **COUNTED),
        meta=False,
    ),
    Case(
        "unique_consecutive-runs",
        calling("unique_consecutive", **COUNTED),
        given([4, 4, 1, 4, 4, 4], "int64"),
        reference=lambda x: ([4, 1, 4], [0, 0, 1, 2, 2, 2], [2, 1, 3]),
        meta=False,
    ),
    Case(
        "bincount-weighted",
        calling("bincount"),
        integers(0, 9, 30),
        floats(30),
        reference=np.bincount,
        grad=0,
        meta=False,
    ),
    Case(
        "histc-some_outside",
        calling("histc", bins=7, min=-1, max=1),
        floats(90),
        reference=lambda x: np.histogram(x, 7, (-1, 1))[0],
        grad=0,
    ),
    Case(
        "histogram-density",
        calling("histogram", density=True),
        floats(90),
        given([-1.5, 0.0, 0.25, 2.0]),
        reference=lambda x, edges: np.histogram(x, edges, density=True),
        grad=0,
    ),
]
