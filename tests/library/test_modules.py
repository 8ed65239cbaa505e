import copy
import pickle

import numpy as np
import pytest

import evenflame as ef
from evenflame import nn
from tests.compare import as_array, assert_matches


def network(t=ef):
    model = t.nn.Module()
    model.body = t.nn.Sequential(t.nn.Linear(3, 4), t.nn.BatchNorm1d(4), t.nn.Flatten())
    model.repeated = t.nn.ModuleList([t.nn.Linear(2, 2, bias=False)] * 2)
    model.named = t.nn.ModuleDict({"b": t.nn.Identity(), "a": t.nn.Bilinear(1, 2, 3)})
    model.loose = t.nn.ParameterDict({"z": t.ones(1), "y": t.ones(2, 2)})
    model.listed = t.nn.ParameterList([t.ones(1), "text"])
    model.scratch = t.nn.Buffer(t.zeros(2), persistent=False)
    return model


@pytest.mark.peers
def test_names_and_printing_match_pytorch(torch):
    def described(model):
        walks = model.named_parameters(), model.named_buffers(), model.named_modules(), model.state_dict().items()
        return repr(model), [[name for name, _ in walk] for walk in walks], model.state_dict()._metadata

    assert described(network()) == described(network(torch))


def test_assignment_registers_and_replaces():
    layer = nn.Linear(2, 2)
    layer.bias, layer.extra, layer.plain = None, nn.Buffer(ef.ones(1)), ef.ones(1)
    assert list(layer.state_dict()) == ["weight", "extra"]
    layer.extra = nn.Identity()
    assert (list(layer.buffers()), len(list(layer.children()))) == ([], 1)
    with pytest.raises(TypeError, match="as parameter 'weight'"):
        layer.weight = ef.ones(2, 2)
    with pytest.raises(KeyError, match="already exists"):
        layer.register_buffer("plain", None)
    del layer.weight
    assert not hasattr(layer, "weight")


def test_loading_reports_every_mismatch():
    model, state = network(), network().state_dict()
    model.load_state_dict(state)
    assert ef.digest(model) == ef.digest(state)
    state["body.7.weight"] = state.pop("body.0.bias")
    assert model.load_state_dict(state, strict=False) == (["body.0.bias"], ["body.7.weight"])
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*body.0.bias.*Unexpected.*size mismatch for loose.z"):
        model.load_state_dict(state | {"loose.z": ef.ones(5)})


def test_conversion_keeps_parameters_and_integer_buffers():
    model = network()
    (weight := model.body[0].weight).grad = ef.ones(4, 3)
    model.to(ef.float64)
    assert model.body[0].weight is weight
    assert (weight.dtype, weight.grad.dtype, model.body[1].num_batches_tracked.dtype) == (ef.double, ef.double, ef.long)


def test_building_on_the_meta_device():
    with ef.device("meta"):
        adopting, filled = network(), network()
    state = network().state_dict()
    with pytest.raises(RuntimeError, match="assign=True"):
        filled.load_state_dict(state)
    adopting.load_state_dict(state, assign=True)
    filled.to_empty(device="cpu").load_state_dict(state)
    assert ef.digest(adopting) == ef.digest(filled) == ef.digest(state)
    assert adopting.body[0].weight.is_set_to(state["body.0.weight"])
    assert all(parameter.requires_grad for parameter in adopting.parameters())
    assert nn.utils.skip_init(nn.Linear, 2, 3).weight.is_cpu


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_and_keep_ties(duplicate):
    model = network()
    twin = duplicate(model)
    assert (ef.digest(twin), twin.repeated[0]) == (ef.digest(model), twin.repeated[1])
    nn.init.zeros_(twin.body[0].weight)
    assert model.body[0].weight.any()


def test_sequences_index_like_lists():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Identity()
    chain = nn.Sequential(a, b).insert(1, c) + nn.Sequential(a)
    del chain[0]
    assert (list(chain), chain[-1], list(chain[1:]._modules)) == ([c, b, a], a, ["1", "2"])
    with pytest.raises(IndexError):
        chain[3]


def test_hooks_change_inputs_outputs_and_gradients():
    layer, x, seen = nn.Identity(), ef.ones(1, requires_grad=True), []
    layer.register_forward_pre_hook(lambda _, args: args[0] + 1)
    layer.register_forward_hook(lambda _, args, output: output + 5)
    doubling = layer.register_forward_hook(lambda _, args, output: output * 2, prepend=True)
    layer.register_full_backward_pre_hook(lambda _, grads: (grads[0] * 3,))
    layer.register_full_backward_hook(lambda _, inputs, outputs: seen.extend(inputs + outputs) or (inputs[0] + 1,))
    (y := layer(x)).backward()
    assert [y.item(), *map(float, seen), x.grad.item()] == [9, 6, 3, 7]
    doubling.remove()
    with nn.modules.module.register_module_forward_hook(lambda _, args, output: -output):
        assert layer(x) == 3
    assert layer(x) == 7


def test_a_hook_can_ask_to_run_after_a_failure():
    layer, seen = nn.Module(), []
    layer.register_forward_hook(lambda *_: seen.append("ordinary"))
    layer.register_forward_hook(lambda *_: seen.append("always"), always_call=True)
    with pytest.raises(NotImplementedError, match="forward"):
        layer()
    assert seen == ["always"]


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("Linear", (3,), (2, 4)),
        ("Conv2d", (6, 3, 1, 0, 1, 2), (1, 4, 5, 5)),
        ("ConvTranspose1d", (6, 3), (4, 5)),
        ("BatchNorm1d", (), (3, 4)),
    ],
)
def test_a_lazy_layer_becomes_the_ordinary_one(name, arguments, shape):
    lazy, loaded = (copy.deepcopy(getattr(nn, f"Lazy{name}")(*arguments)) for _ in range(2))
    ef.manual_seed(0)
    ordinary = getattr(nn, name)(4, *arguments)
    loaded.load_state_dict(ordinary.state_dict())
    x = ef.randn(shape)
    ef.manual_seed(0)
    assert ef.digest(lazy(x)) == ef.digest(ordinary(x)) == ef.digest(loaded(x))
    assert repr(lazy) == repr(ordinary) == repr(loaded)


@pytest.mark.peers
def test_adaptive_softmax_matches_pytorch(torch):
    ours, theirs = (t.nn.AdaptiveLogSoftmaxWithLoss(16, 9, [2, 5], 2.0, True) for t in (ef, torch))
    ours.load_state_dict({name: ef.tensor(x.numpy()) for name, x in theirs.state_dict().items()})
    x, target = ef.randn(4, 16), ef.tensor([8, 0, 3, 5])
    expected = theirs(torch.tensor(x.numpy()), torch.tensor(target.numpy()))
    assert_matches(ours(x, target).loss, expected.loss)
    assert_matches(ours.log_prob(x).gather(1, target[:, None])[:, 0], expected.output)


@pytest.mark.parametrize(
    ("fill", "deviation"),
    [
        (nn.init.xavier_uniform_, (2 / 600) ** 0.5),
        (lambda x: nn.init.kaiming_normal_(x, mode="fan_out", nonlinearity="relu"), (2 / 400) ** 0.5),
        (lambda x: nn.init.trunc_normal_(x, std=2, a=-2, b=2), 2 * 0.5396),
    ],
)
def test_initial_spread(fill, deviation):
    ef.manual_seed(0)
    assert as_array(fill(nn.Parameter(ef.empty(100, 50, 4)))).std() == pytest.approx(deviation, rel=0.02)


def test_structured_initial_values():
    tall, x = as_array(nn.init.orthogonal_(ef.empty(9, 4), gain=2)), ef.randn(1, 4, 5)
    np.testing.assert_allclose(tall.T @ tall, 4 * np.eye(4), atol=1e-5)
    assert ef.equal(nn.functional.conv1d(x, nn.init.dirac_(ef.empty(4, 2, 3), 2), padding=1, groups=2), x)
    assert (nn.init.sparse_(ef.empty(10, 3), 0.25) == 0).sum(0).tolist() == [3, 3, 3]


def test_clipping_scales_all_gradients_together():
    a, b = nn.Parameter(ef.zeros(1)), nn.Parameter(ef.zeros(2))
    a.grad, b.grad = ef.tensor([3.0]), ef.tensor([0.0, -4.0])
    assert nn.utils.clip_grad_norm_(iter([a, b]), 1.0) == 5
    assert_matches(ef.cat([a.grad, b.grad]), [0.6, 0, -0.8])
    a.grad /= 0
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(a, 1.0, error_if_nonfinite=True)


def test_forked_workers_write_to_shared_parameters():
    layer = nn.Linear(1, 1).share_memory()
    list(ef.utils.data.DataLoader([7], num_workers=1, collate_fn=lambda xs: nn.init.constant_(layer.bias, *xs).item()))
    assert layer.bias == 7
