"""Products and variances of complex numbers."""

from __future__ import annotations

from evenflame._core.complex_calls import real_form
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops.complex_numbers.formulas import MAGNITUDE
from evenflame._ops.reductions.scans import Cumprod
from evenflame._ops.reductions.statistics import Variance
from evenflame._ops.reductions.totals import Prod


@real_form.register
def _prod(primitive: Prod, x: Tensor) -> Tensor:
    """By a binary tree that is anchored at the first factor."""
    shape, last = primitive.result_shape(x.shape, primitive.keepdim), tuple(range(-len(primitive.dims), 0))
    lines = x.movedim(primitive.dims, last).reshape(*shape, primitive.count(x.shape))
    if not lines.shape[-1]:
        return lines.sum(-1) + 1
    while (count := lines.shape[-1]) > 1:
        lines = ops.cat([lines[..., : count - 1 : 2] * lines[..., 1::2], lines[..., count - count % 2 :]], -1)
    return lines.squeeze(-1).clone()


@real_form.register
def _cumprod(primitive: Cumprod, x: Tensor) -> Tensor:
    """Each pass doubles the number of factors that a result has."""
    lines, reach = x.movedim(primitive.dim, -1), 1
    while reach < lines.shape[-1]:
        lines = ops.cat([lines[..., :reach], lines[..., :-reach] * lines[..., reach:]], -1)
        reach *= 2
    return lines.movedim(-1, primitive.dim).clone()


@real_form.register
def _variance(primitive: Variance, x: Tensor) -> Tensor:
    real, imag = primitive(x.real), primitive(x.imag)
    return MAGNITUDE(real, imag) if primitive.root else real + imag
