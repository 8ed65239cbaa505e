"""Calls that overwrite existing tensors: in-place operators and `out=`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from evenflame._codegen.symbolic import all_known_equal
from evenflame._core import dtypes
from evenflame._core.dispatch import chained, execute_write
from evenflame._core.execution import Runner, runner_for
from evenflame._core.graph import check_writable
from evenflame._core.interpreters import EMPTY
from evenflame._core.modes import modes
from evenflame._core.native import native
from evenflame._core.operators import method
from evenflame._core.shortcuts import SETTLED, shortcuts
from evenflame._core.tensor import Tensor
from evenflame._core.types import CPU, TensorType

if TYPE_CHECKING:
    from evenflame._core.primitive import Primitive

_type_of = attrgetter("_type")

# Elementwise operators and sums convert their result for an `out` of another dtype. As in PyTorch, these refuse.
_NEVER_CAST = """
    amax amin aminmax cummax cummin kthvalue mode msort sort topk quantile nanquantile histc histogram
    gather index_select index_reduce masked_select scatter_reduce take take_along_dim where diag tril triu diff
    softmax log_softmax logcumsumexp renorm addbmm addmm addmv baddbmm bmm dot inner matmul mm mv tensordot vdot
"""


def write(primitive: Primitive, operands: tuple[Any, ...], out: Any, signature: tuple[Any, ...], runner: Runner) -> Any:
    """Check the targets, copy the operands that they would spoil, and hand the write to the interpreters."""
    stack = modes.stack
    tracked = native.any_requires_grad(operands)
    if not (tracked and modes.grad) and (direct := _direct_runner(operands, out, signature, runner)):
        if stack is EMPTY:
            execute_write(primitive, operands, (out,), direct)
            if direct.callers.get(id(primitive)) is not SETTLED:
                shortcuts.note(primitive, operands, out, direct)
        else:
            chained(stack).write(primitive, operands, (out,), direct)
        return out

    targets: tuple[Tensor, ...] = tuple(out) if isinstance(out, (tuple, list)) else (out,)
    recording = tracked and modes.grad and primitive.differentiable
    if len(targets) != len(runner.output_types):
        raise TypeError(f"{primitive.name}: out must be {len(runner.output_types)} tensors, but got {len(targets)}.")
    given = list(map(id, operands))
    for target, type in zip(targets, runner.output_types, strict=True):
        prepare_target(primitive.name, target, type, recording, id(target) not in given)

    overwritable = primitive.overwritable(len(operands))
    if overwritable is None:
        may_be_saved = recording or stack.transforms
        results = primitive(*(x.clone() if may_be_saved and _overlaps_any(x, targets) else x for x in operands))
        for target, result in zip(targets, results if isinstance(results, tuple) else (results,), strict=True):
            target.copy_(result)
        return out

    # An operand is copied first if it would be overwritten before the kernel, or the derivative, has read it.
    saved = primitive.saves([isinstance(x, Tensor) and x.requires_grad for x in operands])[0] if recording else ()
    positions: list[int | None] = [None] * len(targets)
    for at, x in enumerate(operands):
        if not isinstance(x, Tensor):
            continue
        for which, target in enumerate(targets):
            if (x._storage is not target._storage and not x._storage.escaped) or not _overlaps(x, target):
                continue
            if at in overwritable and at not in saved and (x is target or _coincides(x, target)):
                positions[which] = at if positions[which] is None else positions[which]
            else:
                operands = (*operands[:at], x.clone(), *operands[at + 1 :])
                signature = (*signature[: at + 1], operands[at]._type, *signature[at + 2 :])
                break

    destinations = tuple(zip(map(_type_of, targets), positions, strict=True))
    chained(stack).write(primitive, operands, targets, runner_for(signature, destinations))
    return out


def _direct_runner(operands: Sequence[Any], out: Any, signature: tuple[Any, ...], runner: Runner) -> Runner | None:
    """For the usual write, with nothing to resize, copy or record."""
    if not isinstance(out, Tensor) or runner.single is None:
        return None
    storage = out._storage
    if storage.read_only or (native.any_requires_grad((out,)) and modes.grad):
        return None
    if out._base is not None and out._base._requires_grad and modes.grad:
        return None  # The view may be older than its base's need for a gradient.
    key: tuple[Any, ...] = (out._type,)
    for at, x in enumerate(operands):
        if x is out:
            key += (at,)
        elif isinstance(x, Tensor) and storage.may_overlap(x._storage):
            return None
    if key not in runner.overwriting:
        type, *positions = key
        allowed, result = signature[0].overwritable(len(operands)), runner.single
        fits = type.dtype is result.dtype and type.place is result.place and all_known_equal(type.shape, result.shape)
        is_direct = fits and not type.repeats_elements and allowed is not None and set(positions) <= set(allowed)
        destination = type, min(positions, default=None)
        runner.overwriting[key] = runner_for(signature, (destination,)) if is_direct else None
    return runner.overwriting[key]


def write_each(primitive: Primitive, rows: Iterable[tuple[Tensor, ...]], numbers: Sequence[float], count: int) -> None:
    """`primitive(*row, *numbers, out=row[:count])` for each row, at a fraction of the cost. Autograd must be off.

    The primitive is elementwise, and keeps the type of operands that all have the same.
    """
    is_unwatched = modes.stack is EMPTY
    planned: dict[TensorType, Runner] = {}
    for row in rows:
        type, targets = row[0]._type, row[:count]
        if not (is_unwatched and type.place is CPU and type.is_dense and native.are_alike_and_apart(row)):
            primitive(*row, *numbers, out=targets)
            continue
        if (runner := planned.get(type)) is None:
            signature = primitive, *[type] * len(row), *(number.__class__ for number in numbers)
            runner = planned[type] = runner_for(signature, tuple((type, at) for at in range(count)))
        execute_write(primitive, (*row, *numbers), targets, runner)


@method
def _receive(self: Tensor, name: str, result: Tensor, *, resize: bool) -> Tensor:
    """Take the result of an operator that cannot write directly."""
    prepare_target(name, self, result._type, result.requires_grad and modes.grad, resize)
    return self.copy_(result)


def prepare_target(name: str, target: Tensor, result: TensorType, recording: bool, resize: bool) -> None:
    if not isinstance(target, Tensor):
        raise TypeError(f"{name}: out must be a tensor, but got {type(target).__name__}.")
    if modes.grad and (recording or target.requires_grad):
        if resize:
            raise RuntimeError(f"{name}: out= does not support autograd, but an argument requires grad.")
        check_writable(name, target)
    elif modes.grad and target._base is not None:
        check_writable(name, target)
    target._storage.check_writable()
    if target._type is result and result.is_dense:
        return
    if resize and target.dtype is not result.dtype and name in _NEVER_CAST.split():
        raise RuntimeError(f"{name}: out must be {result.dtype}, as the result is, but got {target.dtype}.")
    if not dtypes.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"{name}: the result is {result.dtype}, which can't be cast to the output's {target.dtype}.")
    if target.shape != result.shape:
        if not resize:
            raise RuntimeError(f"{name}: a result of shape {list(result.shape)} does not fit {list(target.shape)}.")
        target.resize_(result.shape)
    if target._type.repeats_elements and result.numel:
        raise RuntimeError(f"{name}: several elements of the output share one memory location. Write to a clone().")


def _distance(x: Tensor, y: Tensor) -> int:
    """The bytes from `x` to `y`. Within one storage that needs no address, which a deferred result lacks."""
    return y._offset - x._offset + (0 if x._storage is y._storage else y._storage.address - x._storage.address)


def _overlaps(x: Tensor, y: Tensor) -> bool:
    if x._storage is not y._storage and not (x._storage.escaped and y._storage.escaped):
        return False
    return -y._type.extent < _distance(x, y) < x._type.extent


def _overlaps_any(x: Any, targets: Sequence[Tensor]) -> bool:
    return isinstance(x, Tensor) and any(_overlaps(x, target) for target in targets)


def _coincides(x: Tensor, y: Tensor) -> bool:
    return x._type is y._type and _distance(x, y) == 0
