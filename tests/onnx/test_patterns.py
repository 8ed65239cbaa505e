"""Attention, layer norm and GELU are recognised, and what only looks like them is still right."""

import numpy as np
import pytest

import evenflame as ef
from tests.onnx.models import check, floats, parse

LOWEST = np.finfo(np.float32).min
NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root": 1.4142135, "tiny": 1e-5, "lowest": LOWEST, "zero": 0}
NUMBERS |= {"cubic": 0.044715, "slope": 0.7978846}
CONSTANTS = {name: np.array(x, np.float32) for name, x in NUMBERS.items()} | {"w": floats(8), "b": floats(8, seed=1)}

NORM = """m = ReduceMean <axes = [{0}]> (x)  d = Sub(x, m)  s = Pow(d, two)  v = ReduceMean <axes = [{1}]> (s)
    e = Add(v, tiny)  r = Sqrt(e)  n = Div(d, r)  scaled = Mul(w, n)  y = Add(scaled, b)"""
GELU = "d = Div(x, {})  e = Erf(d)  gate = Add(e, one)  p = Mul(x, gate)  y = Mul(p, half)"
TANH_GELU = """h = Mul(x, half)  c = Pow(x, three)  t = Mul(c, cubic)  s = Add(x, t)  u = Mul(s, slope)  v = Tanh(u)
    gate = Add(one, v)  y = Mul(h, gate)"""
ATTENTION = """k = Transpose <perm = [0, 2, 1]> (x)  s = MatMul(x, k)  scaled = Div(s, three)  {}
    p = Softmax <axis = {}> (masked)  y = MatMul(p, x)"""
ADDED, CHOSEN = "masked = Add(mask, scaled)", "hidden = Less(mask, zero)  masked = Where(hidden, lowest, scaled)"


def model_of(nodes):
    return parse(f"g (float[n, m, 8] x, float[n, 1, m] mask) => (y) {{ {nodes} }}", 13, **CONSTANTS)


def mask_of(*lengths, size):
    return np.where(np.arange(size) < np.array(lengths)[:, None, None], 0, LOWEST).astype(np.float32)


@pytest.mark.parametrize(
    ("nodes", "kernel", "is_found"),
    [
        (NORM.format(-1, -1), "layer_norm", True),
        (NORM.format(1, 1), "layer_norm", True),
        (NORM.format(-1, 1), "layer_norm", False),
        (GELU.format("root"), "gelu", True),
        (GELU.format("two"), "gelu", False),
        (TANH_GELU, "gelu_tanh", True),
        (ATTENTION.format(ADDED, 2), "scaled_dot_product_attention", True),
        (ATTENTION.format(CHOSEN, -1), "scaled_dot_product_attention", True),
        (ATTENTION.format(ADDED, 1), "scaled_dot_product_attention", False),
    ],
    ids=range(9),
)
def test_patterns(nodes, kernel, is_found):
    # The last sample has every key hidden, which ONNX takes to weigh them alike.
    report = check(model_of(nodes), x=floats(3, 5, 8), mask=mask_of(5, 2, 0, size=5))
    assert (kernel in "+".join(report.engines["evenflame"]).split("+")) == is_found


def test_padding_changes_no_bit_of_recognised_attention():
    module, x = ef.onnx.load(model_of(ATTENTION.format(ADDED, 2))), floats(2, 70, 8)
    assert ef.equal(module(x, mask_of(19, 70, size=70))[0, :19], module(x[:1, :19], mask_of(19, size=19))[0])


def test_the_phase_of_an_empty_bin_is_zero():
    text = """g (float[1, 4, 1] x) => (y) {
        bins = DFT <axis = 1> (x)
        real, imaginary = Split <axis = 2, num_outputs = 2> (bins)
        ratio = Div(imaginary, real)
        y = Atan(ratio)
    }"""
    phases = ef.onnx.load(parse(text))(ef.tensor([1.0, 1, 0, 0]).view(1, 4, 1))
    assert phases.flatten().tolist() == pytest.approx([0, -np.pi / 4, 0, np.pi / 4])
