"""What operators do under `autocast`: which of them cast their arguments, and to what.

It is the lowest mode, below every `TorchFunctionMode` and subclass. Unlike those, it stays on inside a composite
operator, so that the products in an attention layer are cast as well.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evenflame._core import dtypes
from evenflame._core.methods import Methods
from evenflame._core.modes import changed_modes, modes


class AutocastRule(enum.Enum):
    LOW_PRECISION = enum.auto()
    LOW_PRECISION_VIEW = enum.auto()
    """The result may be a view of an argument, so that must not be a kept copy of a weight."""
    FLOAT32 = enum.auto()


_LOW_PRECISION = """
    addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d linear
    matmul mm prelu scaled_dot_product_attention tensordot
"""
_FLOAT32 = """
    binary_cross_entropy binary_cross_entropy_with_logits cdist cholesky cholesky_inverse cholesky_solve
    cosine_embedding_loss cross_entropy ctc_loss grid_sample hinge_embedding_loss huber_loss inverse kl_div l1_loss
    margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nanquantile nll_loss pinverse
    poisson_nll_loss polar prod quantile smooth_l1_loss soft_margin_loss stft svd trace triplet_margin_loss
    view_as_complex

    cholesky_ex cond det eig eigh eigvals eigvalsh householder_product inv inv_ex lstsq lu lu_factor lu_factor_ex
    lu_solve matrix_exp matrix_power matrix_rank pinv qr slogdet solve solve_ex solve_triangular svdvals tensorinv
    tensorsolve vander vecdot
"""
RULES = {
    **dict.fromkeys(_LOW_PRECISION.split(), AutocastRule.LOW_PRECISION),
    "einsum": AutocastRule.LOW_PRECISION_VIEW,
    **dict.fromkeys(_FLOAT32.split(), AutocastRule.FLOAT32),
}
"""By the operator's name. One that is not here takes its arguments as they come."""


def call_with_rule(
    rule: AutocastRule, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    if keywords.get("out") is not None:
        with changed_modes(autocast=None):  # The destination has chosen the dtype.
            return function(*arguments, **keywords)
    if rule is AutocastRule.FLOAT32:
        return call_in_dtype(dtypes.float32, function, arguments, keywords)
    keeps_weights = rule is AutocastRule.LOW_PRECISION and modes.autocast_keeps_weights
    return call_in_dtype(modes.autocast, function, arguments, keywords, keeps_weights)


def call_in_dtype(
    dtype: dtypes.dtype,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    keeps_weights: bool = False,
) -> Any:
    """Call `function` outside autocast, with its floating-point tensors cast to `dtype`. float64 is left alone."""

    def cast(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(cast, x))
        own = x._type.dtype if isinstance(x, Methods) else dtype  # type: ignore[attr-defined]
        if not own.is_floating_point or own in (dtype, dtypes.float64):
            return x
        return x._cast_for_product(dtype) if keeps_weights else x.to(dtype)

    with changed_modes(autocast=None):
        return function(*cast(arguments), **{name: cast(x) for name, x in keywords.items()})
