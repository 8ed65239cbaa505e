"""Operations whose derivative the user writes."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from evenflame._core import graph
from evenflame._core.modes import changed_modes, modes
from evenflame._core.purity import pure, pure_method
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._ops.factories import Full
from evenflame.autograd._transformed import apply_under_transform

__all__ = ["Function", "FunctionCtx", "InplaceFunction", "once_differentiable"]


@pure_method
class FunctionCtx(graph.Node):
    """What `forward` leaves for `backward`. It is also the results' `grad_fn`."""

    def __init__(self, function: type[Function], arguments: Sequence[Any]) -> None:
        super().__init__([graph.edge_of(x) if modes.grad else None for x in arguments])
        self.needs_input_grad = tuple(edge is not None for edge in self.edges)
        self._function = function
        self._to_save: Sequence[Tensor | None] = ()
        self._saved: list[graph.Saved | None] | None = []
        self._dirty: Sequence[Tensor] = ()
        self._constant: Sequence[Tensor] = ()
        self._materializes = True
        self._for_forward: Sequence[Tensor | None] = ()
        self._shown: Sequence[Tensor | None] | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, which raises if they have been overwritten since."""
        if not all(x is None or isinstance(x, Tensor) for x in tensors):
            raise TypeError("save_for_backward: only tensors can be saved. Set other values as attributes of ctx.")
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors` as `jvp` sees it."""
        if not all(x is None or isinstance(x, Tensor) for x in tensors):
            raise TypeError("save_for_forward: only tensors can be saved. Set other values as attributes of ctx.")
        self._for_forward = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Say that `forward` overwrote these inputs. It must return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Say that these outputs need no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Say whether `backward` gets zeros, or None, for an unused output."""
        self._materializes = value

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        if self._shown is not None:
            return tuple(self._shown)
        if self._saved is None:
            raise graph.freed_error(self)
        return tuple(None if saved is None else saved.get(self) for saved in self._saved)

    saved_variables = saved_tensors

    @contextlib.contextmanager
    def _showing(self, tensors: Sequence[Tensor | None]) -> Iterator[None]:
        """Make `saved_tensors` these, for a rule that runs outside a backward pass."""
        before, self._shown = self._shown, tensors
        try:
            yield
        finally:
            self._shown = before

    def name(self) -> str:
        return f"{self._function.__name__}Backward"

    def release(self) -> None:
        if self._saved:
            self._saved = None

    def backward(self, grads: graph.Gradients, needs: Sequence[bool]) -> graph.Gradients:
        if self._materializes:
            pairs = zip(grads, self.output_types, strict=True)
            grads = [Full(type.new())(0) if grad is None and type is not None else grad for grad, type in pairs]
        returned = self._function._backward_rule()(self, *grads)
        results, count = returned if isinstance(returned, tuple) else (returned,), len(self.edges)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            raise RuntimeError(f"{self.name()} returned {len(results)} gradients, but forward took {count} arguments.")
        for position, (edge, grad) in enumerate(zip(self.edges, results, strict=False)):
            if edge is not None and grad is not None:
                self._check_gradient(position, edge[0].output_types[edge[1]].shape, grad)
        return results[:count]

    def _check_gradient(self, position: int, shape: Sequence[int], grad: Any) -> None:
        if not isinstance(grad, Tensor):
            raise TypeError(f"{self.name()} returned a {type(grad).__name__} as gradient {position}.")
        if broadcast_shape(self.name(), shape, grad.shape) != grad.shape:
            raise RuntimeError(f"{self.name()} returned {grad._type} as gradient {position}, of shape {list(shape)}.")

    def _with_history(self, output: Any) -> Any:
        if not any(self.needs_input_grad):
            return output
        return self._adopt(output) if isinstance(output, tuple) else self._adopt((output,))[0]

    def _adopt(self, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Become the history of what `forward` returned."""
        if not all(_among(x, outputs) for x in self._dirty):
            raise RuntimeError(f"{self._function.__name__}: forward must return each tensor that it marks dirty.")
        self.output_types = [x._type if isinstance(x, Tensor) else None for x in outputs]  # type: ignore[misc]
        results = tuple(self._adopt_one(x, index) if isinstance(x, Tensor) else x for index, x in enumerate(outputs))
        positions = {id(x): index for index, x in enumerate(outputs) if getattr(results[index], "requires_grad", False)}
        self._saved = [None if x is None else graph.Saved(x, positions.get(id(x))) for x in self._to_save]
        self._constant = [result for result, x in zip(results, outputs, strict=True) if _among(x, self._constant)]
        return results

    def _adopt_one(self, output: Tensor, index: int) -> Tensor:
        if _among(output, self._dirty):
            graph.check_writable(self._function.__name__, output)
            graph.rebase(output, self, index)
            return output
        # A new object, since `forward` may have returned an input or something that it keeps.
        result = graph.unattached(output) if modes.stack.transforms else output.detach()
        if not _among(output, self._constant):
            graph.attach(result, self, index)
        return result


def _among(x: Tensor, others: Sequence[Any]) -> bool:
    return any(x is other for other in others)


class Function:
    """Subclass with static `forward(ctx, ...)` and `backward(ctx, *grads)`, and call `apply`.

    `forward` may instead leave out `ctx`, and fill it in a static `setup_context(ctx, inputs, output)`.

    Forward mode calls a static `jvp(ctx, *tangents)`. Without one it transposes `backward`, and raises if autograd
    cannot follow that. `vmap` calls a static `vmap(info, in_dims, *arguments)`, which returns the output and its
    `out_dims`. Without one it maps the other rules.
    """

    generate_vmap_rule = False
    """A rule for `vmap` is derived whenever there is none, whatever this says."""
    _backward_cls: type[FunctionCtx] = FunctionCtx

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # Tools that walk a graph, such as those that draw it, know a node by the name of its class.
        cls._backward_cls = type(f"{cls.__name__}Backward", (FunctionCtx,), {"__module__": cls.__module__})

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward.")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        raise NotImplementedError("setup_context is not defined.")

    @staticmethod
    def backward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define backward to be differentiated.")

    vjp = backward

    @staticmethod
    def jvp(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("jvp is not defined.")

    @staticmethod
    def vmap(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("vmap is not defined.")

    @classmethod
    def _defines(cls, rule: str) -> bool:
        return getattr(cls, rule) is not getattr(Function, rule)

    @classmethod
    def _backward_rule(cls) -> Callable[..., Any]:
        return cls.vjp if cls._defines("vjp") and not cls._defines("backward") else cls.backward

    @classmethod
    @pure
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        takes_context = cls.setup_context is Function.setup_context
        if kwargs or not takes_context:
            bound = inspect.signature(cls.forward).bind(*[None] * takes_context, *args, **kwargs)
            if not takes_context:
                bound.apply_defaults()
            args, kwargs = bound.args[takes_context:], bound.kwargs
        output, ctx = cls._apply(args, kwargs)
        # A context that held its own outputs would form a cycle with them.
        ctx._to_save = ctx._for_forward = ctx._dirty = ctx._constant = ()
        return output

    @classmethod
    def _apply(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, FunctionCtx]:
        return apply_under_transform(cls, args, kwargs) if modes.stack.transforms else cls._run(args, kwargs)

    @classmethod
    def _run(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, FunctionCtx]:
        ctx = cls._backward_cls(cls, args)
        with changed_modes(grad=False):
            if cls._defines("setup_context"):
                output = cls.forward(*args, **kwargs)
                cls.setup_context(ctx, args, output)
            else:
                output = cls.forward(ctx, *args, **kwargs)
        return ctx._with_history(output), ctx

    @classmethod
    def _context(cls, args: tuple[Any, ...], output: Any) -> FunctionCtx:
        """The context of a call whose output was computed elsewhere."""
        ctx = cls._backward_cls(cls, args)
        with changed_modes(grad=False):
            cls.setup_context(ctx, args, output)
        return ctx


class InplaceFunction(Function):
    """An older base class, which adds nothing: a `forward` that overwrites an input calls `ctx.mark_dirty`."""


class _Undifferentiable(Function):
    @staticmethod
    def forward(ctx: Any, grad: Tensor, *causes: Tensor) -> Tensor:
        return grad

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> None:
        raise RuntimeError("trying to differentiate twice a function that was marked with @once_differentiable.")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that autograd cannot follow, so that differentiating it raises."""

    @functools.wraps(backward)
    def guarded(ctx: Any, *grads: Any) -> Any:
        with changed_modes(grad=False):
            returned = backward(ctx, *grads)
        results = returned if isinstance(returned, tuple) else (returned,)
        return tuple(None if x is None else _Undifferentiable.apply(x, *grads) for x in results)

    return guarded
