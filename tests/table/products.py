import numpy as np

from tests.table.arithmetic import calling
from tests.table.case import Case, floats, given, integers


def linear(t, *tensors):
    return t.nn.functional.linear(*tensors)


def einsum(label, equation, *shapes):
    def run(t, *tensors):
        return t.einsum(equation, *tensors)

    inputs = (floats(*shape) for shape in shapes)
    return Case(f"einsum-{label}", run, *inputs, reference=lambda *arrays: np.einsum(equation, *arrays))


def grouped(label, ends, reference, *shapes, turned=False):
    def run(t, a, b):
        return t.nn.functional.grouped_mm(a, b.mT if turned else b, offs=t.tensor(ends, dtype=t.int32))

    def by_groups(a, b):
        return reference(a, b.swapaxes(-1, -2) if turned else b, [*map(slice, [0, *ends], ends)])

    return Case(f"grouped_mm-{label}", run, *(floats(*shape) for shape in shapes), reference=by_groups)


def by_rows(a, b, groups):
    return np.concatenate([a[rows] @ matrix for rows, matrix in zip(groups, b, strict=True)])


def by_columns(a, b, groups):
    return np.hstack([matrix @ b[:, columns] for columns, matrix in zip(groups, a, strict=True)])


def by_terms(a, b, groups):
    return np.stack([a[:, terms] @ b[terms] for terms in groups])


def scaled(name, product, *shapes):
    inputs = [floats(*shape) for shape in shapes]
    return [
        Case(f"{name}-plain", calling(name), *inputs, reference=lambda c, a, b: c + product(a, b)),
        Case(
            f"{name}-scaled",
            calling(name, beta=0.5, alpha=-3),
            *inputs,
            reference=lambda c, a, b: 0.5 * c - 3 * product(a, b),
        ),
    ]


MATMUL_SHAPES = {
    "edge_tiles": ((13, 7), (7, 70)),
    "two_blocks": ((9, 300), (300, 21)),
    "two_groups": ((7, 4200), (4200, 9)),
    "long": ((6, 8300), (8300, 5)),
    "few_rows": ((3, 300), (300, 37)),
    "one_column": ((40, 19), (19, 1)),
    "broadcast_batches": ((2, 1, 5, 7), (3, 7, 6)),
    "shared_right": ((2, 3, 5, 7), (7, 6)),
    "batch_of_dots": ((11, 1, 9), (1, 9, 1)),
    "batch_times_vector": ((2, 5, 7), (7,)),
    "no_terms": ((5, 0), (0, 6)),
    "no_columns": ((2, 5, 3), (3, 0)),
}

CASES = [
    *(
        Case(
            f"linear-streamed {dtype}",
            linear,
            floats(5, 300, dtype=dtype),
            floats(230, 300, dtype=dtype),
            reference=lambda x, weight: x @ weight.T,
            batch=1,
            grad=0,
            tolerance=tolerance,
        )
        for dtype, tolerance in (("float32", 1e-5), ("bfloat16", 1e-2))
    ),
    *(
        Case(f"matmul-{label}", lambda t, a, b: a @ b, floats(*left), floats(*right), reference=np.matmul, batch=1)
        for label, (left, right) in MATMUL_SHAPES.items()
    ),
    Case("matmul-shared_left", calling("matmul"), floats(5, 7), floats(2, 7, 6), reference=np.matmul),
    Case("matmul-vector_times_batch", calling("matmul"), floats(7), floats(2, 7, 6), reference=np.matmul),
    *(
        Case(
            f"matmul-{dtype}",
            calling("matmul"),
            integers(-100, 100, 7, 40, dtype=dtype),
            integers(-100, 100, 40, 9, dtype=dtype),
            reference=np.matmul,
        )
        for dtype in ("int8", "int64")
    ),
    Case(
        "linear-bfloat16",
        linear,
        *(floats(*shape, dtype="bfloat16") for shape in [(7, 300), (9, 300), (9,)]),
        reference=lambda x, w, b: x @ w.T + b,
        grad=0,
    ),
    Case("mm-plain", calling("mm"), floats(5, 7), floats(7, 6), reference=np.matmul),
    Case("bmm-plain", calling("bmm"), floats(3, 5, 7), floats(3, 7, 6), reference=np.matmul, batch=2),
    grouped("rows", [1, 1, 8], by_rows, (8, 4), (3, 4, 8)),
    grouped("linear_weights", [3, 7, 8], by_rows, (8, 4), (3, 8, 4), turned=True),
    grouped("columns", [4, 4, 8], by_columns, (3, 4, 8), (8, 8)),
    grouped("terms", [4, 8], by_terms, (4, 8), (8, 4)),
    Case("mv-plain", calling("mv"), floats(5, 7), floats(7), reference=np.matmul, batch=1),
    Case("dot-long", calling("dot"), floats(1500), floats(1500), reference=np.dot, tolerance=1e-4),
    Case("vdot-plain", calling("vdot"), floats(9), floats(9), reference=np.vdot),
    Case(
        "linear-bias", linear, floats(2, 5, 7), floats(6, 7), floats(6), reference=lambda x, w, b: x @ w.T + b, batch=1
    ),
    Case("linear-one_sample", linear, floats(7), floats(6, 7), floats(6), reference=lambda x, w, b: x @ w.T + b),
    Case("linear-one_feature", linear, floats(5, 7), floats(7), reference=np.matmul, batch=1),
    *scaled("addmm", np.matmul, (6,), (5, 7), (7, 6)),
    *scaled("addmv", np.matmul, (5,), (5, 7), (7,)),
    *scaled("baddbmm", np.matmul, (5, 6), (2, 5, 7), (2, 7, 6)),
    *scaled("addbmm", lambda a, b: (a @ b).sum(0), (5, 6), (2, 5, 7), (2, 7, 6)),
    *scaled("addr", np.outer, (5, 6), (5,), (6,)),
    Case(
        "addmm-zero_beta_ignores_nan",
        calling("addmm", beta=0),
        given([np.nan]).fixed(),
        floats(5, 7),
        floats(7, 6),
        reference=lambda c, a, b: a @ b,
    ),
    Case("outer-plain", calling("outer"), floats(5), floats(6), reference=np.outer),
    Case("inner-batches", calling("inner"), floats(2, 3, 7), floats(5, 7), reference=np.inner, batch=1),
    Case("kron-unequal_ranks", calling("kron"), floats(2, 3), floats(2, 4, 5), reference=np.kron),
    Case("tensordot-count", calling("tensordot"), floats(5, 3, 4), floats(3, 4, 6), reference=np.tensordot, batch=1),
    Case(
        "tensordot-lists",
        calling("tensordot", dims=([2, 0], [0, -1])),
        floats(3, 5, 4),
        floats(4, 6, 3),
        reference=lambda a, b: np.tensordot(a, b, ([2, 0], [0, -1])),
    ),
    Case(
        "bilinear-bias",
        calling("bilinear"),
        *(floats(*shape) for shape in [(2, 5, 3), (2, 5, 4), (6, 3, 4), (6,)]),
        reference=lambda x, y, w, b: np.einsum("...i,oij,...j->...o", x, w, y) + b,
        batch=2,
    ),
    *(
        Case(
            f"multi_dot-{label}",
            lambda t, *tensors: t.linalg.multi_dot(tensors),
            *(floats(*shape) for shape in [(5, 7), (7, 6), last]),
            reference=lambda a, b, c: a @ b @ c,
            batch=1,
        )
        for label, last in {"matrices": (6, 8), "last_vector": (6,)}.items()
    ),
    einsum("batched", "bhqd,bhkd->bhqk", (2, 3, 5, 7), (2, 3, 6, 7)),
    einsum("implicit_output", "kj,ji", (5, 7), (7, 6)),
    einsum("trace", "ii", (5, 5)),
    einsum("diagonal", "ibii,bj->ji", (3, 5, 3, 3), (5, 6)),
    einsum("ellipsis", "...ij,j...->i...", (2, 1, 5, 7), (7, 3)),
    einsum("broadcast_sum", "ij,jk->ik", (5, 1), (7, 6)),
    einsum("three_operands", "bn, anm, bm -> ba", (5, 7), (3, 7, 6), (5, 6)),
    einsum("outer_and_scalar", "i,,j->ji", (5,), (), (6,)),
    Case(
        "einsum-sublists",
        lambda t, a, b: t.einsum(a, [..., 0, 30], b, [30, 2], [..., 2, 0]),
        floats(2, 5, 7),
        floats(7, 6),
        reference=lambda a, b: (a @ b).swapaxes(-1, -2),
    ),
]
