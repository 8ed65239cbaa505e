import copy
import io
import pickle

import numpy as np
import pytest

import evenflame as ef
from tests.compare import as_array, assert_matches

SETTINGS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.1, "amsgrad": True, "betas": (0.5, 0.6), "maximize": True}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
    ("Adamax", {"lr": 0.1, "weight_decay": 0.1}),
    ("NAdam", {"lr": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.1}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {"weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
    ("Rprop", {"lr": 0.3}),
    ("ASGD", {"lr": 0.1, "t0": 3, "lambd": 0.1}),
    ("Adafactor", {"lr": 0.1, "weight_decay": 0.1}),
    ("LBFGS", {"lr": 0.3, "max_iter": 2, "history_size": 3}),
]
every_optimizer = pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=[name for name, _ in SETTINGS])


def problem(t, name, settings):
    rng = np.random.default_rng(0)
    parameters = [t.nn.Parameter(t.tensor(rng.normal(size=shape), dtype=t.float32)) for shape in [(3, 7), (19,), ()]]
    return parameters, getattr(t.optim, name)(parameters, **settings)


def descend(parameters, optimizer, steps):
    def closure():
        optimizer.zero_grad()
        loss = sum(((p - 1).square() + p.square().square() / 8).sum() for p in parameters)
        loss.backward()
        return loss

    return [optimizer.step(closure).item() for _ in range(steps)]


@pytest.mark.peers
@every_optimizer
def test_matches_pytorch_and_continues_from_its_state(torch, name, settings):
    ours, theirs = problem(ef, name, settings), problem(torch, name, settings)
    for source, target, writer, reader in [(theirs, ours, torch, ef), (ours, theirs, ef, torch)]:
        descend(*ours, 4), descend(*theirs, 4)
        for actual, expected in zip(ours[0], theirs[0], strict=True):
            assert_matches(actual, expected, 2e-4)
        assert ours[1].defaults == theirs[1].defaults
        writer.save(source[1].state_dict(), file := io.BytesIO())
        target[1].load_state_dict(reader.load(io.BytesIO(file.getvalue())))


@every_optimizer
def test_moves_the_right_way_and_resumes_exactly(name, settings):
    parameters, optimizer = problem(ef, name, settings)
    losses = descend(parameters, optimizer, 3)
    assert (losses[-1] > losses[0]) == settings.get("maximize", False)
    twins = copy.deepcopy(parameters)
    resumed = getattr(ef.optim, name)(twins)
    resumed.load_state_dict(optimizer.state_dict())
    descend(twins, resumed, 3), descend(parameters, optimizer, 3)
    assert ef.digest([twins, resumed]) == ef.digest([parameters, optimizer])


def test_adamw_follows_its_equations():
    (parameter, *_), optimizer = problem(ef, "AdamW", {"lr": 0.1, "weight_decay": 0.2})
    expected, mean, square = as_array(parameter), 0, 0
    for step, grad in enumerate(np.random.default_rng(1).normal(size=(5, 3, 7)), 1):
        parameter.grad = ef.tensor(grad.T.copy(), dtype=ef.float32).T
        optimizer.step()
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        expected = expected * 0.98 - 0.1 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    assert_matches(parameter, expected)


def test_line_search_solves_rosenbrock():
    point = ef.tensor([-1.2, 1.0], dtype=ef.float64, requires_grad=True)
    optimizer = ef.optim.LBFGS([point], max_iter=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (1 - point[0]).square() + 100 * (point[1] - point[0].square()).square()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert_matches(point, np.ones(2), 1e-4)
    assert optimizer.state[point]["func_evals"] < 70


def test_hooks_run_once_around_a_subclass_step():
    class Wrapped(ef.optim.SGD):
        def step(self):
            calls.append("step")
            super().step()

    calls, optimizer = [], Wrapped([ef.zeros(1)])
    optimizer.register_step_post_hook(lambda *_: calls.append("after"))
    with optimizer.register_step_pre_hook(lambda *_: calls.append("before")):
        optimizer.step()
    optimizer.step()
    assert calls == ["before", "step", "after", "step", "after"]


def test_pickles_with_its_parameters():
    original = problem(ef, "Adam", {})
    descend(*original, 1)
    assert descend(*pickle.loads(pickle.dumps(original)), 2) == descend(*original, 2)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: ef.optim.SGD([]), ValueError, "empty"),
        (lambda p: ef.optim.SGD(p), TypeError, "iterable"),
        (lambda p: ef.optim.SGD([p * 2]), ValueError, "non-leaf"),
        (lambda p: ef.optim.SGD([{"params": p}, {"params": p}]), ValueError, "more than one"),
        (lambda p: ef.optim.SGD([p], nesterov=True), ValueError, "momentum"),
        (lambda p: ef.optim.Adam([p], lr=-1), ValueError, "lr -1"),
        (lambda p: ef.optim.Adam([p], betas=(0.9, 1)), ValueError, "betas"),
        (lambda p: ef.optim.SGD([p]).load_state_dict({"param_groups": []}), ValueError, "sizes"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make(ef.ones(2, requires_grad=True))


@pytest.mark.parametrize("name", ["SGD", "AdamW", "NAdam"])
def test_layout_sharing_and_threads_change_no_bit(name, threads):
    def stepped(lay_out):
        values = ef.linspace(-3, 3, 6000).view(60, 100)
        parameter = ef.nn.Parameter(lay_out(values))
        optimizer = getattr(ef.optim, name)([parameter], lr=0.1, weight_decay=0.1)
        for _ in range(3):
            parameter.grad = parameter.detach().sin().contiguous()
            optimizer.step()
        return ef.digest([parameter, optimizer])

    with threads(3):
        others = [stepped(lambda x: x.T.contiguous().T), stepped(lambda x: ef.from_numpy(x.numpy()))]
    assert others == [stepped(ef.clone)] * 2


def test_a_step_is_seen_by_packed_weights_and_saved_tensors():
    layer, x = ef.nn.Linear(64, 64, bias=False), ef.ones(1, 64, requires_grad=True)
    stale = [layer(x).sum() for _ in range(3)]
    layer.weight.grad = layer.weight.detach().clone()
    ef.optim.SGD(layer.parameters(), lr=1).step()
    assert not layer(x).any()
    with pytest.raises(RuntimeError, match="inplace"):
        stale[0].backward()


def test_muon_keeps_the_gradients_singular_vectors_and_levels_its_values():
    (parameter := ef.nn.Parameter(ef.zeros(12, 3))).grad = ef.arange(36.0).view(12, 3).square().sin()
    ef.optim.Muon([parameter], lr=1.0).step()
    left, values, right = np.linalg.svd(as_array(parameter.grad), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert_matches(parameter, -2 * (left * values) @ right, 1e-4)
