"""The other ways to write a call: older names, other keywords, `out=`."""

import pytest

import evenflame as ef


def test_keywords_of_other_overloads():
    x = ef.arange(6).view(2, 3)
    assert [part.tolist() for part in x.split(split_size=2, dim=1)] == [[[0, 1], [3, 4]], [[2], [5]]]
    assert [part.shape for part in x.tensor_split(sections=2, axis=1)] == [(2, 2), (2, 1)]
    assert x.swapaxes(axis0=0, axis1=1).shape == (3, 2)
    assert x.repeat(repeats=(2, 1)).shape == (4, 3)


def test_only_some_operators_convert_for_out():
    x, wide = ef.arange(3.0), ef.empty(0, dtype=ef.float64)
    assert ef.add(x, 1, out=wide).tolist() == [1, 2, 3]
    with pytest.raises(RuntimeError, match=r"gather: out must be torch\.float32"):
        ef.gather(x, 0, ef.tensor([1]), out=wide)
    with pytest.raises(RuntimeError, match=r"aminmax: out must be torch\.float32"):
        ef.aminmax(x, out=(wide, wide.clone()))


def test_ranges_of_integers_drop_fractions_first():
    assert ef.linspace(4.9, 0, 3, dtype=ef.int64).tolist() == [4, 2, 0]
    assert ef.arange(0.1, -7.9, -4.0, dtype=ef.int64).tolist() == [0, -4]
    assert ef.range(1, 2, 0.5).tolist() == [1, 1.5, 2]


def test_python_callbacks_and_control():
    x = ef.arange(3.0)
    assert x.apply_(lambda a: a + 1).map_(ef.tensor(2.0), pow).tolist() == [1, 4, 9]
    assert ef.cond(x.sum() > 20, ef.neg, ef.sqrt, (x,)).tolist() == [1, 2, 3]
    assert ef.while_loop(lambda n: n < 100, lambda n: (n * 3,), (ef.tensor(1),))[0].item() == 243
    assert isinstance(x.max(0), ef.return_types.max)


def test_a_lacking_method_says_so():
    with pytest.raises(AttributeError, match=r"evenflame lacks torch\.Tensor\.to_sparse_bsr"):
        ef.ones(2).to_sparse_bsr()
