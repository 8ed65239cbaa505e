"""A weight that a hook computes before each call, which is how the older normalisations work."""

from __future__ import annotations

from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter


class Recomputed:
    name: str
    suffixes: tuple[str, ...]
    """Of the tensors that the weight is made from."""

    def compute_weight(self, module: Module) -> Tensor:
        raise NotImplementedError

    def sources(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    def attach(self, module: Module, *sources: Tensor) -> Module:
        if self.name not in module._parameters:
            raise RuntimeError(f"{self.name} is not a parameter of {type(module).__name__}. Is it normalised already?")
        delattr(module, self.name)
        for suffix, x in zip(self.suffixes, sources, strict=True):
            register: Any = module.register_parameter if isinstance(x, Parameter) else module.register_buffer
            register(self.name + suffix, x)
        setattr(module, self.name, self.compute_weight(module).detach())
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def detach(cls, module: Module, name: str) -> Module:
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                setattr(module, name, Parameter(hook.compute_weight(module)))
                for suffix in hook.suffixes:
                    delattr(module, name + suffix)
                del module._forward_pre_hooks[key]
                return module
        raise ValueError(f"{cls.__name__} of '{name}' not found in {type(module).__name__}.")
