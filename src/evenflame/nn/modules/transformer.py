"""The Transformer (Vaswani and others, 2017) and its parts. Masks are as `MultiheadAttention` takes them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

from evenflame._core.operators import ops
from evenflame._core.tensor import Tensor
from evenflame.nn import functional as F
from evenflame.nn import init
from evenflame.nn.modules._attention import MultiheadAttention
from evenflame.nn.modules.container import ModuleList
from evenflame.nn.modules.dropout import Dropout
from evenflame.nn.modules.linear import Linear
from evenflame.nn.modules.module import Module
from evenflame.nn.modules.normalization import LayerNorm

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

_Step = Callable[[Tensor], Tensor]


class _Layer(Module):
    """Attention blocks and then a feed-forward one, each with a residual connection, a norm and dropout."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | _Step = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in ("relu", "gelu"):
            raise RuntimeError(f"activation must be 'relu', 'gelu' or a function, but got {activation!r}.")
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            setattr(self, name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common))
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
        for block in blocks:
            setattr(self, f"dropout{block}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation

    def _residual(self, x: Tensor, norm: _Step, block: _Step) -> Tensor:
        return x + block(norm(x)) if self.norm_first else norm(x + block(x))

    # Subclasses in the wild override `_sa_block`, `_mha_block` and `_ff_block`, so those keep PyTorch's names.
    def _sa_block(
        self, x: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        return self.dropout1(_attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attend(
    attention: Module, x: Tensor, source: Tensor, mask: Tensor | None, padding: Tensor | None, is_causal: bool
) -> Tensor:
    masks = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal}
    return attention(x, source, source, need_weights=False, **masks)[0]


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward block: each `norm(x + block(x))`, or `x + block(norm(x))` if `norm_first`.

    Args:
        d_model: the features of each position.
        nhead: the number of attention heads, which divides `d_model`.
        dim_feedforward: the hidden size of the feed-forward block.
        dropout: the probability of every dropout inside.
        activation: "relu", "gelu" or a function.
        layer_norm_eps: the `eps` of the layer norms.
        batch_first: whether the batch comes before the length.
        norm_first: normalise before each block, and not after it.
        bias: whether linear layers and norms have biases.

    Shape:
        `(L, N, d_model)`, or `(N, L, d_model)` if `batch_first`. The output has the same.

    Example:
        >>> nn.TransformerEncoderLayer(16, nhead=4, dim_feedforward=32)(ef.randn(5, 2, 16)).shape
        torch.Size([5, 2, 16])
    """

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        x = self._residual(src, self.norm1, lambda x: self._sa_block(x, src_mask, src_key_padding_mask, is_causal))
        return self._residual(x, self.norm2, self._ff_block)

    def _ff_block(self, x: Tensor) -> Tensor:
        return self.dropout2(self._feed_forward(x))


class TransformerDecoderLayer(_Layer):
    """An encoder layer with a third block in the middle, which attends to the encoder's `memory`.

    Args:
        d_model: the features of each position.
        nhead: the number of attention heads, which divides `d_model`.
        dim_feedforward: the hidden size of the feed-forward block.
        dropout: the probability of every dropout inside.
        activation: "relu", "gelu" or a function.
        layer_norm_eps: the `eps` of the layer norms.
        batch_first: whether the batch comes before the length.
        norm_first: normalise before each block, and not after it.
        bias: whether linear layers and norms have biases.

    Shape:
        From a target of `(T, N, d_model)` and a memory of `(S, N, d_model)` to `(T, N, d_model)`. With
        `batch_first`, N comes first.

    Example:
        >>> nn.TransformerDecoderLayer(16, nhead=4, dim_feedforward=32)(ef.randn(5, 2, 16), ef.randn(7, 2, 16)).shape
        torch.Size([5, 2, 16])
    """

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = self._residual(tgt, self.norm1, lambda x: self._sa_block(x, tgt_mask, tgt_key_padding_mask, tgt_is_causal))
        x = self._residual(
            x, self.norm2, lambda x: self._mha_block(x, memory, memory_mask, memory_key_padding_mask, memory_is_causal)
        )
        return self._residual(x, self.norm3, self._ff_block)

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        return self.dropout2(_attend(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Tensor:
        return self.dropout3(self._feed_forward(x))


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList([copy.deepcopy(layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _through_layers(self, x: Tensor, *arguments: Tensor, **masks: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *arguments, **masks)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """`num_layers` copies of a layer, and then `norm`.

    `enable_nested_tensor` and `mask_check` tune a second path that PyTorch has for inference. Here there is one path.

    Args:
        encoder_layer: the layer to copy.
        num_layers: how many copies.
        norm: a module to apply last, if any.

    Shape:
        `(L, N, d_model)`, or `(N, L, d_model)` if `batch_first`. The output has the same.

    Example:
        >>> layer = nn.TransformerEncoderLayer(16, nhead=4, dim_feedforward=32)
        >>> nn.TransformerEncoder(layer, num_layers=2)(ef.randn(5, 2, 16)).shape
        torch.Size([5, 2, 16])
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        return self._through_layers(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """`num_layers` copies of a layer, and then `norm`.

    Args:
        decoder_layer: the layer to copy.
        num_layers: how many copies.
        norm: a module to apply last, if any.

    Shape:
        From a target of `(T, N, d_model)` and a memory of `(S, N, d_model)` to `(T, N, d_model)`. With
        `batch_first`, N comes first.

    Example:
        >>> layer = nn.TransformerDecoderLayer(16, nhead=4, dim_feedforward=32)
        >>> nn.TransformerDecoder(layer, num_layers=2)(ef.randn(5, 2, 16), ef.randn(7, 2, 16)).shape
        torch.Size([5, 2, 16])
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        return self._through_layers(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    """`decoder(tgt, encoder(src))`.

    Args:
        d_model: the features of each position.
        nhead: the number of attention heads, which divides `d_model`.
        num_encoder_layers: the depth of the encoder.
        num_decoder_layers: the depth of the decoder.
        dim_feedforward: the hidden size of the feed-forward block.
        dropout: the probability of every dropout inside.
        activation: "relu", "gelu" or a function.
        custom_encoder: a module to use as the encoder.
        custom_decoder: a module to use as the decoder.
        layer_norm_eps: the `eps` of the layer norms.
        batch_first: whether the batch comes before the length.
        norm_first: normalise before each block, and not after it.
        bias: whether linear layers and norms have biases.

    Shape:
        From a source of `(S, N, d_model)` and a target of `(T, N, d_model)` to `(T, N, d_model)`. With
        `batch_first`, N comes first.

    Example:
        >>> model = nn.Transformer(16, nhead=4, num_encoder_layers=1, num_decoder_layers=1, dim_feedforward=32)
        >>> model(src=ef.randn(7, 2, 16), tgt=ef.randn(5, 2, 16)).shape
        torch.Size([5, 2, 16])
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | _Step = F.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

        def stack(kind: Callable[..., Module], layer: type[_Layer], count: int) -> Module:
            sizes = d_model, nhead, dim_feedforward
            first = layer(*sizes, dropout, activation, layer_norm_eps, batch_first, norm_first, bias, device, dtype)
            return kind(first, count, LayerNorm(d_model, layer_norm_eps, bias=bias, device=device, dtype=dtype))

        if custom_encoder is None:
            custom_encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for matrix in (parameter for parameter in self.parameters() if parameter.ndim > 1):
            init.xavier_uniform_(matrix)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        batches = {x.size(0 if self.batch_first else 1) if x.ndim == 3 else None for x in (src, tgt)}
        if len(batches) > 1 or not src.size(-1) == tgt.size(-1) == self.d_model:
            raise RuntimeError(
                f"Transformer: src {list(src.shape)} and tgt {list(tgt.shape)} must have one batch size, "
                f"and d_model={self.d_model} features."
            )
        memory = self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal)
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """Return the causal mask: -inf above the diagonal, and 0 elsewhere."""
        return ops.full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)
