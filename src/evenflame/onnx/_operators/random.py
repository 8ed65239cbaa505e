"""Random operators. They draw from the default generator; a node with a seed draws the same on every run."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import evenflame as ef
from evenflame import Tensor
from evenflame.onnx._known import Known
from evenflame.onnx._operators.registry import choice, translates
from evenflame.onnx._tensors import CODES, DTYPES


def _generator(seed: float | None) -> Any:
    return None if seed is None else ef.Generator().manual_seed(int.from_bytes(struct.pack(">f", seed)))


@translates("RandomNormal", random=True)
def random_normal(
    *, shape: Sequence[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return ef.empty(shape, dtype=choice("dtype", dtype, DTYPES)).normal_(mean, scale, generator=_generator(seed))


@translates("RandomUniform", random=True)
def random_uniform(
    *, shape: Sequence[int], dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return ef.empty(shape, dtype=choice("dtype", dtype, DTYPES)).uniform_(low, high, generator=_generator(seed))


@translates("RandomNormalLike", random=True)
def random_normal_like(x: Tensor, *, dtype: int = 0, **distribution: Any) -> Tensor:
    return random_normal(shape=x.shape, dtype=dtype or CODES[x.dtype], **distribution)


@translates("RandomUniformLike", random=True)
def random_uniform_like(x: Tensor, *, dtype: int = 0, **distribution: Any) -> Tensor:
    return random_uniform(shape=x.shape, dtype=dtype or CODES[x.dtype], **distribution)


@translates("Bernoulli", random=True)
def bernoulli(x: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    return ef.bernoulli(x, generator=_generator(seed)).to(DTYPES.get(dtype, x.dtype))


@translates("Multinomial", random=True)
def multinomial(x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    drawn = ef.multinomial(x.softmax(1), sample_size, replacement=True, generator=_generator(seed))
    return drawn.to(choice("dtype", dtype, DTYPES))


@translates("Dropout")
def dropout(
    x: Tensor, ratio: Known | None = None, training: Known | None = None, *, outputs: int, opset: int, seed: int = 0
) -> Tensor | tuple[Tensor, Tensor]:
    if training is not None and training.number and (ratio is None or ratio.number):
        raise NotImplementedError("Dropout in training mode is not built. Export the model after calling eval().")
    return x if outputs == 1 else (x, ef.ones_like(x, dtype=ef.bool if opset >= 10 else x.dtype))
