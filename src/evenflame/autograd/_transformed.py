"""A custom `Function` inside `vmap` or forward mode, which cannot see through it and must use its own rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from evenflame._core import graph
from evenflame._core.modes import changed_modes, modes
from evenflame._core.pytree import broadcast_prefix
from evenflame._core.tangents import transposed
from evenflame._core.tensor import Tensor
from evenflame._transforms.batching import Batching
from evenflame._transforms.forward import Forward
from evenflame._transforms.mapping import vmap

if TYPE_CHECKING:
    from evenflame.autograd.function import Function, FunctionCtx

Applied = tuple[Any, "FunctionCtx"]
"""What `apply` returns, and the context that the call filled."""


class VmapInfo(NamedTuple):
    """The first argument of a `Function.vmap` rule."""

    batch_size: int
    randomness: str


def _as_tuple(output: Any) -> tuple[Any, ...]:
    return output if isinstance(output, tuple) else (output,)


def _can_have_tangent(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype._has_gradient


def apply_under_transform(function: type[Function], args: Any, kwargs: dict[str, Any]) -> Applied:
    level = modes.stack.transforms[-1]
    if isinstance(level, Forward):
        return _apply_to_duals(level, function, args, kwargs)
    assert isinstance(level, Batching)
    return _apply_to_slices(level, function, args, kwargs)


def _apply_to_duals(level: Forward, function: type[Function], args: Any, kwargs: dict[str, Any]) -> Applied:
    with changed_modes(stack=modes.stack.minus(level)):
        output, ctx = function._apply(args, kwargs)
        if level.concerns(args):
            is_constant = [any(x is y for y in ctx._constant) for x in _as_tuple(output)]
            is_dirty = [any(x is y for y in ctx._dirty) for x in args]
            outputs = [level.separated(x, args, ctx._dirty) for x in _as_tuple(output)]
            saved = ctx._to_save, ctx._for_forward

            def rule(call: graph.Call, *tangents: Tensor | None) -> graph.Gradients:
                # The rule of a function that overwrites an input overwrites that input's tangent too.
                own = [x.clone() if dirty and x is not None else x for x, dirty in zip(tangents, is_dirty, strict=True)]
                found = _tangents_by_own_rule(ctx, call, own, *saved)
                return [None if constant else x for x, constant in zip(found, is_constant, strict=True)]

            level.propagate(rule, args, outputs, overwrites=bool(ctx._dirty))
            output = tuple(outputs) if isinstance(output, tuple) else outputs[0]
    return output, ctx


def _tangents_by_own_rule(
    ctx: FunctionCtx, call: graph.Call, tangents: graph.Gradients, for_backward: Any, for_forward: Any
) -> graph.Gradients:
    function, count = ctx._function, len(call.outputs)
    if not function._defines("jvp"):

        def pull_back(grads: graph.Gradients) -> graph.Gradients:
            return _as_tuple(function._backward_rule()(ctx, *grads))[: len(tangents)]

        ctx.needs_input_grad, needed = tuple(call.needs), ctx.needs_input_grad
        try:
            with ctx._showing(for_backward):
                return transposed(function.__name__, pull_back, call, tangents)
        finally:
            ctx.needs_input_grad = needed
    if ctx._materializes:
        pairs = zip(call.operands, tangents, strict=True)
        tangents = [x.new_zeros(x.shape) if t is None and _can_have_tangent(x) else t for x, t in pairs]
    with ctx._showing(for_forward or for_backward):
        found = _as_tuple(function.jvp(ctx, *tangents))
    if len(found) != count:
        raise RuntimeError(f"{function.__name__}.jvp returned {len(found)} tangents, but there are {count} outputs.")
    for at, (output, tangent) in enumerate(zip(call.outputs, found, strict=True)):
        if tangent is not None and not (isinstance(tangent, Tensor) and tangent.shape == output.shape):
            raise RuntimeError(f"{function.__name__}.jvp: tangent {at} must be a tensor with the shape of its output.")
    return found


def _apply_to_slices(level: Batching, function: type[Function], args: Any, kwargs: dict[str, Any]) -> Applied:
    dims = tuple(0 if level.owns(x) else None for x in args)
    values = [x if dim is None else x._slices for x, dim in zip(args, dims, strict=True)]
    below = modes.stack.minus(level)
    with changed_modes(stack=below):
        if 0 not in dims and level.randomness == "error":
            return function._apply(args, kwargs)
        is_differentiated_outside = any(isinstance(x, Tensor) and x._may_be_differentiated() for x in values)
    if not (function._defines("vmap") or is_differentiated_outside):
        return function._run(args, kwargs)
    if not function._defines("setup_context"):
        level.give_up(f"{function.__name__} has no setup_context")

    with changed_modes(stack=below):
        if function._defines("vmap"):
            output, out_dims = function.vmap(VmapInfo(level.size, level.randomness), dims, *values, **kwargs)
        else:
            output, out_dims = _mapped(function, dims, kwargs, level).apply(*values), 0
    pairs = zip(_as_tuple(output), broadcast_prefix(out_dims, output), strict=True)
    slices = tuple(x if dim is None or not isinstance(x, Tensor) else level.enter(x, dim) for x, dim in pairs)
    output = slices if isinstance(output, tuple) else slices[0]
    ctx = function._context(args, output)
    return ctx._with_history(output) if level.gradients_inside else output, ctx


def _mapped(function: type[Function], dims: Sequence[int | None], kwargs: Any, level: Batching) -> Any:
    """A `Function` of the whole batch, each of whose rules is that of `function`, mapped."""

    def over_slices(ctx: Any, rule: Any, directions: Sequence[Any], direction_dims: Sequence[int | None]) -> Any:
        saved = iter(ctx.saved_tensors)
        inputs, outputs = ([next(saved) if x is Tensor else x for x in values] for values in ctx.values)

        def one(inputs: Sequence[Any], outputs: Sequence[Any], directions: Sequence[Any]) -> dict[int, Tensor]:
            own = function._context(tuple(inputs), tuple(outputs) if ctx.is_tuple else outputs[0])
            own.needs_input_grad = ctx.needs_input_grad
            found = rule(own, graph.Call(inputs, outputs, [x is not None for x in directions]), directions)
            return {at: x for at, x in enumerate(found) if x is not None}

        in_dims = list(dims), [0] * len(outputs), [None if x is None else d for x, d in zip(directions, direction_dims)]  # noqa: B905
        return vmap(one, in_dims, randomness="different")(inputs, outputs, list(directions))

    def pull_back(own: FunctionCtx, call: graph.Call, grads: graph.Gradients) -> Any:
        with own._showing(own._to_save):
            return _as_tuple(function._backward_rule()(own, *grads))

    def push_forward(own: FunctionCtx, call: graph.Call, tangents: graph.Gradients) -> Any:
        return _tangents_by_own_rule(own, call, tangents, own._to_save, own._for_forward)

    class Mapped(function):  # type: ignore[valid-type, misc]
        @staticmethod
        def forward(*values: Any) -> Any:
            if 0 not in dims:
                level.give_up(f"{function.__name__} may draw random numbers for each slice")
            return vmap(function.forward, tuple(dims), randomness=level.randomness)(*values, **kwargs)

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.is_tuple, everything = isinstance(output, tuple), (inputs, _as_tuple(output))
            ctx.values = [[Tensor if isinstance(x, Tensor) else x for x in values] for values in everything]
            tensors = [x for values in everything for x in values if isinstance(x, Tensor)]
            ctx.save_for_backward(*tensors)
            ctx.save_for_forward(*tensors)

        @staticmethod
        def backward(ctx: Any, *grads: Any) -> Any:
            found = over_slices(ctx, pull_back, grads, [0] * len(grads))
            return tuple(
                found[at].sum(0) if at in found and dim is None else found.get(at) for at, dim in enumerate(dims)
            )

        @staticmethod
        def jvp(ctx: Any, *tangents: Any) -> Any:
            floats = [x if x is not None and x.dtype._has_gradient else None for x in tangents]
            found = over_slices(ctx, push_forward, floats, dims)
            return tuple(found.get(at) for at in range(len(ctx.values[1])))

    Mapped.__name__ = function.__name__
    return Mapped
