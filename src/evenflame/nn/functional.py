"""The layers' computations, as functions without state."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from evenflame._ops.activations.functions import (
    celu,
    celu_,
    elu,
    elu_,
    gelu,
    glu,
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    hardtanh_,
    leaky_relu,
    leaky_relu_,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    relu_,
    rrelu,
    rrelu_,
    selu,
    selu_,
    sigmoid,
    silu,
    softplus,
    softshrink,
    softsign,
    tanh,
    tanhshrink,
    threshold,
    threshold_,
)
from evenflame._ops.attention import multi_head_attention_forward, scaled_dot_product_attention
from evenflame._ops.convolution.operators import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from evenflame._ops.convolution.patches import fold, unfold
from evenflame._ops.padding import pad
from evenflame._ops.products.matrices import linear
from evenflame._ops.random.choices import gumbel_softmax
from evenflame._ops.random.dropout import alpha_dropout, dropout, dropout1d, dropout2d, dropout3d, feature_alpha_dropout
from evenflame._ops.reductions.norms import normalize

if not _TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]
