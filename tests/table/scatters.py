import operator

import numpy as np

from tests.table.case import Case, floats, integers
from tests.table.normalization import functional


def last(old, new):
    return new


def scattered(combine):
    """Along dimension 1, one write at a time."""

    def reference(x, index, source):
        out = x.copy()
        for at in np.ndindex(index.shape):
            place = (at[0], index[at], *at[2:])
            out[place] = combine(out[place], source[at])
        return out

    return reference


def by_rows(combine):
    return lambda x, index, source: scattered(combine)(x.T, np.tile(index, (x.shape[1], 1)), source.T).T


def means_without_self(x, index, source):
    totals, counts = (scattered(operator.add)(0 * x, index, terms) for terms in (source, np.ones_like(source)))
    return np.where(counts > 0, totals / counts, x)


def along(name, dim, *after, **options):
    return lambda t, x, *tensors: getattr(t, name)(x, dim, *tensors, *after, **options)


def bags(t, weight, index, mode):
    return t.nn.functional.embedding_bag(index, weight, t.tensor([0, 4, 4]), mode=mode)


def bag_reference(summarize):
    return lambda weight, index: np.stack(
        [summarize(weight[index[:4]], 0), 0 * weight[0], summarize(weight[index[4:]], 0)]
    )


# Many more writes than places, so that every row has duplicates.
ELEMENTS = floats(3, 5), integers(0, 4, 3, 19), floats(3, 19)
ROWS = floats(5, 19), integers(0, 4, 9), floats(9, 19)
COMBINATIONS = {"sum": operator.add, "prod": operator.mul, "amax": max, "amin": min}

CASES = [
    Case(
        "gather-duplicates",
        along("gather", 1),
        *ELEMENTS[:2],
        reference=lambda x, i: np.take_along_axis(x, i, 1),
        batch=2,
    ),
    Case("index_select-duplicates", along("index_select", 0), *ROWS[:2], reference=lambda x, i: x[i]),
    Case("take-from_the_end", lambda t, x, i: x.take(i), floats(3, 5), integers(-15, 15, 2, 9), reference=np.take),
    Case("scatter-last_wins", along("scatter", 1), *ELEMENTS, reference=scattered(last), batch=3, like_torch=False),
    Case("scatter_add-duplicates", along("scatter_add", 1), *ELEMENTS, reference=scattered(operator.add), batch=3),
    Case(
        "scatter_add-corner",
        along("scatter_add", 1),
        floats(3, 5, 4),
        integers(0, 5, 2, 6, 3),
        floats(2, 6, 3),
        reference=scattered(operator.add),
    ),
    *(
        Case(
            f"scatter_reduce-{name}", along("scatter_reduce", 1, name), *ELEMENTS, reference=scattered(combine), batch=3
        )
        for name, combine in COMBINATIONS.items()
    ),
    Case(
        "scatter_reduce-mean_without_self",
        along("scatter_reduce", 1, "mean", include_self=False),
        *ELEMENTS,
        reference=means_without_self,
        batch=3,
    ),
    Case("index_add-duplicates", along("index_add", 0), *ROWS, reference=by_rows(operator.add)),
    Case("index_copy-last_wins", along("index_copy", 0), *ROWS, reference=by_rows(last), like_torch=False),
    Case(
        "index_fill-duplicates",
        along("index_fill", 0, 7.0),
        *ROWS[:2],
        reference=lambda x, index: np.where(np.isin(range(5), index)[:, None], 7, x),
    ),
    Case(
        "index_put-last_wins",
        lambda t, x, i, rows: x.index_put((i,), rows),
        *ROWS,
        reference=by_rows(last),
        like_torch=False,
    ),
    Case(
        "index_put-accumulates",
        lambda t, x, i, rows: x.index_put((i,), rows, accumulate=True),
        *ROWS,
        reference=by_rows(operator.add),
    ),
    Case(
        "embedding-duplicates",
        functional("embedding"),
        integers(0, 4, 3, 6),
        ROWS[0],
        reference=lambda i, w: w[i],
        batch=1,
    ),
    *(
        Case(
            f"embedding_bag-{mode}",
            lambda t, w, i, mode=mode: bags(t, w, i, mode),
            *ROWS[:2],
            reference=bag_reference(summarize),
        )
        for mode, summarize in {"sum": np.sum, "mean": np.mean, "max": np.max}.items()
    ),
    Case(
        "embedding_bag-weighted_with_padding",
        lambda t, index, scales, weight: t.nn.functional.embedding_bag(
            index, weight, mode="sum", per_sample_weights=scales, padding_idx=1
        ),
        integers(0, 4, 3, 6),
        floats(3, 6),
        ROWS[0],
        reference=lambda index, scales, weight: (weight[index] * (scales * (index != 1))[..., None]).sum(1),
        batch=2,
    ),
    Case(
        "one_hot-given_classes",
        functional("one_hot", 5),
        integers(0, 4, 3, 6),
        reference=lambda i: np.eye(5)[i],
        batch=1,
    ),
]
