"""The named tuples that operators return. Each bears its operator's name, as in PyTorch."""

from typing import NamedTuple

from evenflame._core.tensor import Tensor


class _Indexed(NamedTuple):
    values: Tensor
    indices: Tensor


class max(_Indexed): ...


class min(_Indexed): ...


class cummax(_Indexed): ...


class cummin(_Indexed): ...


class aminmax(NamedTuple):
    min: Tensor
    max: Tensor


class sort(_Indexed): ...


class topk(_Indexed): ...


class kthvalue(_Indexed): ...


class median(_Indexed): ...


class nanmedian(_Indexed): ...


class mode(_Indexed): ...


class histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


class histogramdd(NamedTuple):
    hist: Tensor
    bin_edges: tuple[Tensor, ...]


class frexp(NamedTuple):
    mantissa: Tensor
    exponent: Tensor
