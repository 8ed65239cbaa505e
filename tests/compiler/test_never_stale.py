"""Whatever changes after compiling, the next call is what eager code would compute."""

import dataclasses
import random
import types
from collections import OrderedDict

import numpy as np
import pytest

import evenflame as ef
from evenflame import nn
from evenflame._compiler.guards import snapshots
from evenflame._compiler.jit.compiled import compiled_of
from tests.compiler.models import Residual, bits, mlp

pytestmark = pytest.mark.usefixtures("inference")

WARM = 6  # Enough calls for Python to be skipped, where it can be.
SCALE = 2.0


def skips_python(compiled):
    return any(case.replays for case in compiled_of(compiled).cases)


def check(model, change, *args, skipped=True):
    compiled, before = ef.compile(model), bits(model(*args))
    for _ in range(WARM):
        assert bits(compiled(*args)) == before
    assert skips_python(compiled) == skipped, compiled_of(compiled).cases.obstacles
    change()
    after = bits(model(*args))
    assert after != before
    for _ in range(WARM):
        assert bits(compiled(*args)) == after


def optimizer_step(model):
    for parameter in model.parameters():
        parameter.grad = ef.ones_like(parameter)
    ef.optim.SGD(model.parameters(), lr=0.1).step()


MODEL_CHANGES = {
    "optimizer": optimizer_step,
    "load_state_dict": lambda model: model.load_state_dict(Residual().state_dict()),
    "assigning load": lambda model: model.load_state_dict(Residual().state_dict(), assign=True),
    "write to data": lambda model: model.body[0].weight.data.mul_(2),
    "write to a view": lambda model: model.head.weight[1].zero_(),
    "rebound data": lambda model: setattr(model.head.weight, "data", ef.randn(5, 8)),
    "numpy": lambda model: model.stem[0].weight.detach().numpy().fill(0.5),
    "statistics": lambda model: model.body[1].running_var.add_(1),
    "new parameter": lambda model: setattr(model.head, "bias", nn.Parameter(ef.randn(5))),
    "no parameter": lambda model: setattr(model.head, "bias", None),
    "new submodule": lambda model: setattr(model, "head", nn.Linear(8, 2)),
    "new list item": lambda model: model.stem.__setitem__(2, nn.Tanh()),
    "appended": lambda model: model.body.append(nn.Sigmoid()),
    "number attribute": lambda model: setattr(model.body[1], "eps", 0.5),
    "tuple attribute": lambda model: setattr(model.stem[0], "stride", (2, 2)),
    "train": lambda model: model.train(),
    "hook": lambda model: model.head.register_forward_hook(lambda module, args, result: result + 1),
    "own forward": lambda model: setattr(model.head, "forward", lambda x: x),
    "class": lambda model: setattr(model.stem[2], "__class__", nn.Tanh),
}


@pytest.mark.parametrize("change", MODEL_CHANGES)
def test_a_changed_model(change):
    model = Residual().eval()
    check(model, lambda: MODEL_CHANGES[change](model), ef.randn(2, 3, 6, 6))


def test_an_attribute_that_was_absent():
    class Scaled(nn.Parameter):
        scale = 1

    weight, options = Scaled(ef.ones(3)), OrderedDict()
    check(lambda x: x * weight * weight.scale, lambda: setattr(weight, "scale", 2), ef.ones(3))
    check(lambda x: x * getattr(options, "scale", 1), lambda: setattr(options, "scale", 2), ef.ones(3))


def test_a_module_given_as_an_argument():
    model = mlp()
    check(lambda layers, x: layers(x), lambda: model.append(nn.Tanh()), model, ef.randn(3, 6))


def test_a_numpy_alias_taken_before_compiling():
    model = mlp()
    alias = model[0].weight.detach().numpy()
    check(model, lambda: alias.fill(0.25), ef.randn(3, 6))


@pytest.mark.parametrize("calls_between", range(4))
def test_a_numpy_alias_taken_after_compiling_and_used_later(calls_between):
    model, x = mlp(), ef.randn(30, 6)
    compiled = ef.compile(model)
    for _ in range(WARM):
        compiled(x)
    alias = model[0].weight.detach().numpy()
    for _ in range(calls_between):
        compiled(x)
    for value in range(WARM):
        alias.fill(value)
        assert bits(compiled(x)) == bits(model(x))


def test_an_input_that_numpy_shares():
    array = np.ones((3, 6), np.float32)
    check(mlp(), lambda: array.fill(2), ef.from_numpy(array))


def test_numpy_writing_in_the_middle_of_a_call():
    def double_between(x, array):
        first = x + 0
        array *= 2
        return first, x + 0

    array = np.ones(4, np.float32)
    first, second = ef.compile(double_between)(ef.from_numpy(array), array)
    assert (first.tolist(), second.tolist()) == ([1] * 4, [2] * 4)


def test_a_global(monkeypatch):
    check(lambda x: x * SCALE, lambda: monkeypatch.setitem(globals(), "SCALE", 3.0), ef.randn(4))


def test_a_global_hook():
    handles = []
    hook = nn.modules.module.register_module_forward_hook
    try:
        check(mlp(), lambda: handles.append(hook(lambda module, args, result: -result)), ef.randn(3, 6))
    finally:
        handles.pop().remove()


def test_a_patched_function_or_method(monkeypatch):
    check(mlp(), lambda: monkeypatch.setattr(nn.Linear, "forward", lambda self, x: x), ef.randn(3, 6))
    check(lambda x: ef.sin(x), lambda: monkeypatch.setattr(ef, "sin", ef.cos), ef.randn(4))


def test_a_closed_over_value():
    factor = 0.0

    def change():
        nonlocal factor
        factor = -0.0

    check(lambda x: x * factor, change, ef.ones(4))


@dataclasses.dataclass(slots=True)
class Slotted:
    value: float


@pytest.mark.parametrize(
    ("make", "read", "write"),
    [
        (lambda: [1.0], lambda box: box[-1], lambda box: box.append(2.0)),
        (lambda: {"a": {"b": 1}}, lambda box: box["a"]["b"], lambda box: box["a"].update(b=2)),
        (lambda: {"a": 3}, lambda box: box.get("a", 2), lambda box: box.update(b=box.pop("a"))),
        (lambda: OrderedDict(a=1, b=2), lambda box: next(iter(box.values())), lambda box: box.move_to_end("a")),
        (set, lambda box: len(box), lambda box: box.add(1)),
        (lambda: types.SimpleNamespace(a=1), lambda box: box.a, lambda box: setattr(box, "a", 2)),
        (types.SimpleNamespace, lambda box: getattr(box, "a" + "b", 1), lambda box: setattr(box, "ab", 2)),
        (lambda: Slotted(1), lambda box: box.value, lambda box: setattr(box, "value", 2)),
        (lambda: type("Settings", (), {"a": 1}), lambda box: box.a, lambda box: setattr(box, "a", 2)),
        (lambda: ef.ones(4), lambda box: box, lambda box: box.unsqueeze_(1)),
    ],
)
@pytest.mark.parametrize("has_versions", [True, False])
def test_state_inside_an_object(make, read, write, has_versions, monkeypatch):
    if not has_versions:
        monkeypatch.setattr(snapshots, "DICT_VERSION", None)
    box = make()
    check(lambda x: x * read(box), lambda: write(box), ef.randn(4))


def test_state_that_cannot_be_seen_into():
    array, limit = np.ones(1), ef.tensor(1.0)
    check(lambda x: x * float(array[0]), lambda: array.fill(2), ef.randn(4), skipped=False)
    check(lambda x: x * limit.item(), lambda: limit.fill_(2), ef.randn(4), skipped=False)


def test_python_runs_on_every_call_if_it_has_effects(capsys):
    calls, counter, stream = [], iter(range(100)), random.Random(0)
    functions = (
        lambda x: (calls.append(1), x + 1)[1],
        lambda x: (print("called"), x + 1)[1],
        lambda x: x + next(counter),
        lambda x: x + stream.random(),
    )
    results = [{ef.digest(compiled(ef.zeros(1))) for _ in range(20)} for compiled in map(ef.compile, functions)]
    assert [len(calls), capsys.readouterr().out.count("called"), *map(len, results[2:])] == [20] * 4


def test_explain_says_why_python_runs():
    compiled = ef.compile(lambda x: (print(end=""), x + 1))
    for _ in range(WARM):
        compiled(ef.ones(1))
    assert "because it can call print" in str(ef.compiler.explain(compiled, ef.ones(1)))


def test_new_shapes_dtypes_and_layouts():
    def function(x, power):
        return (x.flatten() ** power).sum() + x.shape[0]

    compiled = ef.compile(function)
    for x in (ef.randn(3, 4), ef.randn(4, 3), ef.randn(3, 4).T, ef.randn(3, 4).double(), ef.arange(5), ef.randn(0)):
        for power in (2, 2.0, 3) * 3:
            assert bits(compiled(x, power)) == bits(function(x, power))


def test_arguments_that_move_within_their_storage_share_a_plan():
    data, model = ef.randn(20, 6), mlp()
    compiled = ef.compile(model)
    for start in range(10):
        assert bits(compiled(data[start : start + 3])) == bits(model(data[start : start + 3]))
    assert len(compiled_of(compiled).cache.plans) == 1


def test_an_argument_that_is_also_a_weight():
    weight = ef.randn(4)
    compiled = ef.compile(lambda x: x - weight)
    for _ in range(WARM):
        assert not compiled(weight).any()
    other = ef.randn(4)
    assert bits(compiled(other)) == bits(other - weight)


def test_weights_that_change_on_every_call_and_then_stop():
    model, x = mlp(), ef.randn(3, 6)
    compiled = ef.compile(model)
    for step in range(12):
        if step < 6:
            model[0].weight.add_(1)
        assert bits(compiled(x)) == bits(model(x))
    assert skips_python(compiled)


def test_dropout_masks_are_fresh_and_are_eager_mode_s():
    model, x = nn.Sequential(mlp(), nn.Dropout()), ef.randn(8, 6)
    runs = []
    for function in (model, ef.compile(model)):
        ef.manual_seed(1)
        runs.append([ef.digest(function(x)) for _ in range(WARM)])
    assert runs[0] == runs[1] and len(set(runs[0])) == WARM


def matched(box):
    match box:
        case object(hidden=value):
            return value


@pytest.mark.parametrize(
    ("make", "read", "holder"),
    [
        (lambda: type("Box", (), {})(), matched, None),
        (lambda: type("Box", (), {})(), lambda box: int("{it.hidden}".format(it=box)), None),  # noqa: UP032
        (OrderedDict, lambda box: box.hidden, None),
        (types.SimpleNamespace, lambda box: len(str(box)), None),
        (lambda: type("Failure", (Exception,), {}), lambda box: box.hidden, None),
        (lambda: type("Meta", (type,), {})("Box", (), {}), lambda box: box.hidden, type),
    ],
)
def test_attributes_that_are_read_in_roundabout_ways(make, read, holder):
    box, x = make(), ef.ones(2)
    compiled = ef.compile(lambda x: x * read(box))
    for value in [1] * WARM + [20]:
        (holder(box) if holder else box).hidden = value
        assert bits(compiled(x)) == bits(x * read(box))


def test_a_private_attribute_of_an_argument():
    x = ef.ones(2)
    x._scale = 2
    check(lambda x: x * x._scale, lambda: setattr(x, "_scale", 3), x, skipped=False)


def test_an_argument_that_is_known_by_identity():
    special = ef.ones(1)
    compiled = ef.compile(lambda x: x * (2 if x is special else 3))
    assert [compiled(ef.ones(1)).item() for _ in range(WARM)] == [3] * WARM and skips_python(compiled)
    assert compiled(special).item() == 2


@pytest.mark.parametrize("holder", ["class", "instance"])
def test_what_a_container_argument_holds_beside_its_fields(holder):
    @dataclasses.dataclass
    class Batch:
        values: ef.Tensor

    batch = Batch(ef.ones(2))
    target = Batch if holder == "class" else batch
    target.scale = 2
    check(lambda x: x[0].values * x[0].scale, lambda: setattr(target, "scale", 3), [batch])
