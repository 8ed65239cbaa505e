"""The interpreter behind `vmap`, which runs each call once for all slices.

The mapped function sees a `BatchedTensor`, with the type of one slice. All slices lie behind it in one tensor, whose
first dimension is the batch and whose other strides are the slice's own, so that views and writes mean the same for
both. Nested maps wrap such tensors again, each at its own level.

There are two tapes. Calls on the whole batch are recorded by whatever lies below, which is how a gradient is taken of
a mapped function. While a gradient is being taken inside the map, the calls on single slices are recorded as well, and
a backward pass through those is batched like any other code. That is what gives each sample its own gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from evenflame._core.dispatch import AUTOGRAD
from evenflame._core.execution import Runner, ViewRunner
from evenflame._core.generator import Generator, default_generator
from evenflame._core.graph import record, unattached
from evenflame._core.interpreters import Below, Operands, Transform
from evenflame._core.modes import changed_modes, modes
from evenflame._core.native import native
from evenflame._core.overrides import disabled_torch_function
from evenflame._core.primitive import Primitive
from evenflame._core.storage import Storage
from evenflame._core.tensor import NO_AUTOGRAD_STATE, Tensor
from evenflame._core.types import TensorType
from evenflame._ops.conversion import COPY
from evenflame._ops.pointwise import aligned
from evenflame._transforms.batching_rules import batched_call, call_on_slices, with_layout

_new_object = object.__new__


class CannotBatch(BaseException):
    """The function needs its slices one at a time. No `except Exception` of the function's own should stop this."""

    def __init__(self, level: Batching, reason: str) -> None:
        super().__init__(reason)
        self.level = level


class _SliceStorage(Storage):
    """Stands for one slice's memory. It has no address, so nothing can compute on a single slice by mistake."""

    __slots__ = ("level",)
    level: Batching
    version, escaped, read_only = 0, False, False

    @property
    def address(self) -> NoReturn:  # type: ignore[override]
        self.level.give_up("it reads a mapped tensor's values")

    owner = size = derived = address

    def escape(self) -> NoReturn:
        self.level.give_up("it takes a mapped tensor's address")

    def check_is_whole(self) -> NoReturn:
        self.level.give_up("it makes a mapped tensor the data of one that is not mapped")

    def grow(self, size: int) -> NoReturn:
        self.level.give_up("it resizes a mapped tensor")


class BatchedTensor(Tensor):
    __slots__ = ("_slices", "_level")
    __torch_function__ = staticmethod(disabled_torch_function)

    _slices: Tensor
    _level: Batching

    def _without_history(self) -> Tensor:
        alias = self._level.wrap(self._slices, self._type, self._storage)
        alias._counter = self._counter
        return alias

    def _for_each_slice(self, made: Tensor) -> Tensor:
        type, size = made._type, self._level.size
        stride = type.extent // type.dtype.itemsize
        slices = self._slices.new_empty_strided(
            (size, *type.shape), (stride, *type.strides), dtype=type.dtype, device=made.device
        )
        result = self._level.wrap(slices, type)
        return result if type.repeats_elements else result.copy_(made.detach()).requires_grad_(made.requires_grad)

    def _become(self, other: Tensor) -> None:
        if not self._level.owns(other):
            self._level.give_up("it replaces a mapped tensor's data")
        assert isinstance(other, BatchedTensor)
        self._storage, self._offset, self._type = other._storage, other._offset, other._type
        self._slices, self._counter = other._slices, other._counter

    def _expose(self) -> NoReturn:
        self._level.give_up("it reads a mapped tensor's values")


class Batching(Transform):
    """One level of `vmap`.

    With `randomness="different"`, each slice draws what it would in a loop over the slices. So the draws of one slice
    are `draws_per_slice` after those of the one before, and `vmap` checks afterwards that this number was right.
    """

    def __init__(self, size: int, randomness: str, draws_per_slice: int) -> None:
        self.size, self.randomness, self.draws_per_slice = size, randomness, draws_per_slice
        self.first_draw = default_generator._seed, default_generator._draws
        self.is_active = True
        self.obstacle: str | None = None
        """Why the function cannot be batched, once that is known."""
        self._overwritten: dict[tuple[Any, ...], tuple[Tensor, Tensor, bool]] = {}
        self._arguments: set[Storage] = set()

    def give_up(self, reason: str) -> NoReturn:
        if not self.is_active:
            raise RuntimeError("this tensor escaped from a function under vmap. Return it from that function instead.")
        self.obstacle = reason
        raise CannotBatch(self, reason)

    def owns(self, x: Any) -> bool:
        return type(x) is BatchedTensor and x._level is self

    def wrap(self, slices: Tensor, type: TensorType, storage: Storage | None = None) -> BatchedTensor:
        if storage is None:
            storage = _new_object(_SliceStorage)
            storage.level = self
        x = _new_object(BatchedTensor)
        x._storage, x._counter, x._offset, x._type = storage, slices._counter, slices._offset, type
        x._requires_grad, x._output_index, x._autograd = False, 0, NO_AUTOGRAD_STATE
        x._node = x._base = x._base_node = None
        x._slices, x._level = slices, self
        return x

    def enter(self, x: Tensor, dim: int) -> BatchedTensor:
        """A tensor from outside, as its slices along `dim`."""
        slices = x.movedim(dim, 0) if dim else x
        whole = slices._type
        batched = self.wrap(slices, whole.strided(whole.shape[1:], whole.strides[1:]))
        self._arguments.add(batched._storage)
        return batched

    def leave(self, x: Tensor, dim: int) -> Tensor:
        """All slices of a result, stacked along `dim`."""
        slices = x._slices if type(x) is BatchedTensor and x._level is self else x.expand(self.size, *x.shape)
        return slices.movedim(0, dim) if dim else slices

    def differentiates(self, x: Tensor) -> bool:
        return any(slices._may_be_differentiated() for slices in self.parts(x))

    def before_backward(self, tensors: Sequence[Any], accumulates: bool) -> None:
        if accumulates or (not self.gradients_inside and any(map(self.owns, tensors))):
            self.give_up("it calls autograd itself")

    def parts(self, x: Tensor) -> Sequence[Tensor]:
        return (x._slices,) if type(x) is BatchedTensor and x._level is self else ()

    def run(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        mapped = tuple([type(x) is BatchedTensor and x._level is self for x in operands])
        draws = primitive.takes_draw and operands[-1] is not None
        stack, modes.stack = modes.stack, below.stack
        try:
            if not (draws and self._draws_differ(operands)) and True not in mapped:
                return below.run(primitive, operands, runner)
            values = [x._slices if is_mapped else x for x, is_mapped in zip(operands, mapped, strict=True)]
            if draws:
                slices = self._draw_each(primitive, values, mapped, runner)
            else:
                slices = batched_call(primitive, operands, mapped, self.size, runner)(*values)
        finally:
            modes.stack = stack

        if type(runner) is ViewRunner:
            results = self._wrap_views(primitive, operands[0], slices, runner)
        elif runner.single is not None:
            results = (self.wrap(slices, runner.single),)
        else:
            results = tuple(map(self.wrap, slices, runner.output_types))
        if self.gradients_inside and modes.grad and primitive.differentiable and native.any_requires_grad(operands):
            record(primitive, operands, results)
        return results if runner.single is None else results[0]

    def _wrap_views(self, view: Primitive, x: Tensor, slices: Any, runner: Runner) -> tuple[Tensor, ...]:
        pieces = slices if runner.single is None else (slices,)
        views = tuple([self.wrap(piece, type, x._storage) for piece, type in zip(pieces, runner.output_types)])  # noqa: B905
        if view.differentiable:
            for result in views:
                result._counter = x._counter
        return views

    def write(
        self, below: Below, primitive: Primitive, operands: Operands, targets: tuple[Tensor, ...], runner: Runner
    ) -> None:
        draws = primitive.takes_draw and operands[-1] is not None and self._draws_differ(operands)
        if not (draws or any(map(self.owns, (*operands, *targets)))):
            with changed_modes(stack=below.stack):
                for target in targets:
                    self._remember(target)
                return below.write(primitive, operands, targets, runner)
        if not all(map(self.owns, targets)):
            self.give_up("it writes mapped values to a tensor that is not mapped")
        if not primitive.is_copy:
            return write_by_copy(primitive, operands, targets)

        def copy_slices(*unused: Any) -> None:
            target, source = targets[0], operands[1]
            assert isinstance(target, BatchedTensor)
            with changed_modes(stack=below.stack):
                if target._storage in self._arguments:
                    self._remember(target._slices)
                values = aligned(source._slices, target.ndim) if self.owns(source) else source
                COPY(target._slices, values, out=target._slices)

        if self.gradients_inside:
            AUTOGRAD.write(Below(below.run, copy_slices), primitive, operands, targets, runner)
        else:
            copy_slices()

    def _remember(self, target: Tensor) -> None:
        """Keep the values of a tensor that may be older than the map, in case the function must run again."""
        key = id(target._storage), target._offset, target._type
        if key not in self._overwritten:
            self._overwritten[key] = target, target.clone(), modes.grad

    def undo(self) -> None:
        """Put back all that the function overwrote and drew."""
        for target, values, with_grad in reversed(self._overwritten.values()):
            with changed_modes(grad=with_grad):
                target.copy_(values)
        default_generator._seed, default_generator._draws = self.first_draw

    def end(self) -> None:
        self.is_active = False
        self._overwritten.clear()
        self._arguments.clear()

    def drew(self, generator: Generator, draw: tuple[int, int]) -> None:
        if generator is not default_generator:
            generator._seed, generator._draws = draw
            self.give_up("it draws from a generator of its own")
        if self.randomness == "error":
            raise RuntimeError("vmap: the function draws random numbers. Pass randomness='same' or 'different'.")

    def used_state(self, generator: Generator) -> None:
        self.give_up("it reads or sets a generator's state")

    def _draws_differ(self, operands: Operands) -> bool:
        """A draw from before the map, as when a backward pass makes a dropout mask again, is the same for all."""
        seed, count = operands[-2:]
        return self.randomness == "different" and seed == self.first_draw[0] and count >= self.first_draw[1]

    def _draw_each(self, primitive: Primitive, values: list[Any], mapped: Sequence[bool], runner: Runner) -> Any:
        step = self.draws_per_slice if self._draws_differ(tuple(values)) else 0
        counts = iter(range(self.size))

        def one(*operands: Any) -> Any:
            return primitive(*operands[:-1], operands[-1] + step * next(counts))

        results = call_on_slices(one, mapped, self.size, runner.output_types, *values)
        laid_out = tuple(map(with_layout, results, runner.output_types))
        return laid_out if runner.single is None else laid_out[0]


def write_by_copy(primitive: Primitive, operands: Operands, targets: Sequence[Tensor]) -> None:
    """Compute a call's results apart, and then copy them, so that a transform needs a rule only for copies."""
    # A derivative at some level may need the values that are about to be overwritten.
    storages = [target._storage for target in targets]
    results = primitive(*[x.clone() if isinstance(x, Tensor) and x._storage in storages else x for x in operands])
    for target, result in zip(targets, results if isinstance(results, tuple) else (results,), strict=True):
        COPY(target, result, out=target)


def without_any_history(x: Tensor) -> Tensor:
    """As `detach`, but any tangents stay."""
    if type(x) is not BatchedTensor:
        return unattached(x)
    alias = x._level.wrap(without_any_history(x._slices), x._type, x._storage)
    alias._counter = x._counter
    return alias
