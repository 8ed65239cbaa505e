"""Convolutions of random geometry against their definition, and what the table's rows cannot show."""

import os
import random

import numpy as np
import pytest

import evenflame as ef
from evenflame import nn
from evenflame._kernels.convolution import costs, depthwise_gradient, planner
from evenflame.nn import functional as F
from tests.compare import assert_matches
from tests.convolution_reference import Geometry
from tests.operators.test_same_bits import channels_last, digests, inside_a_larger_tensor

SEEDS = range(int(os.environ.get("CONVOLUTION_SEEDS", 40)))
LAYOUTS = (ef.clone, channels_last, inside_a_larger_tensor)


def random_problem(seed):
    """A geometry, and the shapes of an input, a weight and an output."""
    draw = random.Random(seed)
    family = draw.choice(["any", "any", "depthwise", "winograd", "pointwise"])
    rank = 2 if family == "winograd" else draw.choice([1, 2, 2, 3])

    def each(*options):
        return tuple(draw.choice(options) for _ in range(rank))

    taps, stride, padding, dilation = each(1, 2, 3, 3, 5), each(1, 1, 2, 3), each(0, 1, 2, 6), each(1, 1, 2, 5)
    groups, inputs, outputs = draw.choice([1, 1, 2, 17]), draw.choice([1, 3, 9, 35]), draw.choice([1, 2, 7, 20, 70])
    if family == "depthwise":
        groups, inputs, outputs = draw.choice([3, 16, 37]), 1, 1
    elif family == "winograd":
        taps, stride, groups, inputs, outputs = (3, 3), (1, 1), 1, draw.choice([32, 45, 270]), draw.choice([32, 70])
    elif family == "pointwise":
        taps, padding, stride = each(1), each(0), draw.choice([each(1), stride])
    if groups > 2:
        inputs, outputs = min(inputs, 3), min(outputs, 7)
    if rank == 3:
        padding, dilation = (tuple(min(size, 2) for size in sizes) for sizes in (padding, dilation))
    axes = zip(taps, dilation, padding, strict=True)
    space = [
        max(gap * (count - 1) + 1 - 2 * pad, 1) + draw.randrange([300, 22, 6][rank - 1]) for count, gap, pad in axes
    ]
    geometry, batch = Geometry(stride, padding, dilation, groups), draw.choice([1, 2, 3])
    shapes = (batch, groups * inputs, *space), (groups * outputs, inputs, *taps)
    return geometry, (*shapes, (batch, groups * outputs, *geometry.out_space(space, taps)))


def output_and_gradients(geometry, arrays, layout=ef.clone):
    x, weight, upstream = (layout(ef.tensor(array, dtype=ef.float32)) for array in arrays)
    result = getattr(F, f"conv{x.ndim - 2}d")(x.requires_grad_(), weight.requires_grad_(), None, *geometry)
    return [result, *ef.autograd.grad(result, (x, weight), upstream)]


def by_definition(geometry, x, weight, upstream):
    return [
        geometry.convolve(x, weight),
        geometry.input_gradient(x.shape, weight, upstream),
        geometry.weight_gradient(x, weight.shape, upstream),
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_small_integers_convolve_exactly(seed):
    (geometry, shapes), rng = random_problem(seed), np.random.default_rng(seed)
    arrays = [rng.integers(-3, 4, shape).astype(float) for shape in shapes]
    found = output_and_gradients(geometry, arrays, LAYOUTS[seed % 3])
    for actual, expected in zip(found, by_definition(geometry, *arrays), strict=True):
        np.testing.assert_array_equal(actual.detach().numpy(), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_layout_threads_and_batch_change_no_bit(seed, threads):
    (geometry, shapes), rng = random_problem(seed), np.random.default_rng(seed)
    x, weight, upstream = arrays = [rng.random(shape) - 0.5 for shape in shapes]
    if seed % 4 == 0:
        # It meets the padding, which some kernels would rather multiply than skip.
        weight.flat[0] = upstream.flat[0] = np.inf
    expected = output_and_gradients(geometry, arrays)
    with threads(3):
        assert digests(output_and_gradients(geometry, arrays, LAYOUTS[1 + seed % 2])) == digests(expected)
    alone = output_and_gradients(geometry, (x[-1:], weight, upstream[-1:]))
    assert digests(alone[:2]) == digests(whole[-1:] for whole in expected[:2])


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_the_general_kernel_gives_the_bits_of_the_special_ones(seed, monkeypatch, threads):
    (geometry, shapes), rng = random_problem(seed), np.random.default_rng(seed)
    arrays = [rng.random(shape) - 0.5 for shape in shapes]
    expected = digests(output_and_gradients(geometry, arrays))
    monkeypatch.setattr(costs, "_MOST_LANE_MASKS", 0)
    monkeypatch.setattr(planner, "suits_depthwise", lambda *_: False)
    monkeypatch.setattr(depthwise_gradient, "_MOST_PIXELS", 0)
    with threads(1):  # It also forgets the plans.
        assert digests(output_and_gradients(geometry, arrays)) == expected


@pytest.mark.parametrize("taps", [1, 3])
def test_a_channels_last_weight_gradient_has_the_bits_of_a_channels_first_one(taps):
    """With one tap it is planned as a plain product, and with more its input may be turned first."""
    geometry, rng = Geometry((1, 1), (taps // 2,) * 2, (1, 1), 1), np.random.default_rng(taps)
    arrays = [rng.random(shape) - 0.5 for shape in [(3, 40, 14, 9), (20, 40, taps, taps), (3, 20, 14, 9)]]
    assert digests(output_and_gradients(geometry, arrays, channels_last)) == digests(
        output_and_gradients(geometry, arrays)
    )


def test_long_sums_are_exact_across_groups_of_blocks():
    rng = np.random.default_rng(0)
    for groups, *shapes in [
        (1, (1, 3000, 70), (12, 3000, 3), (1, 12, 70)),
        (1, (1, 3000, 2), (12, 3000, 3), (1, 12, 2)),
        (1, (3, 9, 3000), (12, 9, 3), (3, 12, 3000)),
        (3, (3, 3, 3000), (3, 1, 3), (3, 3, 3000)),
    ]:
        geometry = Geometry((1,), (1,), (1,), groups)
        arrays = [rng.integers(-3, 4, shape).astype(float) for shape in shapes]
        for actual, expected in zip(
            output_and_gradients(geometry, arrays), by_definition(geometry, *arrays), strict=True
        ):
            np.testing.assert_array_equal(actual.detach().numpy(), expected)


@pytest.mark.parametrize("channels", [32, 256])
def test_winograd_keeps_to_its_stated_error(channels):
    rng, geometry = np.random.default_rng(0), Geometry((1, 1), (1, 1), (1, 1))
    x, weight = (rng.standard_normal(shape, np.float32) for shape in [(1, channels, 14, 14), (32, channels, 3, 3)])
    exact = geometry.convolve(x.astype(float), weight.astype(float))
    error = F.conv2d(ef.tensor(x), ef.tensor(weight), padding=1).numpy() - exact
    assert error.std() < 6e-7 * exact.std()


def test_winograd_spreads_a_nan_no_further_than_the_kernel_does():
    x = ef.ones(1, 32, 8, 8)
    x[0, 5, 3, 4] = float("nan")
    expected = ef.zeros(8, 8, dtype=ef.bool)
    expected[2:5, 3:6] = True
    assert ef.equal(F.conv2d(x, ef.ones(32, 32, 3, 3), padding=1)[0, 0].isnan(), expected)


def test_packed_weights_follow_writes():
    x, weight = ef.ones(1, 32, 3, 3), ef.ones(32, 32, 3, 3)
    for expected in (288, 576):
        assert [F.conv2d(x, weight)[0, 0].item() for _ in range(3)] == [expected] * 3
        weight.data.mul_(2)


def test_a_transposed_layer_reaches_each_possible_size():
    layer, x = nn.ConvTranspose2d(2, 12, 3, stride=(3, 2), padding=1), ef.ones(1, 2, 4, 4)
    assert [layer(x, (size, 8)).shape[2:] for size in (10, 11, 12)] == [(10, 8), (11, 8), (12, 8)]
    assert layer(x, output_size=(1, 12, 10, 7)).shape == (1, 12, 10, 7)
    with pytest.raises(ValueError, match=r"from \[10, 7\] to \[12, 8\]"):
        layer(x, (13, 8))


def image(t):
    return t.ones(1, 4, 5, 5)


def filters(t):
    return t.ones(6, 4, 3, 3)


BAD_CALLS = {
    "to have 4 channels, not 3": (RuntimeError, lambda t: t.conv2d(t.ones(1, 3, 5, 5), filters(t))),
    "weight of 4 dimensions": (RuntimeError, lambda t: t.conv2d(t.ones(5, 5), filters(t))),
    "weight must have 4 dimensions": (RuntimeError, lambda t: t.conv2d(image(t), t.ones(6, 4))),
    "too small": (RuntimeError, lambda t: t.conv2d(image(t), filters(t), dilation=3)),
    "multiple of groups": (RuntimeError, lambda t: t.conv2d(image(t), t.ones(6, 1, 3, 3), groups=4)),
    "groups must be positive": (RuntimeError, lambda t: t.conv2d(image(t), filters(t), groups=0)),
    "bias must have shape": (RuntimeError, lambda t: t.conv2d(image(t), filters(t), t.ones(5))),
    "the weight is torch.float64": (RuntimeError, lambda t: t.conv2d(image(t), filters(t).double())),
    "stride must be from 1": (RuntimeError, lambda t: t.conv2d(image(t), filters(t), stride=0)),
    "stride must be one number or 2": (RuntimeError, lambda t: t.conv2d(image(t), filters(t), stride=(1, 1, 1))),
    "padding must be from 0": (RuntimeError, lambda t: t.conv2d(image(t), filters(t), padding=-1)),
    "'valid' or numbers": (RuntimeError, lambda t: t.conv2d(image(t), filters(t), padding="full")),
    "needs a stride of 1": (RuntimeError, lambda t: t.conv2d(image(t), filters(t), stride=2, padding="same")),
    "may be empty": (RuntimeError, lambda t: t.conv2d(t.ones(1, 4, 0, 5), filters(t), padding=2)),
    "must be tensors": (TypeError, lambda t: t.conv2d([1.0], filters(t))),
    "smaller than stride": (RuntimeError, lambda t: t.conv_transpose2d(image(t), t.ones(4, 2, 3, 3), None, 2, 0, 2)),
    "positive divisor": (ValueError, lambda t: t.nn.Conv2d(4, 6, 3, groups=4)),
    "padding_mode must be": (ValueError, lambda t: t.nn.ConvTranspose1d(4, 6, 3, padding_mode="reflect")),
    "can be 4 at most": (RuntimeError, lambda t: t.nn.functional.pad(image(t), (5, 0, 0, 0), "reflect")),
    "can be 5 at most": (RuntimeError, lambda t: t.nn.functional.pad(image(t), (6, 0, 0, 0), "circular")),
    "cut more than": (RuntimeError, lambda t: t.nn.functional.pad(image(t), (-3, -3))),
    "two numbers for each": (RuntimeError, lambda t: t.nn.functional.pad(image(t), (1, 1, 1))),
    "takes no value": (RuntimeError, lambda t: t.nn.functional.pad(image(t), (1, 1, 1, 1), "reflect", 2.0)),
    "last 1 to 3 dimensions": (NotImplementedError, lambda t: t.nn.functional.pad(image(t), (1, 1), "replicate")),
    "does not fit": (RuntimeError, lambda t: t.nn.functional.unfold(image(t), 6)),
    "need an input of shape": (RuntimeError, lambda t: t.nn.functional.fold(t.ones(1, 4, 5), 4, 2)),
    "grad_output must have": (RuntimeError, lambda t: t.nn.grad.conv2d_input((1, 4, 5, 5), filters(t), image(t))),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_calls_say_why(message):
    kind, call = BAD_CALLS[message]
    with pytest.raises(kind, match=message):
        call(ef)


@pytest.mark.peers
@pytest.mark.parametrize("message", BAD_CALLS)
def test_pytorch_raises_the_same_type(message, torch):
    kind, call = BAD_CALLS[message]
    with pytest.raises(kind):
        call(torch)


LAYERS = [
    *(
        (2, lambda nn, mode=mode: nn.Conv2d(4, 6, (3, 2), 1, "same", (2, 1), 2, padding_mode=mode))
        for mode in ("reflect", "replicate", "circular")
    ),
    (1, lambda nn: nn.Conv1d(4, 12, 3, 2, 2, bias=False, padding_mode="circular")),
    (3, lambda nn: nn.Conv3d(4, 12, 2, padding=(0, 1, 2), padding_mode="replicate")),
    (2, lambda nn: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2, dilation=2)),
    (1, lambda nn: nn.ConstantPad1d((1, 2), 3.5)),
    (2, lambda nn: nn.ZeroPad2d(1)),
    (2, lambda nn: nn.ReflectionPad2d((1, 2, 0, 3))),
    (3, lambda nn: nn.ReplicationPad3d(2)),
    (1, lambda nn: nn.CircularPad1d(2)),
    (2, lambda nn: nn.Sequential(nn.Unfold(2, stride=(1, 2)), nn.Fold(6, 2, stride=(1, 2)))),
]


@pytest.mark.peers
@pytest.mark.parametrize(("rank", "build"), LAYERS)
def test_layers_match_pytorch(rank, build, torch):
    ours, theirs = build(nn), build(torch.nn)
    assert repr(ours) == repr(theirs)
    theirs.load_state_dict({name: torch.tensor(x.tolist()) for name, x in ours.state_dict().items()})
    x = np.random.default_rng(0).random((2, 4, *[6] * rank), np.float32)
    assert_matches(ours(ef.tensor(x)), theirs(torch.tensor(x)))


@pytest.mark.peers
@pytest.mark.parametrize("weight", [(12, 4, 3, 3), (12, 4, 1, 1), (4, 1, 3, 3)])
@pytest.mark.parametrize("formats", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_results_have_pytorchs_strides(weight, formats, torch):
    def strides(t):
        shapes, known = ((2, 4, 5, 5), weight), (t.contiguous_format, t.channels_last)
        operands = [t.ones(shape).to(memory_format=known[n]) for shape, n in zip(shapes, formats, strict=True)]
        return t.conv2d(*operands, groups=4 // weight[1]).stride()

    assert strides(ef) == strides(torch)
