"""A size that has not been met is served by a draft, a direct view or a table, with the results of an ordinary plan."""

import itertools
import random

import numpy as np
import pytest

import evenflame as ef
from evenflame._codegen.heap import Space
from evenflame._core import execution
from evenflame._core.drafts import families
from evenflame._core.interpreters import Observer
from evenflame._core.modes import interpreting
from evenflame._core.shortcuts import shortcuts
from evenflame.nn import functional as F

LENGTHS = random.Random(0).sample(range(2, 300), 60)


def model(x, weight, labels):
    hidden = F.layer_norm(F.gelu(F.linear(x, weight, weight[:, 0])), (48,))
    heads = hidden.view(-1, 3, 16).transpose(0, 1)[None]
    attended = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)[0].transpose(0, 1).flatten(1)
    scores = (attended @ attended.t()).softmax(0).cumsum(1)[:, :2]
    joined = ef.cat([attended[1:], ef.ones(2, 48)]).index_select(0, ef.arange(len(x))).flip(0)
    return F.cross_entropy(joined, labels) + scores.amax(0).sum() + x.var(0).mean()


def digests():
    ef.manual_seed(0)
    weight = ef.randn(48, 32, requires_grad=True)
    for length in LENGTHS:
        x = ef.randn(length, 32, requires_grad=True)
        loss = model(x, weight, ef.randint(48, (length,)))
        yield ef.digest([loss, *ef.autograd.grad(loss, (x, weight))])


def test_drafts_give_the_bits_of_plans_and_spare_most_of_them(monkeypatch):
    plans, link = [], execution.KernelRunner.link
    monkeypatch.setattr(execution.KernelRunner, "link", lambda runner: plans.append(runner) or link(runner))
    execution.runners.clear()
    drafted = list(digests())
    with_drafts = len(plans)
    execution.runners.clear()
    monkeypatch.setattr(families, "draft", lambda *unused: None)
    assert drafted == list(digests())
    assert with_drafts < (len(plans) - with_drafts) / 2


def test_generated_code_serves_new_sizes_with_the_types_of_infer(monkeypatch):
    shortcuts.start()
    weight = ef.randn(24, 16)

    def calls(x):
        column = x[:, :1]
        return [x.t().exp(), x + column, x.sum(1), *x.max(0), F.linear(x, weight), ef.cat([x, weight]), x > 0]

    def outcomes(lengths):
        results = [calls(ef.arange(16.0 * length).view(length, 16).sin()) for length in lengths]
        return [(ef.digest(x), x.shape, x.stride(), x.dtype) for own in results for x in own]

    execution.runners.clear()
    outcomes(range(40, 80))
    lengths, planned, plan_runner = [*range(80, 120), 1, 2, 16, 24, 1000], [], execution.plan_runner
    monkeypatch.setattr(execution, "plan_runner", lambda *call: planned.append(call[0]) or plan_runner(*call))
    served = outcomes(lengths)
    assert sum(primitive.name in ("exp", "add", "Concat") for primitive in planned) < 20
    execution.runners.clear()
    monkeypatch.setattr(families, "draft", lambda *unused: None)
    assert served == outcomes(lengths)
    with pytest.raises(RuntimeError, match="broadcast"):
        ef.ones(90, 16) + ef.ones(91, 1)


def test_a_size_that_keeps_recurring_gets_a_plan(monkeypatch):
    shortcuts.start()
    execution.runners.clear()
    for length in LENGTHS:
        ef.ones(length).exp()
    plans, link, x = [], execution.KernelRunner.link, ef.ones(301)
    monkeypatch.setattr(execution.KernelRunner, "link", lambda runner: plans.append(runner) or link(runner))
    first = x.exp()
    assert not plans
    assert all(ef.equal(x.exp(), first) for _ in range(3000))
    assert "exp" in [runner.recipe[0].name for runner in plans]


def test_a_draft_reports_a_bad_index_with_its_own_sizes():
    shortcuts.start()
    for length in LENGTHS:
        ef.ones(length, 4).index_select(0, ef.zeros(length, dtype=ef.int64))
    with pytest.raises(IndexError, match=r"index 400 .* size 301"):
        ef.ones(301, 4).index_select(0, ef.full((301,), 400))


def test_direct_views_are_those_of_the_primitives():
    items = [0, -1, 5, slice(None), slice(1, None), slice(-9, 2), slice(3, 1), slice(7, 9), ..., slice(None, None, 2)]

    def outcome(x, key):
        try:
            view = x[key] if key != "unbind" else x.unbind(1)[-1]
        except IndexError as error:
            return str(error)
        return view.shape, view.stride(), view.storage_offset(), view._base is x._base, view._counter is x._counter

    for x in (ef.zeros(24).view(2, 3, 4), ef.zeros(5, 4, 1)[1:].permute(2, 1, 0)):
        for key in [*items, *itertools.product(items, repeat=2), *itertools.product(items[::2], repeat=3), "unbind"]:
            with interpreting(Observer()):
                expected = outcome(x, key)
            assert outcome(x, key) == expected, key


@pytest.mark.parametrize("dtype", [ef.bool, ef.bfloat16, ef.float32, ef.int64])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_long_lists_are_joined(dtype, dim, threads):
    sizes = random.Random(dim).choices(range(40), k=1100)
    parts = [(ef.rand([size if at == dim else 5 for at in range(3)]) * 2).long().to(dtype) for size in sizes]
    with threads(3):
        joined = ef.cat(parts, dim)
    np.testing.assert_array_equal(joined.numpy(), np.concatenate([x.numpy() for x in parts], dim))


@pytest.mark.parametrize("dtype", [ef.float32, ef.bfloat16])
@pytest.mark.parametrize("layout", [lambda x: x, ef.t, lambda x: x[1:, ::2]])
def test_small_writes_give_what_their_copying_forms_do(dtype, layout):
    ef.manual_seed(0)
    rows, values = ef.tensor([3, 1, 3]), ef.randn(3, 3).to(dtype)
    writes = [
        ("put", (ef.tensor([7, -2, 7]), values[0], True)),
        ("index_put", ((rows, rows.flip(0) * 2), values[1], True)),
        ("scatter_add", (0, rows.expand(3, 3), values)),
        ("scatter_reduce", (1, rows.expand(3, 3), values, "amax")),
    ]
    for name, arguments in writes:
        memory = ef.randn(30, 40).to(dtype)
        expected = memory.clone()
        layout(expected).copy_(getattr(layout(expected).contiguous(), name)(*arguments))
        getattr(layout(memory), f"{name}_")(*arguments)
        assert ef.equal(memory, expected), name
    x = layout(memory)
    assert ef.equal(x.take(ef.tensor([5, -1])), x.flatten()[[5, -1]])


def test_a_space_hands_out_no_byte_twice_and_gets_all_back():
    space, held, draws = Space(64, 1 << 16), [], random.Random(0)
    for _ in range(3000):
        if held and draws.random() < 0.45:
            space.give_back(*held.pop(draws.randrange(len(held))))
        elif (start := space.take(size := draws.randrange(1, 900))) is not None:
            assert all(start + size <= low or high <= start for low, high in held)
            held.append((start, start + size))
    for block in held:
        space.give_back(*block)
    assert space.take(1 << 16) == 64
