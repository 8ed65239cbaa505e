import numpy as np

from tests.table.case import Case, floats, uniform
from tests.table.complex_numbers import as_pairs, complex_case


def of_complex(name, label, shape, *arguments, **keywords):
    return complex_case(
        f"{name}-{label}",
        lambda t, z: getattr(t.fft, name)(z, *arguments, **keywords),
        shape,
        reference=lambda z: getattr(np.fft, name)(z, *arguments, **keywords),
        batch=1,
    )


def of_real(name, label, shape, *arguments, **keywords):
    return Case(
        f"{name}-{label}",
        lambda t, x: t.view_as_real(getattr(t.fft, name)(x, *arguments, **keywords).resolve_conj()),
        floats(*shape),
        reference=lambda x: as_pairs(getattr(np.fft, name)(x, *arguments, **keywords)),
        batch=1,
    )


def log_mel(t, audio, window, filters):
    power = t.stft(audio, 40, 16, window=window, return_complex=True)[..., :-1].abs() ** 2
    return (filters @ power).clamp(min=1e-10).log10()


def restored(t, z, window):
    return t.istft(z, 12, 3, 10, window, normalized=True, length=20)


CASES = [
    of_complex("fft", "every_radix", (11, 840)),
    of_complex("ifft", "prime", (5, 37), norm="ortho"),
    of_complex("fft", "one_point", (3, 4), 1),
    of_complex("fft2", "cut_and_padded", (3, 6, 5), (4, 11), norm="forward"),
    of_complex("irfft", "even", (3, 9)),
    of_complex("irfft2", "odd", (3, 4, 9), (4, 13)),
    of_complex("hfft", "padded", (3, 4), 12),
    of_real("rfft", "inner_dimension", (3, 30, 2), None, 1),
    of_real("rfft2", "odd", (3, 5, 7)),
    of_real("ihfft", "ortho", (3, 10), norm="ortho"),
    Case("stft-log_mel", log_mel, floats(3, 200), uniform(0, 1, 40), uniform(0, 1, 8, 21), batch=1),
    complex_case("istft-short_window", restored, (3, 7, 8), others=[uniform(0.5, 1, 10)], batch=1),
]
