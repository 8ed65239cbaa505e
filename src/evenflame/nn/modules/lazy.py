"""Layers that learn their number of inputs from the first that they are given."""

from __future__ import annotations

from typing import Any

from evenflame._core.tensor import Tensor
from evenflame.nn.modules import batchnorm, conv, instancenorm, linear
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyLinear",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
]


class LazyModuleMixin(Module):
    """Calls `initialize_parameters` with the first input, and then becomes `cls_to_become`, if that is set."""

    cls_to_become: type[Module] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self._register_load_state_dict_pre_hook(self._lazy_load_hook)
        self._initialize_hook = self.register_forward_pre_hook(self._infer_parameters, with_kwargs=True)

    def _lazy_load_hook(self, *arguments: Any) -> None:
        """Loading shapes lazy tensors by itself, but PyTorch needs this hook in a model that was saved whole."""

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Override to materialize the parameters, given the arguments of `forward`."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters.")

    def has_uninitialized_params(self) -> bool:
        """Return whether any of this module's own tensors has no shape yet."""
        return any(map(is_lazy, (self._parameters | self._buffers).values()))

    def _infer_parameters(self, *call: Any) -> None:
        *_, args, kwargs = call  # The module comes before these, unless a stored model holds this method unbound.
        self.initialize_parameters(*args, **kwargs)
        if self.has_uninitialized_params():
            raise RuntimeError(f"module {self._get_name()} has not been fully initialized")
        for name in ("_initialize_hook", "_load_hook"):
            if handle := vars(self).pop(name, None):
                handle.remove()
        if self.cls_to_become is not None:
            self.__class__ = self.cls_to_become  # type: ignore[assignment]


class _LazyLayer(LazyModuleMixin):
    """Takes the arguments of the layer that it becomes, but for the first."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for table, kind in ((self._parameters, UninitializedParameter), (self._buffers, UninitializedBuffer)):
            table.update(
                {name: kind(device=x.device, dtype=x.dtype) for name, x in table.items() if x is not None and x.ndim}
            )

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.cls_to_become = cls.__bases__[-1]

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def _take_size(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        """Record the number of inputs, and return the shape of each tensor."""
        raise NotImplementedError

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        shapes = self._take_size(input)
        if self.has_uninitialized_params():  # A state dict may have come first.
            for name, shape in shapes.items():
                if is_lazy(x := getattr(self, name)):
                    x.materialize(shape)
            self.reset_parameters()


class _LazyLinear(_LazyLayer):
    def _take_size(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        self.in_features = input.shape[-1]
        return {"weight": (self.out_features, self.in_features), "bias": (self.out_features,)}


class _LazyConvXdMixin(_LazyLayer):
    def _take_size(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        if input.ndim - (rank := len(self.kernel_size)) not in (1, 2):
            raise RuntimeError(f"{self._get_name()}: expected {rank + 1}D or {rank + 2}D input, but got {input._type}.")
        self.in_channels = input.shape[-rank - 1]
        if self.in_channels % self.groups:
            raise ValueError(f"{self._get_name()}: {self.groups} groups do not divide {self.in_channels} channels.")
        first, second = (self.in_channels, self.out_channels)[:: 1 if self.transposed else -1]
        return {"weight": (first, second // self.groups, *self.kernel_size), "bias": (self.out_channels,)}


class _LazyNormBase(_LazyLayer):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)

    def _take_size(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        self._check_input_dim(input)
        is_unbatched = isinstance(self, instancenorm._InstanceNorm) and input.ndim == self._ranks[0]
        self.num_features = input.shape[0 if is_unbatched else 1]
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (self.num_features,))


class LazyLinear(_LazyLinear, linear.Linear):
    """`Linear` without `in_features`.

    Example:
        >>> layer = nn.LazyLinear(30)
        >>> y = layer(ef.randn(8, 20))
        >>> layer.weight.shape
        torch.Size([30, 20])
    """


class LazyConv1d(_LazyConvXdMixin, conv.Conv1d):
    """`Conv1d` without `in_channels`.

    Example:
        >>> layer = nn.LazyConv1d(16, kernel_size=3)
        >>> y = layer(ef.randn(2, 3, 8))
        >>> layer.in_channels
        3
    """


class LazyConv2d(_LazyConvXdMixin, conv.Conv2d):
    """`Conv2d` without `in_channels`.

    Example:
        >>> layer = nn.LazyConv2d(16, kernel_size=3)
        >>> y = layer(ef.randn(2, 3, 8, 8))
        >>> layer.in_channels
        3
    """


class LazyConv3d(_LazyConvXdMixin, conv.Conv3d):
    """`Conv3d` without `in_channels`.

    Example:
        >>> layer = nn.LazyConv3d(16, kernel_size=3)
        >>> y = layer(ef.randn(2, 3, 8, 8, 8))
        >>> layer.in_channels
        3
    """


class LazyConvTranspose1d(_LazyConvXdMixin, conv.ConvTranspose1d):
    """`ConvTranspose1d` without `in_channels`.

    Example:
        >>> layer = nn.LazyConvTranspose1d(16, kernel_size=3)
        >>> y = layer(ef.randn(2, 3, 8))
        >>> layer.in_channels
        3
    """


class LazyConvTranspose2d(_LazyConvXdMixin, conv.ConvTranspose2d):
    """`ConvTranspose2d` without `in_channels`.

    Example:
        >>> layer = nn.LazyConvTranspose2d(16, kernel_size=3)
        >>> y = layer(ef.randn(2, 3, 8, 8))
        >>> layer.in_channels
        3
    """


class LazyConvTranspose3d(_LazyConvXdMixin, conv.ConvTranspose3d):
    """`ConvTranspose3d` without `in_channels`.

    Example:
        >>> layer = nn.LazyConvTranspose3d(16, kernel_size=3)
        >>> y = layer(ef.randn(2, 3, 8, 8, 8))
        >>> layer.in_channels
        3
    """


class LazyBatchNorm1d(_LazyNormBase, batchnorm.BatchNorm1d):
    """`BatchNorm1d` without `num_features`.

    Args:
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.

    Example:
        >>> layer = nn.LazyBatchNorm1d(affine=True)
        >>> y = layer(ef.randn(2, 3, 8))
        >>> layer.num_features
        3
    """


class LazyBatchNorm2d(_LazyNormBase, batchnorm.BatchNorm2d):
    """`BatchNorm2d` without `num_features`.

    Args:
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.

    Example:
        >>> layer = nn.LazyBatchNorm2d(affine=True)
        >>> y = layer(ef.randn(2, 3, 8, 8))
        >>> layer.num_features
        3
    """


class LazyBatchNorm3d(_LazyNormBase, batchnorm.BatchNorm3d):
    """`BatchNorm3d` without `num_features`.

    Args:
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.

    Example:
        >>> layer = nn.LazyBatchNorm3d(affine=True)
        >>> y = layer(ef.randn(2, 3, 8, 8, 8))
        >>> layer.num_features
        3
    """


class LazyInstanceNorm1d(_LazyNormBase, instancenorm.InstanceNorm1d):
    """`InstanceNorm1d` without `num_features`.

    Args:
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.

    Example:
        >>> layer = nn.LazyInstanceNorm1d(affine=True)
        >>> y = layer(ef.randn(2, 3, 8))
        >>> layer.num_features
        3
    """


class LazyInstanceNorm2d(_LazyNormBase, instancenorm.InstanceNorm2d):
    """`InstanceNorm2d` without `num_features`.

    Args:
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.

    Example:
        >>> layer = nn.LazyInstanceNorm2d(affine=True)
        >>> y = layer(ef.randn(2, 3, 8, 8))
        >>> layer.num_features
        3
    """


class LazyInstanceNorm3d(_LazyNormBase, instancenorm.InstanceNorm3d):
    """`InstanceNorm3d` without `num_features`.

    Args:
        eps: added to the variance.
        momentum: the weight of each batch in the running statistics.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics, for evaluation.

    Example:
        >>> layer = nn.LazyInstanceNorm3d(affine=True)
        >>> y = layer(ef.randn(2, 3, 8, 8, 8))
        >>> layer.num_features
        3
    """
