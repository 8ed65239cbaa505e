"""The FFT at lengths and counts that reach each of its ways of working."""

import numpy as np
import pytest

import evenflame as ef

LENGTHS = [1, 2, 3, 6, 16, 22, 35, 101, 400, 1024, 2 * 1009, 20000]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "ihfft", "real fft"])
def test_lines_are_accurate_and_the_same_alone_as_among_many(name, dtype):
    rng, is_real = np.random.default_rng(0), name in ("rfft", "ihfft", "real fft")
    ours, reference = (getattr(library.fft, name.split()[-1]) for library in (ef, np))
    for length in LENGTHS:
        for elements in (length, length // 3 + 1):
            real, imag = rng.standard_normal((2, 19 if length < 5000 else 2, elements)).astype(dtype)
            x = real if is_real else real + 1j * imag
            found, wanted = ours(ef.tensor(x), length), reference(x.astype(np.result_type(x, "float64")), length)
            assert np.linalg.norm(found.numpy() - wanted) <= 6 * np.finfo(dtype).eps * np.linalg.norm(wanted), length
            assert ef.equal(ours(ef.tensor(x[-1]), length), found[-1]), length


def test_a_transform_over_no_dimensions_gives_a_complex_copy():
    for transform in (ef.fft.fftn, ef.fft.ifftn):
        result = transform(ef.tensor(2.0))
        assert (result.dtype, result.shape, result.item()) == (ef.complex64, (), 2 + 0j)
        x = ef.ones(2, dtype=ef.complex64)
        transform(x, dim=[]).zero_()
        assert x.tolist() == [1, 1]
