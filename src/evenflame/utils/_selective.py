"""Selective activation checkpointing: results that a policy chooses are kept, and are not computed again."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from evenflame._core.execution import Runner
from evenflame._core.graph import unattached
from evenflame._core.interpreters import Below, Interpreter, Operands, Rank
from evenflame._core.modes import interpreting
from evenflame._core.primitive import Primitive, View
from evenflame._core.tensor import Tensor
from evenflame._ops.attention.primitives import Attend
from evenflame._ops.convolution.primitives import Convolution, TransposedConvolution
from evenflame._ops.products.primitive import MatMul


class CheckpointPolicy(enum.Enum):
    """What a policy answers. All memory is the CPU's, so offloading a result is saving it."""

    __module__ = "evenflame.utils.checkpoint"
    MUST_SAVE = 0
    PREFER_SAVE = 1
    MUST_RECOMPUTE = 2
    PREFER_RECOMPUTE = 3
    MUST_CPU_OFFLOAD = 4
    PREFER_CPU_OFFLOAD = 5


_RECOMPUTED = (False, CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)


class SelectiveCheckpointContext(NamedTuple):
    """A policy's first argument. It is asked only in the first run."""

    is_recompute: bool = False


class AtenName(str):
    """How a policy knows an operator, such as "aten.mm.default". It equals `torch.ops.aten.mm.default`."""

    __slots__ = ()


def _aten_name(primitive: Primitive, operands: Operands) -> AtenName:
    name = primitive.name.lower()
    if isinstance(primitive, MatMul):
        name = "addmm" if operands[2] is not None else "bmm" if operands[1].ndim > 2 else "mm"
    elif isinstance(primitive, (Convolution, TransposedConvolution)):
        name = "convolution"
    elif isinstance(primitive, Attend):
        name = "_scaled_dot_product_flash_attention_for_cpu"
    return AtenName(f"aten.{name}.default")


class _Kept(NamedTuple):
    primitive: Primitive
    results: tuple[Tensor, ...]
    versions: list[int]


class _Run(Interpreter):
    """Sits below autograd, so both runs record the same graph. Calls are matched by their number in the run."""

    rank = Rank.TRACING

    def __init__(self, kept: dict[int, _Kept]) -> None:
        self.kept, self.calls = kept, 0

    def __enter__(self) -> None:
        self.calls = 0
        self._entered = interpreting(self)
        self._entered.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._entered.__exit__(*exception)

    def run(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        if isinstance(primitive, View):
            return below.run(primitive, operands, runner)
        self.calls += 1
        return self.compute(below, primitive, operands, runner)

    def compute(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        raise NotImplementedError


class _FirstRun(_Run):
    policy: Callable[..., CheckpointPolicy | bool]

    def compute(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        result = below.run(primitive, operands, runner)
        number = self.calls
        if self.policy(SelectiveCheckpointContext(), _aten_name(primitive, operands), *operands) not in _RECOMPUTED:
            results = tuple(map(unattached, result if type(result) is tuple else (result,)))
            self.kept[number] = _Kept(primitive, results, [x._version for x in results])
        self.calls = number  # Calls that the policy made are not made in the second run.
        return result


class _SecondRun(_Run):
    def compute(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        kept = self.kept.pop(self.calls, None)
        if kept is None or kept.primitive != primitive or kept.versions != [x._version for x in kept.results]:
            return below.run(primitive, operands, runner)
        return kept.results if len(kept.results) > 1 else kept.results[0]


def create_selective_checkpoint_contexts(
    policy_fn_or_list: Callable[..., CheckpointPolicy | bool] | Sequence[Any], allow_cache_entry_mutation: bool = False
) -> tuple[Any, Any]:
    """Return the pair of contexts for `checkpoint(..., context_fn=...)` that keeps some results. No bit changes.

    Args:
        policy_fn_or_list: the operators to keep, such as `torch.ops.aten.mm.default` or its name "aten.mm.default",
            or a function `(context, operator, *operands)` that returns a `CheckpointPolicy`. Products are "mm",
            "addmm" or "bmm", then there are "convolution" and "_scaled_dot_product_flash_attention_for_cpu".
        allow_cache_entry_mutation: changes nothing, since a result that was overwritten is computed again.
    """
    first = _FirstRun({})
    if callable(policy_fn_or_list):
        first.policy = policy_fn_or_list
    elif isinstance(policy_fn_or_list, list):
        first.policy = lambda context, name, *operands: name in policy_fn_or_list
    else:
        raise TypeError(f"expected a function or a list of operators, but got {type(policy_fn_or_list).__name__}.")
    return first, _SecondRun(first.kept)
