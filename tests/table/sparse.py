"""Rows for sparse tensors. The indices are part of each row, and its inputs are the values."""

import numpy as np

from tests.table.case import Case, floats

# Out of order, with two entries at (3, 1) and an empty row.
ROWS, COLUMNS, SHAPE = [3, 0, 4, 3, 1, 0, 3], [1, 5, 0, 4, 1, 2, 1], (5, 6)


def coo(t, values):
    return t.sparse_coo_tensor(t.tensor([ROWS, COLUMNS], device="cpu"), values, (*SHAPE, *values.shape[1:]))


def dense(values):
    array = np.zeros((*SHAPE, *values.shape[1:]))
    np.add.at(array, (ROWS, COLUMNS), values)
    return array


def row(name, run, *inputs, **options):
    return Case(name, run, floats(len(ROWS)), *inputs, meta=False, **{"grad": 2, **options})


def fixed_matrix(t, like):
    return coo(t, t.arange(1, 8, dtype=like.dtype, device="cpu") / 4)


FIXED = dense(np.arange(1, 8) / 4)

CASES = [
    *(
        Case(
            f"sparse_mm-{layout}_times_{width}_columns",
            lambda t, x, layout=layout: fixed_matrix(t, x).coalesce().to_sparse(layout=getattr(t, layout)) @ x,
            floats(6, width),
            reference=lambda x: FIXED @ x,
            meta=False,
            grad=2 if width < 20 else 1,
        )
        for layout in ("sparse_coo", "sparse_csr", "sparse_csc")
        for width in (3, 147)
    ),
    Case(
        "sparse_mm-dense_times_sparse",
        lambda t, x: x @ fixed_matrix(t, x),
        floats(4, 5),
        reference=lambda x: x @ FIXED,
        batch=1,
        meta=False,
    ),
    row("sparse_coo_tensor-to_dense", lambda t, v: coo(t, v).to_dense(), reference=dense),
    row(
        "sparse_coo_tensor-mm_with_learnt_values",
        lambda t, v, x: t.sparse.mm(coo(t, v), x),
        floats(6, 19),
        reference=lambda v, x: dense(v) @ x,
    ),
    row(
        "sparse_coo_tensor-coalesce",
        lambda t, v: coo(t, v).coalesce().values(),
        reference=lambda v: dense(v)[dense(v) != 0],
    ),
    row(
        "sparse_coo_tensor-sum",
        lambda t, v: t.sparse.sum(coo(t, v), 1).to_dense(),
        reference=lambda v: dense(v).sum(1),
        grad=1,
    ),
    row("sparse_coo_tensor-softmax", lambda t, v: t.sparse.softmax(coo(t, v), 1).to_dense(), grad=1),
    row(
        "sparse_coo_tensor-times_itself",
        lambda t, v: t.sparse.mm(coo(t, v), coo(t, v).t()).to_dense(),
        reference=lambda v: dense(v) @ dense(v).T,
        grad=1,
    ),
]
