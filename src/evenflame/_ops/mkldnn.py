"""To oneDNN's layout, and back from any."""

from __future__ import annotations

from evenflame._core.dtypes import dtype as DType
from evenflame._core.operators import method
from evenflame._core.tensor import Tensor


@method
def to_mkldnn(self: Tensor, dtype: DType | None = None) -> Tensor:
    """Return a copy whose convolutions, linear layers and pools run on oneDNN, outside the promise."""
    from evenflame._backends.onednn import eager

    return eager.to_mkldnn(self if dtype is None else self.to(dtype))


@method
def to_dense(self: Tensor, dtype: DType | None = None, *, masked_grad: bool = True) -> Tensor:
    """Return an ordinary tensor: a copy of a sparse one or of one that `to_mkldnn` made, or else this one."""
    dense: Tensor = self._type.place.to_dense(self)
    return dense if dtype is None else dense.to(dtype)
