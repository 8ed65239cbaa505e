"""The base class of optimizers: groups of parameters, their state, and hooks."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from evenflame._core.graph import RemovableHandle
from evenflame._core.modes import modes
from evenflame._core.tensor import Tensor
from evenflame.utils.hooks import _add_hook

__all__ = ["Optimizer", "ParamsT", "StateDict", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]

ParamsT = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
StateDict = dict[str, Any]
_Hook = Callable[..., Any]

required: Any = object()
"""A default which says that every group must give its own value."""

_COUNTERS = ("step", "mu_product", "eta", "mu")
"""State that keeps its own precision, whatever the parameter's."""
_HOOK_TABLES = [
    f"_optimizer_{on}_{when}_hooks" for on in ("step", "state_dict", "load_state_dict") for when in ("pre", "post")
]
_global_optimizer_pre_hooks: dict[int, _Hook] = {}
_global_optimizer_post_hooks: dict[int, _Hook] = {}


def register_optimizer_step_pre_hook(hook: _Hook) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` before any optimizer's step."""
    return RemovableHandle(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: _Hook) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` after any optimizer's step."""
    return RemovableHandle(_global_optimizer_post_hooks, hook)


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        self = args[0]
        if type(self).step is not hooked:  # Reached through super(), from a step that has run the hooks.
            return step(*args, **kwargs)
        for hook in (*_global_optimizer_pre_hooks.values(), *self._hooks("step_pre").values()):
            args, kwargs = hook(self, args, kwargs) or (args, kwargs)
        if modes.profiler is None:
            loss = step(*args, **kwargs)
        else:
            loss = modes.profiler.timed(f"Optimizer.step#{type(self).__name__}.step", step, *args, **kwargs)
        for hook in (*self._hooks("step_post").values(), *_global_optimizer_post_hooks.values()):
            hook(self, args, kwargs)
        return loss

    return hooked


class Optimizer:
    """Subclass it and define `step`. `defaults` fills in the settings that a group of parameters leaves out."""

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or dicts, but got one tensor. Put it in a list.")
        vars(self).update({table: OrderedDict() for table in _HOOK_TABLES})
        self.defaults = defaults
        self.state: defaultdict[Any, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "step" in vars(cls):
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [""] * bool(number) + [f"Parameter Group {number}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters once. `closure` computes the loss and its gradients, and its result is returned."""
        raise NotImplementedError(f"{type(self).__name__} does not define step.")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or set it to zero."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad = None if set_to_none else parameter.grad.detach().zero_()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add parameters, under "params", with settings of their own."""
        if not isinstance(param_group, dict):
            raise TypeError(f"param_group must be a dict, but got {type(param_group).__name__}.")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("parameters must be in an ordered collection, but a set's order changes between runs.")
        given = [given] if isinstance(given, Tensor) else list(given)
        names = [item[0] for item in given if isinstance(item, tuple)]
        parameters = [item[1] if isinstance(item, tuple) else item for item in given]
        self._check_new(parameters, names)
        param_group["params"] = parameters
        if names:
            param_group["param_names"] = names
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"a parameter group didn't specify a value of the required setting {name}.")
        self.param_groups.append(param_group)

    def _check_new(self, parameters: list[Any], names: list[str]) -> None:
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"optimizer can only optimize Tensors, but one of the params is {type(parameter)}.")
            if not (parameter.is_leaf or parameter.retains_grad or self.defaults.get("differentiable")):
                raise ValueError("can't optimize a non-leaf Tensor")
        named = "param_names" in self.param_groups[0] if self.param_groups else bool(names)
        if len(names) != named * len(parameters):
            raise ValueError("either all of an optimizer's parameters have names, or none.")
        if len(distinct := set(map(id, parameters))) < len(parameters):
            warnings.warn("a parameter group has duplicate parameters, which are updated twice.", stacklevel=4)
        if any(id(known) in distinct for group in self.param_groups for known in group["params"]):
            raise ValueError("some parameters appear in more than one parameter group")

    def state_dict(self) -> StateDict:
        """Return the settings and the state, with parameters replaced by their positions."""
        for hook in self._hooks("state_dict_pre").values():
            hook(self)
        positions: dict[int, int] = {}
        for position, parameter in enumerate(p for group in self.param_groups for p in group["params"]):
            positions.setdefault(id(parameter), position)
        packed = {
            "state": {positions[id(key)] if isinstance(key, Tensor) else key: x for key, x in self.state.items()},
            "param_groups": [
                group | {"params": [positions[id(p)] for p in group["params"]]} for group in self.param_groups
            ],
        }
        return self._through_hooks("state_dict_post", packed)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take a copy of what `state_dict()` returned."""
        state_dict = self._through_hooks("load_state_dict_pre", dict(state_dict))
        groups = copy.deepcopy(state_dict["param_groups"])
        saved, own = ([len(group["params"]) for group in side] for side in (groups, self.param_groups))
        if saved != own:
            raise ValueError(f"the loaded parameter groups have sizes {saved}, but the optimizer's have {own}.")
        parameters: dict[int, Tensor] = {}
        for group, old in zip(groups, self.param_groups, strict=True):
            parameters.update(zip(group["params"], old["params"], strict=True))
            group["params"] = old["params"]
            if "param_names" in old:
                group.setdefault("param_names", old["param_names"])
        state = {parameters.get(key, key): _copied(x, parameters.get(key)) for key, x in state_dict["state"].items()}
        self.__setstate__({"state": defaultdict(dict, state), "param_groups": groups})
        for hook in self._hooks("load_state_dict_post").values():
            hook(self)

    def _hooks(self, kind: str) -> OrderedDict[int, _Hook]:
        # Made on demand, since unpickling and some wrappers skip __init__.
        return vars(self).setdefault(f"_optimizer_{kind}_hooks", OrderedDict())

    def _through_hooks(self, kind: str, state_dict: StateDict) -> StateDict:
        for hook in self._hooks(kind).values():
            if (replacement := hook(self, state_dict)) is not None:
                state_dict = replacement
        return state_dict

    def register_step_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return new `(args, kwargs)`."""
        return _add_hook(self._hooks("step_pre"), hook)

    def register_step_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return _add_hook(self._hooks("step_post"), hook)

    def register_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before the state is collected."""
        return _add_hook(self._hooks("state_dict_pre"), hook, prepend)

    def register_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` once the state is collected. It may return a replacement."""
        return _add_hook(self._hooks("state_dict_post"), hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before loading. It may return a replacement."""
        return _add_hook(self._hooks("load_state_dict_pre"), hook, prepend)

    def register_load_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` after loading."""
        return _add_hook(self._hooks("load_state_dict_post"), hook, prepend)


def _copied(value: Any, parameter: Tensor | None) -> Any:
    """A copy whose floating-point tensors have the parameter's dtype."""
    if isinstance(value, Tensor):
        follows = parameter is not None and parameter.is_floating_point() and value.is_floating_point()
        return value.detach().to(parameter.dtype if parameter is not None and follows else value.dtype, copy=True)
    if isinstance(value, dict):
        return {key: _copied(x, None if key in _COUNTERS else parameter) for key, x in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied(x, parameter) for x in value)
    return copy.deepcopy(value)
