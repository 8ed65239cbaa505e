import numpy as np
import pytest

import evenflame as ef

ONE, NAN = ef.ones(2), ef.tensor([ef.nan])


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        (ONE + 1e-5, ONE, {}),
        ({"a": [ONE, 3, None]}, {"a": (ONE, 3, None)}, {}),
        (np.ones(2), np.ones(2), {}),
        (NAN, NAN, {"equal_nan": True}),
        (ONE.double(), ONE, {"check_dtype": False}),
        (ONE * ef.inf, ONE * ef.inf, {}),
    ],
)
def test_close_values_pass(actual, expected, options):
    assert ef.testing.assert_close(actual, expected, **options) is None


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (ef.tensor([1.0, 1.5]), ONE, r"absolute difference: 0.5 at index \(1,\)"),
        (ef.tensor([2**62 + 1]), ef.tensor([2**62]), "not equal"),
        (NAN, NAN, "not close"),
        (1.0, 1.001, "Scalars"),
        (ONE[None], ONE, "shape"),
        (ONE.double(), ONE, "dtype"),
        ({"a": [ONE]}, {"a": [-ONE]}, r"\['a'\]\[0\]"),
        ([ONE], [], "lengths"),
    ],
)
def test_a_failure_says_what_differs(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        ef.testing.assert_close(actual, expected)
