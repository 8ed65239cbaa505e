"""Pruning: a tensor `name` becomes the product of a parameter `name_orig` and a buffer `name_mask`.

Example:
    >>> layer = ef.nn.Linear(4, 2)
    >>> _ = ef.nn.utils.prune.l1_unstructured(layer, "weight", amount=0.25)
    >>> int((layer.weight == 0).sum())
    2
"""

from __future__ import annotations

import abc
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.nn.modules.module import Module

__all__ = [
    "BasePruningMethod", "CustomFromMask", "Identity", "L1Unstructured", "LnStructured", "PruningContainer",
    "RandomStructured", "RandomUnstructured", "custom_from_mask", "global_unstructured", "identity", "is_pruned",
    "l1_unstructured", "ln_structured", "random_structured", "random_unstructured", "remove",
]  # fmt: skip

_Module = TypeVar("_Module", bound=Module)


class BasePruningMethod(abc.ABC):
    """Subclass it with `compute_mask`, and a `PRUNING_TYPE` that says what a later round may choose among.

    That is "unstructured" for the elements that are left, "structured" for the slices along `self.dim` that are left,
    and "global" for the whole tensor. An instance is the hook that applies the mask before each call of its module.
    """

    PRUNING_TYPE: str
    _tensor_name: str

    @abc.abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Return `default_mask` with more zeros, chosen by the importance scores `t`."""

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    def apply_mask(self, module: Module) -> Tensor:
        """Return the pruned tensor."""
        original = getattr(module, f"{self._tensor_name}_orig")
        return getattr(module, f"{self._tensor_name}_mask").to(original.dtype) * original

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prune a module's tensor by `cls(*args, **kwargs)`, on top of any earlier pruning."""
        method = cls(*args, **kwargs)
        method._tensor_name = name
        tensor, (key, earlier) = getattr(module, name), _hook_for(module, name)
        if earlier is not None:
            method = PruningContainer(*(earlier if isinstance(earlier, PruningContainer) else [earlier]), method)
        before = ops.ones_like(tensor) if earlier is None else getattr(module, f"{name}_mask").detach().clone()
        # The module is changed only once the mask is known, so a refusal leaves it whole.
        mask = method.compute_mask(_scores(tensor, importance_scores), before)
        if earlier is None:
            module.register_parameter(f"{name}_orig", tensor)
            del module._parameters[name]
        else:
            del module._forward_pre_hooks[key]
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        module.register_forward_pre_hook(method)
        return method

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """Return a pruned copy of `t`."""
        before = ops.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), before)

    def remove(self, module: Module) -> None:
        """Make the pruned values an ordinary parameter again."""
        name, pruned = self._tensor_name, self.apply_mask(module)
        if hasattr(module, name):
            delattr(module, name)
        parameter = module._parameters.pop(f"{name}_orig")
        parameter.data = pruned.detach()
        del module._buffers[f"{name}_mask"]
        setattr(module, name, parameter)


class PruningContainer(BasePruningMethod):
    """The rounds of pruning that one tensor has had. Its mask is the last round's, among what the others left."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        if args:
            self._tensor_name = args[0]._tensor_name
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Add a round, which must be for the same tensor."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"expected a BasePruningMethod, but got {type(method).__name__}.")
        if method._tensor_name != self._tensor_name:
            raise ValueError(f"this prunes {self._tensor_name!r}, but the method prunes {method._tensor_name!r}.")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        method: Any = self._pruning_methods[-1]
        mask = default_mask.to(t.dtype, copy=True)
        if method.PRUNING_TYPE == "unstructured":
            left: Any = mask == 1
        elif method.PRUNING_TYPE == "structured":
            left = (*[slice(None)] * (method.dim % t.ndim), _slices(mask, method.dim).any(1))
        elif method.PRUNING_TYPE == "global":
            left = ...
        else:
            raise ValueError(f"PRUNING_TYPE must be unstructured, structured or global, not {method.PRUNING_TYPE!r}.")
        mask[left] = method.compute_mask(t[left], default_mask=mask[left]).to(mask.dtype)
        return mask


class Identity(BasePruningMethod):
    """Prunes nothing, but gives the tensor a mask."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class _ByAmount(BasePruningMethod):
    """`amount` is a count if it is an int, and a share if it is a float."""

    def __init__(self, amount: int | float) -> None:
        if not isinstance(amount, numbers.Real):
            raise TypeError(f"amount must be an int or a float, but got {amount!r}.")
        if not (amount >= 0 and (isinstance(amount, numbers.Integral) or amount <= 1)):
            raise ValueError(f"amount must be a count, or a float from 0 to 1, but got {amount}.")
        self.amount: Any = amount

    def _survivors(self, scores: Tensor) -> Tensor:
        """Whether each element of a vector is left when the lowest have been pruned."""
        count = int(self.amount) if isinstance(self.amount, numbers.Integral) else round(self.amount * len(scores))
        if count > len(scores):
            raise ValueError(f"amount={count} is more than the {len(scores)} that are left to prune.")
        return ops.ones_like(scores).bool().index_fill(0, scores.topk(count, largest=False).indices, False)


class _Unstructured(_ByAmount):
    PRUNING_TYPE = "unstructured"

    def _without_lowest(self, scores: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * self._survivors(scores.flatten()).view(scores.shape)


class RandomUnstructured(_Unstructured):
    """Prunes `amount` elements at random."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_lowest(ops.rand_like(t), default_mask)


class L1Unstructured(_Unstructured):
    """Prunes the `amount` elements that are nearest to zero."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_lowest(t.detach().abs(), default_mask)


class _Structured(_ByAmount):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: int | float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def _without_lowest(self, scores: Tensor, default_mask: Tensor) -> Tensor:
        trailing = default_mask.ndim - 1 - self.dim % default_mask.ndim
        return default_mask * self._survivors(scores).view(-1, *[1] * trailing)


class RandomStructured(_Structured):
    """Prunes `amount` slices along `dim` at random."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_lowest(ops.rand(len(_slices(t, self.dim)), device=t.device), default_mask)


class LnStructured(_Structured):
    """Prunes the `amount` slices along `dim` whose `n`-norm is least."""

    def __init__(self, amount: int | float, n: float | str, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        _slices(t, self.dim)
        others = [dim for dim in range(t.ndim) if dim != self.dim % t.ndim]
        return self._without_lowest(t.detach().norm(self.n, others), default_mask)


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(f"the mask has shape {list(self.mask.shape)}, but the tensor {list(t.shape)}.")
        return default_mask * self.mask.to(default_mask.dtype)


def _slices(t: Tensor, dim: int) -> Tensor:
    """A row for each slice along `dim`."""
    if t.ndim < 2:
        raise ValueError(f"structured pruning needs at least two dimensions, but got shape {list(t.shape)}.")
    return t.movedim(dim, 0).flatten(1)


def _scores(t: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != t.shape:
        raise AssertionError(f"importance_scores has shape {list(importance_scores.shape)}, not {list(t.shape)}.")
    return t if importance_scores is None else importance_scores


def _hook_for(module: Module, name: str) -> tuple[int, BasePruningMethod | None]:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, BasePruningMethod) and hook._tensor_name == name:
            return key, hook
    return -1, None


def identity(module: _Module, name: str) -> _Module:
    """Give the tensor `name` a mask of ones."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: _Module, name: str, amount: int | float) -> _Module:
    """Prune `amount` elements at random: a count if it is an int, and a share if it is a float."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(
    module: _Module, name: str, amount: int | float, importance_scores: Tensor | None = None
) -> _Module:
    """Prune the `amount` elements whose values, or `importance_scores`, are nearest to zero."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: _Module, name: str, amount: int | float, dim: int) -> _Module:
    """Prune `amount` slices along `dim` at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: _Module, name: str, amount: int | float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> _Module:
    """Prune the `amount` slices along `dim` whose `n`-norm is least."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: _Module, name: str, mask: Tensor) -> _Module:
    """Prune where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several tensors, given as `(module, name)`, as if they were one. `kwargs` go to `pruning_method`."""
    method = pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured needs an unstructured method, but {pruning_method.__name__} is not one.")
    method._tensor_name = "all"
    tensors = [(module, name, getattr(module, name)) for module, name in parameters]
    scores = [(importance_scores or {}).get((module, name), x).flatten() for module, name, x in tensors]
    masks = [getattr(module, f"{name}_mask", ops.ones_like(x)).flatten() for module, name, x in tensors]
    whole = PruningContainer(method).compute_mask(ops.cat(scores).detach(), ops.cat(masks))
    for (module, name, x), mask in zip(tensors, whole.split([len(mask) for mask in masks]), strict=True):
        custom_from_mask(module, name, mask.view(x.shape))


def remove(module: _Module, name: str) -> _Module:
    """Make the pruning of `name` permanent: its zeros stay, and its mask and hook go."""
    key, hook = _hook_for(module, name)
    if hook is None:
        raise ValueError(f"{name!r} of {type(module).__name__} has to be pruned before pruning can be removed.")
    hook.remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    """Return whether this module, or one below it, has a pruned tensor."""
    return any(isinstance(hook, BasePruningMethod) for x in module.modules() for hook in x._forward_pre_hooks.values())
