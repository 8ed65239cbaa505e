"""Generated programs, with their views and writes, under `vmap` and forward mode. See `test_programs.py` for seeds."""

import pytest

import evenflame as ef
from evenflame.func import jvp, vjp, vmap
from tests.generated.programs import generate
from tests.generated.test_programs import SEEDS


def pulled_back(function, inputs, weight):
    """The outputs, and the gradients for cotangents that differ between slices."""
    outputs, pull_back = vjp(function, *inputs, weight)
    return [*outputs, *pull_back([y.detach().cos() for y in outputs])]


def smooth(seed):
    """A generated program without draws or special values, and float64 inputs for it."""
    program = generate(seed)
    program.lines = [line.replace("t.randn_like", "t.ones_like").replace("0.3)", "0.0)") for line in program.lines]
    print(program)
    function, inputs = program.function(ef), [x.detach().nan_to_num(1, 2, -2) for x in program.tensors(ef, "float64")]
    try:
        pulled_back(function, inputs[:3], inputs[3])
    except RuntimeError as error:
        if "inplace" not in str(error):
            raise
        pytest.skip("the program overwrites what its gradient needs")
    return program, function, inputs


@pytest.mark.parametrize("seed", SEEDS)
def test_each_slice_has_the_bits_of_its_own_call(seed):
    _, function, (*inputs, weight) = smooth(seed)
    slices = [inputs, [x.flip(-1) * 0.5 for x in inputs]]
    batches = [ef.stack(column) for column in zip(*slices, strict=True)]
    expected = [ef.stack(column) for column in zip(*(pulled_back(function, xs, weight) for xs in slices), strict=True)]
    assert ef.digest(vmap(lambda *xs: pulled_back(function, xs, weight))(*batches)) == ef.digest(expected)
    outside = pulled_back(vmap(function, (0, 0, 0, None)), batches, weight)
    ef.testing.assert_close(outside, [*expected[:-1], expected[-1].sum(0)])


@pytest.mark.parametrize("seed", SEEDS)
def test_forward_mode_is_the_transpose_of_the_backward_pass(seed):
    program, function, inputs = smooth(seed)
    directions = [x.sin() for x in inputs]
    outputs, tangents = jvp(function, tuple(inputs), tuple(directions))
    forward = sum((tangent * y.cos()).sum() for y, tangent in zip(outputs, tangents, strict=True))
    grads = pulled_back(function, inputs[:3], inputs[3])[-4:]
    terms = ef.cat([(grad * direction).flatten() for grad, direction in zip(grads, directions, strict=True)])
    assert abs(forward - terms.sum()) <= (1e-2 if "half" in str(program) else 1e-9) * terms.abs().sum()
