import copy

import numpy as np
import pytest

import evenflame as ef
from evenflame import nn
from evenflame.nn.utils import parametrizations, parametrize
from tests.compare import as_array, assert_matches

NORMS = {
    "weight": lambda utils, layer: utils.parametrizations.weight_norm(layer, dim=1),
    "whole_weight": lambda utils, layer: utils.parametrizations.weight_norm(layer, dim=None),
    "spectral": lambda utils, layer: utils.parametrizations.spectral_norm(layer),
    "older_weight": lambda utils, layer: utils.weight_norm(layer),
    "older_spectral": lambda utils, layer: utils.spectral_norm(layer, n_power_iterations=2),
}


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("wrap", NORMS.values(), ids=NORMS)
def test_norms_take_pytorchs_state_and_give_its_gradients(torch, wrap):
    ours, theirs = (wrap(t.nn.utils, t.nn.ConvTranspose1d(3, 4, 2)) for t in (ef, torch))
    ours.load_state_dict({name: ef.tensor(x.numpy()) for name, x in theirs.state_dict().items()})
    for t, layer in ((ef, ours), (torch, theirs)):
        x = t.arange(6.0).view(1, 3, 2)
        (layer(x) * layer(-x)).sum().backward()
    for name, expected in theirs.named_parameters():
        assert_matches(ours.get_parameter(name).grad, expected.grad, 1e-4)


def test_spectral_norm_leaves_a_largest_singular_value_of_one():
    ef.manual_seed(0)
    layer = parametrizations.spectral_norm(nn.Linear(5, 4), n_power_iterations=50)
    assert np.linalg.norm(as_array(layer.weight), 2) == pytest.approx(1, rel=1e-4)


def test_weight_norm_keeps_the_function_and_reads_older_keys():
    layer, x = nn.Linear(3, 2), ef.ones(3)
    expected, newer = layer(x), parametrizations.weight_norm(nn.Linear(3, 2))
    newer.load_state_dict(nn.utils.weight_norm(layer).state_dict())
    for variant in (newer, parametrize.remove_parametrizations(copy.deepcopy(newer), "weight"), newer):
        assert_matches(variant(x), expected)
    assert_matches(nn.utils.remove_weight_norm(layer)(x), expected)


def test_a_parametrization_is_assigned_cached_and_removed():
    class Doubled(nn.Module):
        def forward(self, x):
            return 2 * x

        def right_inverse(self, x):
            return x / 2

    layer = nn.Linear(1, 1)
    bias = layer.bias
    for _ in range(2):
        parametrize.register_parametrization(layer, "bias", Doubled())
    layer.bias = ef.tensor([8.0])
    with parametrize.cached():
        assert layer.bias is layer.bias
    assert (layer.bias, bias) == (8, 2)
    with pytest.raises(ValueError, match="unsafe"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    parametrize.remove_parametrizations(layer, "bias")
    assert (type(layer), layer.bias is bias, bias) == (nn.Linear, True, 8)


def test_functional_call_follows_ties_and_leaves_the_module_alone():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = model[0].weight
    before, weight = ef.digest(model), ef.tensor([[3.0]], requires_grad=True)
    ef.func.functional_call(model, {"0.weight": weight}, ef.ones(1)).backward()
    assert (weight.grad, ef.digest(model)) == (6, before)
    with pytest.raises(RuntimeError, match=r"Unexpected.*other"):
        ef.func.functional_call(model, {"other": weight}, ef.ones(1), strict=True)


def test_fusing_a_batch_norm_keeps_the_function():
    conv, norm, x = nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), ef.randn(4, 2, 5)
    nn.utils.vector_to_parameters(ef.arange(6.0), norm.parameters())
    norm(conv(x))
    assert_matches(nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())(x), norm(conv(x)))
    assert nn.utils.parameters_to_vector(norm.parameters()).tolist() == list(range(6))


@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (3, 5)])
@pytest.mark.parametrize("method", [None, "cayley"])
def test_a_complex_weight_is_kept_unitary(shape, method):
    layer = nn.utils.parametrizations.orthogonal(nn.Linear(*shape, dtype=ef.cdouble), orthogonal_map=method)
    layer.parametrizations.weight.original.data.normal_()
    tall = layer.weight if shape[0] <= shape[1] else layer.weight.mT
    ef.testing.assert_close(tall.mH @ tall, ef.eye(min(shape), dtype=ef.cdouble))
