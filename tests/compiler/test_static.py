"""With static=True the Python runs only when something is new, and tensors stay live."""

import collections
import gc
import weakref

import pytest

import evenflame as ef
from evenflame import nn
from tests.compiler.models import bits, mlp

pytestmark = pytest.mark.usefixtures("inference")

CALLS = 5


class Counting(nn.Module):
    def __init__(self, runs):
        super().__init__()
        self.body, self.dropout, self.count = mlp(), nn.Dropout(), lambda: runs.append(1)

    def forward(self, x, scale=1):
        self.count()
        return self.dropout(self.body(x)) * scale


def test_python_runs_once_for_each_signature_and_mode():
    runs = []
    model, x = Counting(runs), ef.randn(3, 6)
    model.compile(static=True)
    for _ in range(CALLS):
        model.eval()(x), model(x, scale=2), model(x, scale=2.0), model(x[:2]), model.train()(x)
        with ef.enable_grad():
            model(x)
    assert len(runs) == 6
    assert bits(model(x)) != bits(model(x))


CHANGES = {
    "written": lambda model: model.body[0].weight.mul_(2),
    "rebound": lambda model: setattr(model.body[0].weight, "data", ef.randn_like(model.body[0].weight)),
    "replaced": lambda model: model.load_state_dict(Counting([]).state_dict(), assign=True),
    "numpy": lambda model: model.body[0].weight.detach().numpy().fill(0.5),
    "new layer": lambda model: model.body.append(nn.Tanh()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_weights_are_seen(change):
    model, x = Counting([]).eval(), ef.randn(3, 6)
    compiled = ef.compile(model, static=True)
    before = [bits(compiled(x)) for _ in range(CALLS)]
    CHANGES[change](model)
    assert bits(compiled(x)) == bits(compiled(x)) == bits(model(x)) != before[-1]


class Layer:
    def __init__(self):
        self.keys, self.length, self.step = ef.zeros(40, 2), ef.tensor(0), 1


class Cache:
    """Large enough for its walk to be remembered."""

    def __init__(self):
        self.layers = [Layer() for _ in range(12)]


def fill(x, cache):
    for layer in cache.layers:
        layer.keys.index_copy_(0, layer.length[None], x)
        layer.length.add_(layer.step)
        x = x + layer.keys.sum(0)
    return x, cache


CACHE_CHANGES = {
    "nothing": lambda cache: None,
    "tensor": lambda cache: setattr(cache.layers[3], "keys", ef.ones(40, 2)),
    "rebound tensor": lambda cache: setattr(cache.layers[3].keys, "data", ef.ones(40, 2)),
    "shape": lambda cache: setattr(cache.layers[3].keys, "data", ef.ones(30, 2)),
    "number": lambda cache: setattr(cache.layers[3], "step", 2),
    "item": lambda cache: cache.layers.__setitem__(5, Layer()),
    "shorter": lambda cache: cache.layers.pop(),
    "list": lambda cache: setattr(cache, "layers", cache.layers[::-1]),
    "alias": lambda cache: setattr(cache.layers[1], "length", cache.layers[0].length),
    "numpy": lambda cache: cache.layers[2].keys.numpy().fill(3),
}


@pytest.mark.parametrize("change", CACHE_CHANGES)
def test_tensors_inside_arguments_are_read_and_written(change):
    histories = []
    for function in (fill, ef.compile(fill, static=True)):
        cache, history = Cache(), []
        for step in range(2 * CALLS):
            if step == CALLS:
                CACHE_CHANGES[change](cache)
            result, returned = function(ef.full((1, 2), step / 7), cache)
            assert returned is cache
            history.append(bits([result, [(layer.keys, layer.length) for layer in cache.layers]]))
        histories.append(history)
    assert histories[0] == histories[1]


def test_a_new_cache_needs_no_python_and_an_old_one_is_freed():
    runs = []
    compiled = ef.compile(lambda x, cache: (runs.append(1), fill(x, cache))[1], static=True)
    for _ in range(2):
        cache = Cache()
        for _ in range(CALLS):
            compiled(ef.ones(1, 2), cache)
        assert cache.layers[-1].length == CALLS
    keys = weakref.ref(cache.layers[0].keys._storage)
    del cache
    gc.collect()
    assert len(runs) == 1 and keys() is None


def test_a_full_cache_fails_as_in_eager_mode():
    states = []
    for function in (fill, ef.compile(fill, static=True)):
        cache = Cache()
        cache.layers[6].length.fill_(40 - CALLS)
        with pytest.raises((IndexError, RuntimeError), match="40"):
            for _ in range(CALLS + 1):
                function(ef.ones(1, 2), cache)
        states.append(bits([(layer.keys, layer.length) for layer in cache.layers]))
    assert states[0] == states[1]


def test_python_is_not_skipped_if_it_changes_its_arguments():
    def grow(x, layer):
        layer.keys = ef.cat([layer.keys[1:], x])
        return layer.keys.sum()

    compiled, layer = ef.compile(grow, static=True), Layer()
    assert [compiled(ef.ones(1, 2), layer).item() for _ in range(CALLS)] == [2, 4, 6, 8, 10]
    assert "changes Python state in its arguments" in str(ef.compiler.explain(compiled, ef.ones(1, 2), layer))


def test_a_default_dict_in_an_argument_is_seen_into():
    runs = []

    @ef.compile(static=True)
    def total(x, table):
        runs.append(1)
        return x + table["a"], collections.defaultdict(list, b=[x * 2])

    table = collections.defaultdict(lambda: 5, a=ef.ones(1))
    results = [total(ef.ones(1), table) for _ in range(CALLS)]
    assert len(runs) == 1 and results[-1][0].item() == 2 and results[-1][1]["missing"] == []
    for _ in range(CALLS):
        table.clear()
        assert total(ef.ones(1), table)[0].item() == 6 and table == {"a": 5}


class Window:
    def __init__(self):
        self.keys, self.length, self.seen = ef.zeros(4, 2), ef.tensor(0), 0


def slide(x, window):
    is_full = window.seen >= len(window.keys)
    window.seen += len(x)
    if is_full:
        window.keys.copy_(ef.cat([window.keys[1:], x]))
    else:
        window.keys.index_copy_(0, window.length[None], x)
        window.length.add_(1)
    return window.keys.cumsum(0)


def counted_history(function):
    history = []
    for _ in range(2):
        window = Window()
        for step in range(12):
            window.seen -= 6 * (step == 8)  # Back to the other branch, as cropping a cache does.
            window.length.clamp_(max=window.seen)
            result = function(ef.full((1, 2), step / 7), window)
            history.append((bits(result[0]), result[1:], [*map(type, result)], dict(vars(window), keys=0, length=0)))
            assert all(type(x) in (int, ef.Tensor) for x in vars(window).values())
    return history


def test_python_runs_only_when_a_counter_in_an_argument_takes_another_branch():
    runs = []
    compiled = ef.compile(lambda x, window: (runs.append(1), [slide(x, window)])[1], static=True)
    assert counted_history(compiled) == counted_history(lambda x, window: [slide(x, window)])
    assert len(runs) == 1 + 2 * 4


USES_OF_A_COUNTER = {
    "operand": lambda x, window: [x * window.seen],
    "reflected": lambda x, window: [window.seen + 1 - x],
    "float": lambda x, window: [x * (window.seen / 3)],
    "size": lambda x, window: [ef.arange(window.seen)],
    "data": lambda x, window: [x + ef.tensor([[window.seen]])],
    "slice": lambda x, window: [x[: window.seen % 3].sum()],
    "list index": lambda x, window: [x * [1, 2, 3][window.seen % 3]],
    "key": lambda x, window: [x * {5: 2}.get(window.seen, 3)],
    "text": lambda x, window: [x * len(f"{window.seen * 20}")],
    "returned": lambda x, window: [x, window.seen],
    "copied": lambda x, window: [x, setattr(window, "last", window.seen)],
}


@pytest.mark.parametrize("use", USES_OF_A_COUNTER)
def test_a_counter_whose_value_is_used_is_never_stale(use):
    def function(x, window):
        return USES_OF_A_COUNTER[use](slide(x, window), window)

    assert counted_history(ef.compile(function, static=True)) == counted_history(function)


def test_training():
    weights = []
    for static in (None, True):
        ef.manual_seed(0)
        model = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Dropout())
        run, optimizer = ef.compile(model, static=True) if static else model, ef.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(CALLS):
            optimizer.zero_grad()
            with ef.enable_grad():
                run(ef.randn(5, 6)).square().sum().backward()
            optimizer.step()
        weights.append(bits(model.state_dict()))
    assert weights[0] == weights[1]
