"""The module that holds one quantized weight."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from evenflame._core import dtypes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops.weight_only import DequantizeRows, PackedMatrix, QuantizedLinear
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

_LAYOUT_VERSION = 1
_MARKER = "dtype_marker"


class QuantizedWeight(Module):
    """A matrix of `(out_features, in_features)` in 4 or 8 bits. Layers whose weights were tied share one of these.

    Its buffers are `codes`, `scales`, and `layout`, which holds the layout's version, the bits, the group size and
    the shape. `dtype` is the type that the float weight had, which is the type of the rows that are looked up in it.
    """

    __module__ = "evenflame.quantization"

    def __init__(self, weight: Tensor, bits: int, group_size: int) -> None:
        super().__init__()
        packed = PackedMatrix.quantize(weight.detach(), bits, group_size)
        self.bits = bits
        self.group_size = group_size
        self.shape = (packed.rows, packed.columns)
        self.dtype = weight.dtype
        self.register_buffer("codes", packed.codes)
        self.register_buffer("scales", packed.scales)
        self.register_buffer("layout", ops.tensor(self._layout(), device="cpu"))
        self._linear = QuantizedLinear(bits, group_size, *self.shape)

    def _layout(self) -> list[int]:
        return [_LAYOUT_VERSION, self.bits, self.group_size, *self.shape]

    def __getstate__(self) -> dict[str, Any]:
        # A pickle must not name the private primitive.
        return {name: value for name, value in super().__getstate__().items() if name != "_linear"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._linear = QuantizedLinear(self.bits, self.group_size, *self.shape)

    def linear(self, input: Tensor, bias: Tensor | None = None) -> Tensor:
        """Return `input @ weight.T + bias`."""
        buffers = self._buffers
        return self._linear(input, buffers["codes"], buffers["scales"], None, bias)

    def dequantize(self, index: Tensor | None = None) -> Tensor:
        """Return the rows that `index` lists, or the whole matrix, as a new float tensor."""
        rows = DequantizeRows(self.bits, self.group_size, *self.shape, self.dtype)
        return rows(index, self.codes, self.scales, None)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`half()` and its kin change only `dtype`: converting the scales would change the weights or their size."""
        self.dtype = fn(ops.empty(0, dtype=self.dtype, device=self.codes.device)).dtype
        for name in ("codes", "scales"):
            stored = self._buffers[name]
            moved = fn(stored.view(dtypes.uint8))
            if moved.dtype is dtypes.uint8:
                self._buffers[name] = moved.view(stored.dtype)
        if _MARKER in self._parameters:
            self._add_marker()
        return self

    def _add_marker(self) -> None:
        """An empty parameter, which shows the dtype and the device. No state dict holds it."""
        self._parameters[_MARKER] = Parameter(ops.empty(0, dtype=self.dtype, device=self.codes.device), False)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.pop(prefix + _MARKER, None)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        stored = state_dict.get(prefix + "layout")
        if isinstance(stored, Tensor) and stored.tolist() != self._layout():
            arguments[-1].append(
                f"{prefix}layout is {stored.tolist()} in the checkpoint, but {self._layout()} in the model. "
                "Those are the layout's version, the bits, the group size and the shape."
            )
        else:
            markers = {prefix + name: marker for name, marker in self._parameters.items()}
            super()._load_from_state_dict(state_dict | markers, prefix, *arguments)

    def extra_repr(self) -> str:
        return f"{self.shape[0]}, {self.shape[1]}, bits={self.bits}, group_size={self.group_size}"


def keep_a_parameter(model: Module) -> None:
    """Libraries ask a model's first parameter for its dtype and device, and OLMo, for one, would have none left."""
    weight = next((module for module in model.modules() if isinstance(module, QuantizedWeight)), None)
    if weight is not None and next(model.parameters(), None) is None:
        weight._add_marker()
