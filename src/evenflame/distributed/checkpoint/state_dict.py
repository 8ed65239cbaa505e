"""The state of models and optimizers by parameter name, in a form that does not depend on how they are spread."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.pytree import map_tensors
from evenflame._core.tensor import Tensor
from evenflame.distributed._groups import get_rank, is_initialized
from evenflame.distributed._objects import broadcast_object_list
from evenflame.distributed._replicas import DistributedDataParallel
from evenflame.distributed.tensor import DTensor, distribute_tensor
from evenflame.nn.modules.module import Module
from evenflame.optim import Optimizer

__all__ = [
    "StateDictOptions",
    "get_model_state_dict",
    "get_optimizer_state_dict",
    "get_state_dict",
    "set_model_state_dict",
    "set_optimizer_state_dict",
    "set_state_dict",
]

_Optimizers = Optimizer | Iterable[Optimizer]


@dataclass
class StateDictOptions:
    """`full_state_dict` gathers DTensors: for the first rank alone if `cpu_offload`, the others getting nothing.

    With `broadcast_from_rank0`, only the first rank need pass a full state to the functions that set it.
    """

    full_state_dict: bool = False
    cpu_offload: bool = False
    ignore_frozen_params: bool = False
    strict: bool = True
    broadcast_from_rank0: bool = False


def _unwrapped(model: Module) -> Module:
    return model.module if isinstance(model, DistributedDataParallel) else model


def _listed(optimizers: _Optimizers) -> list[Optimizer]:
    return [optimizers] if isinstance(optimizers, Optimizer) else list(optimizers)


def _given_out(state: dict[str, Any], options: StateDictOptions | None) -> dict[str, Any]:
    if options is None or not options.full_state_dict:
        return state
    keeps = not (options.cpu_offload and is_initialized() and get_rank())

    def whole(x: Tensor) -> Tensor | None:
        full = x.full_tensor() if isinstance(x, DTensor) else x
        return full if keeps else None

    state = map_tensors(whole, state)
    return state if keeps else {}


def _taken_in(state: Mapping[str, Any], options: StateDictOptions | None) -> Mapping[str, Any]:
    shared = [state]
    if options is not None and options.broadcast_from_rank0:
        broadcast_object_list(shared)
    return shared[0]


def _spread_like(model: Any, x: Any) -> Any:
    if isinstance(model, DTensor) and isinstance(x, Tensor) and not isinstance(x, DTensor) and x.shape == model.shape:
        return distribute_tensor(x.detach(), model.device_mesh, model.placements, src_data_rank=None)
    return x


def get_model_state_dict(model: Module, *, options: StateDictOptions | None = None) -> dict[str, Any]:
    """Return the model's state, without the prefix that DistributedDataParallel adds."""
    state = dict(_unwrapped(model).state_dict())
    if options is not None and options.ignore_frozen_params:
        for name, parameter in _unwrapped(model).named_parameters(remove_duplicate=False):
            if not parameter.requires_grad:
                del state[name]
    return _given_out(state, options)


def set_model_state_dict(
    model: Module, model_state_dict: Mapping[str, Any], *, options: StateDictOptions | None = None
) -> Any:
    """Load a state, whole or sharded, and return the missing and unexpected keys. A model on meta takes its tensors."""
    model, state = _unwrapped(model), _taken_in(model_state_dict, options)
    own = model.state_dict()
    state = {name: _spread_like(own.get(name), x) for name, x in state.items()}
    is_meta = any(isinstance(x, Tensor) and x.is_meta for x in own.values())
    return model.load_state_dict(state, strict=options is None or options.strict, assign=is_meta)


def _named_parameters(model: Module, optimizer: Optimizer) -> dict[str, Tensor]:
    """In the order by which the optimizer numbers them."""
    names = {parameter: name for name, parameter in _unwrapped(model).named_parameters()}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    if not all(parameter in names for parameter in parameters):
        raise ValueError("the optimizer has a parameter that the model has not. Make it after sharding the model.")
    return {names[parameter]: parameter for parameter in parameters}


def _init_optim_state(optim: Optimizer) -> None:
    """Give a new optimizer its state, so that a checkpoint has DTensors to fill. Programs call it by this name."""
    if optim.state:
        return
    # Only a step makes the state. One on zeros, with its count then undone, leaves no other trace.
    trained = [x for group in optim.param_groups for x in group["params"] if x.requires_grad]
    before = [(x.data, x.grad) for x in trained]
    try:
        for x in trained:
            x.data, x.grad = ops.zeros_like(x), ops.zeros_like(x)
        optim.step()
    finally:
        for x, (data, grad) in zip(trained, before, strict=True):
            x.data, x.grad = data, grad
    for state in optim.state.values():
        if "step" in state:
            state["step"] *= 0


def get_optimizer_state_dict(
    model: Module, optimizers: _Optimizers, *, options: StateDictOptions | None = None
) -> dict[str, Any]:
    """Return the optimizers' state by parameter name. A new one gives the state that it starts with."""
    result: dict[str, Any] = {"state": {}, "param_groups": []}
    for optimizer in _listed(optimizers):
        names, is_new = list(_named_parameters(model, optimizer)), not optimizer.state
        _init_optim_state(optimizer)
        packed = optimizer.state_dict()
        if is_new:
            optimizer.state.clear()
        result["state"] |= {names[at]: dict(state) for at, state in packed["state"].items()}
        result["param_groups"] += [x | {"params": [names[at] for at in x["params"]]} for x in packed["param_groups"]]
    return _given_out(result, options)


def set_optimizer_state_dict(
    model: Module,
    optimizers: _Optimizers,
    optim_state_dict: Mapping[str, Any],
    *,
    options: StateDictOptions | None = None,
) -> None:
    """Load what `get_optimizer_state_dict` returned, whole or sharded."""
    given = _taken_in(optim_state_dict, options)
    for optimizer in _listed(optimizers):
        parameters = _named_parameters(model, optimizer)
        state = {
            name: {key: _spread_like(parameters[name], x) for key, x in values.items()}
            for name, values in given["state"].items()
            if name in parameters
        }
        groups = [group for group in given["param_groups"] if parameters.keys() >= set(group["params"])]
        optimizer.load_state_dict({"state": state, "param_groups": groups})


def get_state_dict(
    model: Module, optimizers: _Optimizers, *, options: StateDictOptions | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the model's state and the optimizers'."""
    return get_model_state_dict(model, options=options), get_optimizer_state_dict(model, optimizers, options=options)


def set_state_dict(
    model: Module,
    optimizers: _Optimizers,
    *,
    model_state_dict: Mapping[str, Any],
    optim_state_dict: Mapping[str, Any],
    options: StateDictOptions | None = None,
) -> Any:
    """Load what `get_state_dict` returned, and return the model's missing and unexpected keys."""
    set_optimizer_state_dict(model, optimizers, optim_state_dict, options=options)
    return set_model_state_dict(model, model_state_dict, options=options)
