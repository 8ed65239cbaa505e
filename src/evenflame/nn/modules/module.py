"""The base class of all layers and models."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self

from evenflame._core import devices, dtypes
from evenflame._core.grad_mode import no_grad
from evenflame._core.graph import RemovableHandle
from evenflame._core.operators import ops
from evenflame._core.purity import pure_method
from evenflame._core.tensor import Tensor
from evenflame._ops.conversion import parse_to_arguments
from evenflame.nn.modules._hooks import HOOK_TABLES, Hook, Hooked, call_with_hooks, every_module
from evenflame.nn.modules._members import registration_hooks
from evenflame.nn.modules._state import EXTRA_STATE_KEY, IncompatibleKeys, Stateful, _WrappedHook  # noqa: F401
from evenflame.nn.parameter import Parameter

__all__ = [
    "Module",
    "register_module_backward_hook",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

# Other libraries reach these by PyTorch's private names.
_EXTRA_STATE_KEY_SUFFIX, _IncompatibleKeys = EXTRA_STATE_KEY, IncompatibleKeys
_global_forward_hooks, _global_forward_pre_hooks = every_module._forward_hooks, every_module._forward_pre_hooks
_global_backward_hooks, _global_backward_pre_hooks = every_module._backward_hooks, every_module._backward_pre_hooks

COMPILED_CASES = "__compiled_cases__"
"""The attribute in which compiled functions keep what they have learnt of their calls on a module."""

_STATE_HOOK_TABLES = (
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def _empty_module() -> dict[str, Any]:
    members = {"_parameters": {}, "_buffers": {}, "_non_persistent_buffers_set": set[str](), "_modules": {}}
    hooks: dict[str, Any] = {table: OrderedDict() for table in HOOK_TABLES + _STATE_HOOK_TABLES}
    return {"training": True, "_is_full_backward_hook": None, **members, **hooks}


def _forward_unimplemented(self: Module, *input: Any, **keywords: Any) -> None:
    raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')


class Module(Stateful, Hooked):
    """Subclass it, assign parameters and other modules as attributes, and define `forward`.

    Example:
        >>> class Scale(nn.Module):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.factor = nn.Parameter(ef.ones(3))
        ...     def forward(self, x):
        ...         return x * self.factor
        >>> list(Scale().state_dict())
        ['factor']
    """

    training: bool
    forward: Callable[..., Any] = _forward_unimplemented
    call_super_init = False
    _compiled_call_impl: Callable[..., Any] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}.__init__() got unexpected arguments {[*args, *kwargs]}.")
        vars(self).update(_empty_module())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    @pure_method
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._compiled_call_impl is not None:
            return self._compiled_call_impl(*args, **kwargs)
        return self._call_impl(*args, **kwargs)

    @pure_method
    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            self._forward_hooks
            or self._forward_pre_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
            or _global_forward_hooks
            or _global_forward_pre_hooks
            or _global_backward_hooks
            or _global_backward_pre_hooks
        ):
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile this module's calls in place, with the arguments of `evenflame.compile`."""
        from evenflame.compiler._compile import compile

        self._compiled_call_impl = compile(self._call_impl, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_compiled_call_impl", COMPILED_CASES)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_empty_module() | state)

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout, batch statistics and the like to training, or with False to evaluation."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode should be True or False, but got {mode!r}.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or set it to zero."""
        for parameter in self.parameters():
            if parameter.grad is not None:
                parameter.grad = None if set_to_none else parameter.grad.detach().zero_()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Replace every tensor by `fn` of it. Parameters stay the same objects, so optimizers and ties hold."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for name, parameter in self._parameters.items():
            if parameter is not None:
                with no_grad():
                    new, grad = fn(parameter), None if parameter.grad is None else fn(parameter.grad)
                if type(new) in (Tensor, type(parameter)):
                    parameter.data = new
                else:
                    parameter = self._parameters[name] = Parameter(new, parameter.requires_grad)
                parameter.grad = grad
        self._buffers.update({name: fn(buffer) for name, buffer in self._buffers.items() if buffer is not None})
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Change the device, the dtype of floating-point tensors or the memory format, in place."""
        device, dtype, copies, memory_format = parse_to_arguments(*args, **kwargs)
        if copies:
            raise RuntimeError("nn.Module.to changes the module in place, so it takes no copy=True. Use copy.deepcopy.")
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"nn.Module.to only accepts floating point dtypes, but got {dtype}.")
        ranks = {devices.channels_last: (4,), devices.channels_last_3d: (5,)}.get(memory_format, (4, 5))  # type: ignore[arg-type]

        def convert(x: Tensor) -> Tensor:
            return x.to(
                device=device,
                dtype=dtype if x.is_floating_point() or x.is_complex() else None,
                memory_format=memory_format if x.ndim in ranks else None,
            )

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Give every tensor new, uninitialised memory on `device`."""
        return self._apply(lambda x: ops.empty_like(x, device=device), recurse=recurse)

    def type(self, dst_type: Any) -> Self:
        """Convert every tensor, integers too."""
        return self._apply(lambda x: x.type(dst_type))

    def _to_floating(self, dtype: dtypes.dtype) -> Self:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def float(self) -> Self:
        """Convert floating-point tensors to float32."""
        return self._to_floating(dtypes.float32)

    def double(self) -> Self:
        """Convert floating-point tensors to float64."""
        return self._to_floating(dtypes.float64)

    def half(self) -> Self:
        """Convert floating-point tensors to float16."""
        return self._to_floating(dtypes.float16)

    def bfloat16(self) -> Self:
        """Convert floating-point tensors to bfloat16."""
        return self._to_floating(dtypes.bfloat16)

    def cpu(self) -> Self:
        """Return this module, which is on the CPU unless it is meta."""
        return self._apply(Tensor.cpu)

    def cuda(self, device: Any = None) -> Self:
        """Raise: evenflame runs on CPUs only."""
        return self.to("cuda")

    def share_memory(self) -> Self:
        """Move every tensor to memory that is shared with other processes."""
        return self._apply(lambda x: x.share_memory_())

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """Override to show this module's settings when it is printed."""
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr().splitlines(), self._child_lines()
        if len(settings) <= 1 and not children:
            return f"{self._get_name()}({''.join(settings)})"
        body = "\n".join(settings + children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"


register_module_forward_pre_hook = every_module.register_forward_pre_hook
register_module_forward_hook = every_module.register_forward_hook
register_module_backward_hook = every_module.register_backward_hook
register_module_full_backward_hook = every_module.register_full_backward_hook
register_module_full_backward_pre_hook = every_module.register_full_backward_pre_hook


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, parameter)` whenever one is registered. It may return a replacement."""
    return RemovableHandle(registration_hooks["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` whenever one is registered. It may return a replacement."""
    return RemovableHandle(registration_hooks["_buffers"], hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, child)` whenever one is registered. It may return a replacement."""
    return RemovableHandle(registration_hooks["_modules"], hook)
