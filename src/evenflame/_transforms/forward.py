"""The interpreter behind forward-mode differentiation, which computes a tangent beside each result.

A dual tensor is an ordinary tensor. Its tangent hangs on its version counter, which it shares with exactly those
tensors that should see the same tangent: its views, and the aliases that autograd saves. So writes through views,
and backward passes, need no rules of their own. `detach` and `make_dual` give their result an `_Alias` of the counter.
A tangent is never written in place, and may have any layout.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.execution import Runner, ViewRunner
from evenflame._core.graph import Call
from evenflame._core.interpreters import Below, Operands, Transform
from evenflame._core.modes import changed_modes, modes
from evenflame._core.primitive import Primitive
from evenflame._core.storage import VersionCounter
from evenflame._core.tensor import Tensor
from evenflame._core.types import TensorType
from evenflame._ops.views import AsStrided
from evenflame._transforms.batching import write_by_copy

Tangents = Sequence[Tensor | None]
Rule = Callable[..., Any]
"""`rule(call, *tangents)`, as `Primitive.jvp`."""


class _Alias(VersionCounter):
    """Counts writes with another counter, but has tangents of its own."""

    __slots__ = ("original", "inherits")

    def __init__(self, original: VersionCounter, *, inherits: bool) -> None:
        self.original, self.duals = original, None
        self.inherits = inherits
        """Whether the original's tangents show through, at the levels where this has none."""

    @property
    def version(self) -> int:
        return self.original.version

    @version.setter
    def version(self, version: int) -> None:
        self.original.version = version


class _Family:
    """The tangent of a tensor, from which those of its views follow."""

    __slots__ = ("type", "offset", "tangent", "of_views", "__weakref__")

    def __init__(self, root: Tensor, tangent: Tensor | None) -> None:
        self.type, self.offset, self.tangent = root._type, root._offset, tangent
        self.of_views: dict[tuple[TensorType, int], Tensor] = {}

    def tangent_of(self, x: Tensor) -> Tensor | None:
        if self.tangent is None or (x._type is self.type and x._offset == self.offset):
            return self.tangent
        if (known := self.of_views.get((x._type, x._offset))) is None:
            known = self.of_views[x._type, x._offset] = self._window(self._laid_out(self.tangent), x)
        return known

    def overwrite(self, view: Tensor, tangent: Tensor | None) -> None:
        self.of_views.clear()
        if view._type is self.type and view._offset == self.offset:
            self.tangent = tangent
        elif tangent is not None or self.tangent is not None:
            old = 0 if self.tangent is None else self.tangent
            # Under vmap, the sum is mapped wherever either tangent is.
            whole = self._laid_out(old if tangent is None else tangent.new_zeros((), dtype=self.type.dtype) + old)
            self._window(whole, view).copy_(0 if tangent is None else tangent)
            self.tangent = whole

    def _laid_out(self, values: Any) -> Tensor:
        memory: Tensor = values.new_empty_strided(self.type.shape, self.type.strides)
        if self.type.repeats_elements:
            raise NotImplementedError("forward mode cannot restride a dual tensor that is expanded. Use a clone().")
        if not self.type.is_dense:
            memory._window(self.type.new((self.type.extent // self.type.dtype.itemsize,)), 0).zero_()
        return memory.copy_(values)

    def _window(self, whole: Tensor, view: Tensor) -> Tensor:
        skip = view._offset - self.offset
        if view._type.numel and not 0 <= skip <= self.type.extent - view._type.extent:
            raise NotImplementedError("forward mode cannot follow a view that reaches outside its dual tensor.")
        return whole._window(view._type, whole._offset + skip)


class Forward(Transform):
    """One level of forward-mode differentiation. A tensor without a tangent at this level is a constant."""

    makes_tangents = True

    def __init__(self) -> None:
        # As a WeakSet, but with no Python callback, which would swallow an interrupt.
        self._families: set[weakref.ref[_Family]] = set()

    def end(self) -> None:
        """Free the tangents. The dual tensors go on as plain ones."""
        for reference in list(self._families):
            if (family := reference()) is not None:
                family.tangent = None
                family.of_views.clear()
        self._families.clear()

    def make_dual(self, primal: Tensor, tangent: Tensor) -> Tensor:
        """A view of `primal` with a tangent."""
        dual = primal.view_as(primal)
        dual._counter = _Alias(primal._counter, inherits=True)
        self.set_tangent(dual, tangent)
        return dual

    def primal_of(self, dual: Tensor) -> Tensor:
        """A view of `dual` with no tangent at this level."""
        primal = dual.view_as(dual)
        primal._counter = _Alias(dual._counter, inherits=True)
        self.set_tangent(primal, None)
        return primal

    def _family_of(self, x: Tensor) -> _Family | None:
        counter = x._counter
        while True:
            if (duals := getattr(counter, "duals", None)) is not None and (family := duals.get(self)) is not None:
                return family
            if type(counter) is not _Alias or not counter.inherits:
                return None
            counter = counter.original

    def tangent_of(self, x: Any) -> Tensor | None:
        if not isinstance(x, Tensor) or (family := self._family_of(x)) is None:
            return None
        if x._type.place.is_sparse:
            raise NotImplementedError("forward mode cannot give a sparse tensor's tangent. Use to_dense() or values().")
        return family.tangent_of(x)

    def differentiates(self, x: Tensor) -> bool:
        return bool(self.parts(x))

    def parts(self, x: Tensor) -> Sequence[Tensor]:
        family = self._family_of(x)
        return () if family is None or family.tangent is None else (family.tangent,)

    def set_tangent(self, x: Tensor, tangent: Tensor | None) -> _Family:
        """Give a tangent to a tensor that is new, and so has no views yet."""
        family, counter = _Family(x, tangent), x._counter
        counter.duals = {**(getattr(counter, "duals", None) or {}), self: family}
        if tangent is not None:
            self._families.add(weakref.ref(family, self._families.discard))
        return family

    def separated(self, output: Any, inputs: Sequence[Any], overwritten: Sequence[Tensor]) -> Any:
        """A custom function's output, able to have a tangent of its own although it may be a view of an input."""
        if not isinstance(output, Tensor) or any(output is x for x in overwritten):
            return output
        is_shared = any(isinstance(x, Tensor) and x._storage is output._storage for x in inputs)
        return self.primal_of(output) if is_shared or self._family_of(output) else output

    def run(self, below: Below, primitive: Primitive, operands: Operands, runner: Runner) -> Any:
        stack, modes.stack = modes.stack, below.stack
        try:
            result = below.run(primitive, operands, runner)
            results = result if type(result) is tuple else (result,)
            if type(runner) is not ViewRunner:
                if primitive.differentiable:
                    self.propagate(primitive.jvp, operands, results)
            elif not primitive.differentiable:
                result._counter = _Alias(result._counter, inherits=False)
            elif type(primitive) is not AsStrided:
                self.propagate_to_views(primitive.jvp, operands[0], results)
            return result
        finally:
            modes.stack = stack

    def propagate(self, rule: Rule, operands: Sequence[Any], results: Sequence[Any], overwrites: bool = False) -> None:
        """Give the results the tangents that `rule` finds. They are new tensors, unless the call `overwrites`."""
        tangents = list(map(self.tangent_of, operands))
        needs = [tangent is not None for tangent in tangents]
        if True not in needs or not any(isinstance(x, Tensor) and x._type.dtype._has_gradient for x in results):
            return
        found = rule(Call(operands, results, needs), *tangents)
        for result, tangent in zip(results, found if isinstance(found, (tuple, list)) else (found,), strict=True):
            if overwrites and isinstance(result, Tensor):
                self.overwrite_tangent(result, tangent)
            elif tangent is not None:
                self.set_tangent(result, _fitted(tangent, result._type))

    def propagate_to_views(self, rule: Rule, x: Tensor, views: Sequence[Tensor]) -> None:
        """The family could find these tangents itself, but only by a copy and a window with a slow gradient."""
        if (family := self._family_of(x)) is None or (tangent := family.tangent_of(x)) is None:
            return
        found = rule(Call((x,), views, (True,)), tangent)
        for view, of_view in zip(views, found if type(found) is tuple else (found,), strict=True):
            family.of_views[view._type, view._offset] = of_view

    def write(
        self, below: Below, primitive: Primitive, operands: Operands, targets: tuple[Tensor, ...], runner: Runner
    ) -> None:
        if not primitive.is_copy and self.concerns((*operands, *targets)):
            return write_by_copy(primitive, operands, targets)
        with changed_modes(stack=below.stack):
            below.write(primitive, operands, targets, runner)
            if primitive.is_copy and targets[0].dtype._has_gradient:
                self.propagate_copy(targets[0], operands[1])

    def concerns(self, operands: Sequence[Any]) -> bool:
        return any(isinstance(x, Tensor) and self.differentiates(x) for x in operands)

    def propagate_copy(self, target: Tensor, source: Any) -> None:
        self.overwrite_tangent(target, self.tangent_of(source))

    def overwrite_tangent(self, target: Tensor, tangent: Tensor | None) -> None:
        if (family := self._family_of(target)) is None:
            if tangent is None:
                return
            base = target._base
            family = self.set_tangent(base if base is not None and base._counter is target._counter else target, None)
        family.overwrite(target, None if tangent is None else _fitted(tangent, target._type))
        self._families.add(weakref.ref(family, self._families.discard))


def _fitted(tangent: Tensor, type: TensorType) -> Tensor:
    """Repeat the broadcasting and promotion that the values went through."""
    if tangent._type is type:
        return tangent
    if tangent._type.dtype is not type.dtype:
        tangent = tangent.to(type.dtype)
    return tangent if tangent._type.shape == type.shape else tangent.expand(type.shape)


def checked_tangent(name: str, primal: Any, tangent: Any) -> Tensor:
    if not (isinstance(primal, Tensor) and isinstance(tangent, Tensor)):
        kinds = f"{type(primal).__name__} and {type(tangent).__name__}"
        raise RuntimeError(f"{name}: a primal and its tangent must be tensors, but got {kinds}.")
    if not (primal.dtype._has_gradient and tangent.dtype._has_gradient):
        kinds = f"{primal.dtype} and {tangent.dtype}"
        raise ValueError(f"{name}: a primal and its tangent must be floating-point or complex, but got {kinds}.")
    if tangent.shape != primal.shape:
        raise RuntimeError(f"{name}: the tangent is {tangent._type}, but its primal is {primal._type}.")
    return tangent.to(primal.dtype)
