"""The real library, against our own kernels, which other tests hold to independent references."""

import platform
from collections import Counter

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._backends.onednn import kernel
from evenflame.backends import mkldnn
from tests.compare import assert_matches

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" and not mkldnn.is_available(), reason="oneDNN's wheel is for x86-64 alone"
)

CONVOLUTIONS = {
    "1d": lambda: (nn.Conv1d(6, 4, 3, stride=2, padding=5, dilation=4), (2, 6, 30)),
    "2d": lambda: (nn.Conv2d(6, 20, (3, 2), stride=(1, 2), padding=(2, 0), dilation=(2, 3)), (2, 6, 11, 12)),
    "2d_grouped": lambda: (nn.Conv2d(6, 9, 2, padding="same", dilation=3, groups=3, bias=False), (2, 6, 9, 8)),
    "2d_depthwise": lambda: (nn.Conv2d(16, 16, 3, padding=6, dilation=6, groups=16), (1, 16, 5, 5)),
    "3d": lambda: (nn.Conv3d(4, 6, 2, stride=(3, 1, 1), dilation=(1, 2, 3), groups=2), (2, 4, 6, 6, 7)),
    "transposed": lambda: (nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2, dilation=2), (2, 4, 5, 6)),
}


@pytest.fixture(autouse=True)
def ran(monkeypatch):
    """How often each kind of oneDNN's kernels has run."""
    counts, call = Counter(), kernel.Kernel.__call__
    monkeypatch.setattr(kernel.Kernel, "__call__", lambda self, *x: (counts.update([self.name]), call(self, *x)))
    return counts


def with_gradients(function, layer, x):
    y = function(x)
    weights = ef.linspace(-1, 2, y.numel()).view(y.shape).sin()
    return y, *ef.autograd.grad(y, [x, *layer.parameters()], weights)


def with_flags(layer, x):
    with mkldnn.flags(enabled=True):
        assert mkldnn.enabled
        return with_gradients(layer, layer, x)


def compiled(layer, x):
    return ef.compile(with_gradients, backend="onednn")(layer, layer, x)


def with_tensors(layer, x):
    return with_gradients(lambda x: layer(x.to_mkldnn()).to_dense(), layer, x)


@pytest.mark.parametrize("way", [with_flags, with_tensors, compiled])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_dilated_convolutions_and_both_gradients(name, way, ran):
    layer, shape = CONVOLUTIONS[name]()
    x = ef.randn(shape, requires_grad=True)
    expected = with_gradients(layer, layer, x)
    assert not ran and not mkldnn.enabled
    for ours, theirs in zip(way(layer, x), expected, strict=True):
        assert not ours.is_mkldnn
        assert_matches(ours, theirs)
    assert ran["convolution_forward"] == ran["deconvolution_forward"] == ran["convolution_backward_weights"] == 1


def network():
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=2, dilation=2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.Conv2d(32, 32, 3), nn.AvgPool2d(2, 1, 1, count_include_pad=False)),
        *(nn.AvgPool2d(3, 1, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 70)),
    ).eval()


@ef.no_grad()
def test_the_back_end_reorders_constant_weights_once(ran):
    model, x = network(), ef.randn(2, 3, 14, 14)
    foreign = ef.compile(model, backend="onednn")
    assert_matches(foreign(x), model(x))
    assert ran["reorder"]
    ran.clear()
    assert_matches(foreign(x), model(x))
    assert ran == {"convolution_forward": 2, "pooling_forward": 3, "inner_product_forward": 1}
    model[4].weight.mul_(2)
    assert_matches(foreign(x), model(x))


@ef.no_grad()
def test_a_converted_module_takes_either_kind_of_tensor(ran):
    model, x = network(), ef.randn(2, 3, 14, 14)
    converted = ef.utils.mkldnn.to_mkldnn(model)
    assert_matches(converted(x), model(x))
    ran.clear()
    y = converted(x.to_mkldnn())
    assert ran == {"convolution_forward": 2, "pooling_forward": 3, "inner_product_forward": 1}
    assert y.is_mkldnn and y.layout is ef._mkldnn and "layout=torch._mkldnn" in repr(y)
    assert_matches(y.to_dense(), model(x))
    converted[4].weight.mul_(2), model[4].weight.mul_(2)
    assert_matches(converted(x), model(x))


def test_refusals():
    x = ef.ones(1, 2, 5).to_mkldnn()
    with pytest.raises(RuntimeError, match="to_dense"):
        x.numpy()
    with pytest.raises(RuntimeError, match="float32"):
        ef.ones(2, dtype=ef.int32).to_mkldnn()
    with pytest.raises(RuntimeError, match="channels"):
        nn.Conv1d(3, 2, 1)(x)
    ef.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="not deterministic"):
            nn.Conv1d(2, 2, 1)(x)
    finally:
        ef.use_deterministic_algorithms(False)
