"""Large eager calls join their elementwise primitives, and narrow rows get whole vectors. Neither moves a bit."""

import math

import pytest

import evenflame as ef
from evenflame._core import execution
from evenflame._ops import fusion
from evenflame.nn import functional as F
from tests.core.test_shortcuts import REPEATS, started  # noqa: F401

ROWS, COLUMNS = 257, 129


def gradient_of(function, x):
    leaf = x.clone().requires_grad_()
    return ef.autograd.grad(function(leaf), leaf, x.flip(0))[0]


CALLS = {
    "angle": lambda x: x.angle(),
    "one_hot": lambda x: F.one_hot(x.argmax(1), COLUMNS),
    "linspace": lambda x: ef.linspace(-0.0, 7, x.numel(), dtype=x.dtype),
    "nan_to_num": lambda x: x.nan_to_num(1, 2.5),
    "isclose": lambda x: x.isclose(x * 1.001, rtol=1e-3, equal_nan=True),
    "smooth_l1_loss": lambda x: F.smooth_l1_loss(x, x.flip(0), reduction="none", beta=0.3),
    "addr": lambda x: x.addr(x[:, 5], x[5], beta=0.3, alpha=2),
    "hann_window": lambda x: ef.hann_window(x.numel(), dtype=x.dtype),
    "the gradient of a quotient": lambda x: gradient_of(lambda leaf: ef.div(0.3, leaf), x),
    "the gradient of atan": lambda x: gradient_of(ef.atan, x),
}


def awkward(dtype):
    x = ef.randn(ROWS, COLUMNS, generator=ef.Generator().manual_seed(0))
    x[0, :5] = ef.tensor([math.nan, math.inf, -math.inf, -0.0, 1e-40])
    return x.to(dtype)


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16])
@pytest.mark.parametrize("name", CALLS)
def test_one_pass_has_the_bits_of_the_separate_calls(name, dtype, monkeypatch):
    x, planned = awkward(dtype), []
    execution.runners.clear()
    monkeypatch.setattr(execution, "lowering_listeners", [lambda primitive, *_: planned.append(type(primitive))])
    fused = CALLS[name](x)
    assert fusion.Elementwise in planned
    monkeypatch.setattr(fusion, "FEWEST_FUSED", math.inf)
    separate = CALLS[name](x)
    assert (ef.digest(fused), fused.dtype, fused.stride()) == (ef.digest(separate), separate.dtype, separate.stride())


def test_each_number_is_seen():
    x = awkward(ef.float32)
    assert [x.nan_to_num(value)[0, 0].item() for value in (1, 2.0, 1)] == [1, 2, 1]


def test_a_recurring_fused_call_still_has_a_gradient_and_compiles():
    x = awkward(ef.float32)
    expected = [x.tril().nan_to_num() for _ in range(REPEATS)][-1]
    compiled = ef.compile(lambda x: x.tril().nan_to_num())
    assert all(ef.equal(compiled(x), expected) for _ in range(3))
    leaf = x.clone().requires_grad_()
    leaf.tril().sum().backward()
    assert ef.equal(leaf.grad, ef.ones_like(x).tril())


@pytest.mark.parametrize("width", [2, 3, 7])
def test_narrow_rows_touch_only_their_own_elements(width):
    x = ef.randn(600, 9, generator=ef.Generator().manual_seed(0))
    expected = x.numpy().copy()
    expected[:, 1 : 1 + width] *= expected[:, :1]
    x[:, 1 : 1 + width] *= x[:, :1].clone()
    assert (x.numpy() == expected).all()
    assert ef.equal(x[:, :width].exp(), x.exp()[:, :width])
    assert (x[:, 0].repeat_interleave(width).numpy() == expected[:, 0].repeat(width)).all()


@pytest.mark.parametrize("dtype", [ef.float32, ef.float16, ef.bool, ef.int64])
def test_large_operands_in_different_layouts(dtype):
    x, y = ef.randint(2, (2, 3, 130, 1, 100), generator=ef.Generator().manual_seed(0)).to(dtype)
    turned = y.transpose(1, 3).contiguous().transpose(1, 3)
    assert ((x == turned).numpy() == (x.numpy() == y.numpy())).all()
    expected = x.numpy() * y.numpy()
    assert (turned.mul_(x).numpy() == expected).all()
