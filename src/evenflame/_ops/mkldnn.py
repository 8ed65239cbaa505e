"""Tensors in oneDNN's layout. The library, and the layer that drives it, load on first use."""

from __future__ import annotations

import importlib
from typing import Any

from evenflame._core.dtypes import dtype as DType
from evenflame._core.operators import method
from evenflame._core.tensor import Tensor


def _engine() -> Any:
    return importlib.import_module("evenflame._backends.onednn.eager")


@method
def to_mkldnn(self: Tensor, dtype: DType | None = None) -> Tensor:
    """Return a copy whose convolutions, linear layers and pools run on oneDNN, outside the promise."""
    return _engine().to_mkldnn(self if dtype is None else self.to(dtype))


@method
def to_dense(self: Tensor, dtype: DType | None = None, *, masked_grad: bool = True) -> Tensor:
    """Return an ordinary tensor: a copy of one that `to_mkldnn` made, or else this one."""
    dense = _engine().to_dense(self) if self.is_mkldnn else self
    return dense if dtype is None else dense.to(dtype)
