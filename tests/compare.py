"""Comparisons that tests share."""

import numpy as np

_PRECISION = {"torch.float16": 2e-3, "torch.bfloat16": 1.6e-2}


def as_array(tensor):
    """An evenflame or PyTorch tensor as a NumPy array of its own, with floats in float64."""
    tensor = tensor.detach()
    return np.array((tensor.double() if tensor.is_floating_point() else tensor).numpy())


def assert_matches(actual, expected, tolerance=1e-5):
    """Equal shapes, exact integers, and floats within `tolerance` of the largest. `expected` may be an array."""
    if hasattr(expected, "detach"):
        assert str(actual.dtype) == str(expected.dtype)
        expected = as_array(expected)
    expected = np.asarray(expected)
    assert tuple(actual.shape) == expected.shape
    if not actual.is_floating_point():
        np.testing.assert_array_equal(as_array(actual), expected)
        return
    tolerance = max(tolerance, _PRECISION.get(str(actual.dtype), 0))
    # Huge values are left to the relative tolerance, or they would excuse any error in the others.
    scale = np.abs(expected[np.abs(expected.astype(float)) < 1e6].astype(float)).max(initial=1e-30)
    np.testing.assert_allclose(as_array(actual), expected, rtol=tolerance, atol=tolerance * scale)
