"""A plan: kernel launches, in order, over regions of memory.

An eager operator is a plan of a few launches, and a compiled graph is a long one. Both are plain
data until `Program` links them, so a plan can be made for any target on any machine.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evenflame._codegen.buffers import (
    ALIGNMENT,
    Argument,
    Buffer,
    Region,
    Table,
    Temporary,
    contiguous_strides,
    round_up,
)
from evenflame._codegen.kernel import KernelCall
from evenflame._codegen.records import record
from evenflame._codegen.scalars import I64, Scalar
from evenflame._codegen.symbolic import sym_int, sym_max
from evenflame._codegen.targets import Target


@record
class Launch:
    call: KernelCall
    tasks: int
    cost: float
    scratch: int
    error: Callable[[int], Exception] | None
    rounds: int = 1


@dataclass(frozen=True, eq=False)
class Derived(Region):
    """Made from one buffer alone, such as packed weights, so it can be kept while that does not change.

    `plan` fills it: its argument 0 is the start of `source`, and its argument 1 is this region.
    """

    source: Buffer
    key: Hashable
    size: int
    plan: Plan


class Plan:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.launches: list[Launch] = []

    def launch(
        self,
        call: KernelCall,
        *,
        tasks: int = 1,
        cost: float = 0,
        scratch: int = 0,
        error: Callable[[int], Exception] | None = None,
        rounds: int = 1,
    ) -> None:
        """Run `tasks` independent tasks, in any order and on any threads, after all earlier launches.

        `cost` is a rough count of cycles for one task; it decides whether threads are worth waking.
        `scratch` is the bytes that each thread needs, and `error` says what the kernel's `fail` means.
        With several `rounds`, each has `tasks` tasks, numbered on from the last, and starts when that has ended.
        """
        if tasks:
            self.launches.append(Launch(call, tasks, cost, sym_int(scratch), error, rounds))

    def temporary(self, element: Scalar, shape: Sequence[int]) -> Buffer:
        return _dense(Temporary(math.prod(shape) * element.size), element, shape)

    def table(self, numbers: ArrayLike, element: Scalar = I64) -> Buffer:
        data = np.array(numbers, dtype=element.name, order="C")
        return _dense(Table(data), element, data.shape)

    def derived(
        self,
        source: Buffer,
        key: Hashable,
        element: Scalar,
        shape: Sequence[int],
        fill: Callable[[Plan, Buffer, Buffer], None],
    ) -> Buffer:
        """A read-only buffer that `fill(plan, source, result)` makes from `source` and nothing else.

        `key` must tell it from everything else that is derived from the same array.
        """
        if not isinstance(source.region, Argument):
            result = self.temporary(element, shape)
            fill(self, source, result)
            return result
        own = Plan(self.target)
        first = Buffer(Argument(0), source.element, source.shape, source.strides)
        fill(own, first, _dense(Argument(1), element, shape))
        identity = (key, self.target.name, source.element, source.shape, source.strides, element, tuple(shape))
        return _dense(Derived(source, identity, math.prod(shape) * element.size, own), element, shape)

    def scratch_size(self) -> int:
        """The bytes that each thread needs."""
        return round_up(functools.reduce(sym_max, [launch.scratch for launch in self.launches], 0), ALIGNMENT)

    def regions(self) -> list[Region]:
        """Every region that is used, in order of first use."""
        used = (region for launch in self.launches for region, _ in launch.call.words if region is not None)
        return list(dict.fromkeys(used))


def _dense(region: Region, element: Scalar, shape: Sequence[int]) -> Buffer:
    return Buffer(region, element, tuple(shape), contiguous_strides(shape))
