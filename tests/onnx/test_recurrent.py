"""Recurrent layers at many lengths: by the kernel, and a few steps at a time."""

import numpy as np
import pytest

import evenflame as ef
from evenflame.onnx import _stages
from tests.onnx.models import assert_all_match, floats, on_onnxruntime, parse

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
OPTIONS = '<hidden_size = 6, direction = "bidirectional"'


def layer(op, options="", has_lengths=False):
    outputs, size = "y, h" + ", c" * (op == "LSTM"), 6 * GATES[op]
    text = f"""g (float[t, 3, 5] x {", int32[3] n" * has_lengths}) => ({outputs}) {{
        {outputs} = {op} {OPTIONS} {options}> (x, w, r, b {", n" * has_lengths}) }}"""
    return parse(text, w=floats(2, size, 5), r=floats(2, size, 6) / 3, b=floats(2, 2 * size))


def quantized_layer():
    text = f"""g (float[t, 3, 5] x) => (y, h, c) {{
        y, h, c = com.microsoft.DynamicQuantizeLSTM {OPTIONS}> (x, w, r, b, "", "", "", "", s, z, s, z) }}"""
    w, r = ((floats(2, size, 24) * 20).clip(-64, 64).astype(np.int8) for size in (5, 6))
    return parse(text, 18, ["com.microsoft"], w=w, r=r, b=floats(2, 48), s=np.float32([0.01, 0.02]), z=np.int8([0, 0]))


def feed(steps, has_lengths):
    return {"x": floats(steps, 3, 5)} | ({"n": np.int32([steps, 0, (steps + 1) // 2])} if has_lengths else {})


@pytest.mark.parametrize("op", GATES)
def test_the_kernel_gives_the_bits_of_steps_on_padded_sequences(op):
    """A limit that no gate reaches changes nothing, except that the layer is taken by steps."""
    options = ", linear_before_reset = 1" * (op == "GRU")
    by_kernel, by_steps = (ef.onnx.load(layer(op, options + clip, True)) for clip in ("", ", clip = 1000.0"))
    for steps in (19, 1, 8):
        inputs = feed(steps, True)
        inputs["x"][:, 1] = np.nan
        assert ef.digest(by_kernel(**inputs)) == ef.digest(by_steps(**inputs))
    assert "Recurrence" in str(ef.compiler.explain(by_kernel, **inputs))


def test_a_padded_sequence_gets_the_gradient_of_its_last_cell_state():
    x, lengths = ef.tensor(floats(4, 3, 5), requires_grad=True), np.int32([2, 2, 2])
    (padded,) = ef.autograd.grad(ef.onnx.load(layer("LSTM", has_lengths=True))(x, lengths)[2].sum(), x)
    (expected,) = ef.autograd.grad(ef.onnx.load(layer("LSTM"))(x[:2])[2].sum(), x)
    ef.testing.assert_close(padded, expected)


@pytest.mark.parametrize("model", [layer("GRU"), quantized_layer()], ids=["GRU", "quantized"])
def test_steps_need_no_plan_for_a_new_length(model, monkeypatch):
    module = ef.onnx.load(model)
    module(floats(9, 3, 5))
    monkeypatch.setattr(_stages.Stage, "interpret", None)  # Planning, or running without a plan, would now raise.
    for steps in (1, 8, 30):
        assert module(floats(steps, 3, 5))[0].shape == (steps, 2, 3, 6)


@pytest.mark.peers
@pytest.mark.parametrize("has_lengths", [False, True])
@pytest.mark.parametrize(("op", "options"), [("GRU", ""), ("LSTM", ""), ("LSTM", ", input_forget = 1")])
def test_long_sequences_agree_with_onnxruntime(op, options, has_lengths):
    model = layer(op, options, has_lengths)
    module = ef.onnx.load(model)
    for steps in (21, 8, 1):
        inputs = feed(steps, has_lengths)
        assert_all_match(module(**inputs), on_onnxruntime(model, **inputs), 1e-4)
