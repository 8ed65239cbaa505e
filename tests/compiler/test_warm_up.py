"""After warm-up, a size that has not been met needs no pass over the graph, no planner and no new machine code."""

import pytest

import evenflame as ef
from evenflame import nn
from evenflame._compiler.jit import compiled as jit
from evenflame._compiler.runtime import dynamic, executable, stencils
from evenflame.export import Dim, export
from tests.compiler.models import bits

pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture
def work(monkeypatch):
    """The name of each piece of compiling that is done. Kernels are generated only for a plan or a variant."""
    done = []

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: done.append(name) or original(*arguments))

    count(dynamic, "optimized")
    count(executable, "optimized")
    count(stencils.Stencil, "plan_at")
    return done


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.hidden = nn.Embedding(1000, 256), nn.Linear(256, 256)

    def forward(self, ids):
        x = self.hidden(self.words(ids))
        return x.view(*ids.shape, 16, 16).mean(1) / ids.shape[1] + x[:, -1:, :16]


def test_an_exported_model_is_ready_for_every_batch_and_length(work):
    model = Tagger()
    program = export(model, (ef.randint(1000, (2, 9)),), dynamic_shapes=[(Dim("batch", max=8), Dim("length", min=2))])
    program(ef.randint(1000, (2, 40)))
    work.clear()
    for shape in ((1, 2), (1, 3), (1, 13), (3, 2), (8, 57), (1, 300)):
        assert bits(program(x := ef.randint(1000, shape))) == bits(model(x))
    assert work == []


@pytest.mark.parametrize("static", [False, True])
def test_the_second_length_of_a_text_finds_its_plan(work, static):
    model = Tagger()
    compiled = ef.compile(model, static=static)
    compiled(ef.randint(1000, (1, 40)))
    assert work.count("optimized") == 1
    work.clear()
    for length in (23, 3, 17, 256):
        assert bits(compiled(x := ef.randint(1000, (1, length)))) == bits(model(x))
    assert work == []


def test_weights_need_not_be_parameters(work):
    table = ef.randn(1100, 256)
    compiled = ef.compile(lambda ids: nn.functional.embedding(ids, table) * 2)
    compiled(ef.randint(1000, (1, 40)))
    work.clear()
    assert bits(compiled(x := ef.randint(1000, (1, 23)))) == bits(table[x] * 2)
    assert work == []


def test_a_setting_that_equals_a_size_stays_a_number(work):
    model = ef.quantization.quantize_weights(nn.Sequential(nn.Linear(64, 16)), bits=8, group_size=32)
    compiled = ef.compile(model, dynamic=True)
    compiled(ef.randn(32, 64))
    work.clear()
    assert bits(compiled(x := ef.randn(45, 64))) == bits(model(x))
    assert "optimized" not in work


def test_dynamic_says_whether_the_first_call_plans_for_other_sizes(work):
    def start_cache(x, capacity):
        cache = ef.zeros(capacity, 6)
        cache[: len(x)] = x
        return cache

    for is_dynamic in (True, False):
        compiled = ef.compile(start_cache, dynamic=is_dynamic)
        compiled(ef.randn(9, 6), 20)
        work.clear()
        assert bits(compiled(x := ef.randn(12, 6), 31)) == bits(start_cache(x, 31))
        assert ("optimized" in work) != is_dynamic


def test_a_constant_that_looked_like_a_size_stays_constant():
    def function(x):
        return x[:7].sum(0) * 7 + x.roll(6, 0)[0] / len(x)

    compiled = ef.compile(function, dynamic=True)
    for rows in (7, 9, 8, 5, 7):
        assert bits(compiled(x := ef.randn(rows, 3))) == bits(function(x))


def test_a_weight_is_packed_only_for_the_kernels_that_have_run():
    model = nn.Sequential(nn.Embedding(1100, 256), nn.Linear(256, 3))
    program = export(model, (ef.randint(1000, (9,)),), dynamic_shapes=[[Dim("length")]])
    program(ef.randint(1000, (40,)))
    stencil = program._plans[0].schedule.stencils[-1]
    assert len(stencil.variants) > 1 and len(stencil.needs_met) < len(stencil.needs)
    assert bits(program(x := ef.randint(1000, (1,)))) == bits(model(x))


def test_sizes_that_follow_from_the_inputs_vary_with_them(work):
    layer = nn.Conv2d(3, 12, 4, stride=4)

    def function(x):
        tokens = layer(x).flatten(2).mT.contiguous().view(len(x), -1, 2, 6)
        return tokens.sum(3), nn.functional.interpolate(layer(x), x.shape[2:], mode="bilinear")

    compiled = ef.compile(function, dynamic=True)
    compiled(ef.randn(2, 3, 28, 36))
    work.clear()
    for shape in ((4, 3, 21, 50), (3, 3, 40, 9)):
        assert bits(compiled(x := ef.randn(shape))) == bits(function(x))
    assert "optimized" not in work


@pytest.mark.parametrize("options", [{"scale_factor": 1.5}, {"size": (9, 7), "align_corners": True}, {"size": (1, 8)}])
def test_resizing_keeps_its_own_step_at_every_size(options):
    def function(x):
        return nn.functional.interpolate(x, mode="bilinear", **options)

    compiled = ef.compile(function)
    for shape in ((4, 6), (6, 8), (5, 10), (9, 7), (10, 12)):  # Only even sizes grow by exactly the factor.
        assert bits(compiled(x := ef.randn(1, 2, *shape))) == bits(function(x))


def test_a_convolutional_model_is_ready_for_other_images(work):
    stem, depthwise = nn.Conv2d(3, 32, 3, 2, 1), nn.Conv2d(32, 32, (3, 5), (2, 1), (3, 2), (2, 1), groups=32)
    head = nn.Conv2d(32, 8192, 1, stride=8)  # A model has at least a mebibyte of weights.
    model = nn.Sequential(stem, nn.ReLU(), depthwise, head)
    dims = [{2: Dim("height", min=60, max=90), 3: Dim("width", min=60, max=90)}]
    program = export(model, (ef.randn(1, 3, 64, 64),), dynamic_shapes=dims)
    program(ef.randn(1, 3, 64, 72))
    work.clear()
    for shape in ((61, 88), (90, 60), (77, 77)):
        assert bits(program(x := ef.randn(1, 3, *shape))) == bits(model(x))
    assert work == []


def test_among_many_sizes_only_one_that_keeps_coming_is_watched(monkeypatch):
    watched, learn = [], jit.learn_by_proof
    monkeypatch.setattr(jit, "learn_by_proof", lambda *arguments: watched.append(1) or learn(*arguments))
    compiled = ef.compile(lambda x: x * 2)
    for size in range(2, 8):
        compiled(ef.ones(size))
    watched.clear()
    for size in (9, 9, 9, 10, 10, 10):
        compiled(ef.ones(size))
    assert not watched
    for _ in range(20):
        compiled(ef.ones(9))
    assert any(case.replayed for case in jit.compiled_of(compiled).cases)
