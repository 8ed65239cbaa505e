"""A size that has not been met is served by a draft, a direct view or a table, with the results of an ordinary plan."""

import itertools
import random

import numpy as np
import pytest

import evenflame as ef
from evenflame._codegen.buffers import contiguous_strides
from evenflame._core import execution, types
from evenflame._core.drafts import families
from evenflame._core.interpreters import Observer
from evenflame._core.modes import interpreting
from evenflame._core.shortcuts import shortcuts
from evenflame._ops.views import Slice
from evenflame.nn import functional as F
from tests.processes import output_of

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


def test_the_heap_hands_out_no_byte_twice_and_gets_all_back():
    program = """
    import random
    from evenflame._codegen import heap
    held, draws = [], random.Random(0)
    for _ in range(3000):
        if held and draws.random() < 0.45:
            del held[draws.randrange(len(held))]
        else:
            size = draws.choice([1 << 15, 1 << 20, draws.randrange(1 << 15, 1 << 21)])
            held.append((*heap.allocate(size), size))
            start = held[-1][1]
            assert start % 64 == 0 and all(start + size <= low or low + length <= start for _, low, length in held[:-1])
    assert len(heap._chunks) > 1
    held.clear()
    heap.allocate(1 << 27)
    assert len(heap._chunks) == 1
    """
    output_of(program)


def drawn(rng, *shape, dtype=np.float32):
    return rng.integers(-9, 9, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64, np.bool_])
def test_calls_without_a_plan_agree_with_numpy(dtype):
    rng = np.random.default_rng(0)
    for length, share in itertools.product([0, 1, 31, 70, 5000], [0, 0.01, 0.5, 1]):
        x, mask = drawn(rng, length, 3, dtype=dtype), rng.random((length, 3)) < share
        tensor, truths = ef.tensor(x), ef.tensor(mask)
        assert np.array_equal(tensor[truths], x[mask])
        assert np.array_equal(tensor[truths[:, 0]], x[mask[:, 0]])
        assert np.array_equal(tensor[:, 1][truths[:, 2]], x[:, 1][mask[:, 2]])
        assert np.array_equal(truths.nonzero(), np.argwhere(mask))
    for count, dim in itertools.product([1, 3, 40], [0, 1, -1]):
        ragged = [drawn(rng, 2, 2, 2, dtype=dtype).repeat(at % 5, dim) for at in range(1, count + 1)]
        assert np.array_equal(ef.cat(list(map(ef.tensor, ragged)), dim), np.concatenate(ragged, dim))
        alike = [drawn(rng, 3, dtype=dtype) for _ in range(count)]
        assert np.array_equal(ef.stack(list(map(ef.tensor, alike)), dim), np.stack(alike, dim))


def test_the_indices_of_triangles_agree_with_numpy():
    for rows, columns, offset in itertools.product([0, 1, 5, 13], [0, 3, 13], [-20, -4, -1, 0, 2, 12, 20]):
        assert np.array_equal(ef.tril_indices(rows, columns, offset), np.tril_indices(rows, offset, columns))
        assert np.array_equal(ef.triu_indices(rows, columns, offset), np.triu_indices(rows, offset, columns))


def test_generated_code_makes_the_types_that_python_does():
    shortcuts.start()
    names = "dtype", "shape", "strides", "place", "is_number", "ndim", "numel", "extent", "is_contiguous"
    shapes = [(), (0,), (977, 0, 3), (1, 977), (977, 1, 5), (1 << 27, 977), (977, 1 << 20, 1 << 20)]
    for shape, step in itertools.product(shapes, [None, 0, 1, 5, 1 << 33]):
        strides = None if step is None else (step,) * len(shape)
        made = types.make_type(ef.int16, shape, strides, types.CPU)
        plain = types.TensorType(ef.int16, ef.Size(shape), strides or contiguous_strides(shape), types.CPU, False)
        assert [getattr(made, name) for name in names] == [getattr(plain, name) for name in names]
        assert made is types.make_type.__call__(ef.int16, shape, strides, types.CPU)
    with pytest.raises(RuntimeError, match="negative size"):
        types.make_type(ef.int16, (977, -1), None, types.CPU)


def test_a_streak_of_new_sizes_is_drafted_although_other_calls_met_them_before(monkeypatch):
    execution.runners.clear()
    for length in range(100, 130):
        ef.ones(length, 24).neg()
    plans, link = [], execution.KernelRunner.link
    monkeypatch.setattr(execution.KernelRunner, "link", lambda runner: plans.append(runner) or link(runner))
    for length in range(100, 130):
        ef.ones(length, 40).neg()
    assert len(plans) < 8


def test_look_ups_without_a_plan():
    table, rows, columns = np.arange(60).reshape(4, 5, 3), np.array([[3, 0], [1, 3]]), np.array([[4, 0], [2, 2]])
    x, first, second = map(ef.tensor, (table, rows, columns))
    assert np.array_equal(x[first], table[rows])
    assert np.array_equal(x[first, second], table[rows, columns])
    assert np.array_equal(x[first - 2, -second], table[rows - 2, -columns])
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        x[first, second + 1]
    with pytest.raises(IndexError, match="index -1 is out of bounds"):
        F.embedding(first - 1, x[:, 0].float().contiguous())


@pytest.mark.parametrize("dtype", [np.float32, np.bool_, np.int64])
def test_triangles_agree_with_numpy(dtype):
    for shape, diagonal in itertools.product([(3, 5, 37), (37, 3), (0, 4), (200, 70)], [-40, -2, 0, 9, 16, 100]):
        x = drawn(np.random.default_rng(0), *shape, dtype=dtype)
        assert np.array_equal(ef.tensor(x).tril(diagonal), np.tril(x, diagonal))
        assert np.array_equal(ef.tensor(x).mT.triu(diagonal), np.triu(x.swapaxes(-1, -2), diagonal))


def test_keywords_tell_interned_primitives_apart():
    shortcuts.start()
    assert Slice(0, 1, length=2, step=3) is Slice(0, 1, length=2, step=3)
    assert Slice(0, 1, step=2, length=3) == Slice(0, 1, 3, 2) != Slice(0, 1, length=2, step=3)
