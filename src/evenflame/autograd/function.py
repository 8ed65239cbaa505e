"""Operations whose derivative the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core import graph
from evenflame._core.modes import changed_modes, modes
from evenflame._core.purity import pure, pure_method
from evenflame._core.shapes import broadcast_shape
from evenflame._core.tensor import Tensor
from evenflame._ops.factories import Full

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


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

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, which raises if they have been overwritten since."""
        if not all(x is None or isinstance(x, Tensor) for x in tensors):
            raise TypeError("save_for_backward: only tensors can be saved. Set other values as attributes of ctx.")
        self._to_save = tensors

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
        if self._saved is None:
            raise graph.freed_error(self)
        return tuple(None if saved is None else saved.get(self) for saved in self._saved)

    def name(self) -> str:
        return f"{self._function.__name__}Backward"

    def release(self) -> None:
        if self._saved:
            self._saved = None

    def backward(self, grads: graph.Gradients, needs: Sequence[bool]) -> graph.Gradients:
        if self._materializes:
            pairs = zip(grads, self.output_types, strict=True)
            grads = [Full(type.new())(0) if grad is None and type is not None else grad for grad, type in pairs]
        returned = self._function.backward(self, *grads)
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

    def _adopt(self, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Become the history of what `forward` returned."""
        if not all(_among(x, outputs) for x in self._dirty):
            raise RuntimeError(f"{self._function.__name__}: forward must return each tensor that it marks dirty.")
        self.output_types = [x._type if isinstance(x, Tensor) else None for x in outputs]  # type: ignore[misc]
        results = tuple(self._adopt_one(x, index) if isinstance(x, Tensor) else x for index, x in enumerate(outputs))
        positions = {id(x): index for index, x in enumerate(outputs) if getattr(results[index], "requires_grad", False)}
        self._saved = [None if x is None else graph.Saved(x, positions.get(id(x))) for x in self._to_save]
        self._to_save = self._dirty = self._constant = ()
        return results

    def _adopt_one(self, output: Tensor, index: int) -> Tensor:
        if _among(output, self._dirty):
            graph.check_writable(self._function.__name__, output)
            graph.rebase(output, self, index)
            return output
        # A new object, since `forward` may have returned an input or something that it keeps.
        result = output.detach()
        if not _among(output, self._constant):
            graph.attach(result, self, index)
        return result


def _among(x: Tensor, others: Sequence[Any]) -> bool:
    return any(x is other for other in others)


class Function:
    """Subclass with static `forward(ctx, ...)` and `backward(ctx, *grads)`, and call `apply`.

    `forward` may instead leave out `ctx`, and fill it in a static `setup_context(ctx, inputs, output)`.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward.")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        raise NotImplementedError("setup_context is not defined.")

    @staticmethod
    def backward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define backward to be differentiated.")

    @classmethod
    @pure
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        takes_context = cls.setup_context is Function.setup_context
        if kwargs or not takes_context:
            bound = inspect.signature(cls.forward).bind(*[None] * takes_context, *args, **kwargs)
            if not takes_context:
                bound.apply_defaults()
            args, kwargs = bound.args[takes_context:], bound.kwargs
        ctx = FunctionCtx(cls, args)
        with changed_modes(grad=False):
            output = cls.forward(ctx, *args, **kwargs) if takes_context else cls.forward(*args, **kwargs)
            if not takes_context:
                cls.setup_context(ctx, args, output)
        if not any(ctx.needs_input_grad):
            return output
        return ctx._adopt(output) if isinstance(output, tuple) else ctx._adopt((output,))[0]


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
