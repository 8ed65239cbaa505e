"""A module's state dict, out and in."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from evenflame._core.grad_mode import no_grad
from evenflame._core.graph import RemovableHandle
from evenflame._core.tensor import Tensor
from evenflame.nn.modules._members import Members
from evenflame.nn.parameter import Parameter, is_lazy

EXTRA_STATE_KEY = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class _WrappedHook:
    """A hook for loading, which is given its module first if it has one. It pickles as PyTorch's does."""

    def __init__(self, hook: Callable[..., Any], module: Stateful | None = None) -> None:
        self.hook, self.with_module = hook, module is not None
        if module is not None:
            self.module = weakref.ref(module)

    def __call__(self, *arguments: Any) -> Any:
        return self.hook(self.module(), *arguments) if self.with_module else self.hook(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"module": self.module()} if self.with_module else vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _WrappedHook.__init__(self, state["hook"], state.get("module"))


class Stateful(Members):
    """The part of `Module` that saves and restores its tensors."""

    _version = 1
    _state_dict_hooks: dict[int, Any]
    _state_dict_pre_hooks: dict[int, Any]
    _load_state_dict_pre_hooks: dict[int, Any]
    _load_state_dict_post_hooks: dict[int, Any]

    def get_extra_state(self) -> Any:
        """Override to put something other than tensors in the state dict."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state.")

    def set_extra_state(self, state: Any) -> None:
        """Override to take back what `get_extra_state` returned."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state.")

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before the state is collected."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` once the state is collected."""
        return RemovableHandle(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, *arguments)` with the arguments of `_load_from_state_dict`, before it loads."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> RemovableHandle:
        return RemovableHandle(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may edit the two lists."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)

    def _own_state(self) -> dict[str, Tensor]:
        skipped = self._non_persistent_buffers_set
        return {
            name: x for name, x in (self._parameters | self._buffers).items() if x is not None and name not in skipped
        }

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """Return the parameters and persistent buffers by dotted name. They share this module's memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            if (replacement := hook(self, destination, prefix, metadata)) is not None:
                if not isinstance(replacement, Mapping):
                    raise RuntimeError(f"a state_dict hook must return None, not a {type(replacement).__name__}.")
                destination = replacement
        return destination

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, x in self._own_state().items():
            destination[prefix + name] = x if keep_vars or is_lazy(x) else x.detach()
        if type(self).get_extra_state is not Stateful.get_extra_state:
            destination[prefix + EXTRA_STATE_KEY] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values in from `state_dict`, or with `assign` adopt its tensors. If `strict`, the keys must match."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected state_dict to be dict-like, got {type(state_dict).__name__}.")
        keys, errors = IncompatibleKeys([], []), list[str]()

        def load(module: Stateful, state: dict[str, Any], prefix: str) -> None:
            metadata = dict(getattr(state_dict, "_metadata", {}).get(prefix[:-1], {}), assign_to_params_buffers=assign)
            module._load_from_state_dict(state, prefix, metadata, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    inner = f"{prefix}{name}."
                    load(child, {key: x for key, x in state.items() if key.startswith(inner)}, inner)
            for hook in module._load_state_dict_post_hooks.values():
                if hook(module, keys) is not None:
                    raise AssertionError("a load_state_dict post-hook must return None, and edit the keys in place.")

        load(self, OrderedDict(state_dict), "")
        for kind, names in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
            if strict and names:
                errors.insert(0, f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names) + ". ")
        if errors:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors]))
        return keys

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors. Subclasses override it to read older layouts."""
        for hook in list(self._load_state_dict_pre_hooks.values()):
            if isinstance(hook, tuple):  # As models stored by release 0.1 hold it.
                hook = _WrappedHook(hook[0], self if hook[1] else None)
            arguments = state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
            hook(*arguments)
        names = list(self._own_state())
        if type(self).set_extra_state is not Stateful.set_extra_state:
            names.append(EXTRA_STATE_KEY)
        for name in names:
            if (key := prefix + name) not in state_dict:
                missing_keys.extend([key] * strict)
            elif name == EXTRA_STATE_KEY:
                self.set_extra_state(state_dict[key])
            elif error := self._load_tensor(name, key, state_dict[key], local_metadata.get("assign_to_params_buffers")):
                error_msgs.append(error)
        for key in state_dict if strict else ():
            if key.startswith(prefix):
                name, dot, _ = key[len(prefix) :].partition(".")
                if name not in (self._modules if dot else names):
                    unexpected_keys.append(key)

    def _load_tensor(self, name: str, key: str, given: Any, assign: bool | None) -> str | None:
        """Return what went wrong, if anything."""
        own = self._parameters[name] if name in self._parameters else self._buffers[name]
        if not isinstance(given, Tensor):
            return f'"{key}" should be a tensor, but the checkpoint has a {type(given).__name__}.'
        if is_lazy(given) and is_lazy(own):
            return None
        if is_lazy(own):
            own.materialize(given.shape)
        if own.ndim == 0 and given.shape == (1,):
            given = given[0]
        if given.shape != own.shape:
            return f"size mismatch for {key}: the checkpoint has shape {given.shape}, and the model {own.shape}."
        if assign and isinstance(own, Parameter):
            given = given if isinstance(given, Parameter) else Parameter(given, requires_grad=False)
            setattr(self, name, given.requires_grad_(own.requires_grad))
        elif assign:
            setattr(self, name, given)
        elif own.is_meta != given.is_meta:
            return f'cannot copy "{key}" from {given.device} to {own.device}. Pass assign=True, or call to_empty first.'
        else:
            with no_grad():
                own.copy_(given)
        return None
