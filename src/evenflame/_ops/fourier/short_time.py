"""The transforms of overlapping frames of a signal."""

from __future__ import annotations

from evenflame._core.operators import operator, ops
from evenflame._core.tensor import Tensor
from evenflame._ops.fourier.lines import transformed
from evenflame._ops.padding import pad


def _framing(
    name: str, like: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The hop, and the window in the middle of `n_fft` elements."""
    hop, width = n_fft // 4 if hop_length is None else hop_length, n_fft if win_length is None else win_length
    if hop <= 0 or not 0 < width <= n_fft:
        raise RuntimeError(f"{name}: expected hop_length > 0 and 0 < win_length <= {n_fft}, but got {hop} and {width}.")
    if window is not None and window.shape != (width,):
        raise RuntimeError(f"{name}: expected a window of {width} elements, but got shape {list(window.shape)}.")
    before = (n_fft - width) // 2
    return hop, pad(like.real.new_ones(width) if window is None else window, (before, n_fft - width - before))


@operator
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """Return the spectrum of each windowed frame of a signal, or of a batch of them, as (frequencies, frames)."""
    if input.ndim not in (1, 2) or not input.dtype._has_gradient:
        raise RuntimeError(f"stft: expected a floating-point signal in 1 or 2 dimensions, but got {input._type}.")
    hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or window.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real signal needs return_complex, which should be True.")
    if align_to_window is not None and center:
        raise RuntimeError("stft: align_to_window needs center=False.")
    if center:
        input = pad(input.unsqueeze(0), (n_fft // 2, n_fft // 2), pad_mode)[0]
    elif align_to_window:
        input = pad(input, ((n_fft - (win_length or n_fft)) // 2,) * 2)
    if input.shape[-1] < n_fft:
        raise RuntimeError(f"stft: a signal of {input.shape[-1]} elements is shorter than n_fft={n_fft}.")
    kind = "to_half" if (not is_complex if onesided is None else onesided) else "whole"
    frames = input.unfold(-1, n_fft, hop) * window
    spectra = transformed("stft", frames, None, -1, "ortho" if normalized else None, kind, inverse=False).mT
    return ops.view_as_real(spectra) if return_complex is False else spectra


@operator
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Return the signal whose `stft` is nearest to `input`."""
    if input.ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(f"istft: expected complex spectra in 2 or 3 dimensions, but got {input._type}.")
    hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    frequencies, count = input.shape[-2:]
    onesided = frequencies != n_fft if onesided is None else onesided
    if frequencies != (n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: {frequencies} frequencies do not fit n_fft={n_fft} and onesided={onesided}.")
    if onesided if return_complex else window.is_complex():
        raise RuntimeError(
            "istft: a complex signal or window needs return_complex=True, and both sides of the spectrum."
        )
    kind = "whole" if return_complex else "from_half"
    frames = transformed("istft", input.mT, n_fft, -1, "ortho" if normalized else None, kind, inverse=True) * window
    total = n_fft + hop * (count - 1)
    places = ops.arange(total, device=input.device).unfold(0, n_fft, hop).flatten()
    start = n_fft // 2 if center else 0
    kept = slice(start, total - start if length is None else start + length)

    def overlaid(x: Tensor) -> Tensor:
        return x.new_zeros(*x.shape[:-2], total).index_add(-1, places, x.flatten(-2))[..., kept]

    envelope = overlaid(window.square().expand(count, n_fft))
    ops._assert_async(envelope.abs() >= 1e-11, "istft: the windows leave gaps, so the signal cannot be recovered.")
    signal = overlaid(frames) / envelope
    return signal if length is None else pad(signal, (0, length - signal.shape[-1]))
