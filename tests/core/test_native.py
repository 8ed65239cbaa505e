"""The generated builtins behind every call, and what is remembered of operators' arguments."""

import gc
import sys
import tracemalloc

import pytest

import evenflame as ef
from evenflame._codegen import cpython_layouts
from evenflame._core.native import native, remembered


def test_calls_leak_neither_references_nor_memory():
    x, large, number = ef.ones(4, 4), ef.ones(1 << 14), 1 << 40

    def calls():
        for _ in range(500):
            (x[1:] * number).add_(0.5).view([-1])
            large + large
            for refused in ("text", 1 << 70):
                with pytest.raises((TypeError, OverflowError)):
                    ef.add(x, refused)

    def counts():
        gc.collect()
        watched = x, x._type, x._storage, x._storage.address, large._type, large._type.extent, number
        return [sys.getrefcount(thing) for thing in watched]

    calls()
    before = counts()
    tracemalloc.start()
    try:
        calls()
        assert counts() == before
        assert tracemalloc.get_traced_memory()[0] < 8000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [0, 1, 100, 1 << 13, 1 << 20])
def test_results_are_aligned(size):
    assert (ef.ones(size) + 1)._storage.address % 64 == 0


def test_an_extent_past_64_bits_is_refused():
    with pytest.raises(RuntimeError, match="not enough memory"):
        ef.empty_strided((2,), (1 << 62,))


def test_a_tensor_that_was_never_initialised_raises():
    with pytest.raises(AttributeError, match="_type"):
        ef.ones(1) + object.__new__(ef.Tensor)


def test_keys_tell_apart_what_equality_does_not():
    arguments = [1, 1.0, True, 0.0, -0.0, None, (1,), [1], ((1,), 2), ((1, 2),), slice(1), slice(1, None), "1"]
    keys = [native.plain_key((x,)) for x in arguments]
    assert None not in keys
    assert len(set(keys)) == len(arguments)


def test_only_plain_data_is_remembered():
    seen = []
    read = remembered(seen.append)
    for x in (3, ef.tensor(3), [ef.float32], 1 << 64, tuple(range(100))):
        read(x)
        read(x)
    assert len(seen) == 9


def test_a_size_that_changes_is_read_again():
    x, size, sizes = ef.ones(12), ef.tensor(2), [2, 6]
    assert x.view(size, -1).shape == x.view(sizes).shape == (2, 6)
    size += 1
    sizes[:] = 3, 4
    assert x.view(size, -1).shape == x.view(sizes).shape == (3, 4)
    with pytest.raises(TypeError):
        x.view([3.0, 4])


@pytest.mark.parametrize(
    ("name", "value", "assumption"),
    [
        ("HEADER_WORDS", 1, "header ends with its type"),
        ("FIRST_TUPLE_ITEM", 1, "tuple ends with its items"),
        ("TYPE_FLAGS", 20, "flags are where"),
        ("FUNCTION_FLAGS", 1 << 9, "flags mean"),
        ("_DESCRIPTOR_FIELDS", 3, "descriptor has its usual fields"),
    ],
)
def test_a_python_with_other_layouts_is_refused(name, value, assumption, monkeypatch):
    monkeypatch.setattr(cpython_layouts, name, value)
    with pytest.raises(ImportError, match=f"cannot run on this cpython.*{assumption}"):
        cpython_layouts.check_interpreter()
