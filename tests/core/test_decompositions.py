"""A recurring call of an operator skips its definition, but only if that could not have done anything else.

`test_shortcuts.py` repeats every row of the table in this way.
"""

import numpy as np
import pytest

import evenflame as ef
from evenflame.nn import functional as F
from tests.core.test_shortcuts import REPEATS, python_calls_of, started  # noqa: F401


def repeated(function):
    return [function() for _ in range(REPEATS)][-1]


def test_a_recurring_call_runs_no_python():
    x = ef.ones(3, 4)

    def calls():
        return x.tril(), ef.stack([x, x], dim=1), x.max(1), F.dropout(x, 0.5), x[1:, None]

    assert {"tril", "stack", "max", "dropout", "__getitem__"} <= set(python_calls_of(calls))
    repeated(calls)
    assert not {"tril", "stack", "max", "dropout", "__getitem__"} & set(python_calls_of(calls))


def test_each_call_draws_afresh():
    ef.manual_seed(0)
    drawn = [F.dropout(ef.rand(64), 0.5) for _ in range(REPEATS)]
    assert len(set(map(ef.digest, drawn))) == REPEATS
    ef.manual_seed(0)
    assert all(ef.equal(F.dropout(ef.rand(64), 0.5), x) for x in drawn)


def test_values_offsets_and_settings_are_read_each_time():
    memory = ef.arange(8.0)
    repeated(lambda: (ef.tensor([1, 0]).nonzero(), memory[:4].as_strided((2,), (1,), 4), ef.zeros(2), ef.ones(2) * 2))
    assert ef.tensor([0, 1]).nonzero().tolist() == [[1]]
    assert memory[2:6].as_strided((2,), (1,), 4).tolist() == [4, 5]
    with ef.device("meta"):
        assert ef.zeros(2).is_meta
    for change, usual, expected in [
        (ef.set_default_device, "cpu", "meta"),
        (ef.set_default_dtype, ef.float32, ef.float64),
    ]:
        repeated(lambda: ef.zeros(2))
        change(expected)
        try:
            assert expected in (ef.zeros(2).device.type, ef.zeros(2).dtype)
        finally:
            change(usual)


def test_modes_and_histories_are_honoured():
    x, weight = ef.ones(2, 2), ef.ones(2, 2, requires_grad=True)
    repeated(lambda: ef.einsum("ij,jk", x, x))
    assert ef.einsum("ij,jk", x, weight).requires_grad
    with ef.autocast("cpu"):
        assert ef.einsum("ij,jk", x, x).dtype is ef.bfloat16
    assert repeated(lambda: ef.zeros(2, requires_grad=True)).requires_grad
    assert not repeated(lambda: (weight * 2).detach_()).requires_grad


def test_warnings_are_given_each_time():
    for _ in range(REPEATS):
        with pytest.warns(UserWarning, match="size_average"):
            F.l1_loss(ef.ones(2), ef.ones(2), size_average=True)


def test_a_write_notices_that_its_operands_now_overlap():
    repeated(lambda: ef.arange(3.0).add_(ef.arange(3.0), alpha=2))
    x = ef.arange(4.0)
    x[1:].add_(x[:3], alpha=2)
    assert x.tolist() == [0, 1, 4, 7]


def test_a_bad_index_is_reported_as_it_was_at_first():
    x = ef.ones(3, 4)
    with pytest.raises(IndexError) as first:
        x[ef.tensor([7])]
    repeated(lambda: x[ef.tensor([1])])
    with pytest.raises(IndexError) as later:
        x[ef.tensor([7])]
    assert str(later.value) == str(first.value)


def test_arrays_that_lie_apart_are_told_from_those_that_overlap():
    for start in [4] * REPEATS + [1]:
        memory = np.arange(8.0)
        expected = memory[start : start + 4] + memory[:4]
        target = ef.from_numpy(memory[start : start + 4])
        target.index_add_(0, ef.arange(4), ef.from_numpy(memory[:4]))
        assert target.tolist() == expected.tolist()


def test_complex_calls_are_decomposed():
    z = ef.complex(ef.ones(3, 4), ef.arange(4.0))

    def calls():
        return z * z, z.abs(), ef.fft.fft2(z)

    first = calls()
    assert ef.digest(repeated(calls)) == ef.digest(first)
    assert not {"_pointwise", "transformed"} & set(python_calls_of(calls))
