"""The layers' computations, as functions without state."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from evenflame._core.operators import make_overridable as _make_overridable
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
from evenflame._ops.embedding import embedding, embedding_bag, one_hot
from evenflame._ops.interpolation import interpolate, upsample, upsample_bilinear, upsample_nearest
from evenflame._ops.losses.classes import cross_entropy, linear_cross_entropy, nll_loss
from evenflame._ops.losses.ctc import ctc_loss
from evenflame._ops.losses.elementwise import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    gaussian_nll_loss,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    multilabel_soft_margin_loss,
    poisson_nll_loss,
    smooth_l1_loss,
    soft_margin_loss,
)
from evenflame._ops.losses.margins import (
    cosine_embedding_loss,
    hinge_embedding_loss,
    margin_ranking_loss,
    multi_margin_loss,
    multilabel_margin_loss,
    triplet_margin_loss,
    triplet_margin_with_distance_loss,
)
from evenflame._ops.normalization.channels import group_norm
from evenflame._ops.normalization.functional import batch_norm, instance_norm, log_softmax, softmax, softmin
from evenflame._ops.normalization.layers import layer_norm, rms_norm
from evenflame._ops.normalization.local import local_response_norm
from evenflame._ops.padding import pad
from evenflame._ops.pooling.average import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    lp_pool1d,
    lp_pool2d,
    lp_pool3d,
)
from evenflame._ops.pooling.fractional import fractional_max_pool2d, fractional_max_pool3d
from evenflame._ops.pooling.maximum import (
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
)
from evenflame._ops.pooling.with_indices import (
    adaptive_max_pool1d_with_indices,
    adaptive_max_pool2d_with_indices,
    adaptive_max_pool3d_with_indices,
    fractional_max_pool2d_with_indices,
    fractional_max_pool3d_with_indices,
    max_pool1d_with_indices,
    max_pool2d_with_indices,
    max_pool3d_with_indices,
)
from evenflame._ops.products.contractions import bilinear
from evenflame._ops.products.grouped import grouped_mm
from evenflame._ops.products.matrices import linear
from evenflame._ops.random.choices import gumbel_softmax
from evenflame._ops.random.dropout import alpha_dropout, dropout, dropout1d, dropout2d, dropout3d, feature_alpha_dropout
from evenflame._ops.reductions.distances import pdist
from evenflame._ops.reductions.norms import cosine_similarity, normalize, pairwise_distance
from evenflame._ops.shuffling import channel_shuffle, pixel_shuffle, pixel_unshuffle
from evenflame._ops.warping import affine_grid, grid_sample

if not _TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]

_make_overridable(globals())
