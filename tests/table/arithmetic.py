import numpy as np

from tests.table.case import AWKWARD, Case, calling, floats, given, integers, mask, uniform

ROWS, COLUMNS = given(np.array(AWKWARD)[:, None]), given(AWKWARD)


BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "fmax": np.fmax,
    "fmin": np.fmin,
    "copysign": np.copysign,
    "floor_divide": np.floor_divide,
}
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
}
UNARY = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "square": np.square,
    "reciprocal": np.reciprocal,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.round,
    "frac": lambda x: x - np.trunc(x),
}
TESTS = ("isnan", "isinf", "isposinf", "isneginf", "isfinite", "signbit", "logical_not")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift")


def scale_in_place(t, x, y):
    result = x.clone()
    result *= y
    result[1:] += x[:-1]
    return result.div_(y).sub_(x, alpha=2)


CASES = [
    *(
        Case(f"{name}-broadcast", calling(name), floats(3, 1, 37), uniform(0.5, 2, 5, 37), reference=same, batch=1)
        for name, same in BINARY.items()
        if name != "floor_divide"
    ),
    *(Case(f"{name}-awkward", calling(name), ROWS, COLUMNS, grad=0) for name in BINARY if name != "floor_divide"),
    *(
        Case(f"{name}-awkward", calling(name), ROWS, COLUMNS, reference=same, grad=0)
        for name, same in COMPARISONS.items()
    ),
    *(Case(f"{name}-plain", calling(name), floats(4, 35), reference=same, batch=1) for name, same in UNARY.items()),
    *(Case(f"{name}-awkward", calling(name), COLUMNS, grad=0) for name in UNARY),
    *(Case(f"{name}-awkward", calling(name), COLUMNS, reference=getattr(np, name), grad=0) for name in TESTS),
    *(
        Case(
            f"{name}-int32",
            calling(name),
            integers(-99, 99, 70, dtype="int32"),
            integers(0, 9, 70, dtype="int32"),
            reference=getattr(np, name),
        )
        for name in BITWISE
    ),
    Case(
        "bitwise_left_shift-past_the_width",
        lambda t, x, n: (x << n, x >> n),
        given([5, -5, 5], "int64"),
        given([64, 70, -1], "int64"),
        reference=lambda x, n: ([0, 0, 0], [0, -1, 0]),
    ),
    Case(
        "bitwise_not-bool_and_byte",
        lambda t, x, y: (~x, ~y),
        mask(40),
        integers(0, 256, 40, dtype="uint8"),
        reference=lambda x, y: (~x, ~y),
    ),
    Case("add-bools", lambda t, x, y: (x + y, x * y), mask(40), mask(40), reference=lambda x, y: (x | y, x & y)),
    Case("add-alpha", calling("add", alpha=-0.3), floats(50), floats(50), reference=lambda x, y: x - 0.3 * y),
    Case("add-many_tasks", calling("add"), floats(130, 170), floats(170), reference=np.add, batch=1),
    Case("add-empty", calling("add"), floats(0, 3), floats(3), reference=np.add),
    Case("add-no_dimensions", calling("add"), floats(), floats(), reference=np.add),
    Case(
        "add-int8_wraps",
        calling("add"),
        integers(-128, 128, 99, dtype="int8"),
        integers(-128, 128, 99, dtype="int8"),
        reference=np.add,
    ),
    Case(
        "mul-float16",
        lambda t, x, y: x * y + 0.1,
        floats(45, dtype="float16"),
        floats(45, dtype="float16"),
        reference=lambda x, y: x * y + 0.1,
    ),
    Case(
        "mul-bfloat16",
        lambda t, x, y: x * y + 0.1,
        floats(45, dtype="bfloat16"),
        floats(45, dtype="bfloat16"),
        reference=lambda x, y: x * y + 0.1,
    ),
    Case("mul-mixed_types", lambda t, x, n: x * n, floats(20), integers(-5, 5, 20), reference=np.multiply),
    Case("mul-in_place", scale_in_place, floats(6, 5), uniform(1, 2, 5)),
    Case(
        "div-numbers", lambda t, x: (2 / x, x / 3, 1 - x), uniform(1, 2, 9), reference=lambda x: (2 / x, x / 3, 1 - x)
    ),
    Case(
        "div-integers",
        lambda t, x, y: (x / y, x // y, t.div(x, y, rounding_mode="trunc")),
        integers(-50, 50, 40),
        given([-7, 3, -1, 1] * 10, "int64"),
        reference=lambda x, y: (x / y, x // y, np.trunc(x / y)),
    ),
    Case(
        "floor_divide-floats",
        calling("floor_divide"),
        given([1.0, -7.5, 6.0, -1.0, 5.0]),
        given([0.1, 2.0, -3.0, np.inf, np.inf]),
        reference=np.floor_divide,
        grad=0,
    ),
    Case("sqrt-plain", calling("sqrt"), uniform(0.1, 9, 33), reference=np.sqrt),
    Case("round-decimals", calling("round", decimals=1), floats(33), reference=lambda x: np.round(x, 1)),
    Case(
        "addcmul-value",
        calling("addcmul", value=0.5),
        floats(9),
        floats(9),
        floats(2, 9),
        reference=lambda x, y, z: x + 0.5 * y * z,
    ),
    Case(
        "addcdiv-value",
        calling("addcdiv", value=0.5),
        floats(9),
        floats(9),
        uniform(1, 2, 9),
        reference=lambda x, y, z: x + 0.5 * y / z,
    ),
    Case(
        "lerp-tensor_weight",
        calling("lerp"),
        floats(19),
        floats(19),
        uniform(0, 1, 19),
        reference=lambda x, y, w: x + w * (y - x),
    ),
    Case(
        "isclose-plain",
        calling("isclose", rtol=0.5),
        floats(50),
        floats(50),
        reference=lambda x, y: np.isclose(x, y, rtol=0.5),
        grad=0,
    ),
    Case("where-broadcast", calling("where"), mask(4, 19), floats(19), floats(4, 1), reference=np.where),
    Case(
        "masked_fill-number",
        lambda t, x, m: x.masked_fill(m, -3),
        floats(4, 19),
        mask(19),
        reference=lambda x, m: np.where(m, -3, x),
    ),
    Case(
        "clamp-numbers",
        lambda t, x: (x.clamp(-1, 1), x.clamp(min=0), x.clamp(max=0)),
        floats(40),
        reference=lambda x: (x.clip(-1, 1), x.clip(0), x.clip(None, 0)),
    ),
    Case("clamp-tensors", calling("clamp"), floats(40), floats(40), floats(40), reference=np.clip),
    Case("clamp-awkward", calling("clamp", min=-1, max=1), COLUMNS, reference=lambda x: x.clip(-1, 1), grad=0),
    Case("nan_to_num-awkward", calling("nan_to_num", nan=2.0), COLUMNS, grad=0),
    Case(
        "tril-batched",
        lambda t, x: (x.tril(-1), x.triu(1)),
        floats(2, 4, 5),
        reference=lambda x: (np.tril(x, -1), np.triu(x, 1)),
        batch=1,
    ),
    Case(
        "to-every_type",
        lambda t, x: (x.half(), x.bfloat16(), x.double(), x.long(), x.char(), x.bool()),
        floats(37, scale=50),
        grad=0,
    ),
    Case("to-awkward_floats", lambda t, x: (x.half(), x.bfloat16(), x.double()), COLUMNS, grad=0),
    Case(
        "to-out_of_range",
        lambda t, x: (x.int(), x.long()),
        given([np.nan, 3e38, -np.inf]),
        grad=0,
        like_torch=False,
        reference=lambda x: ([0, 2**31 - 1, -(2**31)], [0, 2**63 - 1, -(2**63)]),
    ),
    Case(
        "arange-kinds",
        lambda t: (t.arange(70), t.arange(9, -4, -3), t.arange(0, 1, 0.15)),
        reference=lambda: (np.arange(70), np.arange(9, -4, -3), np.arange(0, 1, 0.15)),
    ),
    Case(
        "fake_quantize_per_tensor_affine-clamped",
        calling("fake_quantize_per_tensor_affine", 0.25, 2, -3, 6),
        floats(5, 9),
        reference=lambda x: (np.clip(np.rint(x * 4) + 2, -3, 6) - 2) / 4,
        batch=1,
        grad=0,
    ),
    Case(
        "fake_quantize_per_channel_affine-clamped",
        calling("fake_quantize_per_channel_affine", 1, -3, 6),
        floats(4, 2, 9),
        given([0.25, 0.5], "float32").fixed(),
        given([2, -1], "int32"),
        reference=lambda x, s, z: (np.clip(np.rint(x / s[:, None]) + z[:, None], -3, 6) - z[:, None]) * s[:, None],
        batch=1,
        grad=0,
    ),
    Case(
        "linspace-complex",
        lambda t: (t.view_as_real(t.linspace(1j, 2 - 1j, 7)), t.view_as_real(t.logspace(0, 1 + 1j, 5))),
        reference=lambda: tuple(np.c_[z.real, z.imag] for z in (np.linspace(1j, 2 - 1j, 7), np.logspace(0, 1 + 1j, 5))),
    ),
    Case(
        "linspace-ends",
        lambda t: (t.linspace(-1, 3, 10), t.linspace(2, 5, 1)),
        reference=lambda: (np.linspace(-1, 3, 10), [2.0]),
    ),
    Case("eye-oblong", lambda t: t.eye(3, 5), reference=lambda: np.eye(3, 5)),
    Case(
        "full-kinds",
        lambda t: (t.full((2, 3), 1.5), t.full((2,), 7), t.full((), True), t.zeros(0, 2)),
        reference=lambda: (np.full((2, 3), 1.5), [7, 7], True, np.zeros((0, 2))),
    ),
]
