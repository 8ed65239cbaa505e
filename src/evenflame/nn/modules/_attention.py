"""Attention as a layer."""

from __future__ import annotations

from typing import Any

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.nn import functional as F
from evenflame.nn import init
from evenflame.nn.modules.linear import NonDynamicallyQuantizableLinear
from evenflame.nn.modules.module import Module
from evenflame.nn.parameter import Parameter

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """`out_proj(cat(heads))`, where head h is `attention(query @ Wq[h].T, key @ Wk[h].T, value @ Wv[h].T)`.

    Inputs are (length, batch, features), or (batch, length, features) with `batch_first`, or have no batch.
    A boolean mask is True where a key is hidden; any other is added to the scores.

    Args:
        embed_dim: the features of the query and of the output.
        num_heads: divides `embed_dim`.
        dropout: the probability that an attention weight is dropped.
        bias: whether the projections have biases.
        add_bias_kv: add a learnt key and value to every sequence.
        add_zero_attn: add a key and value of zeros to every sequence.
        kdim: the features of the key, by default `embed_dim`.
        vdim: the features of the value, by default `embed_dim`.
        batch_first: whether the batch comes before the length.

    Shape:
        From a query of `(L, N, embed_dim)` and a key and value of `(S, N, kdim or vdim)`, to an output of
        `(L, N, embed_dim)` and weights of `(N, L, S)`. `key_padding_mask` is `(N, S)`, and `attn_mask` `(L, S)`.

    Example:
        >>> attention = nn.MultiheadAttention(16, num_heads=4, batch_first=True)
        >>> query, memory = ef.randn(2, 5, 16), ef.randn(2, 7, 16)
        >>> output, weights = attention(query, memory, memory)
        >>> output.shape, weights.shape
        (torch.Size([2, 5, 16]), torch.Size([2, 5, 7]))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if min(embed_dim, num_heads) <= 0:
            raise ValueError(f"embed_dim and num_heads must be positive, but got {embed_dim} and {num_heads}.")
        if embed_dim % num_heads:
            raise AssertionError(f"embed_dim must be divisible by num_heads, but got {embed_dim} and {num_heads}.")
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        self._qkv_same_embed_dim = is_packed = self.kdim == self.vdim == embed_dim
        for name, shape, is_present in [
            ("in_proj_weight", (3 * embed_dim, embed_dim), is_packed),
            ("q_proj_weight", (embed_dim, embed_dim), not is_packed),
            ("k_proj_weight", (embed_dim, self.kdim), not is_packed),
            ("v_proj_weight", (embed_dim, self.vdim), not is_packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ]:
            parameter = Parameter(ops.empty(shape, device=device, dtype=dtype)) if is_present else None
            self.register_parameter(name, parameter)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for reset, parameters in [
            (init.xavier_uniform_, [self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]),
            (init.zeros_, [self.in_proj_bias, self.out_proj.bias]),
            (init.xavier_normal_, [self.bias_k, self.bias_v]),
        ]:
            for parameter in parameters:
                if parameter is not None:
                    reset(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output and, if `need_weights`, the attention weights, whose size is quadratic in length."""
        is_transposed = self.batch_first and query.ndim == key.ndim == value.ndim == 3
        if is_transposed:
            # Inputs that are one tensor must stay one, to be projected at once.
            views = {x: x.transpose(0, 1) for x in dict.fromkeys((query, key, value))}
            query, key, value = views[query], views[key], views[value]
        output, weights = F.multi_head_attention_forward(
            query,
            key,
            value,
            self.embed_dim,
            self.num_heads,
            self.in_proj_weight,
            self.in_proj_bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout,
            self.out_proj.weight,
            self.out_proj.bias,
            self.training,
            key_padding_mask,
            need_weights,
            attn_mask,
            not self._qkv_same_embed_dim,
            self.q_proj_weight,
            self.k_proj_weight,
            self.v_proj_weight,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        return output.transpose(0, 1) if is_transposed else output, weights
