"""Every operator beside ONNX Runtime, over its attributes and operator sets. `ONNX_SEEDS=0:50` runs more of them."""

import os

import numpy as np
import pytest

import evenflame as ef
from evenflame.onnx._operators import TRANSLATIONS
from evenflame.onnx._program import RunSettings
from tests.onnx.forms import FORMS, drawn, versions_of

SEEDS = range(*map(int, os.environ.get("ONNX_SEEDS", "0:2").split(":")))

# These draw random numbers, take graphs or sequences, or are newer than ONNX Runtime. The standard's tests cover them.
WITHOUT_FORMS = """Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike If Loop Scan
    ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceEmpty
    SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence BitCast CumProd Expm1 Log1p"""


def test_every_operator_has_a_form():
    lacking = {op for op in TRANSLATIONS if op not in FORMS and not op.startswith("evenflame.")}
    assert lacking == set(WITHOUT_FORMS.split())


def with_other_sizes(x):
    yield x
    for dim, size in enumerate(x.shape):
        yield from (x.take(np.arange(other) % size, dim) for other in (2 * size + 3, size - 1) if size)


@pytest.mark.peers  # For its time alone.
@pytest.mark.parametrize("op", FORMS)
def test_a_plan_is_right_at_other_sizes(op):
    for seed in SEEDS[::2]:
        model, feed = drawn(op, versions_of(op)[-1], seed)
        model.graph.input[0].type.tensor_type.ClearField("shape")
        module, ((name, example),) = ef.onnx.load(model), feed.items()
        for x in map(ef.tensor, with_other_sizes(example)):
            try:
                expected = module._run({name: x}, RunSettings(compiles=False))
            except (IndexError, RuntimeError, TypeError, ValueError) as error:
                with pytest.raises(type(error)):
                    module(x)
            else:
                assert ef.digest(module._run({name: x}, RunSettings())) == ef.digest(expected), (seed, x.shape)


@pytest.mark.peers
@pytest.mark.parametrize("op", FORMS)
def test_an_operator_agrees_with_onnxruntime(op):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    opsets, compared = versions_of(op), 0
    # An operator with few versions gets more draws of each.
    for opset, seed in (
        (opset, seed + 1000 * n) for opset in opsets for seed in SEEDS for n in range(-(-3 // len(opsets)))
    ):
        model, feed = drawn(op, opset, seed)
        try:
            expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
        except Exception:  # It lacks many element types.
            continue
        compared += 1
        for ours, theirs in zip(
            ef.onnx.InferenceSession(model.SerializeToString()).run(None, feed), expected, strict=True
        ):
            # Engines may round a tie between two bytes either way.
            slack = 1 if ("QLinear" in op or "QGemm" in op) and theirs.dtype.itemsize == 1 else 1e-4
            message = f"operator set {opset}, seed {seed}: {model.graph.node[0]}"
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=slack, err_msg=message, strict=True)
    assert compared
