"""Fourier transforms. A signal's last dimension holds its real parts alone, or those and the imaginary ones."""

from __future__ import annotations

import evenflame as ef
from evenflame import Tensor, fft
from evenflame._core.dtypes import at_least_float32
from evenflame._core.shapes import wrap_dim
from evenflame.onnx._known import Known
from evenflame.onnx._operators.registry import choice, translates


def _transformed(x: Tensor, length: int | None, axis: int, onesided: int, inverse: int) -> Tensor:
    dim, wide = wrap_dim("axis", axis, x.ndim), x.to(at_least_float32(x.dtype))
    is_real = choice("the last dimension", x.shape[-1], {1: True, 2: False})
    signal = wide.squeeze(-1) if is_real else ef.complex(*wide.unbind(-1))
    if onesided and inverse:
        return fft.irfft(signal, length, dim).unsqueeze(-1).to(x.dtype)
    transform = fft.rfft if onesided else fft.ifft if inverse else fft.fft
    return ef.view_as_real(transform(signal, length, dim)).to(x.dtype)


@translates("DFT")
def dft(
    x: Tensor,
    length: Known | None = None,
    axis: Known | None = None,
    *,
    opset: int,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    dim = (-2 if opset >= 20 else 1) if axis is None else axis.number
    return _transformed(x, None if length is None else length.number, dim, onesided, inverse)


@translates("STFT")
def stft(
    x: Tensor, step: Known, window: Tensor | None = None, length: Known | None = None, *, onesided: int = 1
) -> Tensor:
    size = length.number if length is not None else x.shape[1] if window is None else len(window)
    frames = (x.unsqueeze(-1) if x.ndim == 2 else x).unfold(1, size, step.number).mT
    return _transformed(frames if window is None else frames * window[:, None], None, 2, onesided, 0)


@translates("evenflame.Phase")
def phase(imaginary: Tensor, real: Tensor) -> Tensor:
    return (imaginary / real).atan().masked_fill((imaginary == 0) & (real == 0), 0)
