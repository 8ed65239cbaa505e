import collections
import copy
import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._codegen import jit
from evenflame._compiler.jit import plan_cache, session
from evenflame._compiler.jit.compiled import compiled_of
from tests.compiler.models import Attention, Residual, bits, mlp

Pair = collections.namedtuple("Pair", "first second")


def trained(model, inputs, compiles):
    optimizer = ef.optim.AdamW(model.parameters(), lr=0.01)
    forward = ef.compile(model) if compiles == "model" else model

    def step(x):
        optimizer.zero_grad()
        loss = forward(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    ef.manual_seed(1)
    run = ef.compile(step, fullgraph=True) if compiles == "step" else step
    return [ef.digest(run(x)) for x in inputs], ef.digest(model), ef.digest(optimizer)


@pytest.mark.parametrize("compiles", ["model", "step"])
@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (lambda: nn.Sequential(Residual(), nn.Dropout(0.2)), lambda: ef.randn(2, 3, 6, 6)),
        (Attention, lambda: ef.randint(11, (2, 5))),
    ],
)
def test_training_changes_no_bit_of_weights_statistics_or_optimizer(make, draw, compiles):
    model, inputs = make(), [draw() for _ in range(9)]
    assert trained(copy.deepcopy(model), inputs, compiles) == trained(model, inputs, None)


def test_the_backward_pass_is_compiled_too():
    compiled = ef.compile(mlp())
    loss = compiled(ef.randn(3, 6)).sum()
    with ef.compiler.profile() as run:
        loss.backward()
    assert sum(event.node.startswith("matmul") for event in run.events) >= 3


def test_a_tensor_used_inside_and_outside_keeps_its_gradient_s_bits():
    def inner(x):
        return (x * 1.1).sin() + x * x * 3.3

    def gradients(function):
        x = ef.linspace(-3, 3, 200, requires_grad=True)
        (first,) = ef.autograd.grad((x * 0.7 + function(x) + x.exp()).sum(), x, create_graph=True)
        return bits([first, *ef.autograd.grad(first.square().sum(), x)])

    assert gradients(ef.compile(inner)) == gradients(inner)


def test_images_saved_in_another_layout_are_ordinary_tensors_to_eager_code():
    def results(prepare):
        ef.manual_seed(0)
        layers, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3)), ef.randn(2, 3, 7, 7)
        first, second, third = (prepare(layers)(x * scale) for scale in (1, 2, 3))
        loss = first.view(-1)[::3].sum() + prepare(lambda y: (y * y[0]).sum() + y.add_(1).sum())(second.detach())
        (loss + prepare(ef.exp)(third).sum()).backward()
        return bits([first, second, third, loss, *(x.grad for x in layers.parameters())]), third.stride()

    assert results(ef.compile) == results(lambda function: function)


def test_alike_layers_that_share_a_compiled_function_each_keep_their_packed_weights(inference):
    layers, x = [nn.Linear(64, 64) for _ in range(3)], ef.randn(40, 64)
    apply = ef.compile(lambda layer, x: layer(x))
    for _ in range(3):
        with ef.compiler.profile() as run:
            results = [apply(layer, x) for layer in layers]
        assert bits(results) == bits([layer(x) for layer in layers])
    assert len(run.events) == 3
    (plan, _), *others = compiled_of(apply).cache.plans.values()
    assert not others and all(bound.variant.constants for bound in plan._last.values())


def test_hooks_and_custom_functions_run():
    class Doubled(ef.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: 2 * grad)

    seen = []

    @ef.compile
    def function(x):
        y = x + 1
        y.register_hook(lambda grad: seen.append(grad.tolist()))
        return Doubled.apply(y).sum()

    x = ef.ones(2, requires_grad=True)
    function(x).backward()
    assert seen == [x.grad.tolist()] == [[2, 2]]


def test_mutated_inputs_and_returned_views():
    def function(x, y):
        x[1:].mul_(2)
        y.add_(x.sum())
        return x[0]

    eager, compiled = ef.arange(6.0), ef.arange(6.0)
    function(eager[:4], eager[2:])
    ef.compile(function)(compiled[:4], compiled[2:]).fill_(-1)
    assert compiled.tolist() == [-1, *eager[1:].tolist()]


def test_a_cache_is_updated_in_place():
    cache = ef.zeros(1000, 64)

    def append(x):
        cache[3] = x * 2

    assert ef.compiler.explain(append, ef.ones(64)).launches == 1
    assert cache.sum() == 128


def test_nested_inputs_and_outputs_stay_valid_after_the_next_call():
    def function(batch, *, scale):
        total = batch["pair"].first + batch["list"][0]
        return {"pair": Pair(total * scale, None), "same": [total, total], "view": total.T, "text": "kept"}

    compiled, calls = ef.compile(function), []
    for _ in range(6):
        batch = {"pair": Pair(ef.randn(2, 3), 1), "list": [ef.randn(3)]}
        calls.append((compiled(batch, scale=2), function(batch, scale=2)))
    for actual, expected in calls:
        assert bits(actual) == bits(expected) and actual["text"] == "kept" and type(actual["pair"]) is Pair
        assert actual["same"][0] is actual["same"][1] and actual["view"].data_ptr() == actual["same"][0].data_ptr()


def test_calls_from_several_threads():
    model = Residual().eval().requires_grad_(False)
    compiled, inputs = ef.compile(model), [ef.randn(1 + at % 3, 3, 6, 6) for at in range(60)]
    with ThreadPoolExecutor(4) as pool:
        assert bits(list(pool.map(compiled, inputs))) == bits([model(x) for x in inputs])


def test_another_thread_may_read_an_intermediate():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda y: y + 1, x * 2).result() * 3

    assert ef.compile(function)(ef.ones(2)).tolist() == [9, 9]


def branching(x):
    doubled = x * 2
    if doubled.sum() > 0:
        return doubled + 1
    return doubled[doubled < -3]


def test_control_flow_follows_the_data_and_is_explained():
    compiled = ef.compile(branching)
    for x in (ef.ones(3), -ef.arange(3.0)) * 4:
        assert bits(compiled(x)) == bits(branching(x))
    ((where, why),) = ef.compiler.explain(compiled, ef.ones(3)).breaks
    assert "test_compile.py" in where and "if doubled.sum() > 0" in where and "values" in why
    with pytest.raises(ef.compiler.GraphBreakError, match=r"doubled\.sum"):
        ef.compile(branching, fullgraph=True)(ef.ones(3))


def test_a_disabled_function_runs_eagerly():
    inner = ef.compiler.disable(lambda x: x + int(ef.compiler.is_compiling()))
    assert ef.compile(lambda x: inner(x * 2) + int(ef.compiler.is_compiling()))(ef.ones(1)).item() == 3


def test_errors_are_eager_mode_s_and_leave_the_compiler_usable():
    compiled, total = ef.compile(Attention()), ef.zeros(())
    with pytest.raises(IndexError):
        compiled(ef.tensor([[11]]))
    assert compiled(ef.tensor([[10]])).shape == (1, 1, 16)
    with pytest.raises(ZeroDivisionError):
        ef.compile(lambda: (total.add_(1), 1 / 0))()
    assert total.item() == 1


def test_a_new_batch_size_needs_no_new_machine_code(inference):
    compiled = ef.compile(Residual().eval())
    compiled(ef.randn(20, 3, 8, 8))
    known = len(jit._kernels)
    compiled(ef.randn(23, 3, 8, 8))
    assert len(jit._kernels) == known


def test_the_plan_cache_is_bounded():
    compiled = ef.compile(lambda x: x + 1, fullgraph=True)
    for size in range(2 * plan_cache.MOST_PLANS):
        assert compiled(ef.zeros(size)).sum() == size
    assert len(compiled_of(compiled).cache.plans) == plan_cache.MOST_PLANS


def test_a_long_loop_runs_in_parts(monkeypatch):
    def loop(x):
        for step in range(100):
            x = x.flip(0) * 0.5 + step
        return x

    monkeypatch.setattr(session, "_MOST_STEPS", 64)
    assert len(ef.compiler.explain(loop, ef.ones(3)).graphs) > 3
    assert bits(ef.compile(loop)(ef.arange(3.0))) == bits(loop(ef.arange(3.0)))


def test_a_compiled_module_stands_in_for_its_original():
    model, x = mlp(), ef.randn(3, 6)
    compiled = ef.compile(model)
    compiled.eval().note = "set"
    assert (model.training, compiled.training, model.note) == (False, False, "set")
    assert list(compiled.state_dict()) == [f"_orig_mod.{name}" for name in model.state_dict()]
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert bits(twin(x)) == bits(model(x))
        twin._orig_mod[2].bias.data.add_(1)
        assert bits(twin(x)) != bits(model(x))


def test_compiling_in_place_and_as_a_method():
    class Model(nn.Module):
        @ef.compile(mode="reduce-overhead")
        def forward(self, x):
            return x * 2

    model, x = mlp(), ef.randn(3, 6)
    expected = bits(model(x))
    model.compile()
    assert bits(model(x)) == expected and compiled_of(model).cache.plans
    assert bits(Model()(x)) == bits(x * 2)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"backend": "nothing"}, ValueError),
        ({"mode": "quick"}, RuntimeError),
        ({"options": {"a": 1}}, NotImplementedError),
    ],
)
def test_unknown_options_are_refused(options, error):
    with pytest.raises(error):
        ef.compile(mlp(), **options)


def test_generated_code_logs_repeated_calls_as_python_does_and_leaks_nothing(inference, monkeypatch):
    weight, logged, run = nn.Parameter(ef.randn(6, 6)), [], session.Session.run
    monkeypatch.setattr(session.Session, "run", lambda *arguments: (logged.append(1), run(*arguments))[1])

    def function(x):
        print(end="")  # So that the Python is never skipped.
        first, second = (x @ weight.T).chunk(2, 1)
        values, indices = (first * 0.5 + second[:1]).max(1)
        return values, indices, second[1:], second[1:]._base is not None

    compiled, x = ef.compile(function), ef.randn(4, 6)
    for _ in range(6):
        compiled(x)
    logged.clear()
    counts = [sys.getrefcount(x._storage), sys.getrefcount(weight._storage)]
    found, expected = compiled(x), function(x)
    assert bits(found) == bits(expected) and found[3] and not logged and gc.isenabled()
    assert counts == [sys.getrefcount(x._storage), sys.getrefcount(weight._storage)]


@pytest.mark.parametrize(("size", "steps", "stays_compiled"), [(4, 1100, False), (4, 300, True), (120_000, 1100, True)])
def test_python_that_must_run_and_makes_many_small_operators_runs_eagerly(size, steps, stays_compiled):
    seen = []

    def chain(x):
        seen.append(ef.compiler.is_compiling())
        for _ in range(steps):
            x = x.flip(0)
        return x

    compiled, x = ef.compile(chain), ef.arange(float(size))
    with ef.no_grad():
        assert all(ef.equal(compiled(x), x) for _ in range(8))
    assert seen[0] and seen[-1] == stays_compiled


@pytest.mark.parametrize("keeps_keys", [False, True])
def test_the_step_of_a_decoder_whose_python_must_run_runs_eagerly(keeps_keys):
    seen = []

    def step(x, past):
        seen.append(ef.compiler.is_compiling())
        for _ in range(250):
            x = x.flip(-1)
        keys = ef.cat([past, x], 2)
        return nn.functional.scaled_dot_product_attention(x, keys, keys), keys if keeps_keys else None

    compiled, x, past = ef.compile(step), ef.randn(1, 2, 1, 8), ef.randn(1, 2, 5, 8)
    with ef.no_grad():
        results = [compiled(x, past)[0] for _ in range(8)]
    assert ef.equal(results[0], results[-1]) and seen[0] and seen[-1] != keeps_keys
