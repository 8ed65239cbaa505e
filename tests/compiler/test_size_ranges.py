"""Exported and compiled code must equal eager mode at sizes far from the first, with one plan for all of them."""

import copy
import os
import random

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._compiler.jit.compiled import compiled_of
from evenflame._compiler.runtime import dynamic
from evenflame.export import DataDependentError, Dim, export
from tests.compiler.models import Attention, Residual, bits
from tests.table import CASES

pytestmark = pytest.mark.usefixtures("inference")

# Each takes a matrix and a small number, and returns a matrix.
STEPS = (
    lambda x, k: x.T,
    lambda x, k: x * (x.shape[0] // (37 * k) + 1),
    lambda x, k: x / x.shape[1] ** 0.5 + x.shape[0] % (k + 1),
    lambda x, k: x[: (x.shape[0] + k) // (k + 1)],
    lambda x, k: x[-20 * k :],
    lambda x, k: x[:, ::k],
    lambda x, k: x.roll(k, 1),
    lambda x, k: ef.cat([x, x[:k] + 1]),
    lambda x, k: nn.functional.pad(x, (0, -x.shape[1] % (4 * k))),
    lambda x, k: x - x.mean(0, keepdim=True),
    lambda x, k: x.softmax(1) + x.cumsum(0) * 0.01,
    lambda x, k: (x @ x.T).tanh(),
    lambda x, k: x + ef.arange(x.shape[1]) * 0.01,
    lambda x, k: x.tril(k - 2),
    lambda x, k: x.sin() if x.shape[0] > 30 * k else x.cos(),
    lambda x, k: -x if x.shape[1] % (k + 1) == 0 else x,
    lambda x, k: x[: min(x.shape[0], 50 * k)].flip(0),
    lambda x, k: x.clone().index_fill_(1, ef.tensor([0]), k),
    lambda x, k: x.T.reshape(x.shape),
    lambda x, k: (y := x + 1, y[-1].mul_(2), y[:, : x.shape[1] // 2].neg_())[0],
    lambda x, k: nn.functional.avg_pool1d(x[None], 3, 2, 1)[0],
)
FIRST_SEED, LAST_SEED = map(int, os.environ.get("SIZE_SEEDS", "0:12").split(":"))


def random_program(chooser):
    steps = [(chooser.choice(STEPS), chooser.randrange(1, 5)) for _ in range(chooser.randrange(2, 6))]

    def function(x):
        for step, number in steps:
            x = step(x, number)
        return x

    return function


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED))
def test_random_programs_over_sizes(seed):
    chooser = random.Random(seed)
    function = random_program(chooser)
    program = export(function, (ef.randn(6, 9),), dynamic_shapes=[(Dim("rows"), Dim("columns"))])
    for shape in [(1, 1), *((chooser.randrange(1, most), chooser.randrange(1, most)) for most in (5, 40, 150, 400))]:
        assert bits(program(x := ef.randn(shape))) == bits(function(x)), shape


def resized(x, old, new):
    for dim, size in enumerate(x.shape):
        x = x.index_select(dim, ef.arange(new) % old) if size == old else x
    return x


@pytest.mark.parametrize("case", [x for x in CASES if x.meta][:: 1 if os.environ.get("WHOLE_TABLE") else 61], ids=repr)
def test_the_operator_table_at_other_sizes(case):
    def run(*tensors):
        result = case.run(ef, *tensors)
        return list(result) if isinstance(result, tuple | list) else [result]

    example = tuple(x.detach() for x in case.tensors(ef))
    try:
        program = export(run, example, dynamic_shapes=[[Dim.AUTO] * x.ndim for x in example])
    except DataDependentError:
        pytest.skip("it reads values")
    changes = [(old, new) for old in {size for x in example for size in x.shape if size} for new in (1, old + 3)]
    for old, new in [(1, 1), *sorted(changes)]:
        inputs = [resized(x, old, new) for x in example]
        try:
            ef.manual_seed(0)
            actual = program(*(x.clone() for x in inputs))
        except (RuntimeError, IndexError) as error:
            assert old != new, error
            continue
        assert bits(actual) == bits(case.outputs(ef, [x.clone() for x in inputs])), (old, new)


@pytest.fixture
def passes(monkeypatch):
    """The graphs with symbolic sizes that have gone through the passes."""
    graphs, optimized = [], dynamic.optimized
    monkeypatch.setattr(dynamic, "optimized", lambda graph: graphs.append(graph) or optimized(graph))
    return graphs


def test_one_plan_serves_every_batch_and_length(passes):
    model = Attention()
    program = export(model, (ef.randint(11, (2, 5)),), dynamic_shapes=[(Dim("batch"), Dim("length", min=2))])
    for shape in ((1, 4), (2, 2), (3, 8), (1, 16), (5, 40), (1, 39)):
        assert bits(program(x := ef.randint(11, shape))) == bits(model(x))
    assert len(passes) == 1
    stencils = program._plans[0].schedule.stencils
    variants = [len(x.variants) for x in stencils]
    for length in (37, 38):
        assert bits(program(x := ef.randint(11, (1, length)))) == bits(model(x))
    assert [len(x.variants) for x in stencils] == variants


def test_one_plan_serves_every_image(passes):
    model = Residual().eval()
    program = export(model, (ef.randn(2, 3, 6, 6),), dynamic_shapes=[{0: Dim("n"), 2: Dim("h"), 3: Dim("w")}])
    for shape in ((1, 3, 9, 9), (3, 3, 19, 8), (2, 3, 40, 33)):
        assert bits(program(x := ef.randn(shape))) == bits(model(x))
    assert len(passes) == 1


def test_an_error_and_a_report_speak_of_the_sizes_at_hand():
    program = export(lambda x, at: x[at], (ef.ones(20), ef.tensor([1])), dynamic_shapes=[[Dim("n")], None])
    program(ef.ones(20), ef.tensor([1]))
    with pytest.raises(IndexError, match="size 33"):
        program(ef.ones(33), ef.tensor([50]))
    inputs = ef.ones(34), ef.tensor([5])
    with ef.compiler.profile() as run:
        program(*inputs)
    assert len(run.events) == ef.compiler.explain(program, *inputs).launches > 0


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED, 2))
def test_compiled_random_programs_over_sizes(seed):
    chooser = random.Random(seed)
    function = random_program(chooser)
    compiled = ef.compile(function, dynamic=seed % 4 == 0)
    for most in (40, 40, 40, 3, 3, 150):
        x = ef.randn(chooser.randrange(1, most), chooser.randrange(1, most))
        expected, actual = function(x), compiled(x)
        assert (bits(actual), actual.stride()) == (bits(expected), expected.stride()), x.shape


def test_compile_plans_once_for_a_growing_cache(passes):
    layer, positions = nn.Linear(8, 8), ef.randn(50, 8)

    def step(x, cache):
        cache = ef.cat([cache, layer(x) + positions[len(cache)]])
        return nn.functional.scaled_dot_product_attention(x, cache, cache) / len(cache), cache

    compiled, x, cache = ef.compile(step), ef.randn(1, 8), ef.randn(2, 8)
    for _ in range(40):
        expected, (x, cache) = step(x, cache), compiled(x, cache)
        assert bits([x, cache]) == bits(expected)
    assert len(passes) == 1 and compiled_of(compiled).cache.misses == 2
    layer.weight.mul_(2)
    assert bits(compiled(x, cache)) == bits(step(x, cache))


def test_sizes_that_were_equal_so_far_may_part():
    def function(x, y):
        return x.sum(0) * len(y) + y[: len(x)].sum(0)

    compiled = ef.compile(function)
    for rows, other_rows in ((3, 3), (4, 4), (5, 5), (5, 9), (1, 2), (0, 4), (7, 2)):
        x, y = ef.randn(rows, 2), ef.randn(other_rows, 2)
        assert bits(compiled(x, y)) == bits(function(x, y))


def test_training_on_batches_of_many_sizes():
    model = Residual()
    twin = copy.deepcopy(model)
    compiled = ef.compile(twin)
    with ef.enable_grad():
        for shape in ((2, 3, 6, 6), (3, 3, 6, 6), (5, 3, 6, 6), (4, 3, 7, 9)):
            x = ef.randn(shape)
            model(x).square().sum().backward()
            compiled(x).square().sum().backward()
    assert bits([x.grad for x in twin.parameters()]) == bits([x.grad for x in model.parameters()])
