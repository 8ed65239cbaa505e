import math

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenflame as ef
from evenflame._ops import scalar_math
from evenflame.nn import functional as F


@given(st.floats(1e-3, 50), st.floats(-100, 100))
def test_functions_of_python_floats_are_correctly_rounded(x, y):
    with mpmath.workprec(200):
        assert scalar_math.pow(x, y) == float(mpmath.power(x, y))
        assert scalar_math.log(x) == float(mpmath.log(x))
        for name in ("exp", "sin", "cos"):
            assert getattr(scalar_math, name)(y) == float(getattr(mpmath, name)(y))


def test_functions_of_python_floats_at_their_ends():
    assert [scalar_math.pow(*pair) for pair in ((0, 0), (0, 3), (0.9, 10**9), (-2, 3))] == [1, 0, 0, -8]
    assert (scalar_math.exp(1e9), scalar_math.log(0), scalar_math.cos(math.pi)) == (math.inf, -math.inf, -1)


def test_special_has_every_name_that_it_lists():
    assert [name for name in ef.special.__all__ if not hasattr(ef.special, name)] == []


def test_activations_reach_their_limits():
    x = ef.tensor([-1e30, 1e30], requires_grad=True)
    for activation in (F.relu, F.gelu, lambda x: F.gelu(x, "tanh"), F.silu, F.mish, F.softplus):
        y = activation(x)
        assert y.tolist() == [0, x[1].item()]
        assert ef.autograd.grad(y.sum(), x)[0].tolist() == pytest.approx([0, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ef.arange(3) ** -1, RuntimeError, "negative integer power"),
        (lambda: ef.arange(3) % 0, RuntimeError, "ZeroDivisionError"),
        (lambda: ef.arange(3).fmod(ef.arange(3)), RuntimeError, "ZeroDivisionError"),
        (lambda: ef.arange(3).exp_(), RuntimeError, "can't be cast"),
        (lambda: ef.polygamma(-1, ef.ones(3)), RuntimeError, "n must be"),
        (lambda: F.gelu(ef.ones(3), "fast"), RuntimeError, "approximate"),
        (lambda: F.gelu(ef.arange(3)), NotImplementedError, "floating-point"),
        (lambda: F.glu(ef.ones(3)), RuntimeError, "even size"),
        (lambda: F.prelu(ef.ones(2, 3), ef.ones(2)), RuntimeError, "1 or 3 weights"),
        (lambda: F.hardtanh(ef.ones(3), 1, -1), ValueError, "greater than"),
        (lambda: F.celu(ef.ones(3), 0), RuntimeError, "alpha"),
        (lambda: F.softshrink(ef.ones(3), -1), RuntimeError, "negative"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
