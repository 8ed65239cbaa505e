"""The module that holds the quantized matrices of a mixture's experts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from evenflame._codegen.buffers import round_up
from evenflame._core import devices
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._kernels.weight_only import PANEL_ROWS
from evenflame._ops.products.grouped import grouped_mm
from evenflame._ops.weight_only import QuantizedGroupedLinear
from evenflame.nn.modules.module import Module
from evenflame.quantization._matrix import QuantizedWeight

_WEIGHT_NAMES = ("gate_up_proj", "up_proj", "down_proj")


def holds_experts(layer: Module, attribute: str) -> bool:
    """Whether the parameter is one that transformers multiplies through `grouped_mm`.

    It is known by the attributes that transformers gives such a layer, since that library is not a dependency.
    """
    is_marked = all(type(getattr(layer, name, None)) is bool for name in ("has_gate", "is_transposed"))
    return is_marked and attribute in _WEIGHT_NAMES and layer._parameters[attribute].ndim == 3


def as_one_matrix(weight: Tensor, is_transposed: bool) -> Tensor:
    """The experts' `(out_features, in_features)` one after another, each padded to whole panels."""
    matrices = weight.mT if is_transposed else weight
    padding = -matrices.shape[1] % PANEL_ROWS
    return (ops.constant_pad_nd(matrices, (0, 0, 0, padding)) if padding else matrices).flatten(0, 1)


class QuantizedExperts(QuantizedWeight):
    """Takes the place of a parameter of `(experts, out_features, in_features)`, or of its transpose.

    `grouped_mm` multiplies by it as it is stored. Indexing it gives float copies, for code that loops over the experts.
    """

    __module__ = "evenflame.quantization"

    def __init__(self, weight: Tensor, bits: int, group_size: int, is_transposed: bool = False) -> None:
        super().__init__(as_one_matrix(weight.detach(), is_transposed), bits, group_size)
        self.is_transposed = is_transposed
        self.count = weight.shape[0]
        self.out_features = weight.shape[2 if is_transposed else 1]

    @property
    def device(self) -> devices.device:
        return self.codes.device

    def grouped_linear(self, input: Tensor, offs: Tensor) -> Tensor:
        """Return each group of the rows times the transpose of its expert's matrix. `offs` is as in `grouped_mm`."""
        product = QuantizedGroupedLinear(self.bits, self.group_size, *self.shape, self.out_features)
        return product(input, self._buffers["codes"], self._buffers["scales"], offs)

    def transpose(self, dim0: int, dim1: int) -> _Swapped:
        """Return a stand-in for the transposed matrices, which only `grouped_mm` takes."""
        if {dim0 % 3, dim1 % 3} != {1, 2}:
            raise NotImplementedError("only the last two dimensions of quantized experts can be transposed.")
        return _Swapped(self)

    def __getitem__(self, index: int | Tensor) -> Tensor:
        starts = ops.arange(self.count, device=self.device)[index] * round_up(self.out_features, PANEL_ROWS)
        matrices = self.dequantize(starts.unsqueeze(-1) + ops.arange(self.out_features, device=self.device))
        return matrices.mT if self.is_transposed else matrices

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _multiply(func, args, kwargs or {})

    def extra_repr(self) -> str:
        return f"{self.count}, {self.out_features}, {self.shape[1]}, bits={self.bits}, group_size={self.group_size}"


class _Swapped:
    def __init__(self, experts: QuantizedExperts) -> None:
        self.experts, self.dtype, self.device = experts, experts.dtype, experts.device

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _multiply(func, args, kwargs or {})


def _multiply(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Tensor:
    given = {name for name, value in kwargs.items() if value is not None}
    if func is grouped_mm and len(args) == 2 and isinstance(args[0], Tensor) and given == {"offs"}:
        is_swapped = type(args[1]) is _Swapped
        experts: QuantizedExperts = args[1].experts if is_swapped else args[1]
        if is_swapped != experts.is_transposed:
            return experts.grouped_linear(args[0], kwargs["offs"])
    raise NotImplementedError(
        f"{func.__name__}: quantized experts can only be indexed, or be what grouped_mm multiplies their inputs by. "
        "List them in quantize_weights' skip."
    )
