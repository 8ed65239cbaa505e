"""Layers that pad. `padding` is one size for every side, or a pair for each dimension, from the last backwards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from evenflame._core.tensor import Tensor
from evenflame._ops.padding import pad
from evenflame.nn.modules.module import Module
from evenflame.nn.modules.utils import _ntuple

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _Pad(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float = 0.0

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        self.padding = _ntuple(2 * self._rank)(padding)

    def forward(self, input: Tensor) -> Tensor:
        if self._mode == "circular" and input.ndim - self._rank not in (1, 2):
            raise ValueError(
                f"{type(self).__name__}: expected {self._rank + 1} or {self._rank + 2} dimensions, "
                f"but got shape {list(input.shape)}."
            )
        return pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_Pad):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ConstantPad1d(_ConstantPadNd):
    """Pad the last dimension with `value`.

    Args:
        padding: one number for all sides, or `(left, right)`.
        value: what the new elements hold.

    Shape:
        `([N,] C, L)`, where each size grows by its two paddings.

    Example:
        >>> nn.ConstantPad1d((2, 1), value=9.0)(ef.tensor([[1.0, 2.0, 3.0]]))
        tensor([[9., 9., 1., 2., 3., 9.]])
    """

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Pad the last two dimensions with `value`.

    Args:
        padding: one number for all sides, or `(left, right, top, bottom)`.
        value: what the new elements hold.

    Shape:
        `([N,] C, H, W)`, where each size grows by its two paddings.

    Example:
        >>> nn.ConstantPad2d(1, value=9.0)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 10, 10])
    """

    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    """Pad the last three dimensions with `value`.

    Args:
        padding: one number for all sides, or `(left, right, top, bottom, front, back)`.
        value: what the new elements hold.

    Shape:
        `([N,] C, D, H, W)`, where each size grows by its two paddings.

    Example:
        >>> nn.ConstantPad3d(1, value=9.0)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 10, 10, 10])
    """

    _rank = 3


class _ZeroPad(_ConstantPadNd):
    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 0.0)

    extra_repr = _Pad.extra_repr


class ZeroPad1d(_ZeroPad, ConstantPad1d):
    """Pad the last dimension with zeros.

    Args:
        padding: one number for all sides, or `(left, right)`.

    Shape:
        `([N,] C, L)`, where each size grows by its two paddings.

    Example:
        >>> nn.ZeroPad1d((2, 1))(ef.tensor([[1.0, 2.0, 3.0]]))
        tensor([[0., 0., 1., 2., 3., 0.]])
    """

    _rank = 1


class ZeroPad2d(_ZeroPad, ConstantPad2d):
    """Pad the last two dimensions with zeros.

    Args:
        padding: one number for all sides, or `(left, right, top, bottom)`.

    Shape:
        `([N,] C, H, W)`, where each size grows by its two paddings.

    Example:
        >>> nn.ZeroPad2d(1)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 10, 10])
    """

    _rank = 2


class ZeroPad3d(_ZeroPad, ConstantPad3d):
    """Pad the last three dimensions with zeros.

    Args:
        padding: one number for all sides, or `(left, right, top, bottom, front, back)`.

    Shape:
        `([N,] C, D, H, W)`, where each size grows by its two paddings.

    Example:
        >>> nn.ZeroPad3d(1)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 10, 10, 10])
    """

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pad the last dimension by mirroring about the edge.

    Args:
        padding: one number for all sides, or `(left, right)`.

    Shape:
        `([N,] C, L)`, where each size grows by its two paddings.

    Example:
        >>> nn.ReflectionPad1d((2, 1))(ef.tensor([[1.0, 2.0, 3.0]]))
        tensor([[3., 2., 1., 2., 3., 2.]])
    """

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pad the last two dimensions by mirroring about the edge.

    Args:
        padding: one number for all sides, or `(left, right, top, bottom)`.

    Shape:
        `([N,] C, H, W)`, where each size grows by its two paddings.

    Example:
        >>> nn.ReflectionPad2d(1)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 10, 10])
    """

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pad the last three dimensions by mirroring about the edge.

    Args:
        padding: one number for all sides, or `(left, right, top, bottom, front, back)`.

    Shape:
        `([N,] C, D, H, W)`, where each size grows by its two paddings.

    Example:
        >>> nn.ReflectionPad3d(1)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 10, 10, 10])
    """

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pad the last dimension by repeating the edge.

    Args:
        padding: one number for all sides, or `(left, right)`.

    Shape:
        `([N,] C, L)`, where each size grows by its two paddings.

    Example:
        >>> nn.ReplicationPad1d((2, 1))(ef.tensor([[1.0, 2.0, 3.0]]))
        tensor([[1., 1., 1., 2., 3., 3.]])
    """

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pad the last two dimensions by repeating the edge.

    Args:
        padding: one number for all sides, or `(left, right, top, bottom)`.

    Shape:
        `([N,] C, H, W)`, where each size grows by its two paddings.

    Example:
        >>> nn.ReplicationPad2d(1)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 10, 10])
    """

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pad the last three dimensions by repeating the edge.

    Args:
        padding: one number for all sides, or `(left, right, top, bottom, front, back)`.

    Shape:
        `([N,] C, D, H, W)`, where each size grows by its two paddings.

    Example:
        >>> nn.ReplicationPad3d(1)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 10, 10, 10])
    """

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pad the last dimension by wrapping round.

    Args:
        padding: one number for all sides, or `(left, right)`.

    Shape:
        `([N,] C, L)`, where each size grows by its two paddings.

    Example:
        >>> nn.CircularPad1d((2, 1))(ef.tensor([[1.0, 2.0, 3.0]]))
        tensor([[2., 3., 1., 2., 3., 1.]])
    """

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pad the last two dimensions by wrapping round.

    Args:
        padding: one number for all sides, or `(left, right, top, bottom)`.

    Shape:
        `([N,] C, H, W)`, where each size grows by its two paddings.

    Example:
        >>> nn.CircularPad2d(1)(ef.randn(2, 3, 8, 8)).shape
        torch.Size([2, 3, 10, 10])
    """

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pad the last three dimensions by wrapping round.

    Args:
        padding: one number for all sides, or `(left, right, top, bottom, front, back)`.

    Shape:
        `([N,] C, D, H, W)`, where each size grows by its two paddings.

    Example:
        >>> nn.CircularPad3d(1)(ef.randn(2, 3, 8, 8, 8)).shape
        torch.Size([2, 3, 10, 10, 10])
    """

    _rank, _mode = 3, "circular"
