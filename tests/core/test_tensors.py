import copy
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import evenflame as ef
from evenflame._core.types import tensor_type

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
SHAPE = (3, 4, 2, 5)


def counting():
    array = np.arange(np.prod(SHAPE)).reshape(SHAPE)
    return array, ef.tensor(array)


@given(arrays.basic_indices(SHAPE, allow_newaxis=True))
def test_basic_indices_alias_what_numpys_do(key):
    array, tensor = counting()
    if any(isinstance(x, slice) and (x.step or 1) < 0 for x in (key if isinstance(key, tuple) else [key])):
        with pytest.raises(ValueError, match="step"):
            tensor[key]
        return
    assert tensor[key].tolist() == array[key].tolist()
    tensor[key].neg_()
    array[key] *= -1
    assert tensor.tolist() == array.tolist()


@given(arrays.integer_array_indices(SHAPE), st.lists(st.booleans(), min_size=4, max_size=4))
def test_advanced_indices_read_and_write_what_numpys_do(indices, whole):
    array, tensor = counting()
    key = tuple(slice(None) if skip else index for index, skip in zip(indices, whole, strict=True))
    assert tensor[key].tolist() == array[key].tolist()
    values = -np.arange(array[key].size).reshape(array[key].shape)
    tensor[key], array[key] = ef.tensor(values), values
    assert tensor.tolist() == array.tolist()


@given(arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=4))
def test_broadcasting_is_numpys(shapes):
    x, y = (np.arange(np.prod(shape, dtype=int)).reshape(shape) for shape in shapes.input_shapes)
    result = ef.tensor(x) * 100 + ef.tensor(y)
    assert (tuple(result.shape), result.tolist()) == (shapes.result_shape, (x * 100 + y).tolist())


@pytest.mark.peers
def test_type_promotion_is_pytorchs(torch):
    def operands(t):
        tensors = [t.empty(shape, dtype=getattr(t, name), device="meta") for name in DTYPES for shape in ((), (2,))]
        return itertools.product(tensors, [*tensors, True, 2, 0.5])

    assert [str((x * y).dtype) for x, y in operands(ef)] == [str(torch.result_type(*pair)) for pair in operands(torch)]


def test_out_is_resized_and_returned():
    out = ef.empty(0)
    assert ef.add(ef.ones(2, 2), 1, out=out) is out
    assert out.tolist() == [[2.0, 2.0], [2.0, 2.0]]


def test_an_overlapping_write_reads_the_old_values():
    x = ef.arange(40.0)
    x[1:].add_(x[:-1])
    assert x.tolist() == [0.0, *(2.0 * n - 1 for n in range(1, 40))]


@pytest.mark.parametrize("name", DTYPES)
def test_copies_keep_values_strides_and_sharing(name):
    base = ef.arange(6).to(getattr(ef, name)).view(2, 3)
    for whole, part in (pickle.loads(pickle.dumps([base, base.t()[1:]])), copy.deepcopy([base, base.t()[1:]])):
        assert (part.dtype, part.stride(), part.tolist()) == (base.dtype, (1, 3), base.t()[1:].tolist())
        part.zero_()
        assert base[1, 2] != 0
        assert whole[1, 2] == 0


def test_numpy_and_dlpack_share_memory_and_keep_it_alive():
    tensor = ef.zeros(100, 200).t()
    for array in (tensor.numpy(), np.from_dlpack(tensor)):
        assert np.shares_memory(array, tensor.numpy())
    part = tensor.numpy()[5:]
    del tensor, array
    ef.ones(100, 200)
    assert not part.any()
    for back in (ef.from_numpy(part), ef.from_dlpack(part)):
        back += 1
    assert (part == 2).all()


@pytest.mark.peers
@pytest.mark.parametrize("name", DTYPES)
def test_dlpack_goes_both_ways_with_pytorch(name, torch):
    ours = ef.zeros(3, 2, dtype=getattr(ef, name)).t()
    theirs = torch.from_dlpack(ours)
    theirs[1, 2] = 1
    ef.from_dlpack(theirs)[0, 1] = 1
    assert ours.tolist() == theirs.tolist() == [[0, 1, 0], [0, 0, 1]]


PRINTED = [
    lambda t: t.tensor([[1.5, -2.0], [float("nan"), float("inf")]]),
    lambda t: t.tensor([1e-6, 1.0, 1e6], dtype=t.float64),
    lambda t: t.arange(3000).view(3, 10, 100),
    lambda t: t.arange(40.0) / 3,
    lambda t: t.tensor(True),
    lambda t: t.zeros(0, 3, dtype=t.int32),
    lambda t: t.ones(2, dtype=t.bfloat16, requires_grad=True),
    lambda t: t.ones(2, requires_grad=True) * 2,
    lambda t: t.ones(2, 3, device="meta"),
    lambda t: f"{t.tensor(0.126):.2f} {t.tensor(3)} {t.ones(2, 3).shape}",
]


@pytest.mark.peers
@pytest.mark.parametrize("make", PRINTED)
def test_printing_is_pytorchs(make, torch):
    assert repr(make(ef)) == repr(make(torch))


def test_digests_see_shape_dtype_and_sign_but_not_layout_or_nan_payload():
    x = ef.arange(6.0).view(2, 3)
    assert len({ef.digest(y) for y in (x, x.view(3, 2), x.view(ef.int32), x.where(x != 0, -0.0))}) == 4
    assert ef.digest(x.t().contiguous().t()) == ef.digest(x)
    nans = ef.tensor([0x7FC00000, -1], dtype=ef.int32).view(ef.float32)
    assert ef.digest(nans[0]) == ef.digest(nans[1])


BAD_CALLS = [
    (lambda t: t.ones(2, 3) + t.ones(4), RuntimeError, r"add.*\[2, 3\].*\[4\]"),
    (lambda t: t.ones(2, 3).view(4, 2), RuntimeError, r"view.*\[4, 2\].*6"),
    (lambda t: t.ones(2, 3).t().view(6), RuntimeError, "reshape"),
    (lambda t: t.ones(2).sum(1), IndexError, "sum.*1"),
    (lambda t: t.ones(2)[2], IndexError, "2.*out of bounds"),
    (lambda t: t.ones(2)[t.tensor([0, -3])], IndexError, "-3"),
    (lambda t: t.ones(2)[0, 0], IndexError, "too many"),
    (lambda t: t.ones(2)[t.ones(2)], IndexError, "float32"),
    (lambda t: t.ones(2, dtype=t.int64).add_(0.5), RuntimeError, "float32.*int64"),
    (lambda t: t.ones(1).expand(3).add_(1), RuntimeError, "memory location"),
    (lambda t: t.ones(2, dtype=t.int64) // 0, RuntimeError, "ZeroDivision"),
    (lambda t: t.ones(4).as_strided((3,), (2,)), RuntimeError, "storage"),
    (lambda t: t.ones(-1), RuntimeError, "negative"),
    (lambda t: t.empty(1 << 50), RuntimeError, "not enough memory"),
    (lambda t: t.tensor([[1], [2, 3]]), ValueError, "length"),
    (lambda t: t.cat([t.ones(2, 3), t.ones(2, 4)]), RuntimeError, "cat"),
    (lambda t: bool(t.ones(2)), RuntimeError, "ambiguous"),
    (lambda t: t.ones(2, requires_grad=True).numpy(), RuntimeError, "detach"),
]


@pytest.mark.parametrize(("call", "kind", "message"), BAD_CALLS)
def test_bad_input_names_its_cause(call, kind, message):
    with pytest.raises(kind, match=message):
        call(ef)


@pytest.mark.peers
@pytest.mark.parametrize(("call", "kind", "message"), BAD_CALLS)
def test_those_exception_types_are_pytorchs(call, kind, message, torch):
    with pytest.raises(kind):
        call(torch)


@pytest.mark.parametrize(
    "call", [lambda: ef.ones(1, device="cuda"), lambda: ef.ones(1).cuda(), lambda: ef.ones(1).to(0)]
)
def test_cuda_is_refused(call):
    assert not ef.cuda.is_available()
    with pytest.raises(RuntimeError, match="CPUs only"):
        call()


def test_a_size_that_is_not_an_integer_never_becomes_a_type():
    with pytest.raises(TypeError):
        tensor_type(ef.float32, (977.0, 3))
    assert type(ef.ones(977, 3).size(0)) is int
