"""Calling a module with hooks around its forward and backward passes."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from evenflame._core.graph import RemovableHandle
from evenflame._core.modes import modes
from evenflame._core.purity import pure_method
from evenflame._core.tensor import Tensor
from evenflame.autograd.function import Function
from evenflame.utils.hooks import _add_hook

if TYPE_CHECKING:
    from evenflame.nn.modules.module import Module

Hook = Callable[..., Any]

HOOK_TABLES = (
    "_backward_pre_hooks",
    "_backward_hooks",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
)


class Hooked:
    """The part of `Module` that holds hooks. Flags for a hook are in tables of their own, under its id."""

    _backward_pre_hooks: OrderedDict[int, Hook]
    _backward_hooks: OrderedDict[int, Hook]
    _forward_hooks: OrderedDict[int, Hook]
    _forward_hooks_with_kwargs: dict[int, bool]
    _forward_hooks_always_called: dict[int, bool]
    _forward_pre_hooks: OrderedDict[int, Hook]
    _forward_pre_hooks_with_kwargs: dict[int, bool]
    _is_full_backward_hook: bool | None = None

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)`, or `hook(module, args, kwargs)`, before `forward`. It may return new ones."""
        return _add_hook(self._forward_pre_hooks, hook, prepend, (self._forward_pre_hooks_with_kwargs, with_kwargs))

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args[, kwargs], output)` after `forward`. It may return a new output."""
        flags = (self._forward_hooks_with_kwargs, with_kwargs), (self._forward_hooks_always_called, always_call)
        return _add_hook(self._forward_hooks, hook, prepend, *flags)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` before this module's backward pass. It may return a new one."""
        return _add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` after the backward pass. It may return a new `grad_input`."""
        return self._add_backward_hook(hook, prepend, full=True)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The older form of `register_full_backward_hook`, which sees only the module's last operator."""
        return self._add_backward_hook(hook, False, full=False)

    def _add_backward_hook(self, hook: Hook, prepend: bool, full: bool) -> RemovableHandle:
        if self._backward_hooks and self._is_full_backward_hook is not full:
            raise RuntimeError("a module cannot have both regular backward hooks and full backward hooks.")
        self._is_full_backward_hook = full
        return _add_hook(self._backward_hooks, hook, prepend)


every_module = Hooked()
"""Holds the hooks that apply to all modules, ahead of their own."""
vars(every_module).update({table: OrderedDict() for table in HOOK_TABLES})


@pure_method
def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if modes.module_tracer is not None:
        return modes.module_tracer.call_module(module, _run_between_hooks, args, kwargs)
    return _run_between_hooks(module, args, kwargs)


@pure_method
def _run_between_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    holders = every_module, module
    pending = [(holder, key, hook) for holder in holders for key, hook in holder._forward_hooks.items()]
    result = None

    def run_next_hook() -> Any:
        holder, key, hook = pending.pop(0)
        returned = hook(module, args, *[kwargs] * (key in holder._forward_hooks_with_kwargs), result)
        return result if returned is None else returned

    try:
        for holder in holders:
            args, kwargs = _run_pre_hooks(holder, module, args, kwargs)
        backward = _BackwardHooks(module)
        args = backward.watch_inputs(args)
        result = module.forward(*args, **kwargs)
        while pending:
            result = run_next_hook()
        return backward.watch_outputs(result)
    except Exception:
        pending[:] = [
            (holder, key, hook) for holder, key, hook in pending if key in holder._forward_hooks_always_called
        ]
        while pending:
            with _warning_on_failure():
                result = run_next_hook()
        raise


@contextlib.contextmanager
def _warning_on_failure() -> Any:
    try:
        yield
    except Exception as error:
        warnings.warn(f"a forward hook failed while another error was being raised: {error}", stacklevel=2)


@pure_method
def _run_pre_hooks(holder: Hooked, module: Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
    for key, hook in list(holder._forward_pre_hooks.items()):
        if key not in holder._forward_pre_hooks_with_kwargs:
            if (returned := hook(module, args)) is not None:
                args = returned if isinstance(returned, tuple) else (returned,)
        elif (returned := hook(module, args, kwargs)) is not None:
            if not isinstance(returned, tuple) or len(returned) != 2:
                raise RuntimeError(f"a forward pre-hook must return None or (args, kwargs), but got {returned}.")
            args, kwargs = returned
    return args, kwargs


class _Gate(Function):
    """The identity, whose gradients all pass through one callback."""

    @staticmethod
    def forward(ctx: Any, callback: Hook, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        return None, *ctx.callback(grads)


def _gated(values: Sequence[Any], on_gradients: Hook) -> tuple[Any, ...]:
    """`values`, with `on_gradients` seeing a gradient or None for each, and returning replacements."""
    watched, count = [at for at, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad], len(values)

    def callback(grads: Sequence[Tensor | None]) -> list[Any]:
        by_position = dict(zip(watched, grads, strict=True))
        replaced = on_gradients(tuple(by_position.get(at) for at in range(count)))
        return [replaced[at] for at in watched]

    gated = dict(zip(watched, _Gate.apply(callback, *[values[at] for at in watched]), strict=True))
    return tuple(gated.get(at, x) for at, x in enumerate(values))


@pure_method
class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: Module) -> None:
        holders = (every_module, module) if modes.grad else ()
        self.module = module
        self.before = [hook for holder in holders for hook in holder._backward_pre_hooks.values()]
        self.after, self.on_last_operator = (
            [
                hook
                for holder in holders
                if holder._is_full_backward_hook is full
                for hook in holder._backward_hooks.values()
            ]
            for full in (True, False)
        )
        self.grad_outputs: Any = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.input_count = len(args)
        self.reaches_inputs = any(isinstance(x, Tensor) and x.requires_grad for x in args)
        return _gated(args, self._leave) if self.after else args

    def watch_outputs(self, result: Any) -> Any:
        if self.on_last_operator:
            self._hook_last_operator(result)
        if not self.before and not self.after:
            return result
        if not isinstance(result, (Tensor, tuple)):
            warnings.warn("backward hooks run only if a module returns a tensor or a tuple of them.", stacklevel=4)
            return result
        if isinstance(result, Tensor):
            return _gated((result,), self._enter)[0]
        return getattr(type(result), "_make", tuple)(_gated(result, self._enter))

    def _hook_last_operator(self, result: Any) -> None:
        while not isinstance(result, Tensor):
            result = next(iter(result.values() if isinstance(result, dict) else result))
        if result.grad_fn is not None:
            for hook in self.on_last_operator:
                result.grad_fn.register_hook(functools.partial(self._run, [hook]))

    def _enter(self, grads: Any) -> Any:
        self.grad_outputs = grads = self._run(self.before, grads)
        if not self.reaches_inputs:
            self._leave((None,) * self.input_count)
        return grads

    def _leave(self, grads: Any) -> Any:
        outputs, self.grad_outputs = self.grad_outputs, None
        return grads if outputs is None else self._run(self.after, grads, outputs)

    def _run(self, hooks: Sequence[Hook], grads: Any, *others: Any) -> Any:
        for hook in hooks:
            if (returned := hook(self.module, grads, *others)) is not None:
                if len(returned) != len(grads):
                    raise RuntimeError(f"a backward hook returned {len(returned)} gradients, and not {len(grads)}.")
                grads = returned
        return grads
