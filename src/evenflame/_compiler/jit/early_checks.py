"""Check indices when a call is logged, if their values are known by then.

A bad token id or label then raises at its operator, as in eager mode, and the Python after it does not run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evenflame._codegen.buffers import Argument
from evenflame._codegen.program import Program
from evenflame._codegen.targets import host_target
from evenflame._codegen.weak import WeakKeys
from evenflame._core.execution import KernelRunner, lower_call
from evenflame._core.native import native
from evenflame._core.tensor import Tensor
from evenflame._ops.gathering import Gather, Scatter


class _Check(NamedTuple):
    """The launches of a call up to the last that can fail."""

    program: Program
    reads: set[int]
    """The positions of the operands that it needs."""


_checks: WeakKeys[KernelRunner, tuple[_Check | None]] = WeakKeys()


def check_early(runner: KernelRunner, operands: Sequence[Any], has_values: Callable[[Tensor], bool]) -> None:
    known = [not isinstance(x, Tensor) or has_values(x) for x in operands]
    indices = (at for at, x in enumerate(operands) if isinstance(x, Tensor) and not x._type.dtype._has_gradient)
    if not any(known[at] for at in indices):
        return
    primitive = runner.recipe[0]
    if isinstance(primitive, Gather | Scatter) and (
        not known[1] or _is_in_range(operands[1], operands[0], primitive.dim)
    ):
        return  # The usual case, which so needs no plan of its own for each length.
    (check,) = _checks.get(runner) or _checks.setdefault(runner, (_check_of(runner),))
    if check is not None and all(known[at] for at in check.reads):
        check.program.run_on(native.words(tuple([x if at in check.reads else None for at, x in enumerate(operands)])))


def _is_in_range(index: Tensor, x: Tensor, dim: int) -> bool:
    type = index._type
    if not type.numel:
        return True
    distinct = [size if stride else 1 for size, stride in zip(type.shape, type.strides, strict=True)]
    strides = [stride * type.dtype.itemsize for stride in type.strides]
    values = np.ndarray(distinct, type.dtype._numpy, index._storage.as_bytes(), index._offset, strides)
    return bool(values.min() >= 0 and values.max() < x._type.shape[dim])


def _check_of(runner: KernelRunner) -> _Check | None:
    """None if the call cannot fail, or starts on its results before it knows."""
    primitive, types, inferred, _ = runner.recipe
    plan = lower_call(host_target(), primitive, types, inferred)
    while plan.launches and plan.launches[-1].error is None:
        plan.launches.pop()
    reads = {region.position for region in plan.regions() if isinstance(region, Argument)}
    if not plan.launches or max(reads, default=0) >= len(types):
        return None
    program = Program(plan, len(types))
    return None if program.derived else _Check(program, reads)
