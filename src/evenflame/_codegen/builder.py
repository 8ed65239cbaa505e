"""All that a kernel is written with, in one import.

@kernel
def scale_rows(x: Pointer, out: Pointer, length: Value, factor: Value) -> None:
    for row in tasks():
        for span in spans(row * length, (row + 1) * length, lanes=target().lanes(x.element)):
            out[span] = x[span] * factor.to(x.element.computed)

plan.launch(scale_rows(x, out, length, 0.5), tasks=rows, cost=length / 8)
"""

from evenflame._codegen.buffers import Buffer, Number, round_up
from evenflame._codegen.control import Variable, branches, cases, loop, repeat_while, return_, spans, target, when
from evenflame._codegen.kernel import Fixed, fail, kernel, scratch, subroutine, task_range, tasks
from evenflame._codegen.plan import Plan
from evenflame._codegen.pointers import Pointer, Span, constant_array, first_lanes, local_array
from evenflame._codegen.scalars import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Scalar
from evenflame._codegen.symbolic import sym_float, sym_max, sym_min
from evenflame._codegen.values import (
    Operand,
    Value,
    any_lane,
    as_value,
    ceil,
    constant,
    copysign,
    floor,
    fma,
    is_nan,
    maximum,
    minimum,
    round_even,
    select,
    shuffle,
    split_index,
    sqrt,
    trunc,
    truncated_quotient,
    unchecked_integer,
    vector,
)
