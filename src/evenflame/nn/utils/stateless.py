"""Calling a module with other tensors in place of its own."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

__all__ = ["functional_call"]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: dict[str, Tensor] | Sequence[dict[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with the named parameters and buffers replaced.

    With `tie_weights`, replacing a shared tensor under one name replaces it under all. If `strict`, the names must be
    exactly the module's.
    """
    dicts = (
        [parameter_and_buffer_dicts] if isinstance(parameter_and_buffer_dicts, Mapping) else parameter_and_buffer_dicts
    )
    with _reparametrize_module(module, *dicts, tie_weights=tie_weights, strict=strict):
        return module(*(args if isinstance(args, tuple) else () if args is None else (args,)), **kwargs or {})


@contextlib.contextmanager
def _reparametrize_module(
    module: Module, *dicts: Any, tie_weights: bool = False, strict: bool = False
) -> Iterator[None]:
    if repeated := [name for name, count in Counter(name for part in dicts for name in part).items() if count > 1]:
        raise ValueError(f"functional_call: {repeated} appeared in multiple dictionaries.")
    given = {name: x for part in dicts for name, x in part.items()}
    own: dict[str, Tensor] = {}
    if tie_weights or strict:  # Otherwise the module may hold itself, and have no end of names.
        own.update([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    if tie_weights:
        chosen: dict[int, Tensor] = {}
        for name in given.keys() & own.keys():
            if chosen.setdefault(id(own[name]), given[name]) is not given[name]:
                raise ValueError(f"functional_call got multiple values for {name} and a tensor that is tied to it.")
        given |= {name: chosen[id(x)] for name, x in own.items() if id(x) in chosen}
    if strict and given.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - given.keys()), sorted(given.keys() - own.keys())
        raise RuntimeError(f"functional_call: Missing key(s): {missing}. Unexpected key(s): {unexpected}.")
    with contextlib.ExitStack() as replacements:
        for name, x in given.items():
            replacements.enter_context(_replaced(module, name, x, next((part for part in dicts if name in part), {})))
        yield


@contextlib.contextmanager
def _replaced(module: Module, dotted: str, x: Tensor | None, source: Any) -> Iterator[None]:
    if x is not None and not isinstance(x, Tensor):
        raise TypeError(f"functional_call: {dotted} must be a tensor, but got {type(x).__name__}.")
    path, _, name = dotted.rpartition(".")
    owner = module.get_submodule(path)
    otherwise = owner._parameters if isinstance(x, Parameter) and name not in vars(owner) else vars(owner)
    table = next((table for table in (owner._parameters, owner._buffers) if name in table), otherwise)
    was_there, original = name in table, table.get(name)
    table[name] = x
    try:
        yield
    finally:
        if table[name] is not x:  # The module assigned a new buffer, which is the caller's to keep.
            source[dotted] = table[name]
        if was_there:
            table[name] = original
        else:
            del table[name]
