"""Run a graph once, and note on each node what it made."""

from __future__ import annotations

from typing import Any, NamedTuple

from evenflame._core import devices, dtypes
from evenflame._core.tensor import Tensor
from evenflame._core.types import Size
from evenflame.fx.interpreter import Interpreter
from evenflame.fx.node import Node, map_aggregate

__all__ = ["ShapeProp", "TensorMetadata"]

_FORMATS = devices.contiguous_format, devices.channels_last, devices.channels_last_3d


class TensorMetadata(NamedTuple):
    """All of a tensor but its values."""

    shape: Size
    dtype: dtypes.dtype
    requires_grad: bool
    stride: tuple[int, ...]
    memory_format: devices.memory_format | None
    is_quantized: bool
    qparams: dict[str, Any]


def _extract_tensor_metadata(x: Tensor) -> TensorMetadata:
    order = next((format for format in _FORMATS if x.is_contiguous(memory_format=format)), None)
    return TensorMetadata(x.shape, x.dtype, x.requires_grad, x._type.strides, order, False, {})


class ShapeProp(Interpreter):
    """Sets each node's `meta["type"]`, and `meta["tensor_meta"]` if it made tensors."""

    def run_node(self, n: Node) -> Any:
        result, leaves = super().run_node(n), list[Any]()
        map_aggregate(result, leaves.append)
        if any(isinstance(x, Tensor) for x in leaves):
            described = map_aggregate(result, lambda x: _extract_tensor_metadata(x) if isinstance(x, Tensor) else x)
            n.meta["tensor_meta"] = described
        n.meta["type"] = type(result)
        return result

    def propagate(self, *args: Any) -> Any:
        """Run the graph on these arguments, and return its result."""
        return self.run(*args)
