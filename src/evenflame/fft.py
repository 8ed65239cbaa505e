"""Discrete Fourier transforms of any length, in O(n log n)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from evenflame._core.dtypes import get_default_dtype
from evenflame._core.operators import make_overridable, ops, with_common_keywords
from evenflame._core.shapes import Dims, wrap_dims
from evenflame._core.tensor import Tensor
from evenflame._ops.fourier.lines import transformed

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_Sizes = Sequence[int] | None


def _family(name: str, what: str, kind: str, *, inverse: bool) -> list[Callable[..., Tensor]]:
    """The forms for one, two and any number of dimensions. `kind` applies to the last, and the others are whole."""

    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return transformed(name, input, n, dim, norm, kind, inverse=inverse)

    def two(input: Tensor, s: _Sizes = None, dim: Dims = (-2, -1), norm: str | None = None) -> Tensor:
        return many(input, s, dim, norm)

    def many(input: Tensor, s: _Sizes = None, dim: Dims = None, norm: str | None = None) -> Tensor:
        s = (s,) if isinstance(s, int) else s
        dims = wrap_dims(name, tuple(range(-len(s), 0)) if dim is None and s is not None else dim, input.ndim)
        if s is not None and len(s) != len(dims):
            raise RuntimeError(f"{name}: got {len(s)} sizes for {len(dims)} dimensions.")
        if not dims and kind != "whole":
            raise RuntimeError(f"{name}: there must be a dimension to transform.")
        if not dims:  # A transform of length 1 changes no value, and gives a complex copy as any other does.
            return one(input.unsqueeze(-1), norm=norm).squeeze(-1)
        sizes = [None if size == -1 else size for size in s or [-1] * len(dims)]
        steps = [(size, at, kind if at == dims[-1] else "whole") for size, at in zip(sizes, dims, strict=True)]
        for size, at, step in steps if kind == "from_half" else reversed(steps):
            input = transformed(name, input, size, at, norm, step, inverse=inverse)
        return input

    forms: dict[Any, tuple[str, str]] = {one: ("", "one"), two: ("2", "two"), many: ("n", "any number of")}
    for form, (suffix, count) in forms.items():
        form.__name__ = form.__qualname__ = name + suffix
        form.__doc__ = f"Return {what}, over {count} dimension{'s' * bool(suffix)}."
    return [with_common_keywords(form) for form in forms]


fft, fft2, fftn = _family("fft", "the spectrum", "whole", inverse=False)
ifft, ifft2, ifftn = _family("ifft", "the signal of a spectrum", "whole", inverse=True)
rfft, rfft2, rfftn = _family("rfft", "half the spectrum of a real signal", "to_half", inverse=False)
irfft, irfft2, irfftn = _family("irfft", "the real signal of half a spectrum", "from_half", inverse=True)
hfft, hfft2, hfftn = _family("hfft", "the real spectrum of half a Hermitian signal", "from_half", inverse=False)
ihfft, ihfft2, ihfftn = _family("ihfft", "half the Hermitian signal of a real spectrum", "to_half", inverse=True)


def _frequencies(cycles: Tensor, n: int, d: float, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    result = ops.tensor(cycles.double() / (n * d), **{**options, "dtype": options.get("dtype") or get_default_dtype()})
    return result if out is None else out._receive("fftfreq", result, resize=True)


def fftfreq(n: int, d: float = 1.0, *, out: Tensor | None = None, **options: Any) -> Tensor:
    """Return the frequency of each element of an `fft` of `n` samples that lie `d` apart."""
    return _frequencies(ops.arange(-(n // 2), (n + 1) // 2).roll(-(n // 2)), n, d, out, options)


def rfftfreq(n: int, d: float = 1.0, *, out: Tensor | None = None, **options: Any) -> Tensor:
    """Return the frequency of each element of an `rfft` of `n` samples that lie `d` apart."""
    return _frequencies(ops.arange(n // 2 + 1), n, d, out, options)


def _shifted(name: str, input: Tensor, dim: Dims, direction: int) -> Tensor:
    dims = wrap_dims(name, dim, input.ndim)
    return input.roll([direction * (input.shape[at] // 2) for at in dims], dims) if dims else input.clone()


def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Move frequency zero to the middle of `dim`, or of every dimension."""
    return _shifted("fftshift", input, dim, 1)


def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Undo `fftshift`."""
    return _shifted("ifftshift", input, dim, -1)


make_overridable(globals())
