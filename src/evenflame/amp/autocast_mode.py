"""Run products in 16 bits, and what needs the range in float32."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import warnings
from collections.abc import Callable
from typing import Any

from evenflame._core import dtypes
from evenflame._core.dtypes import dtype as DType
from evenflame._core.interception import intercept
from evenflame._core.modes import changed_modes, modes
from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame._ops.settings import get_autocast_dtype, is_autocast_enabled
from evenflame.nn import functional

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

_IN_16_BITS = """
    addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d einsum linear
    matmul mm prelu scaled_dot_product_attention tensordot
"""
_IN_FLOAT32 = """
    binary_cross_entropy binary_cross_entropy_with_logits cdist cholesky cholesky_inverse cholesky_solve
    cosine_embedding_loss cross_entropy ctc_loss grid_sample hinge_embedding_loss huber_loss inverse kl_div l1_loss
    margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nanquantile nll_loss pinverse
    poisson_nll_loss polar prod quantile smooth_l1_loss soft_margin_loss stft svd trace triplet_margin_loss
    view_as_complex
"""
_LINALG_LEFT_ALONE = ("cross", "diagonal", "matmul", "matrix_norm", "multi_dot", "norm", "vector_norm")


def _cast(x: Any, dtype: DType) -> Any:
    if isinstance(x, Tensor):
        return x.to(dtype) if x.dtype.is_floating_point and x.dtype is not dtypes.float64 else x
    return type(x)(_cast(item, dtype) for item in x) if type(x) in (list, tuple) else x


def _call_in(dtype: DType, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    with changed_modes(autocast=None):
        return function(*_cast(arguments, dtype), **{name: _cast(x, dtype) for name, x in keywords.items()})


def _handle(fixed: DType | None, function: Any, proceed: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    if modes.autocast is None:
        return proceed(*arguments, **keywords)
    if keywords.get("out") is not None:
        with changed_modes(autocast=None):  # The destination has chosen the dtype.
            return proceed(*arguments, **keywords)
    return _call_in(fixed or modes.autocast, proceed, arguments, keywords)


@functools.cache
def _intercept_operators() -> None:
    linalg = importlib.import_module("evenflame.linalg")
    chosen = {getattr(linalg, name): dtypes.float32 for name in linalg.__all__ if name not in _LINALG_LEFT_ALONE}
    rules: dict[Any, DType | None] = {inspect.unwrap(x): dtype for x, dtype in chosen.items() if inspect.isfunction(x)}
    for names, dtype in ((_IN_16_BITS, None), (_IN_FLOAT32, dtypes.float32)):
        homes = vars(ops), vars(functional)
        rules |= {inspect.unwrap(home[name]): dtype for name in names.split() for home in homes if name in home}
    for function, dtype in rules.items():
        intercept(function, functools.partial(_handle, dtype))


class autocast(contextlib.ContextDecorator):
    """In this block, products and convolutions take and give `dtype`, and losses and `linalg` float32.

    Sums inside a product stay float32, so this saves memory and not time. For another device it is off.
    """

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type must be a string such as 'cpu', but got {device_type!r}.")
        self.device, self.fast_dtype = device_type, dtype or get_autocast_dtype(device_type)
        if enabled and (device_type != "cpu" or self.fast_dtype not in (dtypes.bfloat16, dtypes.float16)):
            warnings.warn(f"autocast to {self.fast_dtype} on {device_type} is not available, so is off.", stacklevel=2)
            enabled = False
        self._enabled = enabled
        self._outer: list[DType | None] = []

    def __enter__(self) -> autocast:
        self._outer.append(modes.autocast)
        if self._enabled:
            _intercept_operators()
        if self.device == "cpu":
            modes.autocast = self.fast_dtype if self._enabled else None
        return self

    def __exit__(self, *exception: object) -> None:
        modes.autocast = self._outer.pop()


def is_autocast_available(device_type: str) -> bool:
    """Return whether `autocast` does anything on this kind of device."""
    return device_type == "cpu"


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """Decorate a `Function`'s forward. With `cast_inputs`, it gets that dtype and runs outside autocast."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *arguments: Any, **keywords: Any) -> Any:
        casts = cast_inputs is not None and is_autocast_enabled(device_type)
        ctx._autocast = None if casts else modes.autocast
        if cast_inputs is not None and casts:
            return _call_in(cast_inputs, fwd, (ctx, *arguments), keywords)
        return fwd(ctx, *arguments, **keywords)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate a `Function`'s backward, so that it runs under the autocast that its `custom_fwd` did."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with changed_modes(autocast=ctx._autocast):
            return bwd(ctx, *grads)

    return backward
