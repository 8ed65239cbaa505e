"""A repeated call, which generated code makes, must do exactly what the first one did in Python."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import evenflame as ef
from evenflame._core.decomposition_entry import CALLS_BEFORE_WATCHING
from evenflame._core.execution import runners
from evenflame._core.primitive import Primitive
from evenflame._core.shortcuts import shortcuts
from evenflame.nn import functional as F
from tests.table import CASES

REPEATS = 5


@pytest.fixture(autouse=True)
def started():
    shortcuts.start()
    runners.clear()
    usual, CALLS_BEFORE_WATCHING[0] = CALLS_BEFORE_WATCHING[0], 2
    yield
    CALLS_BEFORE_WATCHING[0] = usual


def python_calls_of(function):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_qualname))
    try:
        function()
    finally:
        sys.setprofile(None)
    return names


def test_repeated_calls_skip_the_python_method():
    x, weight, total = ef.ones(8, 64), ef.ones(64, 64), ef.zeros(8, 64)
    tracked = ef.ones(8, 64, requires_grad=True) * 2

    def calls():
        total.add_(F.linear(x, weight).t().t())
        (tracked * x).tanh().flip(0)
        x.max(1)

    assert Primitive.__call__.method.__qualname__ in python_calls_of(calls)
    for _ in range(REPEATS):
        calls()
    assert Primitive.__call__.method.__qualname__ not in python_calls_of(calls)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_each_row_keeps_its_bits_and_layouts(case):
    def outcome():
        results = case.outputs_and_gradients(ef, case.tensors(ef))
        return [(ef.digest(x), x.stride(), x.requires_grad, x._base is None) for x in results]

    first, *later = (outcome() for _ in range(REPEATS))
    assert later == [first] * len(later)


def test_writes_are_noticed_by_autograd_and_by_packed_weights():
    x, weight = ef.ones(8, 64), ef.zeros(64, 64)
    for step in range(1, 2 * REPEATS):
        leaf = ef.ones(64, 64, requires_grad=True)
        product = leaf * weight
        (weight if step % 2 else weight.detach()).add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            product.sum().backward()
        assert [F.linear(x, weight)[0, 0].item() for _ in range(REPEATS)] == [64 * step] * REPEATS


def test_a_shortcut_leaves_unusual_calls_to_python():
    for _ in range(REPEATS):
        x, other = ef.arange(4.0), ef.ones(3)
        x[1:].add_(other)
        ef.arange(4).add(1)
        (ef.ones(3, requires_grad=True) * other).view(3)
    x = ef.arange(4.0)
    x[1:].add_(x[:3])
    assert x.tolist() == [0, 1, 3, 5]
    shared = np.arange(4, dtype=np.float32)
    ef.from_numpy(shared[1:]).add_(ef.from_numpy(shared[:3]))
    assert shared.tolist() == [0, 1, 3, 5]
    with pytest.raises(RuntimeError, match="a leaf tensor that requires grad"):
        ef.ones(3, requires_grad=True).add_(other)
    with pytest.raises(OverflowError, match="64 bits"):
        ef.arange(4).add(1 << 70)
    packed = []
    with ef.autograd.graph.saved_tensors_hooks(lambda x: packed.append(x) or x, lambda x: x):
        ef.ones(3, requires_grad=True) * other
    assert len(packed) == 1
    with ef.no_grad():
        assert not (ef.ones(3, requires_grad=True) * other).requires_grad
    for _ in range(REPEATS):
        ef.ones(8)[:4].as_strided((4,), (2,))
    with pytest.raises(RuntimeError, match="does not fit in a storage"):
        ef.ones(4).as_strided((4,), (2,))


def test_a_view_follows_a_later_write_to_its_base():
    for _ in range(REPEATS):
        leaf, base = ef.ones(2, 3, requires_grad=True), ef.zeros(2, 3)
        row = base[0]
        base.copy_(leaf * 2)
        (row * 3).sum().backward()
        assert leaf.grad.tolist() == [[6] * 3, [0] * 3]


def test_shortcuts_leak_neither_references_nor_memory():
    x, weight, large = ef.ones(8, 64, requires_grad=True), ef.ones(64, 64), ef.ones(1 << 14)
    good, bad = ef.tensor([0]), ef.tensor([99])

    def calls():
        for _ in range(300):
            (F.linear(x, weight).t().tanh() * 2.5).sum().backward()
            weight[:4].unbind()
            large.mul_(1).max(0)
            weight.index_select(0, good)
            with pytest.raises(IndexError, match="99"):
                weight.index_select(0, bad)

    def counts():
        gc.collect()
        watched = x, x._type, x._storage, weight, weight._storage, weight._type, large, large._storage, bad
        return list(map(sys.getrefcount, watched))

    calls()
    before = counts()
    tracemalloc.start()
    try:
        calls()
        assert counts() == before
        assert tracemalloc.get_traced_memory()[0] < 8000
    finally:
        tracemalloc.stop()


def test_plans_are_bounded_by_their_bytes():
    audio = ef.zeros(1, 1, 100_100)
    for extra in range(25):
        F.interpolate(audio[..., : 100_000 + extra], scale_factor=1.5, mode="linear")
        assert sum(x.program.table_bytes for x in runners.values() if "program" in vars(x)) <= 32 << 20
